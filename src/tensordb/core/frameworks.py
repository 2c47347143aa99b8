"""Handing a batch's arrays to torch or JAX, which are imported only when asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import SchemaError
from tensordb.core.extras import require
from tensordb.core.ragged import Ragged
from tensordb.core.rows import Record, nest
from tensordb.core.schema import Column

if TYPE_CHECKING:
    from tensordb.core.batch import Batch

Adapter = Callable[[Column, Array], Any]


def convert(batch: Batch, adapt: Adapter) -> Record:
    return nest(dict(zip(batch.schema.names, converted(batch, adapt), strict=True)))


def converted(batch: Batch, adapt: Adapter) -> list[Any]:
    """Each column of `batch`, passed through `adapt`. What cannot be stacked becomes a list."""
    return [_convert(column, batch.columns[column.name], adapt) for column in batch.schema]


def _convert(column: Column, values: Any, adapt: Adapter) -> Any:
    if column.fields is not None:
        return [None if records is None else convert(records, adapt) for records in values]
    if column.optional and not column.numeric:
        return adapt(column, values)
    if column.optional or (isinstance(values, Ragged) and not values.uniform):
        return [None if cell is None else adapt(column, np.asarray(cell)) for cell in values]
    return adapt(column, np.asarray(values))


def as_numpy(column: Column, array: Array) -> Array:
    return array


def as_torch(column: Column, array: Array) -> Any:
    torch = require("torch", extra="torch", purpose="to_torch()")
    if not column.numeric:
        return array.tolist()
    # A tensor is always writable and aligned, and has no negative strides.
    shareable = array.flags.writeable and array.flags.aligned and min(array.strides, default=0) >= 0
    try:
        return torch.from_numpy(array if shareable else array.copy())
    except TypeError as error:
        raise SchemaError(
            f"this release of torch has no {column.dtype}",
            place=column.place,
            hint=f"Add the step '{column.in_steps} |= cast(\"int64\")'",
        ) from error


def as_jax(column: Column, array: Array) -> Any:
    jax = require("jax", extra="jax", purpose="to_jax()")
    if not column.numeric:
        return array.tolist()
    narrowed = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrowed != array.dtype:
        raise SchemaError(
            f"JAX would narrow {column.dtype} to {narrowed}",
            place=column.place,
            hint=f"Add the step '{column.in_steps} |= cast(\"{narrowed}\")', "
            "or call jax.config.update('jax_enable_x64', True)",
        )
    return jax.device_put(array)
