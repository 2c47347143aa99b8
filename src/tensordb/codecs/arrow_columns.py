"""Columns to Arrow arrays. An axis is a level of lists, and records are lists of structs.

The inverse is `tensordb.core.interop.arrow`. Both modules need pyarrow to be installed.
Common columns are built from buffers, because `pa.array` imports pandas, which is slow.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensordb.codecs.arrow_types import field_groups, is_file_pair
from tensordb.core.arrays import Array, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.values import Values, stack


def to_arrow(columns: Sequence[Column], batch: Batch, kind: Any) -> Any:
    """The array for one of the `field_groups` of a schema, in the type of its field."""
    if len(columns) == 1:
        return _column_to_arrow(columns[0], batch.columns[columns[0].name], kind)
    content, path = (to_arrow([c], batch, f.type) for c, f in zip(columns, kind, strict=True))
    missing = pc.and_(content.is_null(), path.is_null())
    return pa.StructArray.from_arrays([content, path], fields=list(kind), mask=missing)


def _column_to_arrow(column: Column, values: Values, kind: Any) -> Any:
    if column.optional:
        missing = np.array([value is None for value in values], dtype=bool)
        values = stack(column.replace(optional=False), list(values[~missing]))
        places = pa.array(np.cumsum(~missing) - 1, mask=missing)
        return _dense_to_arrow(column, values, kind).take(places)
    return _dense_to_arrow(column, values, kind)


def _dense_to_arrow(column: Column, values: Values, kind: Any) -> Any:
    if column.fields is not None:
        records = Batch.concat([Batch.empty(column.fields), *values])
        if is_file_pair(column.fields.columns, ""):
            structs = to_arrow(column.fields.columns, records, kind.value_type)
        else:
            groups, fields = field_groups(column.fields), list(kind.value_type)
            children = [to_arrow(groups[field.name], records, field.type) for field in fields]
            structs = pa.StructArray.from_arrays(children, fields=fields)
        return _as_lists(kind, np.array(list(map(len, values)), dtype=np.int64), structs)
    ragged = values if isinstance(values, Ragged) else Ragged.from_stacked(values)
    return _nest(column, ragged, kind, 0)


def _nest(column: Column, ragged: Ragged, kind: Any, axis: int) -> Any:
    if axis == len(column.shape):
        return _elements(column, ragged.values, kind)
    lengths = np.repeat(ragged.shapes[:, axis], ragged.shapes[:, :axis].prod(axis=1))
    return _as_lists(kind, lengths, _nest(column, ragged, kind.value_type, axis + 1))


def _as_lists(kind: Any, lengths: Array, items: Any) -> Any:
    if pa.types.is_fixed_size_list(kind):
        return pa.Array.from_buffers(kind, len(lengths), [None], children=[items])
    return pa.ListArray.from_arrays(_offsets(lengths), items, kind)


def _elements(column: Column, flat: Array, kind: Any) -> Any:
    if column.logical is None or not pa.types.is_dictionary(kind):
        return _typed(column, flat, kind)
    known = _typed(column, np.array(column.logical.categories, column.numpy), kind.value_type)
    values = _typed(column, flat, kind.value_type)
    categories = pa.concat_arrays([known, values]).unique()
    codes = pc.index_in(values, categories).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(codes, categories, ordered=kind.ordered)


def _typed(column: Column, flat: Array, kind: Any) -> Any:
    if column.numeric:
        return _numbers(flat).cast(kind)
    is_text = column.dtype == "string"
    items = list(map(str.encode, flat)) if is_text else flat
    ends = _offsets(np.fromiter(map(len, items), np.int64, len(items)))
    buffers = [None, ends.buffers()[1], pa.py_buffer(b"".join(items))]
    return pa.Array.from_buffers(pa.string() if is_text else pa.binary(), len(items), buffers).cast(
        kind
    )


def _offsets(lengths: Array) -> Any:
    return _numbers(offsets_of(lengths)).cast(pa.int32())


def _numbers(flat: Array) -> Any:
    if flat.dtype.kind == "b":
        return pa.array(flat)
    data = pa.py_buffer(np.ascontiguousarray(flat))
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, data])
