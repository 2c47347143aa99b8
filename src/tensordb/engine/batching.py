"""Cutting a flow into batches of a fixed size, from a position that can be saved and resumed."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.ragged import Ragged
from tensordb.engine.flow import Chunk, Flow, RowLosses

if TYPE_CHECKING:
    from tensordb.steps.builtin.buckets import Bucket

Mark = tuple[int, int]
"""A row of a flow: its position, and which of that position's rows it is."""


class _Queue:
    """The rows that are waiting to fill a batch of one bucket, with their marks."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.waiting = 0
        self._batches: deque[Batch] = deque()
        self._marks = np.empty((0, 2), np.int64)

    def add(self, batch: Batch, marks: Array) -> None:
        self._batches.append(batch)
        self._marks = np.concatenate([self._marks, marks])
        self.waiting += len(batch)

    def mark(self, index: int) -> Mark:
        position, ordinal = self._marks[index].tolist()
        return position, ordinal

    def pop(self) -> Batch:
        """Remove and return the next batch. It is a view, unless it spans chunks."""
        count = missing = min(self.size, self.waiting)
        pieces = []
        while missing:
            first = self._batches.popleft()
            if len(first) > missing:
                self._batches.appendleft(first.take(slice(missing, None)))
            pieces.append(first.take(slice(missing)))
            missing -= len(pieces[-1])
        self._marks = self._marks[count:]
        self.waiting -= count
        return Batch.concat(pieces)


class Batcher:
    """Yields each batch when its last row arrives, so the order never depends on the workers.

    `cursors` has a mark for each bucket. All of the bucket's rows before that mark have been
    yielded, and no others. Without buckets, there is one cursor.
    """

    def __init__(
        self,
        flow: Flow,
        batch_size: int,
        bucket: Bucket | None = None,
        cursors: Sequence[Mark] | None = None,
        drop_last: bool = False,
    ) -> None:
        self._columns, self._bucket, self._drop_last = flow.columns, bucket, drop_last
        needed = () if bucket is None else (bucket.length.name,)
        self._flow = flow.selecting(dict.fromkeys([*flow.columns, *needed]))
        self._queues = [_Queue(size) for size in (bucket.batch_sizes if bucket else [batch_size])]
        self.cursors = list(cursors or [(0, 0)] * len(self._queues))
        self.losses = RowLosses()

    def batches(self, threads: int) -> Generator[Batch, None, None]:
        flow, queues = self._flow, self._queues
        positions = range(min(self.cursors)[0], len(flow.base))
        with closing(flow.chunks(positions, flow.in_threads(threads))) as chunks:
            for chunk in chunks:
                self.losses.add(chunk.losses)
                if chunk.rows:
                    self._enqueue(chunk)
                while full := [queue for queue in queues if queue.waiting >= queue.size]:
                    queue = min(full, key=lambda queue: queue.mark(queue.size - 1))
                    position, ordinal = queue.mark(queue.size - 1)
                    yield self._next_batch(queue, (position, ordinal + 1))
        for queue in queues:
            if queue.waiting and not self._drop_last:
                yield self._next_batch(queue, (positions.stop, 0))

    def count(self, threads: int) -> int:
        """Return the number of batches in the entire flow, reading as little as will tell."""
        flow, bucket = self._flow, self._bucket
        rows = np.zeros(len(self._queues), np.int64)
        if flow.length is not None and bucket is None:
            rows += flow.length
        else:
            if not flow.skipping:  # Only reading a row's columns shows whether it is skipped.
                flow = flow.selecting(() if bucket is None else (bucket.length.name,))
            for batch in flow.batches(threads):
                if bucket is None:
                    rows += len(batch)
                else:
                    rows += np.bincount(bucket.buckets_of(batch), minlength=len(rows))
        full, left = np.divmod(rows, [queue.size for queue in self._queues])
        return int(full.sum()) + (0 if self._drop_last else int(np.count_nonzero(left)))

    def _enqueue(self, chunk: Chunk) -> None:
        """Add each row to its bucket's queue, unless it is before that bucket's cursor."""
        batch: Batch = chunk.payload
        assert batch.origin is not None
        positions = batch.origin["position"]
        ordinals = np.arange(len(batch)) - np.searchsorted(positions, positions)
        marks = np.column_stack([positions, ordinals])
        buckets = 0 if self._bucket is None else self._bucket.buckets_of(batch)
        for number, (queue, (position, ordinal)) in enumerate(
            zip(self._queues, self.cursors, strict=True)
        ):
            fresh = (positions > position) | ((positions == position) & (ordinals >= ordinal))
            own = fresh & (buckets == number)
            if own.any():
                queue.add(batch if own.all() else batch.take(own), marks[own])

    def _next_batch(self, queue: _Queue, reached: Mark) -> Batch:
        batch = queue.pop().select(self._columns)
        self.cursors = [
            max(cursor, min(other.mark(0), reached) if other.waiting else reached)
            for cursor, other in zip(self.cursors, self._queues, strict=True)
        ]
        return batch if self._bucket is None else _stack_padded(batch)


def _stack_padded(batch: Batch) -> Batch:
    """Turn the columns that a bucket has padded to one shape into plain arrays."""
    for column in batch.schema:
        values = batch.columns[column.name]
        if column.numeric and isinstance(values, Ragged) and values.uniform:
            stacked = np.asarray(values)
            batch = batch.with_column(column.replace(shape=stacked.shape[1:]), stacked)
    return batch
