"""Finishing the renames of an append or an edit that was killed between them.

Several renames cannot be one step, so whoever opens the dataset next does the rest. That is the
only case in which reading changes a file.
"""

from __future__ import annotations

import os
import string
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensordb.core.errors import FormatError
from tensordb.core.wording import command
from tensordb.io.files import STAGE_SUFFIX, is_local
from tensordb.io.numbered_shards import output_of_shard
from tensordb.io.staging_folder import StagingFolder

_PATIENCE_SECONDS = 10


def finish_stopped_swaps(path: Path) -> None:
    """`path` is a SOURCE: a dataset, one of its files, a glob of them, or their folder."""
    for staging in _stagings_near(path) if is_local(path) else ():
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while staging.is_swapping and staging.is_busy() and time.monotonic() < deadline:
            time.sleep(0.01)  # The job is alive, and needs only a moment.
        if staging.is_swapping:
            _finish(staging)


def _finish(staging: StagingFolder) -> None:
    try:
        with staging.claimed():
            if staging.is_swapping:
                staging.finish_publishing()
            if not (staging.home / "job.json").exists():  # Or a later job has begun and stopped.
                staging.remove()
    except PermissionError as error:
        raise FormatError(
            "a job was stopped while it swapped in a new version, and you may not finish that",
            place=staging.path,
            hint=f"Let someone who may write there run: {command('finalize', staging.path)}",
            kind="environment",
        ) from error


def _stagings_near(path: Path) -> Iterator[StagingFolder]:
    """An existing file's folder is not listed, since each of its files may be opened in turn."""
    if os.path.islink(path) or path.name in ("", ".."):
        path = Path(os.path.realpath(path))
    names = {path.name, path.name.rstrip(string.digits), (output_of_shard(path) or path).name}
    homes = {path.parent / f".{name}{STAGE_SUFFIX}" for name in names}
    if not os.path.isfile(path):
        folder = path if os.path.isdir(path) else path.parent
        with suppress(OSError, ValueError):
            homes |= {folder / name for name in os.listdir(folder) if name.endswith(STAGE_SUFFIX)}
    for home in sorted(filter(os.path.isdir, homes)):
        name = home.name.removesuffix(STAGE_SUFFIX)[1:]
        yield StagingFolder(home.parent / name, home.parent)
