"""Writing an output to standard output, as its rows come."""

from __future__ import annotations

import sys
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from tensordb.converters.executors.local import feeding_one_writer
from tensordb.converters.output import Execution, Output
from tensordb.converters.plan import Plan
from tensordb.converters.report import Report
from tensordb.core.errors import UsageError
from tensordb.core.wording import option
from tensordb.engine.flow import OnProgress
from tensordb.formats.registry import parse_format

_PLACE = "standard output"
_FOR_FILES = ("overwrite", "resume", "sync", "read_back", "cluster", "part")


def check_pipeable(output: Output, execution: Execution) -> None:
    given = [name for name in _FOR_FILES if getattr(execution, name)]
    if output.options.get("shards"):
        given.append("shards")
    if given:
        flag = option("--" + given[0].replace("_", "-"))
        raise UsageError(f"{flag} needs a file", place=_PLACE, hint="Leave it out, or name a file")


def pipe(plan: Plan, execution: Execution, progress: OnProgress | None) -> Report:
    """There is no taking rows back, so after an error the output simply ends."""
    file: BinaryIO = execution.stdout or sys.stdout.buffer
    _check_format(plan, file)
    spec, total = plan.target.spec, len(plan.flow.base)
    report = Report(Path("-"), plan.target.format, spec.schema, "planned", spec.rows)
    if execution.dry_run:
        return report
    rows, report.losses = 0, plan.recipe.losses_of_counting()
    with (
        feeding_one_writer(plan, execution.cores) as runner,
        closing(plan.sink.open_stream(file)) as writer,
    ):
        for chunk in plan.flow.chunks(range(total), runner):
            while chunk.payload:
                writer.write(chunk.payload.pop(0))
            rows += chunk.rows
            report.losses.add(chunk.losses)
            if progress is not None:
                progress(chunk.span.stop, total)
        writer.finish()
    file.flush()
    report.status, report.rows = "written", rows
    return report


def _check_format(plan: Plan, file: BinaryIO) -> None:
    format = plan.target.format
    if not plan.sink.streams:
        raise UsageError(
            f"{format} cannot be written as a stream",
            place=_PLACE,
            hint=f"Name a file, or choose a format such as {option('--to', 'jsonl')}",
            kind="unsupported",
        )
    if file.isatty() and not parse_format(format)[0].is_text:
        hint = "Send it to a file or to another program"
        raise UsageError(f"it is a terminal, and {format} is binary", place=_PLACE, hint=hint)
