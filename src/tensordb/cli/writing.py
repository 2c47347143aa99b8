"""What the writing commands share: from flags to a job, and from its report to words."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensordb.cli import console
from tensordb.converters.job import Job
from tensordb.converters.output import Execution
from tensordb.converters.report import Report
from tensordb.converters.staging import Staging
from tensordb.core.errors import UsageError
from tensordb.core.text import listed, pluralize, size_text
from tensordb.core.urls import as_safe_path, shown
from tensordb.io import storage

_EXECUTION_FLAGS = ("overwrite", "resume", "dry_run", "sync", "read_back", "cluster", "part")


def write(job: Job, format: str | None, flags: Mapping[str, Any]) -> None:
    job = job.with_output(flags["output"], format, **flags.get("write_options", {}))
    if flags["append"]:
        job = job.with_output(append=True)
    execution = Execution(job.workers, **{name: flags[name] for name in _EXECUTION_FLAGS})
    assert job.output is not None
    appends = job.output.append
    if is_piped := job.output.is_piped:
        if flags["as_json"]:
            cause = "the rows go to standard output, so the report cannot"
            raise UsageError(cause, place="--json", hint="Leave it out")
        execution = replace(execution, stdout=console.results().buffer)
    if flags["save_pipeline"] is not None:
        job = job.changed(recipe=job.recipe)  # Saving and running then open the sources once.
        job.save(flags["save_pipeline"])
        console.note(f"saved the pipeline as {flags['save_pipeline']}")
        # Saving a job that has run before is not a mistake.
        if execution.dry_run and not (is_piped or appends):
            execution = replace(execution, overwrite=True)
    tell(execute(job, execution), flags["as_json"])


def execute(job: Job, execution: Execution) -> Report:
    assert job.output is not None
    with offering_to_resume(job.output.path), console.progress_bar() as progress:
        return job.execute(execution, progress)


@contextmanager
def offering_to_resume(output: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if output == Path("-") or Staging.left_at(output) is None:
            raise
        raise KeyboardInterrupt(
            "Run the same command with --resume to carry on, "
            f"or 'tensordb clean {shown(str(output))}' to discard the work."
        ) from None


def tell(report: Report, as_json: bool) -> None:
    console.tell_losses(report.losses)
    if as_json:
        console.say_json(report.to_json())
    elif not console.is_quiet() and (report.path != Path("-") or report.status == "planned"):
        console.say(shown(_summary(report)))
        if report.status == "planned":
            console.say(console.table([(c.name, c.layout) for c in report.schema], "  "))
        elif "inputs" in report.details:
            feeds = {feed["folder"]: feed["input"] for feed in report.details.get("feeds", ())}
            lines = [_input_line(entry, feeds) for entry in report.details["inputs"]]
            console.say(console.table(lines, "  "))
            for run in report.details.get("ais_bench", ()):
                needs = f"{run['needs']}.\n" if run["needs"] else ""
                console.say(
                    f"\n{needs}To run the compiled model on the device:\n  {run['command']}"
                )


def _summary(report: Report) -> str:
    rows = "the rows" if report.rows is None else pluralize(report.rows, "row")
    where = f"{report.path} ({report.format})"
    if "rows_before" in report.details:
        return _edit_summary(report, where)
    if (added := report.details.get("added_rows")) not in (None, report.rows):
        return _append_summary(report, where, added)
    if report.status == "planned":
        size = f", at least {size_text(report.bytes)}" if report.bytes else ""
        return f"Would write {rows} to {where}{size}"
    if report.status == "finished before":
        return f"Nothing to do: this job has already written {rows} to {where}"
    if report.status == "slice written":
        parts = f"{report.details['parts']} of {pluralize(report.details['planned_parts'], 'part')}"
        return f"Wrote {parts} ({rows}). After all slices, run: tensordb finalize {report.path}"
    facts = [_cost(report)]
    for key, verb in (("dropped_rows", "dropped from"), ("padded_rows", "of zeros pad")):
        if report.details.get(key):
            facts.append(f"{pluralize(report.details[key], 'row')} {verb} the last batch")
    return f"Wrote {rows} to {where}: {', '.join(facts)}"


def _append_summary(report: Report, where: str, added: int) -> str:
    total = pluralize(report.rows or 0, "row")
    if report.status == "finished before":
        return f"Nothing to do: this job has already added its rows to {where}, which has {total}"
    if report.status == "planned":
        return f"Would add {pluralize(added, 'row')} to {where}, which would then have {total}"
    return f"Added {pluralize(added, 'row')} to {where}, which now has {total}: {_cost(report)}"


def _edit_summary(report: Report, where: str) -> str:
    details, total = report.details, pluralize(report.rows or 0, "row")
    if report.status == "finished before":
        return f"Nothing to do: this edit has already been made to {where}, which has {total}"
    if report.status == "written":
        was = "" if report.rows == details["rows_before"] else f", from {details['rows_before']:,}"
        return f"Edited {where}, which now has {total}{was}: {_cost(report)}"
    actions = [
        f"change {pluralize(details['changed_rows'], 'row')}",
        f"delete {pluralize(details['removed_rows'], 'row')}",
    ]
    if details["added_rows"]:
        actions.append(f"add {pluralize(details['added_rows'], 'row')}")
    if details["reordered"]:
        actions.append("reorder the rows")
    for verb, names in (("add", details["added_columns"]), ("delete", details["removed_columns"])):
        if names:
            actions.append(f"{verb} the column{'s' if names[1:] else ''} {listed(names)}")
    return f"Would {', '.join(actions[:-1])} and {actions[-1]}. {where} would then have {total}"


def _cost(report: Report) -> str:
    return f"{pluralize(report.files, 'file')}, {size_text(report.bytes)}, {report.seconds:.1f} s"


def _input_line(entry: dict[str, Any], feeds: Mapping[str, str]) -> tuple[str, ...]:
    least, most = entry["file_bytes"]
    is_folder = storage.is_dir(as_safe_path(entry["path"]))
    size = f"{most:,}" if least == most else f"{least:,} to {most:,}"
    return (
        shown(entry["path"]) + (os.sep if is_folder else ""),
        f"{entry['dtype']}[{','.join(map(str, entry['shape']))}]",
        f"{size} bytes a file",
        pluralize(entry["files"], "file"),
        f"feeds {feeds[entry['path']]}" if entry["path"] in feeds else "",
    )
