"""One column of a dataset, read when its values are asked for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tensordb.core.arrays import Array, objects
from tensordb.core.errors import located
from tensordb.core.ragged import Ragged
from tensordb.core.text import pluralize
from tensordb.engine.recipe import Recipe

if TYPE_CHECKING:
    from tensordb.api.dataset import Dataset

_ARRAY_METHODS = {"min", "max", "argmin", "argmax", "sum", "mean", "std", "any", "all", "astype"}


class LazyColumn(NDArrayOperatorsMixin):
    """What ``dataset["x"]`` gives. It holds no values, and reads no other column.

    A number gives one row's value. A slice, a list or a mask reads those rows, and gives them as a
    `Batch` holds them. ``np.asarray``, comparisons, arithmetic and methods such as ``max``
    and ``mean`` read all the rows.

    Example:
        >>> _ = tensordb.write({"x": np.arange(8.0).reshape(4, 2), "y": [0, 1, 1, 0]}, "data.npz")
        >>> dataset = tensordb.open("data.npz")
        >>> dataset["x"].shape, dataset["x"][3].tolist(), np.asarray(dataset["y"]).tolist()
        ((4, 2), [6.0, 7.0], [0, 1, 1, 0])
        >>> len(dataset[dataset["y"] == 1])
        2
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        [self._column] = dataset.schema
        self.name: str = self._column.name

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the elements. It is ``object`` for text, bytes, records and optional columns."""
        return np.dtype(object) if self._column.optional else self._column.numpy

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and then the axes of each, with -1 for one that varies."""
        return (len(self),) if self._column.optional else (len(self), *self._column.shape)

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return len(self.shape)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple) and index:
            rows, *axes = index
            if rows is Ellipsis or rows is None or any(np.ndim(axis) for axis in axes):
                return np.asarray(self)[index]  # NumPy pairs index arrays with each other.
            is_one = not isinstance(rows, slice) and not np.ndim(rows)
            return np.asarray(self[rows])[tuple(axes) if is_one else (slice(None), *axes)]
        if isinstance(index, int | np.integer):
            return self._dataset[int(index)][self.name]
        return self._dataset[slice(None) if index is Ellipsis else index].load().columns[self.name]

    def __iter__(self) -> Iterator[Any]:
        for batch in Recipe(self._dataset.source).flow().batches():
            yield from batch.columns[self.name]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a lazy column has no array to share: its values must be read")
        values = self[:]
        if isinstance(values, Ragged) and not values.uniform and dtype == np.dtype(object):
            return objects(values)
        with located(self._column.place):
            return np.asarray(values, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, LazyColumn) for each in options.get("out", ())):
            return NotImplemented
        arrays = (np.asarray(each) if isinstance(each, LazyColumn) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _ARRAY_METHODS:
            return lambda *args, **options: getattr(np.asarray(self), name)(*args, **options)
        raise AttributeError(f"a LazyColumn has no {name!r}. For an array, use np.asarray(column)")

    def tolist(self) -> list[Any]:
        """Read all rows as Python values and nested lists."""
        return [value.tolist() if hasattr(value, "tolist") else value for value in self]

    def __repr__(self) -> str:
        return f"<LazyColumn: {pluralize(len(self), 'row')}, {self._column}>"
