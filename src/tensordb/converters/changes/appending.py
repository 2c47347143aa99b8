"""``--append``: adding a job's rows to the dataset at its output."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.converters import guards
from tensordb.converters.changes.dataset import Existing, Held, holding, not_ours, require_history
from tensordb.converters.changes.matching import fitted, schema_after
from tensordb.converters.history import job_entry
from tensordb.converters.output import Execution, Output
from tensordb.converters.plan import Plan, make_plan
from tensordb.converters.report import Report
from tensordb.converters.run import check_repeatable, planned, run, run_claimed
from tensordb.converters.staging import Staging
from tensordb.converters.target import checked_options
from tensordb.core.equality import same
from tensordb.core.errors import OutputError, OutputExistsError, UsageError, notify
from tensordb.core.schema import Schema
from tensordb.core.wording import command, option
from tensordb.engine.flow import Flow, OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.row_counts import as_source
from tensordb.formats.base.labels import named
from tensordb.formats.base.views import Concatenation, keyed_by_column
from tensordb.formats.history import JobEntry
from tensordb.formats.registry import find_option, format_named, parse_format
from tensordb.formats.sink import Sink
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.files import is_local, usage_below

if TYPE_CHECKING:
    from tensordb.converters.job import Job

_SELECTION = ("steps", "seed", "columns", "rows")


@dataclass(frozen=True)
class Append:
    """Where the dataset has no `Extension`, its old rows are written again before the new ones."""

    dataset: Existing
    schema: Schema
    counts_rows = True

    def new_rows(self, flow: Flow) -> Source:
        return fitted(as_source(flow, None), self.schema)

    def flow(self, flow: Flow) -> Flow:
        rows = self.new_rows(flow)
        if self.dataset.own.extension is None:
            old = keyed_by_column(self.dataset.source)
            for column in self.schema:
                old = named(old, column)
            rows = Concatenation([old, rows])
        return replace(Recipe(rows).flow(), available=self.schema)

    def history(self, recipe: Recipe, fingerprint: str) -> list[JobEntry]:
        counts = {"rows_before": len(self.dataset.source), "added": recipe.counted_flow().length}
        return [*self.dataset.history, job_entry(recipe, "append", fingerprint) | counts]

    def put_in_place(self, sink: Sink, staging: Staging, names: Sequence[str], rows: int) -> None:
        if (extension := self.dataset.own.extension) is None:
            self.dataset.swap_in(sink, staging, names)
            return
        self.dataset.files_to_replace(sink)
        if renames := extension.add(staging.out / names[-1], sink.spec):
            staging.swap([], renames, sync=True)


def append(job: Job, execution: Execution, progress: OnProgress | None) -> Report:
    began = time.perf_counter()
    assert job.output is not None
    path, asked = job.output.path, job.output.format
    if execution.cluster is not None and is_local(path):
        path = path.absolute()
    expected = parse_format(asked)[0] if asked else format_named(path, with_plugins=False)
    check_repeatable(job.recipe, execution)
    with holding(path, expected, ReadOptions(), execution.dry_run) as held:
        if held is not None:
            output = job.with_output(format=asked or held.dataset.format.name).final_output()
            report = _append(job.recipe, output, held, execution, progress)
    if held is None:
        report = _make(job.recipe, job.final_output(), execution, progress)
    report.seconds = time.perf_counter() - began
    return report


def _make(
    recipe: Recipe, output: Output, execution: Execution, progress: OnProgress | None
) -> Report:
    """Without ``--overwrite``, so that this cannot replace what another job has made meanwhile."""
    require_history(*output.resolve(), output.path, "append to")
    try:
        report = run(recipe, output, execution, progress)
    except OutputExistsError as error:
        raise not_ours(output.path, "append to") from error
    report.details["added_rows"] = report.rows
    return report


def _append(
    recipe: Recipe, output: Output, held: Held, execution: Execution, progress: OnProgress | None
) -> Report:
    dataset = held.dataset
    output = _in_its_layout(output, dataset)
    guards.check_not_a_source(dataset.sink, recipe.source.files())
    schema = schema_after(dataset, recipe.flow().schema, recipe.class_list is not None)
    change = Append(dataset, schema)
    plan = make_plan(recipe, output, execution, change)
    if _was_added_before(plan, change, held, execution.resume):
        report = dataset.finished_before()
        report.details["added_rows"] = 0
        return report
    if execution.dry_run:
        report = planned(plan, held.staging)
    else:
        report = run_claimed(plan, held.staging, execution, progress)
    added = plan.target.spec.history[-1]["added"]
    if dataset.own.extension is not None:
        report.rows = len(dataset.source) + added
        if not execution.dry_run:
            report.files, report.bytes = usage_below(dataset.path)
    report.details["added_rows"] = added
    return report


def _in_its_layout(asked: Output, dataset: Existing) -> Output:
    """The dataset decides the format and its options. Those that were given have to agree."""
    format, dialect = asked.resolve()
    require_history(format, dialect, dataset.path, "append to")
    own, extension = dataset.output, dataset.own.extension
    if format is not dataset.format or (own.dialect and dialect not in (None, own.dialect)):
        raise UsageError(
            f"it is {':'.join(filter(None, (own.format, own.dialect)))}, "
            f"so rows cannot be appended as {asked.format}",
            place=dataset.path,
            hint=f"Use {command('convert')} without {option('--to')}",
        )
    given = checked_options(format, dialect, asked.options)
    stored = format.write_options(**own.options)
    free: Mapping[str, Any] = extension.write_options(asked.options) if extension else {}
    for name in asked.options:
        if name not in free and getattr(given, name) != getattr(stored, name):
            flag, value = find_option(name, "write")[1], own.options.get(name)
            raise UsageError(
                f"it was written {f'with {value!r} for' if value else 'without'} {flag}, "
                "and appending keeps its layout",
                place=dataset.path,
                hint=f"Leave out {flag}",
            )
    return replace(own, options={**own.options, **free})


def _was_added_before(plan: Plan, change: Append, held: Held, resume: bool) -> bool:
    """Whether a job that is to be resumed has ended.

    A fingerprint only samples the sources, so the rows decide, unless an edit has changed them.
    """
    dataset, history, entry = held.dataset, held.dataset.history, plan.target.spec.history[-1]
    if held.stopped == entry:
        return False
    alike = [at for at, earlier in enumerate(history) if _is_alike(earlier, entry)]
    if alike and not resume and not (held.just_ended and alike[-1] == len(history) - 1):
        notify(
            f"{dataset.path}: by its history, it already has the rows of these sources. They are "
            f"added again, which {option('--resume', True)} would not do"
        )
        return False
    new = change.new_rows(plan.recipe.counted_flow())
    if any(_holds(dataset.source, history[at].get("rows_before", 0), new) for at in alike):
        return True
    if not alike or all(later["action"] != "edit" for later in history[alike[0] :]):
        return False
    files = dataset.source.fingerprint_files()
    if plan.identity.newest > max(storage.status(file).modified_ns for file in files):
        raise OutputError(
            "it cannot be told whether these rows were added before: sources like these were, "
            "but both they and the dataset have changed since",
            place=dataset.path,
            hint=f"Look with {command('overlap')}. "
            f"To add them, leave out {option('--resume', True)}",
        )
    return True


def _is_alike(one: JobEntry, other: JobEntry) -> bool:
    """The second half of a fingerprint stands for the sources, whatever the output's options."""
    sources = (str(entry.get("fingerprint"))[16:] for entry in (one, other))
    return len(set(sources)) == 1 and all(one.get(key) == other.get(key) for key in _SELECTION)


def _holds(dataset: Source, start: int, new: Source) -> bool:
    if start + len(new) > len(dataset):
        return False
    for batch in Recipe(new).flow().batches():
        found = dataset.read(np.arange(start, start + len(batch)), new.schema.names)
        if not all(same(values, found.columns[name]) for name, values in batch.columns.items()):
            return False
        start += len(batch)
    return True
