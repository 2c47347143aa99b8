"""Writing parts on a Dask cluster that shares this machine's file system."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from tensordb.converters.parts import write_part
from tensordb.converters.plan import Plan
from tensordb.converters.progress import ProgressTracker
from tensordb.converters.staging import Staging
from tensordb.core.errors import TensorDBError, UsageError, WorkerError, notify, without_notes
from tensordb.core.extras import require
from tensordb.core.wording import for_command_line, is_for_command_line, option
from tensordb.engine.pool import WorkerNotes, resume_hint
from tensordb.formats.sink import Part

_CONNECT_SECONDS = 10
_TICK_SECONDS = 0.2


@contextmanager
def connected(address: str, workers: int) -> Iterator[Any]:
    """A client of the scheduler at `address`, or of one started for the job if that is "local"."""
    distributed = require("distributed", extra="dask", purpose=option("--cluster"))
    with ExitStack() as stack:
        stack.enter_context(_silenced("distributed.client"))
        place: Any = address
        if address == "local":
            place = stack.enter_context(
                distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    worker_dashboard_address="127.0.0.1:0",
                    silence_logs=logging.CRITICAL,
                )
            )
        try:
            client = distributed.Client(place, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise WorkerError(
                f"no Dask scheduler answers ({error})",
                place=address,
                hint="Start one with 'dask scheduler' and give its address, "
                f"or use {option('--cluster', 'local')}",
            ) from error
        yield stack.enter_context(client)


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    """The client logs a traceback of its own for a failure that is raised here as an error."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def write_on_cluster(
    client: Any, plan: Plan, staging: Staging, parts: Sequence[Part], tracker: ProgressTracker
) -> None:
    """The scheduler reruns the parts of a worker that dies, and receipts make that harmless."""
    import distributed

    try:
        payload = pickle.dumps((plan, staging, is_for_command_line()))
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise UsageError(
            "these rows exist only in this process",
            place=option("--cluster"),
            hint="Write them to a file first",
        ) from error
    if not client.nthreads():
        notify("the cluster has no workers yet; waiting for one")
    # A task's result is sent to each worker once and, unlike scattered data, survives its loss.
    shared = client.submit(bytes, payload, pure=False)
    waiting = set(
        client.map(_write_remotely, parts, payload=shared, release=_release(), pure=False)
    )
    notes = WorkerNotes()
    try:
        while waiting:
            try:
                with suppress(TimeoutError, distributed.TimeoutError):
                    distributed.wait(waiting, _TICK_SECONDS, return_when="FIRST_COMPLETED")
            except (Exception, asyncio.CancelledError) as error:  # Its kind varies by release.
                raise _lost() from error
            for future in [future for future in waiting if future.done()]:
                waiting.remove(future)
                _raise_failure(future)
                notes.pass_on(future.result())
            tracker.poll()
    finally:
        with suppress(Exception):
            client.cancel(list(waiting))


def _raise_failure(future: Any) -> None:
    if future.status == "finished":
        return
    if future.status != "error":
        raise _lost()
    error = future.exception()
    if isinstance(error, TensorDBError | OSError):
        raise error
    raise WorkerError(
        f"a part failed on the cluster: {error}",
        hint=f"Check that every worker has this release of tensordb; {resume_hint()}",
    )


def _lost() -> WorkerError:
    return WorkerError(
        "the scheduler was lost",
        place=option("--cluster"),
        hint=f"Start it again; {resume_hint()}",
    )


@lru_cache(maxsize=1)
def _unpack(payload: bytes) -> tuple[Plan, Staging, bool]:
    unpacked: tuple[Plan, Staging, bool] = pickle.loads(payload)
    return unpacked


def _release() -> str:
    """The version and a digest of the code, since installs from git share a version."""
    return f"{sys.modules['tensordb'].__version__} ({_digest_of_code()})"


@lru_cache(maxsize=1)
def _digest_of_code() -> str:
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def _write_remotely(part: Part, payload: bytes, release: str) -> list[str]:
    """Returns the part's notes. A release from before this check fails on its third argument."""
    if release != _release():
        raise WorkerError(
            f"a worker has tensordb {_release()} and this job has {release}, "
            "so the parts might not agree",
            place=option("--cluster"),
            hint="Install the same release on every worker, and restart them",
        )
    plan, staging, with_flags = _unpack(payload)
    if not staging.home.is_dir():
        raise WorkerError(
            "a worker cannot see the output's folder",
            place=staging.home.parent,
            hint="Put the output on a file system that all workers mount at the same path. "
            "For an output at a URL, set TENSORDB_STAGING_DIR to a folder there",
        )
    with without_notes() as notes, for_command_line(with_flags):
        write_part(plan, staging, part)
    return notes
