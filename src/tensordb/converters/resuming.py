"""What ``--resume`` finds at an output: this job finished, this job unfinished, or another."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

from tensordb.converters.plan import Plan
from tensordb.converters.target import Target
from tensordb.core.errors import (
    FormatError,
    MissingError,
    OutputError,
    RecordError,
    TensorDBError,
    reading,
)
from tensordb.core.schema import Schema
from tensordb.core.source import Source


def check_same_job(plan: Plan, earlier: dict[str, Any]) -> None:
    now, then = asdict(plan.identity), earlier["identity"]
    spec = Target.from_json(earlier["target"]).spec
    same_classes = _has_same_classes(plan, spec.schema)
    if now != then or spec.rows != plan.target.spec.rows or not same_classes:
        same_sources = same_classes and all(now[key] == then[key] for key in ("contents", "times"))
        raise OutputError(
            f"cannot carry on: the {'options' if same_sources else 'sources'} have changed "
            "since the unfinished job began",
            place=plan.path,
            hint=f"Run it as it was, or start again after: tensordb clean {plan.path}",
        )


def is_finished(plan: Plan) -> bool:
    if plan.sink.stored_fingerprint() != plan.identity.fingerprint:
        return False
    # The fingerprint only samples the sources, so one newer than the output counts as changed.
    written_at = max(os.stat(path).st_mtime_ns for path in plan.sink.existing())
    if plan.identity.newest > written_at or _loss(plan) is not None:
        return False
    return _has_same_classes(plan, open_finished(plan).schema)


def not_finished(plan: Plan) -> OutputError:
    """The error for an output that has a fingerprint, but is not this job's complete result."""
    why = "it was finished by another job: the sources or the options have changed since"
    if plan.sink.stored_fingerprint() == plan.identity.fingerprint and (loss := _loss(plan)):
        why = f"this job finished it, but it is no longer complete ({loss.place}: {loss.cause})"
    hint = "Add --overwrite to replace it, or choose another output"
    return OutputError(why, place=plan.path, hint=hint)


def open_finished(plan: Plan) -> Source:
    return plan.target.open(plan.path if plan.path.exists() else plan.sink.existing()[0])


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
