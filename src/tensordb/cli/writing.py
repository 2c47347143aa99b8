"""What the writing commands share: from flags to a job, and from its report to words."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensordb.cli import console
from tensordb.converters.job import Job
from tensordb.converters.output import Execution
from tensordb.converters.report import Report
from tensordb.converters.staging import Staging
from tensordb.core.errors import UsageError
from tensordb.core.text import pluralize, size_text
from tensordb.core.urls import as_safe_path, shown
from tensordb.io import storage

_EXECUTION_FLAGS = ("overwrite", "resume", "dry_run", "sync", "read_back", "cluster", "part")


def write(job: Job, format: str | None, flags: Mapping[str, Any]) -> None:
    job = job.with_output(flags["output"], format, **flags.get("write_options", {}))
    execution = Execution(job.workers, **{name: flags[name] for name in _EXECUTION_FLAGS})
    if is_piped := job.output is not None and job.output.is_piped:
        if flags["as_json"]:
            cause = "the rows go to standard output, so the report cannot"
            raise UsageError(cause, place="--json", hint="Leave it out")
        execution = replace(execution, stdout=console.results().buffer)
    if flags["save_pipeline"] is not None:
        job = job.changed(recipe=job.recipe)  # Saving and running then open the sources once.
        job.save(flags["save_pipeline"])
        console.note(f"saved the pipeline as {flags['save_pipeline']}")
        if execution.dry_run and not is_piped:  # Saving a job that has run before is not a mistake.
            execution = replace(execution, overwrite=True)
    tell(execute(job, execution), flags["as_json"])


def execute(job: Job, execution: Execution) -> Report:
    try:
        with console.progress_bar() as progress:
            return job.execute(execution, progress)
    except KeyboardInterrupt:
        if job.output is None or job.output.is_piped or Staging.left_at(job.output.path) is None:
            raise
        raise KeyboardInterrupt(
            "Run the same command with --resume to carry on, "
            f"or 'tensordb clean {shown(str(job.output.path))}' to discard the work."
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
    if report.status == "planned":
        size = f", at least {size_text(report.bytes)}" if report.bytes else ""
        return f"Would write {rows} to {where}{size}"
    if report.status == "finished before":
        return f"Nothing to do: this job has already written {rows} to {where}"
    if report.status == "slice written":
        parts = f"{report.details['parts']} of {pluralize(report.details['planned_parts'], 'part')}"
        return f"Wrote {parts} ({rows}). After all slices, run: tensordb finalize {report.path}"
    facts = [pluralize(report.files, "file"), size_text(report.bytes), f"{report.seconds:.1f} s"]
    for key, verb in (("dropped_rows", "dropped from"), ("padded_rows", "of zeros pad")):
        if report.details.get(key):
            facts.append(f"{pluralize(report.details[key], 'row')} {verb} the last batch")
    return f"Wrote {rows} to {where}: {', '.join(facts)}"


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
