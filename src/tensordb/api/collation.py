"""`tensordb.collate`, which stacks rows whose arrays differ in size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensordb.core.errors import SchemaError, UsageError, located
from tensordb.core.inference import flatten
from tensordb.core.interop.tables import is_from
from tensordb.core.location import Location
from tensordb.core.rows import nest
from tensordb.core.schema import NUMERIC_DTYPES, Column
from tensordb.core.text import listed
from tensordb.core.values import to_elements


def collate(
    rows: Sequence[Any],
    pad: float | Mapping[str | int, float] = 0,
    lengths: Mapping[str | int, int] | None = None,
) -> Any:
    """Stack rows into a batch, padding arrays to the largest. It is a ``collate_fn`` for PyTorch.

    Rows of tensors give tensors, and rows of NumPy values give arrays. Text, bytes and any column
    that has a None become lists, and a None has length 0. Set the keywords
    with ``functools.partial``.

    Args:
        rows: Dicts or tuples. The columns of tuples go by their positions.
        pad: The value to pad with, or a dict of those by column, in which the default is 0.
        lengths: The columns whose true lengths are wanted, each with the axis to measure. By
            default, axis 0 of every column that has one.

    Returns:
        For dicts, a dict that also has each ``NAME_length``, unless the rows have that already. For
        tuples, a tuple of the columns and then the lengths.

    Example:
        >>> batch = tensordb.collate([{"ids": np.array([7, 8, 9])}, {"ids": np.array([5])}], pad=-1)
        >>> batch["ids"].tolist(), batch["ids_length"].tolist()
        ([[7, 8, 9], [5, -1, -1]], [3, 1])
    """
    if not len(rows) or not isinstance(rows[0], Mapping | tuple | list):
        raise UsageError("collate takes one or more rows", hint="Give a list of dicts or tuples")
    has_names = isinstance(rows[0], Mapping)
    cells: list[dict[Any, Any]] = [dict(flatten(r) if has_names else enumerate(r)) for r in rows]
    names = list(dict.fromkeys(name for row in cells for name in row))
    pads = pad if isinstance(pad, Mapping) else dict.fromkeys(names, pad)
    for name in (*pads, *(lengths or ())):
        if name not in names:
            known = listed(list(map(repr, names)), 40)
            raise UsageError(f"there is no column {name!r}", hint=f"The columns are: {known}")
    columns, measured = {}, {}
    for name in names:
        values = [row.get(name) for row in cells]
        axis = 0 if lengths is None else lengths.get(name)
        with located(Location.of(column=str(name))):
            columns[name], sizes = _stacked(values, pads.get(name, 0))
            if sizes is None and axis is not None and any(value is None for value in values):
                sizes = _sizes_with_nulls(values, cells, axis if lengths else None)
            if sizes is not None and axis is not None and (lengths or sizes.shape[1]):
                if not -sizes.shape[1] <= axis < sizes.shape[1]:
                    raise UsageError(f"it has no axis {axis}", hint="Axes are those of one row")
                measured[name] = sizes[:, axis] + 0  # A copy, so that it is contiguous.
    if not has_names:
        return (*columns.values(), *measured.values())
    added = {f"{name}_length": sizes for name, sizes in measured.items()}
    return nest(columns | {name: sizes for name, sizes in added.items() if name not in columns})


def _stacked(values: list[Any], pad: float) -> tuple[Any, Any]:
    """The values as one array, with an array of each row's shape; or else as they are, and None."""
    if all(isinstance(value, Mapping) for value in values):  # A tuple's list of records.
        return collate(values, pad), None
    if all(is_from(value, "torch", "Tensor") for value in values):
        import torch as library

        arrays, as_array = values, library.tensor
    elif all(_is_numeric(value) for value in values):
        library, arrays, as_array = np, list(map(np.asarray, values)), np.array
    else:
        return values, None
    _common_rank(arrays)
    shapes = [tuple(array.shape) for array in arrays]
    sizes = as_array(shapes, dtype=library.int64)
    if len(set(shapes)) == 1:
        return library.stack(arrays), sizes
    flat = library.concatenate([array.reshape(-1) for array in arrays])  # In their common dtype.
    if (dtype := str(flat.dtype).removeprefix("torch.")) in NUMERIC_DTYPES:
        pad = to_elements(Column("pad", dtype), pad).item()
    largest = map(max, zip(*shapes, strict=True))
    padded = library.full((len(arrays), *largest), pad, dtype=flat.dtype)
    for row, array in enumerate(arrays):
        padded[(row, *map(slice, array.shape))] = array
    return padded, sizes


def _sizes_with_nulls(values: list[Any], rows: list[dict[Any, Any]], axis: int | None) -> Any:
    """Each row's shape, with zeros for None. If all are None, only a given `axis` shows one."""
    present = [value for value in values if value is not None]
    if not all(_is_numeric(value) or is_from(value, "torch", "Tensor") for value in present):
        return None
    rank = _common_rank(present) if present else 0 if axis is None else abs(axis) + 1
    sizes = np.array([(0,) * rank if v is None else np.shape(v) for v in values], np.int64)
    if any(is_from(value, "torch", "Tensor") for row in rows for value in row.values()):
        import torch

        return torch.from_numpy(sizes)
    return sizes


def _common_rank(arrays: list[Any]) -> int:
    if len(ranks := set(map(np.ndim, arrays))) > 1:
        raise SchemaError("its rows differ in their number of axes", hint="Reshape them first")
    return int(ranks.pop())


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.name in NUMERIC_DTYPES
    return isinstance(value, int | float)
