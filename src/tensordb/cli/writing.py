"""What the writing commands share: from flags to a job, and from its report to words."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click

from tensordb.cli import console
from tensordb.cli.reading import Flags, selection_of, sources_of
from tensordb.converters.guards import check_outside
from tensordb.converters.output import Execution, Output
from tensordb.converters.pipeline_file import SavedJob
from tensordb.converters.plan import make_plan
from tensordb.converters.report import Report
from tensordb.converters.run import run
from tensordb.converters.staging import Staging
from tensordb.core.sink import WriteOptions
from tensordb.core.text import pluralize, size_text
from tensordb.engine.recipe import Recipe


def write(flags: Flags, format: str | None) -> None:
    output = Output(flags["output"], format, layout_of(flags))
    job = SavedJob(
        sources_of(flags), selection_of(flags), flags.get("batch_size"), flags["workers"], output
    )
    run_job(job, output, flags)


def run_job(job: SavedJob, output: Output, flags: Flags) -> None:
    # Workers elsewhere have another current folder.
    sources = job.sources.absolute() if flags["cluster"] else job.sources
    recipe = job.selection.recipe(sources, flags["plugins"], job.workers)
    if flags.get("batch_size") is None and recipe.bucket is not None:
        # A saved batch size is only a default, and buckets have their own.
        output = replace(output, options=replace(output.options, batch_size=None))
    if flags["save_pipeline"] is not None:
        plan = make_plan(recipe, output, Execution())  # No file is saved for a job that cannot run.
        check_outside(flags["save_pipeline"], plan.sink)
        job.save(flags["save_pipeline"])
        console.note(f"saved the pipeline as {flags['save_pipeline']}")
        if flags["dry_run"]:
            flags = {**flags, "overwrite": True}  # Saving a job that has run before is no mistake.
    run_recipe(recipe, output, flags, job.workers)


def run_recipe(recipe: Recipe, output: Output, flags: Flags, workers: int | None) -> None:
    try:
        with console.progress_bar() as progress:
            report = run(recipe, output, _execution(flags, workers), progress)
    except KeyboardInterrupt:
        if Staging.left_at(output.path) is None:
            raise
        raise KeyboardInterrupt(
            "Run the same command with --resume to carry on, "
            f"or 'tensordb clean {output.path}' to discard the work."
        ) from None
    tell(report, flags["as_json"])


def layout_of(flags: Flags) -> WriteOptions:
    given = {name: flags[name] for name in vars(WriteOptions()) if name in flags}
    for name, flag in (("names", "--name"), ("folders", "--folder"), ("npy", "--npy")):
        given[name] = _by_column(given.get(name, ()), flag)
    return WriteOptions(**given)


def _by_column(texts: Sequence[str], flag: str) -> dict[str, str]:
    chosen = {}
    for text in texts:
        column, equals, value = text.partition("=")
        if flag == "--name" and (not equals or "{" in column):
            column, value = "", text
        elif not (column and value):
            raise click.BadParameter(f"{text!r} is not COLUMN=NAME.", param_hint=flag)
        chosen[column] = value
    return chosen


def _execution(flags: Flags, workers: int | None) -> Execution:
    given = {f.name: flags[f.name] for f in fields(Execution) if f.name in flags}
    return Execution(**{**given, "workers": workers})


def tell(report: Report, as_json: bool) -> None:
    console.tell_losses(report.losses)
    if as_json:
        console.say_json(report.to_json())
    elif not console.is_quiet():
        console.say(_summary(report))
        if report.status == "planned":
            console.say(console.table([(c.name, c.layout) for c in report.schema], "  "))
        elif "inputs" in report.details:
            console.say(console.table(list(map(_input_line, report.details["inputs"])), "  "))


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


def _input_line(entry: dict[str, Any]) -> tuple[str, str, str, str]:
    least, most = entry["file_bytes"]
    is_folder = Path(entry["path"]).is_dir()
    size = f"{most:,}" if least == most else f"{least:,} to {most:,}"
    return (
        entry["path"] + (os.sep if is_folder else ""),
        f"{entry['dtype']}[{','.join(map(str, entry['shape']))}]",
        f"{size} bytes a file",
        pluralize(entry["files"], "file"),
    )
