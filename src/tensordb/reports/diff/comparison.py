"""Comparing the rows of two jobs, batch by batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensordb.converters.job import Job
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError, located, notify
from tensordb.core.schema import KEY, Column
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.engine.flow import Flow, OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.reports.diff.keys import Matching, key_comparison, pair_keys
from tensordb.reports.diff.report import LISTED, ColumnDiff, Diff, Difference
from tensordb.reports.diff.rows import Reader, match_first_rows, match_rows
from tensordb.reports.diff.sides import open_sides, pair_columns
from tensordb.reports.diff.values import Mismatch, Tolerance, compare, show
from tensordb.sources.opening import Opened
from tensordb.steps.row_views import chosen_rows, pick, require_end

_Shared = Sequence[tuple[ColumnDiff, Column, Column]]


def diff(job: Job, other: Job, tolerance: Tolerance, progress: OnProgress | None = None) -> Diff:
    """Compare the rows of two jobs, A and B, that differ only in their sources."""
    sides, selection = open_sides(job, other), replace(job.selection, columns=None)
    sources, partners = [side.source for side in sides], None
    if job.sources.join == "key":
        # Partners get the same row number before any step, so random steps treat them alike.
        rows = None if selection.rows is None else chosen_rows(selection.rows, sources[0])
        partners = pair_keys(sources[0], sources[1], job.sources.key_replace, rows)
        sides = [Opened(pick(sources[0], partners.a)), Opened(pick(sources[1], partners.b))]
        selection = replace(selection, rows=None)
    recipes = [selection.recipe(side, job.plugins, job.workers) for side in sides]
    a, b = (_flow_of(recipe, name) for recipe, name in zip(recipes, "AB", strict=True))
    if partners is not None:  # The keys are matched already, and may differ in extension or folder.
        a, b = (replace(flow, columns=flow.schema.without([KEY.name]).names) for flow in (a, b))
    pairs = pair_columns(a, b, job.selection.columns, job.sources.by_position)
    found = Diff([ColumnDiff(a.available.get(x or ""), b.available.get(y or "")) for x, y in pairs])
    shared = [(c, c.a, c.b) for c in found.columns if c.a and c.b and c.compared]
    for column, x, y in shared:
        column.time_units = sources[0].time_unit(x.name), sources[1].time_unit(y.name)
        column.max_error = 0.0 if x.numeric else None
    if shared and tolerance != Tolerance() and not any(x.numeric or x.fields for _, x, _ in shared):
        options = f"{option('--atol')} and {option('--rtol')}"
        notify(f"{options} have no effect: no compared column holds numbers")
    a, b = a.selecting(x.name for _, x, _ in shared), b.selecting(y.name for _, _, y in shared)
    matching = None
    if partners is not None:
        recipes = [replace(r, columns=f.columns) for r, f in zip(recipes, (a, b), strict=True)]
        a, b = (recipe.counted_flow() for recipe in recipes)
        match = match_rows if selection.steps or selection.on_error == "skip" else match_first_rows
        (a, found.only_in_a), (b, found.only_in_b) = match(a, b, partners.paired)
    elif not all(KEY.name in source.schema for source in sources):
        matching = key_comparison(*sources)
    for recipe in recipes:
        found.losses.add(recipe.losses_of_counting())
    threads = min(recipes[0].threads - 1, 1)
    left, right = Reader(a, threads, found.losses, progress), Reader(b, threads, found.losses, None)
    renamed: list[Difference] = []
    while count := min(left.ready(), right.ready()):
        batches = left.take(count), right.take(count)
        assert batches[0].origin is not None
        numbers = batches[0].origin["row"]
        numbers = numbers if partners is None else partners.a[numbers]
        _compare_values(found, shared, *batches, numbers, tolerance)
        if matching is not None:
            others = _other_keys(*batches, numbers, matching)
            found.differing_keys += len(others)
            renamed = [*renamed, *others][:LISTED]
    found.rows_a = left.total() + len(found.only_in_a)
    found.rows_b = right.total() + len(found.only_in_b)
    _report_keys(found, renamed, counted_in=job.selection.columns is None)
    if found.equal and not found.rows:
        if any(map(len, sources)):
            hint = f"Check {option('--rows')} and the steps"
            raise UsageError("no row is left to compare", hint=hint)
        notify("both datasets are empty, so only their columns were compared")
    return found


def _flow_of(recipe: Recipe, name: str) -> Flow:
    with located(name):
        flow = recipe.flow()
    require_end(flow.base, "diff")
    return flow


def _compare_values(
    found: Diff, shared: _Shared, left: Batch, right: Batch, numbers: Array, tolerance: Tolerance
) -> None:
    differs = np.zeros(len(left), bool)
    firsts: list[tuple[int, Column, Column, int]] = []
    room = LISTED - len(found.differences)
    for column, a, b in shared:
        mismatch = compare(a, left.columns[a.name], b, right.columns[b.name], tolerance)
        if mismatch is not None:
            _count(column, mismatch, numbers)
            rows = np.flatnonzero(mismatch.counts)
            differs[rows] = True
            firsts += [(row, a, b, int(mismatch.firsts[row])) for row in rows[:room].tolist()]
    found.differing_rows += int(differs.sum())
    for row, a, b, element in sorted(firsts, key=lambda first: first[0])[:room]:
        x, y = left.columns[a.name][row], right.columns[b.name][row]
        found.differences.append(Difference(int(numbers[row]), a.name, *show(a, x, b, y, element)))


def _count(column: ColumnDiff, mismatch: Mismatch, numbers: Array) -> None:
    column.rows += int(np.count_nonzero(mismatch.counts))
    column.elements += int(mismatch.counts.sum())
    worst = int(mismatch.errors.argmax())
    if mismatch.errors[worst] > (column.max_error or 0):
        column.max_error, column.max_error_row = float(mismatch.errors[worst]), int(numbers[worst])


def _other_keys(left: Batch, right: Batch, numbers: Array, matching: Matching) -> list[Difference]:
    assert left.row_keys is not None and right.row_keys is not None
    ours, theirs = left.row_keys.tolist(), right.row_keys.tolist()
    names = zip(*matching.names(ours, theirs), strict=True)
    return [
        Difference(int(numbers[at]), KEY.name, None, repr(ours[at]), repr(theirs[at]))
        for at, (x, y) in enumerate(names)
        if x != y
    ]


def _report_keys(found: Diff, renamed: list[Difference], counted_in: bool) -> None:
    """List the differing keys, or only mention them if the chosen columns leave them out."""
    if not renamed:
        return
    if counted_in:
        found.differences = sorted([*renamed, *found.differences], key=lambda d: d.row)[:LISTED]
        return
    notify(
        f"the names of {pluralize(found.differing_keys, 'row')} differ, such as {renamed[0].a} and "
        f"{renamed[0].b}. With {option('-c')} that is not a difference; "
        f"{option('--join', 'key')} pairs rows by name"
    )
    found.differing_keys = 0
