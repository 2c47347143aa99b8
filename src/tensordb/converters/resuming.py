"""What a job finds at its output: nothing, its own finished result, or unfinished work."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from pathlib import Path

from tensordb.converters.guards import overwrite_hint
from tensordb.converters.output import Execution
from tensordb.converters.plan import Plan
from tensordb.converters.record import JobRecord
from tensordb.core.errors import (
    FormatError,
    MissingError,
    OutputError,
    RecordError,
    TensorDBError,
    reading,
)
from tensordb.core.schema import Schema
from tensordb.core.wording import command
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.files import entries_below


class State(Enum):
    """What a job finds at its output, which decides what it does."""

    FRESH = "there is no earlier work, so it starts"
    FINISHED = "this very job has finished, and was asked to resume, so there is nothing to do"
    RESUMABLE = "there is unfinished work, which it continues"
    ABANDONED = "there is unfinished work, which it was not asked to continue, and discards"


def state_of(plan: Plan, execution: Execution, earlier: JobRecord | None) -> State:
    if earlier is None:
        return State.FINISHED if execution.resume and _is_finished(plan) else State.FRESH
    if not execution.resume and execution.part is None:
        return State.ABANDONED
    _check_same_job(plan, earlier)
    return State.RESUMABLE


def _check_same_job(plan: Plan, earlier: JobRecord) -> None:
    now, then, spec = plan.identity, earlier.identity, earlier.target.spec
    same_classes = _has_same_classes(plan, spec.schema)
    same_output = (spec.rows, spec.fingerprint) == (
        plan.target.spec.rows,
        plan.target.spec.fingerprint,
    )
    if now != then or not same_output or not same_classes:
        same_sources = same_classes and now.has_sources_of(then)
        raise OutputError(
            f"cannot carry on: the {'options' if same_sources else 'sources'} have changed "
            "since the unfinished job began",
            place=plan.path,
            hint=f"Run it as it was, or start again after: {command('clean', plan.path)}",
        )


def _is_finished(plan: Plan) -> bool:
    if plan.sink.stored_fingerprint() != plan.identity.fingerprint:
        return False
    # The fingerprint only samples the sources, so one newer than the output counts as changed.
    written_at = max(storage.status(path).modified_ns for path in _dated_files(plan))
    if plan.identity.newest > written_at or _loss(plan) is not None:
        return False
    return _has_same_classes(plan, open_finished(plan).schema)


def _dated_files(plan: Plan) -> Iterator[Path | str]:
    """What shows when the output was written. In an object store, a folder has no time."""
    for path in plan.sink.existing():
        yield path if storage.status(path).modified_ns else next(entries_below(path))[0]


def not_finished(plan: Plan) -> OutputError:
    """The error for an output that has a fingerprint, but is not this job's complete result."""
    why = "it was finished by another job: the sources or the options have changed since"
    if plan.sink.stored_fingerprint() == plan.identity.fingerprint and (loss := _loss(plan)):
        why = f"this job finished it, but it is no longer complete ({loss.place}: {loss.cause})"
    return OutputError(why, place=plan.path, hint=overwrite_hint())


def open_finished(plan: Plan) -> Source:
    if storage.exists(plan.path):
        return plan.target.open(plan.path)
    first = plan.sink.existing()[0]
    return plan.target.open(first.with_name(plan.sink.name_to_open(first.name)))


def _has_same_classes(plan: Plan, stored: Schema) -> bool:
    """A fingerprint has no folder names, so it misses a renamed class. Version 1 stored none."""
    schema = plan.target.spec.schema
    return all(c.classes in (None, schema[c.name].classes) for c in stored if c.name in schema)


def _loss(plan: Plan) -> TensorDBError | None:
    """What shows that files of the finished output were lost or cut, without reading them all."""
    try:
        with reading(plan.path):
            written = open_finished(plan)
            if len(written):
                written.read_row(len(written) - 1, written.schema.names)
            written.check_complete()
    except (FormatError, MissingError, RecordError) as error:
        return error
    return None
