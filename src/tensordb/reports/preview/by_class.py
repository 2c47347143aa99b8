"""Choosing rows for a preview so that every class gets an equal share of the sheet."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby, islice, zip_longest
from typing import Any, TypeVar

import numpy as np

from tensordb.converters.job import Job
from tensordb.core.errors import UsageError, notify
from tensordb.core.schema import Column
from tensordb.core.wording import option
from tensordb.engine.flow import Flow, OnProgress, RowLosses
from tensordb.engine.recipe import Recipe
from tensordb.engine.skipping import SkippedRow
from tensordb.sources.class_list import LABEL
from tensordb.steps.row_views import require_end

_Shown = TypeVar("_Shown")


def recipe_with_labels(job: Job) -> Recipe:
    """Open the sources so that the labels are there even if the chosen columns leave them out."""
    selection = job.selection
    if job.open_data or selection.columns is None or LABEL in selection.columns:
        return job.recipe
    skipping, wanted = selection.on_error == "skip", selection.columns
    opened = job.sources.open(skipping=skipping, wanted=wanted, open_all=True, seed=selection.seed)
    return selection.recipe(opened, job.plugins, job.workers)


def class_column(flow: Flow) -> Column:
    """Return the column that has class names, or else an integer or text column named label."""
    single = [column for column in flow.available if set(column.shape) <= {1}]
    for column in sorted(single, key=lambda column: (not column.classes, column.name != LABEL)):
        is_plain_label = column.name == LABEL and (column.is_integer or column.dtype == "string")
        if column.classes or is_plain_label:
            return column
    raise UsageError(
        f"no column gives each row one class ({flow.available})",
        place=option("--by-class", True),
        hint="It needs a column with class names, or an integer or text column named label. "
        f"Make one with a step, as in {option('-s', 'label = NAME')}",
    )


def spread_over_classes(
    flow: Flow,
    column: Column,
    count: int,
    read: Callable[[range], Iterable[_Shown]],
    bad: list[str],
    progress: OnProgress | None,
) -> list[_Shown]:
    """Return the first few rows of each class, `count` in all, grouped in the order of the labels.

    `read` gives the rows at some positions of `flow`: none for one that is skipped, and a single
    stand-in for one that is shown as bad. Unreadable labels are added to `bad`.
    """
    positions, classes = _index(flow, column, bad, progress)
    if len(classes) > count:
        notify(
            f"{column.place} has {len(classes):,} classes, but {option('--count', count)} "
            f"leaves room for only the first {count:,}"
        )
    shown: dict[int, _Shown] = {}
    # A skipped row gives its place to the next one of its class, which takes another round.
    while unread := set(_even_choice(classes, count)).difference(shown):
        # In the stored order, because a compressed file is slow to read backwards.
        for position, rows in groupby(sorted(unread), positions.__getitem__):
            first, end = bisect_left(positions, position), bisect_right(positions, position)
            if found := list(read(range(position, position + 1))):
                shown |= {row: found[min(row - first, len(found) - 1)] for row in rows}
            else:
                for members in classes:
                    del members[bisect_left(members, first) : bisect_left(members, end)]
    return [shown[row] for row in _even_choice(classes, count)]


def _index(
    flow: Flow, column: Column, bad: list[str], progress: OnProgress | None
) -> tuple[Sequence[int], list[array[int]]]:
    """Read only the labels. Return each row's position in `flow`, and the rows of each class."""
    require_end(flow.base, option("--by-class", True))
    positions, losses = array("q"), RowLosses()
    rows_of: defaultdict[Any, array[int]] = defaultdict(lambda: array("q"))
    for batch in replace(flow, columns=(column.name,), skipping=True).batches(0, losses, progress):
        assert batch.origin is not None
        for row, label in enumerate(_labels(column, batch.columns[column.name]), len(positions)):
            rows_of[label].append(row)
        positions.extend(batch.origin["position"].tolist())
    if not positions and losses.skipped and isinstance(first := losses.skipped[0], SkippedRow):
        raise first.error
    bad += losses.skipped
    labels = sorted(rows_of, key=lambda label: (label is None, label))
    return positions, [rows_of[label] for label in labels]


def _labels(column: Column, values: Any) -> list[Any]:
    """Return the labels as Python values. A null or NaN becomes None, which is one more class."""
    if column.optional:
        labels = [None if value is None else np.ravel(value).item() for value in values]
    else:
        labels = np.ravel(values).tolist()
    return [None if label != label else label for label in labels]


def _even_choice(classes: Sequence[Sequence[int]], count: int) -> list[int]:
    """Let the classes take turns until `count` rows are chosen, and return those class by class."""
    filled = list(islice(filter(None, classes), count))
    turns = (pair for turn in zip_longest(*filled) for pair in enumerate(turn))
    chosen = islice(((number, row) for number, row in turns if row is not None), count)
    return [row for _, row in sorted(chosen)]
