"""Columns to Arrow arrays. An axis is a level of lists, and records are lists of structs.

The inverse is `tensordb.core.interop.arrow`. Both modules need pyarrow to be installed.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from tensordb.core.arrays import Array, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column
from tensordb.core.values import Values, stack


def arrow_field(column: Column) -> Any:
    if column.fields is not None:
        kind = _list_of(pa.struct(map(arrow_field, column.fields)))
    else:
        kind = _element_type(column)
        for size in reversed(column.shape):
            # pyarrow cannot read back fixed-size lists that are null or of size zero.
            fixed = size > 0 and not column.optional
            kind = _list_of(kind, size if fixed else VARIES)
    return pa.field(column.name, kind, nullable=column.optional)


def to_arrow(column: Column, values: Values) -> Any:
    kind = arrow_field(column).type
    if column.optional:
        missing = np.array([value is None for value in values], dtype=bool)
        values = stack(column.replace(optional=False), list(values[~missing]))
        places = pa.array(np.cumsum(~missing) - 1, mask=missing)
        return _dense_to_arrow(column, values, kind).take(places)
    return _dense_to_arrow(column, values, kind)


def _dense_to_arrow(column: Column, values: Values, kind: Any) -> Any:
    if column.fields is not None:
        records = Batch.concat([Batch.empty(column.fields), *values])
        children = [to_arrow(field, records.columns[field.name]) for field in column.fields]
        structs = pa.StructArray.from_arrays(children, fields=list(kind.value_type))
        return _as_lists(kind, np.array(list(map(len, values)), dtype=np.int64), structs)
    ragged = values if isinstance(values, Ragged) else Ragged.from_stacked(values)
    return _nest(column, ragged, kind, 0)


def _nest(column: Column, ragged: Ragged, kind: Any, axis: int) -> Any:
    if axis == len(column.shape):
        flat = ragged.values
        return pa.array(flat, kind)
    lengths = np.repeat(ragged.shapes[:, axis], ragged.shapes[:, :axis].prod(axis=1))
    return _as_lists(kind, lengths, _nest(column, ragged, kind.value_type, axis + 1))


def _as_lists(kind: Any, lengths: Array, items: Any) -> Any:
    if pa.types.is_fixed_size_list(kind):
        return pa.Array.from_buffers(kind, len(lengths), [None], children=[items])
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), items, kind)


def _list_of(kind: Any, size: int = VARIES) -> Any:
    return pa.list_(pa.field("element", kind), size)


def _element_type(column: Column) -> Any:
    if not column.numeric:
        return pa.string() if column.dtype == "string" else pa.binary()
    return pa.from_numpy_dtype(column.numpy)
