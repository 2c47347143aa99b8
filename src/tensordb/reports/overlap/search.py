"""Hashing the rows of one or two jobs, and pairing those that are equal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from tensordb.codecs.json_values import json_number
from tensordb.converters.job import Job
from tensordb.core.arrays import Array, Indices, row_numbers, segments
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, UsageError, notify
from tensordb.core.schema import KEY, Column
from tensordb.core.text import name_in_steps
from tensordb.core.wording import option
from tensordb.engine.flow import Flow, OnProgress, RowLosses
from tensordb.engine.recipe import Recipe
from tensordb.io.spool import Spool
from tensordb.reports.diff.sides import open_sides
from tensordb.reports.overlap import columns
from tensordb.reports.overlap.report import EqualRows, Label, Overlap
from tensordb.steps.row_hashes import HASH, Compared, HashList, hashing
from tensordb.steps.row_views import require_end

# The text of a step has a limit on its length.
_ROWS_IN_A_STEP = 4000


class _Side:
    """One dataset. Its rows' numbers, keys and labels wait on disk until the pairs are known."""

    def __init__(self, recipe: Recipe, flow: Flow, label: Compared | None) -> None:
        self.recipe, self.flow, self._label = recipe, flow, label
        self._batches, self._starts = Spool(), [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def scan(
        self, compared: Sequence[Compared], into: HashList, losses: RowLosses
    ) -> Iterator[int]:
        """Hash all the rows, and yield how many positions each batch has covered."""
        flow = self.flow
        kept = [self._label.column.name] if self._label else []
        kept += [KEY.name] if flow.available.get(KEY.name) == KEY and KEY.name not in kept else []
        column = HASH.replace(name="_".join([HASH.name, *kept]))
        step = hashing(flow.available, compared, column)
        flow = replace(flow, steps=(*flow.steps, step), available=step.schema)
        flow = flow.selecting([column.name, *kept])
        losses.add(self.recipe.losses_of_counting())
        for chunk in flow.chunks(range(len(flow.base)), flow.in_threads(self.recipe.threads)):
            losses.add(chunk.losses)
            if chunk.rows:
                into.add(chunk.payload.columns[column.name])
                batch = chunk.payload.select(kept)
                numbers, batch.origin = batch.origin["row"], None
                self._batches.append((np.ascontiguousarray(numbers), batch))
                self._starts.append(len(self) + chunk.rows)
            yield len(chunk.span)

    def of_each_row(self, make: Callable[[Array, Batch], Array]) -> Array:
        """Return the number that `make` gives each row, from its number in the source and batch."""
        numbers = np.empty(len(self), np.uint64)
        for number, (start, stop) in enumerate(pairwise(self._starts)):
            numbers[start:stop] = make(*self._batches[number])
        return numbers

    def label_hashes(self, rows: Array) -> Array | None:
        label = self._label
        return self.of_each_row(lambda _, batch: label.hashes(batch)[0])[rows] if label else None

    def describe(self, rows: Indices) -> list[tuple[int, str | None, Label]]:
        """Return each row's number in the source, its key and its label."""
        distinct, places = np.unique(rows.astype(np.int64), return_inverse=True)
        found: list[tuple[int, str | None, Label]] = []
        for number, inner in segments(np.array(self._starts), distinct):
            numbers, batch = self._batches[number]
            batch = batch.take(inner)
            keys = batch.columns.get(KEY.name, batch.row_keys)
            labels: Any = repeat(None)
            if (label := self._label) is not None:
                labels = _shown(label.column, label.values(batch))
            keys = repeat(None) if keys is None else keys
            found += zip(numbers[inner].tolist(), keys, labels, strict=False)
        return [found[place] for place in places.tolist()]


def _shown(column: Column, values: Any) -> Iterator[Label]:
    is_single = set(column.shape) <= {1} and column.fields is None
    for value in values:
        if value is None or not is_single:
            yield None
        elif column.numeric:
            yield column.class_name(value.item()) or json_number(value.item())
        else:
            text = value.item() if column.shape else value
            yield text if isinstance(text, str) else text.decode(errors="backslashreplace")


def overlap(
    job: Job,
    other: Job | None,
    label: str | None = None,
    own_steps: tuple[Sequence[str], Sequence[str]] = ((), ()),
    progress: OnProgress | None = None,
    most: int | None = None,
) -> Overlap:
    """Find the rows of `other` that occur in `job` or, without it, the duplicates in `job`.

    `own_steps` are those for A alone and for B alone, which run before the steps of the jobs.
    With `most`, only that many pairs are listed, starting with those whose labels disagree.
    """
    recipes = _recipes(job, other, own_steps)
    flows = [recipe.flow() for recipe in recipes]
    for flow in flows:
        require_end(flow.base, "overlap")
    labels = [
        columns.label_column(flow) if label is None else flow.available[label] for flow in flows
    ]
    if other is None:
        named = columns.columns_of(flows[0], job.selection.columns, labels[0])
        pairs = {name: (each, each) for name, each in named.items()}
    else:
        pairs = columns.pair_columns(flows, job.selection.columns, labels, job.sources.by_position)
    for pair in pairs.values():
        columns.check_layouts(pair)
    compared_labels = _comparable_labels(labels[0], labels[-1])
    sides = list(map(_Side, recipes, flows, compared_labels))
    hashes, losses = HashList(), RowLosses()
    done, total = 0, sum(len(flow.base) for flow in flows)
    for number, side in enumerate(sides):
        try:
            for positions in side.scan([pair[number] for pair in pairs.values()], hashes, losses):
                done += positions
                if progress is not None:
                    progress(done, total)
        except UsageError as error:
            raise error if error.place else error.at(side.recipe.source.path) from None
        _require_rows(side)
    if all(map(len, sides)):
        columns.check_nulls(flows, list(pairs.values()))
    a, b = sides[0], sides[-1]
    earlier, later = _equal_rows(a, b, hashes.take_firsts())
    if other is not None and not len(later):
        for pair in pairs.values():
            columns.check_values(flows, pair)
    conflicts, found = _pairs(a, b, earlier, later, most) if len(later) else (0, [])
    removal = _removal(b, later, list(pairs) if other is None else None) if len(later) else []
    return Overlap(list(pairs), len(a), len(b), len(later), conflicts, found, removal, losses)


def _recipes(job: Job, other: Job | None, own_steps: Sequence[Sequence[str]]) -> list[Recipe]:
    selection = replace(job.selection, columns=None)
    if other is None:
        if any(own_steps):
            raise UsageError(
                "there is only one dataset", hint=f"Give its steps with {option('-s')}"
            )
        return [selection.recipe(job.inputs(), job.plugins, job.workers)]
    if job.sources.join == "key":
        cause = "overlap pairs rows by their values"
        raise UsageError(cause, place=option("--join", "key"), hint="Leave it out")
    recipes = []
    for side, steps, name in zip(open_sides(job, other), own_steps, "AB", strict=True):
        own = replace(selection, steps=(*steps, *selection.steps))
        try:
            recipes.append(own.recipe(side, job.plugins, job.workers))
            recipes[-1].flow()
        except StepError as error:
            flags = (option(f"--step-{letter}", keyword=f"steps_{letter}") for letter in "ab")
            advice = "A step for one dataset alone goes in {} or {}".format(*flags)
            error.hint = f"{advice}. {error.hint}" if error.hint else advice
            raise error.at(name) from None
    return recipes


def _comparable_labels(a: Column | None, b: Column | None) -> Sequence[Compared | None]:
    if a is not None and b is not None:
        pair = columns.in_common_form(Compared(a), Compared(b))
        if columns.layouts_agree(*pair):
            return pair
        notify(f"the labels are not compared, as A has {a} and B has {b}")
    return None, None


def _require_rows(side: _Side) -> None:
    source = side.recipe.source
    if not len(source):
        notify(f"{source.path}: it has no rows")
    elif not len(side):
        hint = f"Check {option('--rows')} and the steps"
        raise UsageError("no row is left to compare", place=source.path, hint=hint)


def _equal_rows(a: _Side, b: _Side, firsts: Array) -> tuple[Array, Array]:
    """Pair rows, given the first equal row of each, where B's rows are numbered after A's."""
    firsts, rows = firsts[len(firsts) - len(b) :], row_numbers(len(b))
    repeats = firsts < (rows if a is b else len(a))
    return firsts[repeats], rows[repeats]


def _pairs(
    a: _Side, b: _Side, earlier: Array, later: Array, most: int | None
) -> tuple[int, list[EqualRows]]:
    """Return how many of the pairs have labels that disagree, and the pairs to list."""
    differ = np.zeros(len(later), bool)
    in_a, in_b = a.label_hashes(earlier), b.label_hashes(later)
    if has_labels := in_a is not None:
        differ = in_a != in_b
    del in_a, in_b
    listed = slice(None) if most is None else np.argsort(~differ, kind="stable")[:most]
    ours, theirs = a.describe(earlier[listed]), b.describe(later[listed])
    return int(differ.sum()), [
        EqualRows(x[0], y[0], x[1], y[1], x[2], y[2], differs if has_labels else None)
        for x, y, differs in zip(ours, theirs, differ[listed].tolist(), strict=True)
    ]


def _removal(side: _Side, later: Array, names: list[str] | None) -> list[str]:
    """Return steps that remove the later rows. `names` are the columns, if there is one dataset."""
    recipe, schema = side.recipe, side.recipe.source.schema
    is_plain = not recipe.steps and recipe.rows is None
    if names and is_plain and not any(name in recipe.source.hidden for name in names):
        return [f"unique({', '.join(map(name_in_steps, names))})"]
    rows, number = side.of_each_row(lambda numbers, _: numbers)[later], "row"
    rows.sort()
    rows = rows[np.r_[True, rows[1:] != rows[:-1]]]  # np.unique takes several times the memory.
    while number in schema:  # A column of that name hides the row's number.
        number += "_number"
    starts = range(0, len(rows), _ROWS_IN_A_STEP)
    steps = [f"where({number} not in {rows[at : at + starts.step].tolist()})" for at in starts]
    if number != "row":
        return [f"row_number({number})", *steps, f"drop({number})"]
    return steps
