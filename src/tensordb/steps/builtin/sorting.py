"""Steps that order or select rows by their values. They keep row numbers, and hold no data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, blocks_of, row_numbers
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, UsageError
from tensordb.core.schema import KEY, Column
from tensordb.core.text import listed, pluralize
from tensordb.io.spool import Spool
from tensordb.steps.base import Choose, Context
from tensordb.steps.builtin.rows import column_names
from tensordb.steps.registry import row_step
from tensordb.steps.row_hashes import (
    HASH,
    HashList,
    compared_columns,
    hashing,
    without_pandas_index,
)

_NAN, _NULL = 1, 2
_DIGIT = np.uint64(32)


@row_step
def sort(
    context: Context, columns: str | list[str], *more: str, descending: bool | list[bool] = False
) -> Choose:
    """Sort the rows by one or more columns that have one number or one text per row.

    Later columns break ties, and rows that still tie keep their order. `descending` is True, or a
    list with True or False for each column. In both directions, NaN comes after all numbers, and
    nulls come last.

    Example: ``sort(label, descending=True)``
    """
    names = _named(context, columns, *more)
    for column in context.schema.select(names):
        if column.shape or column.fields is not None:
            raise StepError(
                f"cannot sort by {column}",
                hint="Use a column with one value per row, or make one, as in "
                f"'length = {column.in_steps} | size'",
            )
    directions = [descending] * len(names) if isinstance(descending, bool) else descending
    if len(directions) != len(names):
        raise StepError(
            f"descending has {pluralize(len(directions), 'value')} for "
            f"{pluralize(len(names), 'column')}",
            hint="Give True or False for each column",
        )

    def choose(batches: Iterator[Batch]) -> Array:
        keys = list(map(_SortKey, context.schema.select(names), directions))
        rows = 0
        for batch in batches:
            rows += len(batch)
            for key in keys:
                key.add(batch.columns[key.column.name])
        if rows >= 2**32:
            raise UsageError(f"cannot sort {rows:,} rows", hint="Sort under 4 billion at a time")
        order = row_numbers(rows)
        while rows and keys:  # Each sort is stable, so the most significant column goes last.
            keys.pop().sort(order)
        return order

    return Choose("sort", names, choose)


class _SortKey:
    """One column as three 32-bit digits a row. They wait on disk, and are sorted one at a time."""

    def __init__(self, column: Column, descending: bool) -> None:
        self.column, self._descending = column, descending
        self._low, self._high, self._gaps = Spool(), Spool(), Spool()
        self._order = _order_of(column)
        self._codes: dict[Any, int] = {}
        """A number for each distinct text, in the order in which they came."""

    def add(self, values: Array) -> None:
        column, gaps = self.column, np.zeros(len(values), np.uint8)
        if column.optional:
            gaps[[value is None for value in values]] = _NULL
            values = values.copy()
            values[gaps > 0] = {"string": "0", "bytes": b""}.get(column.dtype, 0)
        if column.numeric and self._order is None:
            values = values.astype(column.numpy)
            gaps[np.isnan(values)] = _NAN
            values[gaps > 0] = 0
            words = ~_rising_words(values) if self._descending else _rising_words(values)
        else:
            codes = [self._codes.setdefault(text, len(self._codes)) for text in values]
            words = np.array(codes, np.uint64)
        self._low.append(words.astype(np.uint32))
        self._high.append((words >> _DIGIT).astype(np.uint32))
        self._gaps.append(gaps)

    def sort(self, order: Array) -> None:
        """Sort the row numbers in `order` by this column."""
        ranks = row_numbers(len(self._codes))
        texts = sorted(self._codes, key=self._order, reverse=self._descending)
        ranks[[self._codes[text] for text in texts]] = ranks.copy()
        for pieces in (self._low, self._high, self._gaps):
            digits = np.empty(len(order), np.uint32)
            start = 0
            for piece in map(pieces.__getitem__, range(len(pieces))):
                is_text = texts and pieces is self._low
                digits[start : start + len(piece)] = ranks[piece] if is_text else piece
                start += len(piece)
            _sort_by(digits, order)


def _order_of(column: Column) -> Callable[[Any], Any] | None:
    """Return the key that sorts a column whose logical type has an order of its own."""
    if (logical := column.logical) and logical.ordered:
        ranks = {category: rank for rank, category in enumerate(logical.categories)}
        return lambda value: (ranks.get(value, len(ranks)), value)
    return Decimal if logical and logical.is_decimal else None


def _rising_words(numbers: Array) -> Array:
    """Return uint64s that are in the same order as `numbers`, which hold no NaN."""
    if numbers.dtype.kind in "bu":
        return numbers.astype(np.uint64)
    if numbers.dtype.kind == "f":  # Floats are a sign and a size, and both zeros have the size 0.
        sizes = np.abs(numbers).view(f"i{numbers.itemsize}")
        numbers = np.where(numbers < 0, -sizes, sizes)
    words: Array = numbers.astype(np.int64).view(np.uint64) ^ np.uint64(1 << 63)
    return words


def _sort_by(digits: Array, order: Array) -> None:
    """Sort `order` by each row's digit, using up `digits`. A stable argsort takes more memory."""
    if digits.min() == digits.max():
        return
    entries = np.arange(len(order), dtype=np.uint64)
    for block in blocks_of(len(order), 16):
        entries[block] |= digits[order[block]].astype(np.uint64) << _DIGIT
    entries.sort()
    digits[:] = order
    for block in blocks_of(len(order), 16):
        order[block] = digits[entries[block].astype(np.uint32)]


@row_step
def unique(context: Context, columns: str | list[str] | None = None, *more: str) -> Choose:
    """Drop each row that has the same values as an earlier row.

    It compares the named columns, or by default all but the rows' keys. They may hold anything, and
    pictures are compared by their bytes. The rows that are kept stay in order.

    Example: ``unique(label)``
    """
    schema = context.schema
    if columns is None and not more:
        data = without_pandas_index(schema)
        names = tuple(column.name for column in data if column != KEY) or data.names
    else:
        names = _named(context, columns or [], *more)
    compared = compared_columns(schema.select(names))

    def choose(batches: Iterator[Batch]) -> Array:
        hashes = HashList()
        for batch in batches:
            hashes.add(batch.columns[HASH.name])
        firsts = hashes.take_firsts()
        kept: Array = firsts[firsts == row_numbers(len(firsts))]
        return kept

    reason = f"with the same {listed(compared, 4)} as an earlier row"
    return Choose("unique", (HASH.name,), choose, hashing(schema, [*compared.values()]), reason)


def _named(context: Context, *columns: str | list[str]) -> tuple[str, ...]:
    if not (names := column_names(context.schema, *columns)):
        raise StepError("no column is named", hint="Name at least one")
    return names
