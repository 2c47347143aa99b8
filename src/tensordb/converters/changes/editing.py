"""``edit``: running steps on a dataset, and swapping the result in."""

from __future__ import annotations

import glob
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensordb.converters.changes.dataset import Existing, Held, holding, not_ours, require_history
from tensordb.converters.changes.differences import count_differences
from tensordb.converters.changes.identity import edit_fingerprint
from tensordb.converters.history import job_entry
from tensordb.converters.job import Job
from tensordb.converters.output import Execution
from tensordb.converters.plan import make_plan
from tensordb.converters.report import Report
from tensordb.converters.run import planned, run_claimed
from tensordb.converters.staging import Staging
from tensordb.core.errors import OutputError, TensorDBError, UsageError, notify, without_notes
from tensordb.core.schema import Schema
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.engine.flow import Flow, OnProgress
from tensordb.engine.selection import Selection
from tensordb.formats.base.views import Revealed, keyed_by_column
from tensordb.formats.registry import format_named, formats_of
from tensordb.formats.sink import Sink
from tensordb.formats.source import ReadOptions
from tensordb.io import storage
from tensordb.io.globs import as_path
from tensordb.sources.opening import Argument, Named, Opened, Sources


@dataclass(frozen=True)
class Edit:
    dataset: Existing
    counts_rows = False

    def flow(self, flow: Flow) -> Flow:
        return flow

    def put_in_place(self, sink: Sink, staging: Staging, names: Sequence[str], rows: int) -> None:
        self.check_something_is_left(rows)
        self.dataset.swap_in(sink, staging, names)

    def check_something_is_left(self, rows: int) -> None:
        if len(self.dataset.source) and not rows:
            raise UsageError(
                "this edit would delete every row, so it is not made",
                place=self.dataset.path,
                hint="Check the steps: where keeps the rows that meet its condition",
            )


def edit(job: Job, execution: Execution, progress: OnProgress | None) -> Report:
    """Replace the job's one source with the job's rows."""
    began = time.perf_counter()
    _check_asked(job)
    [pattern] = job.sources.patterns
    path, options = as_path(pattern), ReadOptions(checksums=job.sources.checksums)
    expected = format_named(path, with_plugins=False)
    with holding(path, expected, options, execution.dry_run) as held:
        if held is not None:
            report = _edit(job, held, execution, progress)
            report.details["rows_before"] = len(held.dataset.source)
    if held is None:
        raise _refusal(pattern)
    report.seconds = time.perf_counter() - began
    return report


def _edit(job: Job, held: Held, execution: Execution, progress: OnProgress | None) -> Report:
    dataset, change, fingerprint = held.dataset, Edit(held.dataset), edit_fingerprint(job)
    if (since := held.jobs_since(fingerprint, execution.resume)) is not None:
        if not since:
            return dataset.finished_before()
        raise OutputError(
            "this edit was made before, but the dataset was changed since, so it is not clear "
            "whether it is to be made again",
            place=dataset.path,
            hint=f"To make it again, leave out {option('--resume', True)}",
        )
    dataset.source.check_complete()  # A shard whose rows all go would not be looked at.
    source = keyed_by_column(dataset.source)
    # Steps pass on only what the schema lists, and the output hides these columns again.
    shown = Revealed(source) if len(source.hidden) else source
    opened = Opened(shown, named=[Named(Argument(dataset.path.name), len(source))])
    flags = replace(job.sources, patterns=(), checksums=True)
    recipe = job.changed(open_data=opened, sources=flags).recipe
    history = [*dataset.history, job_entry(recipe, "edit", fingerprint)]
    if len(source.hidden) and recipe.columns is None:
        recipe = replace(recipe, columns=recipe.flow().schema.without(source.hidden.names).names)
    plan = make_plan(recipe, dataset.output, execution, history, change)
    _mention_lost_classes(dataset, plan.target.spec.schema)
    if execution.dry_run:
        report = planned(plan, held.staging)
        report.rows, report.details = count_differences(recipe, source, report.losses, progress)
        change.check_something_is_left(report.rows)
        return report
    return run_claimed(plan, held.staging, execution, progress)


def _mention_lost_classes(dataset: Existing, schema: Schema) -> None:
    for column in dataset.source.schema:
        if column.classes and column.name in schema and not schema[column.name].classes:
            notify(
                f"{dataset.path}: the steps give {column.place} other numbers, so it loses its "
                f"class names ({listed(column.classes, 5)}). Another edit with "
                f"{option('--classes', 'FILE')} can name the new ones"
            )


def _check_asked(job: Job) -> None:
    selection = job.selection
    if replace(selection, seed=0) == Selection() and not (
        job.sources.schema or job.sources.classes
    ):
        raise UsageError(
            "nothing says what to change",
            hint=f"Add a step, as in {option('-s', 'where(label >= 0)')}",
        )
    if selection.rows is not None and selection.steps:
        raise UsageError(
            f"it is not clear whether the rows outside {option('--rows')} are to be deleted, or "
            "only to be left alone by the steps",
            hint=f"To keep only some rows, use {option('-s', 'where(row in [3, 17])')}. "
            'To change only some, use lookup with missing="keep"',
        )


def _refusal(pattern: str) -> TensorDBError:
    """Explain why `pattern` cannot be edited. If it is no dataset at all, opening it raises."""
    with without_notes():
        source = Sources((pattern,)).open().source
    path = as_path(pattern)
    for format in formats_of(source):
        require_history(format, source.details().get("dialect"), path, "edit")
    if not storage.exists(path) and glob.has_magic(pattern):
        hint = "For a set of shards, give the name that it was written to"
        return UsageError("one dataset is edited at a time, and not a glob", place=path, hint=hint)
    return not_ours(path, "edit")
