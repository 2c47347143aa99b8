"""Chains of value steps, and the one loop that runs them over every kind of column.

A value step is written against a stacked array ``[rows, …]``. Varying and optional columns, and
keeping intermediates small, are dealt with here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, located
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


@dataclass(frozen=True)
class Chain:
    """A column and what has been done to it so far. A value step returns a longer chain."""

    context: Context
    source: Column
    operations: tuple[Operation, ...] = ()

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
    ) -> Chain:
        """Add an operation. The dtype and shape stay unless they are given."""
        now, reads = self.column, frozenset(reads)
        output = now.replace(
            dtype=dtype or now.dtype, shape=now.shape if shape is None else tuple(shape)
        )
        operation = Operation(output, apply, on_ragged, by_row or bool(reads), reads)
        return replace(self, operations=(*self.operations, operation))

    def elementwise(self, function: Callable[[Array], Array], dtype: str | None = None) -> Chain:
        """Add an operation for which shapes do not matter."""
        return self.then(
            lambda values, _: function(values),
            dtype=dtype,
            on_ragged=lambda rows: Ragged(function(rows.values), rows.shapes),
        )

    def refuse(self, wanted: str, cure: str | None = None) -> StepError:
        return refusal(self.column, wanted, cure)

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
            cure = f"Axes are those of one row: 0 to {rank - 1}"
            raise StepError(f"{self.column.layout} has no axis {axis}", cure=cure)
        return axis % rank

    def run(self, batch: Batch) -> Values:
        """The chain's result for one or more rows, held as `column` wants it."""
        values = batch.columns[self.source.name]
        if not self.operations:
            # A copy, or assigning to one row of the result would change two columns.
            copied: Values = values[np.arange(len(batch))]
            return copied
        rows = batch.select(self.reads)
        with located(self.source.place), np.errstate(all="ignore"):
            if not self.source.optional:
                return self._run(values, rows)
            result = np.full(len(batch), None, dtype=object)
            present = np.flatnonzero([cell is not None for cell in values])
            if len(present):
                dense = _densify(self.source, values[present])
                result[present] = objects(self._run(dense, rows.take(present)))
            return result

    def _run(self, values: Values, rows: Batch) -> Values:
        column, operations = self.column.replace(optional=False), list(self.operations)
        while isinstance(values, Ragged) and not values.uniform and operations:
            if operations[0].on_ragged is None:
                break
            values = operations[0].on_ragged(values)
            del operations[0]
        if not operations:
            return values if isinstance(values, Ragged) else from_stacked(column, values)
        results = _through(operations, values, rows)
        if column.varies:
            return concatenate([Ragged.from_stacked(result) for result in results])
        stacked, done = np.empty((len(rows), *column.shape), column.numpy), 0
        for result in results:
            stacked[done : done + len(result)] = result
            done += len(result)
        return stacked


def refusal(column: Column, wanted: str, cure: str | None = None) -> StepError:
    """The error for a step that cannot take what reaches it."""
    if column.dtype == "bytes" and cure is None:
        cure = "If these are encoded pictures, put decode first"
    return StepError(f"this step takes {wanted}, but gets {column.layout}", cure=cure)


def _densify(column: Column, cells: Array) -> Values:
    if not column.shape:
        return cells.astype(column.numpy)
    return Ragged.from_rows(list(cells))


def _through(operations: list[Operation], values: Values, rows: Batch) -> Iterator[Array]:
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
            block = operation.apply(block, block_rows)
            largest = max(largest, block.nbytes)
        yield block
        start += count
        if not alone:  # The first row has shown how large a row gets on its way.
            count = max(1, _BLOCK_BYTES * count // max(largest, count))


class Assignment(Transform):
    """``a |= …`` or ``b = a | …``."""

    def __init__(self, target: str, chain: Chain) -> None:
        self._chain = chain
        self._column = chain.column.replace(name=target)
        self.schema: Schema = chain.context.schema.with_column(self._column)

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        if self._column.name not in wanted:
            return None
        return (wanted - {self._column.name}) | self._chain.reads

    def __call__(self, batch: Batch) -> Batch:
        return batch.with_column(self._column, self._chain.run(batch))
