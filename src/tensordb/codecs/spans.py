"""One stretch of bytes a row, within one buffer, so that NumPy can work on all rows at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensordb.core.arrays import Array, Indices, offsets_of, spread, words

# Below this mean size, indexing byte by byte beats a Python slice a span.
_SHORT_SPAN = 40


class Spans(NamedTuple):
    """Stretches of a uint8 array."""

    data: Array
    starts: Indices
    sizes: Indices

    @classmethod
    def between(cls, data: Array, offsets: Indices) -> Spans:
        return cls(data, offsets[:-1], np.diff(offsets))

    @classmethod
    def of_rows(cls, table: Array) -> Spans:
        """The bytes of each row of an array, in the array's own byte order."""
        data = np.ascontiguousarray(table).reshape(-1).view(np.uint8)
        size = len(data) // max(len(table), 1)
        return cls(data, np.arange(len(table)) * size, np.full(len(table), size))

    @classmethod
    def one(cls, data: Array) -> Spans:
        return cls(data, np.zeros(1, np.int64), np.array([len(data)]))

    @classmethod
    def repeated(cls, constant: bytes, count: int) -> Spans:
        return cls.of_rows(np.tile(np.frombuffer(constant, np.uint8), (count, 1)))

    @classmethod
    def concat(cls, pieces: Sequence[Spans]) -> Spans:
        """The rows of one piece after those of another."""
        if len(pieces) == 1:
            return pieces[0]
        bases = np.cumsum([0] + [len(piece.data) for piece in pieces[:-1]]).tolist()
        return cls(
            np.concatenate([piece.data for piece in pieces]),
            np.concatenate([p.starts + base for p, base in zip(pieces, bases, strict=True)]),
            np.concatenate([piece.sizes for piece in pieces]),
        )

    @property
    def stops(self) -> Indices:
        return self.starts + self.sizes

    def after(self, size: int | Array) -> Spans:
        """What is left of each span behind its first `size` bytes."""
        return Spans(self.data, self.starts + size, self.sizes - size)

    def first(self, sizes: Array) -> Spans:
        return Spans(self.data, self.starts, sizes)

    def leading(self, dtype: Any) -> Array:
        """The number that each span begins with. All must be long enough."""
        return words(self.data, dtype)[self.starts]

    def views(self) -> list[memoryview]:
        view = self.data.data
        bounds = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [view[start:stop] for start, stop in bounds]

    def gather(self) -> Array:
        """A copy of the spans, concatenated."""
        size = _common(self.sizes)
        if size is not None:
            rows = self._as_slice()
            table = _windows(self.data, size)[rows]
            return table.flatten() if isinstance(rows, slice) else table.reshape(-1)
        if self._short():
            return self.data.take(spread(self.starts, self.sizes))
        return np.frombuffer(bytearray().join(self.views()), np.uint8)

    def fill(self, content: Array) -> None:
        """The inverse of `gather`: copy the bytes of `content` into the spans."""
        size = _common(self.sizes)
        if size is not None:
            _windows(self.data, size)[self._as_slice()] = content.reshape(len(self.starts), size)
        elif self._short():
            self.data[spread(self.starts, self.sizes)] = content
        else:
            pieces = Spans.between(content, offsets_of(self.sizes)).views()
            for target, piece in zip(self.views(), pieces, strict=True):
                target[:] = piece

    def _as_slice(self) -> slice | Indices:
        """The starts, as a slice if they are evenly spaced."""
        first, last = int(self.starts[0]), int(self.starts[-1])
        step = _common(self.starts[1:] - self.starts[:-1]) if len(self.starts) > 1 else 1
        return slice(first, last + 1, step) if step and step > 0 else self.starts

    def _short(self) -> bool:
        return int(self.sizes.sum()) <= _SHORT_SPAN * len(self.sizes)


def join_parts(parts: Sequence[Spans]) -> Spans:
    """Each row's parts joined. The parts, like the result, have no gaps between their rows."""
    offsets = offsets_of(np.sum([part.sizes for part in parts], axis=0))
    data = np.empty(offsets[-1], np.uint8)
    starts = offsets[:-1]
    for part in parts:
        Spans(data, starts, part.sizes).fill(part.data)
        starts = starts + part.sizes
    return Spans.between(data, offsets)


def _common(numbers: Indices) -> int | None:
    alike = len(numbers) == 1 or (len(numbers) > 1 and (numbers == numbers[0]).all())
    return int(numbers[0]) if alike else None


def _windows(data: Array, size: int) -> Array:
    return np.ndarray((len(data) - size + 1, size), np.uint8, data, strides=(1, 1))
