"""``--append``: adding a job's rows to the dataset at its output."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.converters import guards
from tensordb.converters.changes.dataset import Existing, Held, holding, not_ours, require_history
from tensordb.converters.changes.identity import append_fingerprint
from tensordb.converters.changes.matching import fitted, read_as_its_columns, schema_after
from tensordb.converters.history import job_entry
from tensordb.converters.output import Execution, Output
from tensordb.converters.plan import make_plan
from tensordb.converters.replacing import check_not_in_use
from tensordb.converters.report import Report
from tensordb.converters.run import check_repeatable, planned, run, run_claimed
from tensordb.converters.staging import Staging
from tensordb.converters.target import checked_options
from tensordb.core.equality import same
from tensordb.core.errors import OutputExistsError, UsageError, notify
from tensordb.core.schema import Schema
from tensordb.core.text import listed
from tensordb.core.wording import command, option
from tensordb.engine.flow import Flow, OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.row_counts import as_source
from tensordb.formats.base.labels import named
from tensordb.formats.base.views import Concatenation, keyed_by_column
from tensordb.formats.history import cannot_rewrite
from tensordb.formats.registry import find_option, format_named, parse_format
from tensordb.formats.sink import Sink
from tensordb.formats.source import ReadOptions, Source
from tensordb.io.files import is_local, usage_below

if TYPE_CHECKING:
    from tensordb.converters.job import Job


@dataclass(frozen=True)
class Append:
    """Adds rows in place if the dataset has an `Extension`, and otherwise rewrites it with them."""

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

    def put_in_place(self, sink: Sink, staging: Staging, names: Sequence[str], rows: int) -> None:
        if (extension := self.dataset.own.extension) is None:
            self.dataset.swap_in(sink, staging, names)
            return
        self.dataset.check_unchanged()
        check_not_in_use(sink.path)
        if renames := extension.add(staging.out / names[-1], sink.spec):
            staging.swap([], renames, sync=True)


def append(job: Job, execution: Execution, progress: OnProgress | None) -> Report:
    began = time.perf_counter()
    assert job.output is not None
    path = job.output.path
    if execution.cluster is not None and is_local(path):
        path = path.absolute()
    check_repeatable(job.recipe, execution)
    report = _append_to(path, job, execution, progress)
    if report is None:
        try:
            report = _make(job.recipe, job.final_output(), execution, progress)
        except OutputExistsError as error:
            # Another append may have made it meanwhile.
            if (report := _append_to(path, job, execution, progress)) is None:
                raise not_ours(path, "append to") from error
    report.seconds = time.perf_counter() - began
    return report


def _make(
    recipe: Recipe, output: Output, execution: Execution, progress: OnProgress | None
) -> Report:
    """Create the dataset. ``--overwrite`` is never set here, so nothing can be replaced."""
    require_history(*output.resolve(), output.path, "append to")
    history = [job_entry(recipe, "write", append_fingerprint(recipe))]
    report = run(recipe, output, execution, progress, history)
    report.details["added_rows"] = report.rows
    return report


def _append_to(
    path: Path, job: Job, execution: Execution, progress: OnProgress | None
) -> Report | None:
    """Append to the dataset at `path`, or return None if tensordb did not write one there."""
    assert job.output is not None
    asked = job.output.format
    expected = parse_format(asked)[0] if asked else format_named(path, with_plugins=False)
    with holding(path, expected, ReadOptions(), execution.dry_run) as held:
        if held is None:
            return None
        dataset = held.dataset
        output = job.with_output(format=asked or dataset.format.name).final_output()
        output = _in_its_layout(output, dataset)
        guards.check_not_a_source(dataset.sink, job.recipe.source.files())
        fingerprint = append_fingerprint(job.recipe)
        if held.jobs_since(fingerprint, execution.resume) is None:
            recipe = read_as_its_columns(job, dataset)
            change = Append(dataset, schema_after(dataset, recipe))
            if not (execution.resume and _began_with(change, recipe, held)):
                return _add(recipe, output, change, fingerprint, held, execution, progress)
        return replace(dataset.finished_before(), details={"added_rows": 0})


def _began_with(change: Append, recipe: Recipe, held: Held) -> bool:
    """Whether a job without ``--append`` created the dataset from these same rows.

    Such a job's fingerprint only samples its sources, so the values are compared.
    """
    old, (first, *later) = change.dataset.source, change.dataset.history or [{}]
    if first.get("action", "write") != "write" or held.stopped is not None:
        return False
    new = change.new_rows(recipe.counted_flow())
    if len(new) != (later[0].get("rows_before") if later else len(old)) or len(new) > len(old):
        return False
    start = 0
    for batch in Recipe(new).flow().batches():
        found = old.read(np.arange(start, start + len(batch)), new.schema.names)
        if not all(same(values, found.columns[name]) for name, values in batch.columns.items()):
            return False
        start += len(batch)
    return True


def _add(
    recipe: Recipe,
    output: Output,
    change: Append,
    fingerprint: str,
    held: Held,
    execution: Execution,
    progress: OnProgress | None,
) -> Report:
    dataset = change.dataset
    added = len(recipe.counted_flow().base)
    if added and any(entry.get("fingerprint") == fingerprint for entry in dataset.history):
        notify(
            f"{dataset.path}: its history shows that these rows were added before. They are added "
            f"again, which {option('--resume', True)} would not do"
        )
    entry = job_entry(recipe, "append", fingerprint)
    history = [*dataset.history, entry | {"rows_before": len(dataset.source), "added": added}]
    plan = make_plan(recipe, output, execution, history, change)
    if execution.dry_run:
        report = planned(plan, held.staging)
    else:
        report = run_claimed(plan, held.staging, execution, progress)
    if dataset.own.extension is not None:
        report.rows = len(dataset.source) + added
        if not execution.dry_run:
            report.files, report.bytes = usage_below(dataset.path)
    report.details["added_rows"] = added
    return report


def _in_its_layout(asked: Output, dataset: Existing) -> Output:
    """Return the dataset's own format and options. Raise if the user asked for others."""
    if carried := dataset.source.hidden.names:
        reason = f"it carries {listed(carried)} for stitching, which new rows cannot continue"
        raise cannot_rewrite(reason, dataset.path)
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
                "appending keeps its layout, which has "
                + (f"{value!r} for {flag}" if value else f"no {flag}"),
                place=dataset.path,
                hint=f"Leave out {flag}",
            )
    return replace(own, options={**own.options, **free})
