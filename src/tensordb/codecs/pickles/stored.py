"""Bytes and arrays of a pickle that are left in a file until they are wanted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from tensordb.codecs.plain_data import element_bytes, elements_of
from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, is_run, objects

Shape = tuple[int, ...]

_SIGNATURE_BYTES = 32
_RUN_BYTES = 16 << 20
# Reading this many bytes that nobody wants costs less than one more read.
_SKIPPED_BYTES = 1024


class Readable(Protocol):
    def read_each(self, offsets: list[int], sizes: list[int]) -> list[bytes]: ...


@dataclass(frozen=True, slots=True)
class Stored:
    """Stands for `bytes`. It can be sliced, and ``bytes()`` reads it."""

    file: Readable
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> Stored:
        span = range(self.size)[part]
        return Stored(self.file, self.offset + span.start, len(span))

    def __bytes__(self) -> bytes:
        return self.file.read_each([self.offset], [self.size])[0]


@dataclass(frozen=True, slots=True)
class StoredArray:
    """Stands for an array of one or more axes, and at least one element."""

    code: str
    shape: Shape
    strides: Shape
    """In elements."""
    data: Stored

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        """The memory that reading a row takes, with any gaps between its elements."""
        elements = max(math.prod(self.shape[1:]), self.strides[0])
        return elements * (element_bytes(self.code) or 0)

    def blank(self) -> Array:
        """An array of the same dtype and shape that takes no memory."""
        return _blank(self.code, self.shape)

    def take(self, rows: Indices) -> Array:
        """Rows that lie close are read together, as all do where the first axis varies fastest."""
        taken = np.empty((len(rows), *self.shape[1:]), self.blank().dtype)
        order = rows.argsort(kind="stable")
        ascending = rows[order]
        gaps = (np.diff(ascending) - 1) * self.strides[0] * (element_bytes(self.code) or 0)
        windows = ascending // (_RUN_BYTES // self.row_bytes + 1)
        cuts = np.flatnonzero((gaps > _SKIPPED_BYTES) | (np.diff(windows) > 0)) + 1
        for begin, end in pairwise([0, *cuts.tolist(), len(rows)]):
            some, first = ascending[begin:end], int(ascending[begin])
            run = self._run(first, int(some[-1]) + 1 - first)
            taken[order[begin:end]] = run if is_run(some) else run[some - first]
        return taken

    def load(self) -> Array:
        limits.ELEMENTS.check(math.prod(self.shape))
        return _view(elements_of(self.code, bytes(self.data)), self.shape, self.strides)

    def _run(self, first: int, count: int) -> Array:
        """Consecutive rows. They are one span for each index of the axes that stride over rows."""
        shape, strides, step = (count, *self.shape[1:]), list(self.strides), self.strides[0]
        size = element_bytes(self.code) or 0
        span = extent(shape, [stride if stride <= step else 0 for stride in strides])
        starts = [self.data.offset + first * step * size]
        for axis, stride in enumerate(self.strides):
            if stride > step:
                strides[axis] = span * len(starts)
                starts = [at + n * stride * size for n in range(shape[axis]) for at in starts]
        pieces = self.data.file.read_each(starts, [span * size] * len(starts))
        return _view(elements_of(self.code, b"".join(pieces)), shape, strides)


@lru_cache(maxsize=256)
def _blank(code: str, shape: Shape) -> Array:
    return np.broadcast_to(elements_of(code, bytes(8))[:1].reshape(()), shape)


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from an array's first to its last."""
    return 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strided_array(code: str, shape: Shape, strides: Shape, data: bytes | Stored) -> Any:
    """The array or scalar whose first element starts `data`. No size or stride may be negative."""
    if not math.prod(shape):
        limits.ELEMENTS.check(math.prod(filter(None, shape)))
        return elements_of(code, b"").reshape(shape)
    strides = tuple(stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
    size = extent(shape, strides) * (element_bytes(code) or 0)
    if size > len(data):
        raise ValueError("an array reaches beyond its data")
    if isinstance(data, Stored) and shape:
        return StoredArray(code, shape, strides, data[:size])
    limits.ELEMENTS.check(math.prod(shape))
    return _view(elements_of(code, bytes(data[:size])), shape, strides)[()]


def _view(elements: Array, shape: Shape, strides: Sequence[int]) -> Array:
    steps = [n * elements.itemsize for n in strides]
    return np.ndarray(shape, elements.dtype, elements, strides=steps)


def take_rows(array: Array | StoredArray, rows: Indices) -> Array:
    return array.take(rows) if isinstance(array, StoredArray) else np.ascontiguousarray(array[rows])


def read_in(value: Any) -> Any:
    """`value`, with all of it that was left in the file."""
    return _replaced(value, lambda part: bytes(part) if isinstance(part, Stored) else part.load())


def outline(value: Any) -> Any:
    """As much of `value` as a schema needs: arrays are blank, and bytes are cut short."""
    return _replaced(
        value,
        lambda part: bytes(part[:_SIGNATURE_BYTES]) if isinstance(part, Stored) else part.blank(),
    )


def _replaced(value: Any, replace: Callable[[Stored | StoredArray], Any]) -> Any:
    if isinstance(value, Stored | StoredArray):
        return replace(value)
    if isinstance(value, dict):
        return {key: _replaced(item, replace) for key, item in value.items()}
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float, str}:
        return type(value)(_replaced(item, replace) for item in value)
    if isinstance(value, np.ndarray) and value.dtype == object:
        return objects(_replaced(item, replace) for item in value.flat).reshape(value.shape)
    return value
