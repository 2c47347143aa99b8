"""Chains of value steps, and the one loop that runs them over every kind of column.

A value step is written against a stacked array ``[rows, …]``. Varying and optional columns, and
keeping intermediates small, are dealt with here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, located, notify
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, concatenate, from_stacked
from tensordb.steps.base import Context, Transform

_BLOCK_BYTES = 1 << 18
"""Rows go through a chain in blocks whose intermediates stay in the processor's cache."""

Apply = Callable[[Array, Batch], Array]


@dataclass(frozen=True)
class Operation:
    """One bound value step."""

    output: Column
    apply: Apply
    """Takes stacked values, and their rows for `origin` and the columns in `reads`."""
    on_ragged: Callable[[Ragged], Values] | None = None
    """A way to treat rows of different shapes all at once."""
    by_row: bool = False
    """Rows of one shape may come out in different shapes, so each has to go alone."""
    reads: frozenset[str] = frozenset()
    step: str = "a step"
    """The name of the step that added it."""


@dataclass(frozen=True)
class Chain:
    """A column and what has been done to it so far. A value step returns a longer chain."""

    context: Context
    source: Column
    operations: tuple[Operation, ...] = ()
    step: str = "a step"
    """The name of the step that is being added."""
    notify_once: Callable[[str], None] = field(default_factory=lambda: cache(notify))

    @property
    def column(self) -> Column:
        """What comes out."""
        return self.operations[-1].output if self.operations else self.source

    @property
    def reads(self) -> Set[str]:
        return {self.source.name}.union(*(operation.reads for operation in self.operations))

    def then(
        self,
        apply: Apply,
        *,
        dtype: str | None = None,
        shape: Iterable[int] | None = None,
        on_ragged: Callable[[Ragged], Values] | None = None,
        by_row: bool = False,
        reads: Iterable[str] = (),
        classes: tuple[str, ...] | None = None,
    ) -> Chain:
        """Add an operation. The dtype and shape stay unless they are given.

        Class names are dropped. A step that leaves the numbers as they are passes on `classes`.
        """
        now, reads = self.column, frozenset(reads)
        output = now.replace(
            dtype=dtype or now.dtype,
            shape=now.shape if shape is None else tuple(shape),
            classes=classes,
        )
        operation = Operation(output, apply, on_ragged, by_row or bool(reads), reads, self.step)
        return replace(self, operations=(*self.operations, operation))

    def elementwise(
        self,
        function: Callable[[Array], Array],
        dtype: str | None = None,
        classes: tuple[str, ...] | None = None,
    ) -> Chain:
        """Add an operation for which shapes do not matter."""
        return self.then(
            lambda values, _: function(values),
            dtype=dtype,
            on_ragged=lambda rows: Ragged(function(rows.values), rows.shapes),
            classes=classes,
        )

    def refuse(self, wanted: str, hint: str | None = None) -> StepError:
        return refusal(self.column, wanted, hint)

    def numbers(self) -> np.dtype[Any]:
        """The dtype, for a step that takes only numbers."""
        if not self.column.numeric:
            text = self.column.dtype == "string"
            raise self.refuse("numbers", "Put cast(…) or remap(…) first" if text else None)
        return self.column.numpy

    def axis(self, axis: int) -> int:
        """An axis of one row's value, checked and counted from the front."""
        rank = len(self.column.shape)
        if not rank:
            raise self.refuse("arrays")
        if not -rank <= axis < rank:
            hint = f"Axes are those of one row: 0 to {rank - 1}"
            raise StepError(f"{self.column.layout} has no axis {axis}", hint=hint)
        return axis % rank

    def run(self, batch: Batch) -> Values:
        """The chain's result for one or more rows, held as `column` wants it."""
        values = batch.columns[self.source.name]
        if not self.operations:
            # A copy, or assigning to one row of the result would change two columns.
            copied: Values = values[np.arange(len(batch))]
            return copied
        rows = batch.select(self.reads)
        watch = _InfinityWatch(self)
        with located(self.source.place), np.errstate(all="call", under="ignore", call=watch.flag):
            if not self.source.optional:
                return self._run(values, rows, watch)
            result = np.full(len(batch), None, dtype=object)
            present = np.flatnonzero([cell is not None for cell in values])
            if len(present):
                dense = _densify(self.source, values[present])
                result[present] = objects(self._run(dense, rows.take(present), watch))
            return result

    def _run(self, values: Values, rows: Batch, watch: _InfinityWatch) -> Values:
        column, operations = self.column.replace(optional=False), list(self.operations)
        while isinstance(values, Ragged) and not values.uniform and operations:
            if operations[0].on_ragged is None:
                break
            before, values = values, operations[0].on_ragged(values)
            watch.check(operations.pop(0), before, values)
        if not operations:
            return values if isinstance(values, Ragged) else from_stacked(column, values)
        results = _through(operations, values, rows, watch)
        if column.varies:
            return concatenate([Ragged.from_stacked(result) for result in results])
        stacked, done = np.empty((len(rows), *column.shape), column.numpy), 0
        for result in results:
            stacked[done : done + len(result)] = result
            done += len(result)
        return stacked


class _InfinityWatch:
    """Gives a note when an operation turns finite numbers into inf or NaN.

    The values are looked at only after the processor has flagged such a result.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain, self._flagged = chain, False

    def flag(self, *_: object) -> None:
        self._flagged = True

    def check(self, operation: Operation, before: Values, after: Values) -> None:
        if self._flagged and _count_not_finite(after) > _count_not_finite(before):
            self._chain.notify_once(
                f"{self._chain.source.place}: {operation.step} turned finite values into inf or "
                f"NaN in {operation.output.dtype}. Put clip(…) or a cast to a wider float first"
            )
        self._flagged = False


def _count_not_finite(values: Values) -> int:
    elements = values.values if isinstance(values, Ragged) else values
    return int(np.count_nonzero(~np.isfinite(elements))) if elements.dtype.kind == "f" else 0


def refusal(column: Column, wanted: str, hint: str | None = None) -> StepError:
    """The error for a step that cannot take what reaches it."""
    if column.dtype == "bytes" and hint is None:
        hint = "If these are encoded pictures, put decode first"
    return StepError(f"this step takes {wanted}, but gets {column.layout}", hint=hint)


def _densify(column: Column, cells: Array) -> Values:
    if not column.shape:
        return cells.astype(column.numpy)
    return Ragged.from_rows(list(cells))


def _through(
    operations: list[Operation], values: Values, rows: Batch, watch: _InfinityWatch
) -> Iterator[Array]:
    """Take each block of rows through all the operations before starting on the next."""
    uneven = isinstance(values, Ragged) and not values.uniform
    stacked: Any = values if uneven else np.asarray(values)
    alone = uneven or any(operation.by_row for operation in operations)
    start, count = 0, 1
    while start < len(rows):
        span = slice(start, start + count)
        block, block_rows = stacked[start][None] if uneven else stacked[span], rows.take(span)
        largest = block.nbytes
        for operation in operations:
            before, block = block, operation.apply(block, block_rows)
            watch.check(operation, before, block)
            largest = max(largest, block.nbytes)
        yield block
        start += count
        if not alone:  # The first row has shown how large a row gets on its way.
            count = max(1, _BLOCK_BYTES * count // max(largest, count))


class Assignment(Transform):
    """``a |= …`` or ``b = a | …``."""

    def __init__(self, target: str, chain: Chain) -> None:
        self._chain = chain
        self.column = chain.column.replace(name=target)
        self.schema: Schema = chain.context.schema.with_column(self.column)

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        if self.column.name not in wanted:
            return None
        return (wanted - {self.column.name}) | self._chain.reads

    def __call__(self, batch: Batch) -> Batch:
        return batch.with_column(self.column, self._chain.run(batch))
