"""Rows of varying shape, held as one flat array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, overload

import numpy as np

from tensordb.core.arrays import Array, Indices, offsets_of, spread
from tensordb.core.errors import SchemaError


class Ragged:
    """The values of a column with a varying axis.

    Index it or iterate over it for the array of each row. ``np.asarray`` stacks the rows, without
    a copy, when their shapes agree.

    Args:
        values: The elements of all rows in one flat array, each row's in C order.
        shapes: An array ``[rows, axes]`` of each row's shape.

    Example:
        >>> tokens = tensordb.Ragged(np.arange(5), np.array([[2], [3]]))
        >>> tokens.tolist(), tokens[1].shape, tokens.uniform
        ([[0, 1], [2, 3, 4]], (3,), False)
    """

    __slots__ = ("_offsets", "shapes", "values")

    def __init__(self, values: Array, shapes: Array) -> None:
        self.values = values
        self.shapes: Indices = np.asarray(shapes, dtype=np.int64)
        self._offsets: Indices | None = None

    @classmethod
    def from_stacked(cls, stacked: Array) -> Ragged:
        """Make one from an array ``[rows, …]``, whose rows all have the same shape."""
        shapes = np.empty((len(stacked), stacked.ndim - 1), dtype=np.int64)
        shapes[:] = stacked.shape[1:]
        return cls(stacked.reshape(-1), shapes)

    @classmethod
    def from_rows(cls, rows: Sequence[Array]) -> Ragged:
        """Make one from one or more arrays of the same dtype and number of axes."""
        values = np.concatenate([row.reshape(-1) for row in rows])
        return cls(values, np.array([row.shape for row in rows], dtype=np.int64))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of the elements."""
        return self.values.dtype

    @property
    def sizes(self) -> Indices:
        """The number of elements in each row."""
        sizes: Indices = self.shapes.prod(axis=1)
        return sizes

    @property
    def offsets(self) -> Indices:
        """Where each row starts in `values`, and then where the last one ends."""
        if self._offsets is None:
            self._offsets = offsets_of(self.sizes)
        return self._offsets

    @property
    def uniform(self) -> bool:
        """Whether all rows have the same shape."""
        return bool((self.shapes == self.shapes[:1]).all())

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[Array]:
        spans = pairwise(self.offsets.tolist())
        for (start, stop), shape in zip(spans, self.shapes.tolist(), strict=True):
            yield self.values[start:stop].reshape(shape)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice | Array | Sequence[int]) -> Ragged: ...
    def __getitem__(self, index: Any) -> Array | Ragged:
        offsets = self.offsets
        if isinstance(index, int | np.integer):
            row = range(len(self))[index]
            return self.values[offsets[row] : offsets[row + 1]].reshape(self.shapes[row])
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            return Ragged(self.values[offsets[start] : offsets[stop]], self.shapes[index])
        shapes = self.shapes[index]
        if self.uniform:
            return Ragged(np.asarray(self)[index].reshape(-1), shapes)
        return Ragged(self.values[spread(offsets[:-1][index], shapes.prod(axis=1))], shapes)

    def __setitem__(self, index: int, value: Array) -> None:
        row = range(len(self))[index]
        start, stop = self.offsets[row : row + 2]
        if self.values.flags.writeable and value.shape == tuple(self.shapes[row]):
            self.values[start:stop] = value.reshape(-1)
            return
        self.values = np.concatenate([self.values[:start], value.reshape(-1), self.values[stop:]])
        self.shapes = self.shapes.copy()
        self.shapes[row] = value.shape
        self._offsets = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not self.uniform:
            other = int((self.shapes != self.shapes[0]).any(axis=1).argmax())
            raise SchemaError(
                f"rows of shapes {self.shapes[0].tolist()} and {self.shapes[other].tolist()} "
                "cannot be stacked",
                hint="Give them one shape with pad(…), resize(…) or bucket(…)",
            )
        shape = self.shapes[0] if len(self) else np.zeros(self.shapes.shape[1], dtype=np.int64)
        stacked = self.values.reshape(len(self), *shape)
        return stacked.astype(stacked.dtype if dtype is None else dtype, copy=bool(copy))

    def tolist(self) -> list[Any]:
        """Return each row as nested lists."""
        return [row.tolist() for row in self]

    def __repr__(self) -> str:
        return f"Ragged({len(self)} rows, {self.values.size} elements of {self.dtype})"
