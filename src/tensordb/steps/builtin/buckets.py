"""Sorting rows of varying length into a few fixed shapes."""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import pairwise

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, offsets_of, spread
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.ragged import Ragged
from tensordb.core.room import require_room_for
from tensordb.core.schema import VARIES, Column
from tensordb.core.values import to_elements
from tensordb.steps.base import Context, StepValueError, Transform
from tensordb.steps.registry import row_step


@row_step
def bucket(
    context: Context, column: str, bounds: list[int], batch_sizes: list[int], pad: int | float = 0
) -> Transform:
    """Group rows of similar length into batches, and pad them to the same length.

    Each row goes to the first of `bounds` that its length in `column` does not exceed, and its
    varying arrays are padded to that bound with `pad`. Rows longer than the last bound are dropped.
    `batch_sizes` has one size for each bound. The original length is added as the column
    COLUMN_length.

    Example: ``bucket(tokens, bounds=[16, 64], batch_sizes=[32, 8])``
    """
    measured = context.schema[column]
    if not bounds or bounds[0] < 1 or any(low >= high for low, high in pairwise(bounds)):
        raise UsageError(f"the bounds {bounds} do not ascend", hint="Give lengths like [16, 64]")
    if len(batch_sizes) != len(bounds) or min(batch_sizes) < 1:
        raise UsageError("each bound needs a batch size of 1 or more", hint="Give one for each")
    if measured.optional or (measured.numeric and not measured.shape):
        raise UsageError(f"{measured} has no length", hint="Use an array, text or bytes column")
    limits.ELEMENTS.check(bounds[-1])
    return Bucket(context, measured, bounds, batch_sizes, pad)


class Bucket(Transform):
    """Pads rows and drops those that are too long. Batching groups them by `buckets_of`."""

    drops_rows = True

    def __init__(
        self,
        context: Context,
        measured: Column,
        bounds: Sequence[int],
        batch_sizes: Sequence[int],
        pad: float,
    ) -> None:
        self.bounds, self.batch_sizes = bounds, batch_sizes
        self.length = Column(f"{measured.name}_length", "int32")
        self.drop_reason = f"longer than {bounds[-1]} in {measured.name!r}"
        self._measured = measured
        self._padded = [c for c in context.schema if c.varies and c.numeric and not c.optional]
        self._fill = {column.name: to_elements(column, pad) for column in self._padded}
        self.schema = context.schema.with_column(self.length)

    def buckets_of(self, batch: Batch) -> Array:
        buckets: Array = np.searchsorted(self.bounds, batch.columns[self.length.name])
        return buckets

    def needs(self, wanted: Set[str]) -> Set[str]:
        return (wanted - {self.length.name}) | {self._measured.name}

    def __call__(self, batch: Batch) -> Batch:
        lengths = self._lengths(batch)
        batch = batch.with_column(self.length, lengths.astype(np.int32))
        batch = batch.take(lengths <= self.bounds[-1])
        targets = np.array(self.bounds)[self.buckets_of(batch)]
        for column in self._padded:
            if column.name in batch.columns and len(batch):
                batch = batch.with_column(column, self._pad(column, batch[column.name], targets))
        return batch

    def _lengths(self, batch: Batch) -> Array:
        values = batch.columns[self._measured.name]
        if isinstance(values, Ragged):
            return values.shapes[:, self._measured.shape.index(VARIES)]
        return np.fromiter(map(len, values), np.int64, len(values))

    def _pad(self, column: Column, rows: Ragged, targets: Array) -> Ragged:
        axis = column.shape.index(VARIES)
        too_long = np.flatnonzero(rows.shapes[:, axis] > targets)
        if len(too_long):
            raise StepValueError(
                f"its length {rows.shapes[too_long[0], axis]} is more than the bound "
                f"{targets[too_long[0]]} that {self._measured.name!r} chose",
                place=column.place,
                hint="Bucket by the longest column, or pad this one to a fixed shape first",
            )
        shapes = rows.shapes.copy()
        shapes[:, axis] = targets
        require_room_for(shapes.prod(axis=1) * column.numpy.itemsize)
        # A row has a stretch for each index of the axes before, and each grows at its end.
        stretches = shapes[:, :axis].prod(axis=1)
        old = np.repeat(rows.shapes[:, axis:].prod(axis=1), stretches)
        starts = offsets_of(np.repeat(shapes[:, axis:].prod(axis=1), stretches))
        values = np.full(starts[-1], self._fill[column.name], column.numpy)
        values[spread(starts[:-1], old)] = rows.values
        return Ragged(values, shapes)
