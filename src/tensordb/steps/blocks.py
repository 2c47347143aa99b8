"""Running the operations of a chain on blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.bad_rows import Failures, failures_in, named_in, naming, rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, TensorDBError
from tensordb.core.ragged import Ragged
from tensordb.core.room import Filling, require_room
from tensordb.core.schema import Column
from tensordb.core.values import Values, concatenate, size_of

_BLOCK_BYTES = 1 << 18
"""Rows go through a chain in blocks whose intermediates stay in the processor's cache."""

Apply = Callable[[Array, Batch], Array]


@dataclass(frozen=True)
class Operation:
    """One link of a chain. `Chain.then` describes the fields."""

    output: Column
    apply: Apply
    on_ragged: Callable[[Ragged], Values] | None = None
    by_row: bool = False
    reads: frozenset[str] = frozenset()
    step: str = "a step"
    """The name of the step that added it."""


class InfinityWatch:
    """Warns when an operation turns finite numbers into inf or NaN.

    The values are examined only after the processor has flagged such a result.
    """

    def __init__(self, place: str, notify: Callable[[str], None]) -> None:
        self._place, self._notify, self._flagged = place, notify, False

    def flag(self, *_: object) -> None:
        self._flagged = True

    def check(self, operation: Operation, before: Values, after: Values) -> None:
        if self._flagged and _count_not_finite(after) > _count_not_finite(before):
            self._notify(
                f"{self._place}: {operation.step} turned finite values into inf or "
                f"NaN in {operation.output.dtype}. Put clip(…) or a cast to a wider float first"
            )
        self._flagged = False


def _count_not_finite(values: Values) -> int:
    elements = values.values if isinstance(values, Ragged) else values
    return int(np.count_nonzero(~np.isfinite(elements))) if elements.dtype.kind == "f" else 0


def run_in_blocks(
    operations: list[Operation], values: Values, rows: Batch, watch: InfinityWatch
) -> Iterator[Array]:
    """Take each block of rows through all the operations before starting on the next.

    A bad row is raised only after the last block, so that its error can name all the others.
    """
    ragged = isinstance(values, Ragged) and not values.uniform
    stacked: Any = values if ragged else np.asarray(values)
    by_row = ragged or any(operation.by_row for operation in operations)
    failures: Failures = {}
    start, count, first_error = 0, 1, None
    while start < len(rows):
        span = slice(start, start + count)
        block, block_rows = stacked[start][None] if ragged else stacked[span], rows.take(span)
        try:
            block, largest = _run_block(operations, block, block_rows, watch)
        except ROW_ERRORS as error:
            found = named_in(error, block_rows) or _failures_in_block(
                operations, block, block_rows, watch, error
            )
            failures.update((start + at, own) for at, own in found.items())
            first_error = first_error or error
            largest = count * max(op.output.nbytes or _BLOCK_BYTES for op in operations)
        else:
            yield block
        start += count
        if not by_row:  # The first row has shown how large a row gets on its way.
            count = max(1, _BLOCK_BYTES * count // max(largest, count))
    if first_error is not None:
        raise naming(rows, failures, first_error)


def _failures_in_block(
    operations: list[Operation],
    block: Array,
    rows: Batch,
    watch: InfinityWatch,
    error: TensorDBError,
) -> Failures:
    if len(rows) == 1:
        return {0: copy(error)}

    def attempt(span: range) -> None:
        cut = slice(span.start, span.stop)
        _run_block(operations, block[cut], rows.take(cut), watch)

    return failures_in(range(len(rows)), attempt)


def _run_block(
    operations: Iterable[Operation], block: Array, rows: Batch, watch: InfinityWatch
) -> tuple[Array, int]:
    """Return the result of the operations, and the bytes of the largest array on the way."""
    largest = block.nbytes
    for operation in operations:
        try:
            before, block = block, operation.apply(block, rows)
        except ROW_ERRORS as error:
            rename_rows(error, block, rows)
            raise
        watch.check(operation, before, block)
        largest = max(largest, block.nbytes)
    return block, largest


def join_blocks(column: Column, blocks: Iterable[Array], rows: int) -> Values:
    """Concatenate arrays ``[n, …]`` into `rows` values of `column`, copying each as it is made."""
    if column.nbytes is None:
        blocks = _within_room(blocks, rows)
    else:
        require_room(rows, column.nbytes)
    if column.varies:
        return concatenate([Ragged.from_stacked(block) for block in blocks])
    stacked, done = np.empty((rows, *column.shape), column.numpy), 0
    for block in blocks:
        stacked[done : done + len(block)] = block
        done += len(block)
    return stacked


def _within_room(blocks: Iterable[Array], rows: int) -> Iterator[Array]:
    filling = Filling(rows)
    for block in blocks:
        filling.add(size_of(block), len(block))
        yield block
