"""Whether two datasets hold the same, and where they do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.json_values import json_number
from tensordb.converters.job import Selection
from tensordb.converters.meter import OnProgress
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import located
from tensordb.core.schema import Column
from tensordb.formats.opening import Opened
from tensordb.reports.diff.sides import pair_columns
from tensordb.reports.diff.values import (
    WHOLE_VALUE,
    Mismatch,
    Tolerance,
    comparable,
    compare,
    shapes_agree,
)
from tensordb.reports.readable import describe
from tensordb.steps.flow import Flow, Tally
from tensordb.steps.picked import require_end

_LISTED = 10
_CONTEXT = 12


@dataclass(frozen=True)
class Difference:
    """The first differing element of one row in one column, with both values as text."""

    row: int
    """Its number in the source of A."""
    column: str
    element: list[int] | None
    """None for a scalar, and where a shape, a null or a record differs."""
    a: str
    b: str


@dataclass
class ColumnDiff:
    """A column of A, its partner in B, or both."""

    a: Column | None
    b: Column | None
    rows: int = 0
    """How many rows differ."""
    elements: int = 0
    max_error: float | None = None
    """The greatest ``|a - b|``, within the tolerance or not. None unless both hold numbers."""
    max_error_row: int | None = None

    @property
    def name(self) -> str:
        return next(column.name for column in (self.a, self.b) if column)

    @property
    def compared(self) -> bool:
        return self.a is not None and self.b is not None and comparable(self.a, self.b)

    @property
    def schema(self) -> str | None:
        """How the two are declared differently, if they are."""
        if self.a is None or self.b is None:
            return f"only in {'A' if self.a else 'B'}"
        faults = {"dtype": not _same_dtype(self.a, self.b)}
        faults["shape"] = not shapes_agree(self.a, self.b)
        named = [name for name, differs in faults.items() if differs]
        return f"{' and '.join(named)} differ{'s' * (len(named) == 1)}" if named else None

    def to_json(self) -> dict[str, Any]:
        return {
            "a": self.a and self.a.to_json(),
            "b": self.b and self.b.to_json(),
            "schema": self.schema,
            "rows": self.rows,
            "elements": self.elements,
            "max_error": None if self.max_error is None else json_number(self.max_error),
            "max_error_row": self.max_error_row,
        }


@dataclass
class Diff:
    columns: list[ColumnDiff]
    rows_a: int = 0
    rows_b: int = 0
    differing_rows: int = 0
    """Among the rows that both sides have."""
    differences: list[Difference] = field(default_factory=list)
    """The first few."""
    tally: Tally = field(default_factory=Tally)

    @property
    def rows(self) -> int:
        """How many were compared."""
        return min(self.rows_a, self.rows_b)

    @property
    def equal(self) -> bool:
        declared_alike = not any(column.schema for column in self.columns)
        return declared_alike and self.rows_a == self.rows_b and not self.differing_rows

    def to_json(self) -> dict[str, Any]:
        keys = "equal", "rows", "rows_a", "rows_b", "differing_rows"
        columns: dict[str, Any] = {}
        for column in self.columns:
            # By position, a column that only B has may be named like one of A's.
            columns[column.name + " (B)" * (column.name in columns)] = column.to_json()
        return {key: getattr(self, key) for key in keys} | {
            "columns": columns,
            "differences": list(map(asdict, self.differences)),
        }


def diff(
    sides: Sequence[Opened],
    selection: Selection,
    tolerance: Tolerance,
    *,
    by_position: bool = False,
    plugins: Sequence[Path] = (),
    workers: int | None = None,
    progress: OnProgress | None = None,
) -> Diff:
    """Compare A and B, the two `sides`, each after `selection`."""
    recipes = [replace(selection, columns=None).recipe(side, plugins, workers) for side in sides]
    flows: list[Flow] = []
    for recipe in recipes:
        with located("AB"[len(flows)]):
            flows.append(recipe.flow())
        require_end(flows[-1].base, "diff")
    a, b = flows
    pairs = pair_columns(a, b, selection.columns, by_position)
    found = Diff([ColumnDiff(a.available.get(x or ""), b.available.get(y or "")) for x, y in pairs])
    shared = [(c, c.a, c.b) for c in found.columns if c.a and c.b and c.compared]
    for column, x, _ in shared:
        column.max_error = 0.0 if x.numeric else None
    for recipe in recipes:
        found.tally.add(recipe.tally_of_counting())
    threads = min(recipes[0].threads - 1, 1)
    left = _Reader(a.selecting(x.name for _, x, _ in shared), threads, found.tally, progress)
    right = _Reader(b.selecting(y.name for _, _, y in shared), threads, found.tally, None)
    while count := min(left.ready(), right.ready()):
        _compare_batches(found, shared, left.take(count), right.take(count), tolerance)
    found.rows_a, found.rows_b = left.total(), right.total()
    return found


class _Reader:
    """A flow's rows in runs of any length, since the two sides cut their chunks differently."""

    def __init__(self, flow: Flow, threads: int, tally: Tally, progress: OnProgress | None) -> None:
        self._flow = flow
        self._batches = flow.batches(threads, tally, progress)
        self._held = Batch.empty(flow.schema)
        self._taken = 0

    def ready(self) -> int:
        """How many rows can be taken now: none only at the end."""
        if not len(self._held):
            self._held = next(self._batches, self._held)
        return len(self._held)

    def take(self, count: int) -> Batch:
        taken, self._held = self._held.take(slice(count)), self._held.take(slice(count, None))
        self._taken += count
        return taken

    def total(self) -> int:
        if self._flow.length is not None:
            return self._flow.length
        return self._taken + len(self._held) + sum(map(len, self._batches))


def _compare_batches(
    found: Diff,
    shared: Sequence[tuple[ColumnDiff, Column, Column]],
    left: Batch,
    right: Batch,
    tolerance: Tolerance,
) -> None:
    assert left.origin is not None
    numbers, differs = left.origin["row"], np.zeros(len(left), bool)
    firsts: list[tuple[int, Column, Column, int]] = []
    room = _LISTED - len(found.differences)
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
        found.differences.append(Difference(int(numbers[row]), a.name, *_show(a, x, b, y, element)))


def _count(column: ColumnDiff, mismatch: Mismatch, numbers: Array) -> None:
    column.rows += int(np.count_nonzero(mismatch.counts))
    column.elements += int(mismatch.counts.sum())
    worst = int(mismatch.errors.argmax())
    if mismatch.errors[worst] > (column.max_error or 0):
        column.max_error, column.max_error_row = float(mismatch.errors[worst]), int(numbers[worst])


def _same_dtype(a: Column, b: Column) -> bool:
    if a.fields is None or b.fields is None:
        return a.dtype == b.dtype
    partners = [(field, b.fields.get(field.name)) for field in a.fields]
    return len(a.fields) == len(b.fields) and all(
        y is not None and _same_dtype(x, y) and shapes_agree(x, y) for x, y in partners
    )


def _show(a: Column, x: Any, b: Column, y: Any, element: int) -> tuple[list[int] | None, str, str]:
    if element == WHOLE_VALUE:
        if x is not None and y is not None and a.fields is None:
            return None, f"shape {list(_shape(a, x))}", f"shape {list(_shape(b, y))}"
        return None, describe(a, x)[1], describe(b, y)[1]
    index = [int(i) for i in np.unravel_index(element, x.shape)] if a.shape else None
    x, y = (v.flat[element] if column.shape else v for column, v in ((a, x), (b, y)))
    if not a.numeric:
        return index, *_excerpts(x, y)
    if a.dtype != b.dtype:  # The shortest spelling of a float32 may be another float64's too.
        x, y = x.item(), y.item()
    return index, str(x).lower(), str(y).lower()


def _shape(column: Column, value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if column.shape else ()


def _excerpts(x: str | bytes, y: str | bytes) -> tuple[str, str]:
    """Two texts around the place where they part."""
    if type(x) is not type(y):
        x, y = (v.encode(errors="surrogatepass") if isinstance(v, str) else v for v in (x, y))
    unequal = (at for at, (p, q) in enumerate(zip(x, y, strict=False)) if p != q)
    at = next(unequal, min(len(x), len(y)))
    reach = _CONTEXT if isinstance(x, str) else _CONTEXT // 4
    if max(len(x), len(y)) <= 3 * reach:
        return repr(x), repr(y)
    around = slice(max(at - reach, 0), at + reach)
    return f"{x[around]!r} at {at:,} of {len(x):,}", f"{y[around]!r} at {at:,} of {len(y):,}"
