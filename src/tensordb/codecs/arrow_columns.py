"""Columns to Arrow arrays and back. An axis is a level of lists, and records are lists of structs.

Import this only once pyarrow is known to be there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, objects, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import RECORDS, VARIES, Column, Schema
from tensordb.core.values import Values, stack

_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
_TEXTS = ("string", "large_string", "string_view")
_BINARIES = ("binary", "large_binary", "binary_view", "fixed_size_binary")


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


def leaves(name: str, array: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The members of nested structs under dotted names; any other array under its own."""
    limits.NESTING.check(depth)
    array = _plain(array)
    if pa.types.is_struct(array.type):
        for field, member in zip(array.type, array.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}" if name else field.name, member, depth + 1)
    else:
        yield name, array


def column_of(name: str, array: Any, depth: int = 0) -> Column:
    """The column for an array that `leaves` gave: optional where this array holds nulls."""
    optional, shape = array.null_count > 0, []
    while _is(array.type, _LISTS):
        shape.append(getattr(array.type, "list_size", VARIES))
        array = _plain(array.flatten())
    kind = array.type
    if pa.types.is_struct(kind) and len(shape) == 1:
        members = leaves("", array, depth + 1)
        fields = Schema(column_of(inner, member, depth + 1) for inner, member in members)
        return Column(name, RECORDS, (), optional, fields)
    if _is(kind, ("boolean", "integer", "floating")):
        dtype = _numpy_name(kind)
    elif _is(kind, _TEXTS + _BINARIES):
        dtype = "string" if _is(kind, _TEXTS) else "bytes"
    else:
        what = f"lists of lists of {kind}" if pa.types.is_struct(kind) else f"the type {kind}"
        raise SchemaError(f"no column can hold {what}", place=Location.of(column=name))
    return Column(name, dtype, tuple(shape), optional)


def from_arrow(column: Column, array: Any) -> Values:
    """The values of an array that `leaves` gave. A row that does not fit raises a RecordError."""
    if column.optional:
        values = np.full(len(array), None, dtype=object)
        present = array.is_valid()
        held = from_arrow(column.replace(optional=False), array.filter(present))
        values[present.to_numpy(zero_copy_only=False)] = objects(held)
        return values
    if column.fields is not None:
        spans = pairwise(offsets_of(_lengths(column, array)).tolist())
        structs = _plain(array.flatten())
        members = dict(leaves("", structs))
        columns = {field.name: from_arrow(field, members[field.name]) for field in column.fields}
        records = Batch.of(column.fields, columns, len(structs))
        return objects(records.take(slice(*span)) for span in spans)
    rows = len(array)
    shapes = np.empty((rows, len(column.shape)), dtype=np.int64)
    counts = np.ones(rows, dtype=np.int64)
    for axis, size in enumerate(column.shape):
        lengths = _lengths(column, array)
        shapes[:, axis] = max(size, 0)
        if size == VARIES:
            shapes[counts > 0, axis] = lengths[offsets_of(counts)[:-1][counts > 0]]
        if (lengths != np.repeat(shapes[:, axis], counts)).any():
            raise _misfit(column, "lists of uneven length")
        counts *= shapes[:, axis]
        array = _plain(array.flatten())
    flat = _elements(column, array)
    return Ragged(flat, shapes) if column.varies else flat.reshape(rows, *column.shape)


def _lengths(column: Column, lists: Any) -> Indices:
    if lists.null_count:
        raise _misfit(column, "a null in place of a list")
    lengths: Indices = pc.list_value_length(lists).to_numpy().astype(np.int64)
    return lengths


def _elements(column: Column, array: Any) -> Array:
    if array.null_count:
        raise _misfit(column, "a null among its elements")
    if column.numeric:
        return np.array(array.to_numpy(zero_copy_only=False), dtype=column.numpy)
    try:
        return objects(array.to_pylist())
    except UnicodeDecodeError:
        raise _misfit(column, "text that is not UTF-8") from None


def _plain(array: Any) -> Any:
    """The same values without what only Arrow has: dictionaries, maps, times and the like."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensor_as_lists(array)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary_decode())
    if pa.types.is_map(kind):
        entries = pa.struct([kind.key_field, kind.item_field])
        return array.view(pa.list_(pa.field("entries", entries, nullable=False)))
    if pa.types.is_temporal(kind) and kind.bit_width <= 64:
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    if _is(kind, ("decimal", "null", "string_view")):
        return array.cast(pa.string())
    return array.cast(pa.binary()) if _is(kind, ("binary_view",)) else array


def _tensor_as_lists(array: Any) -> Any:
    shape, storage = array.type.shape, array.storage
    if len(shape) < 2 or not math.prod(shape):
        return storage
    present = storage.is_valid().to_numpy(zero_copy_only=False)
    lists = storage.flatten()
    if order := array.type.permutation:
        stored = np.arange(len(lists)).reshape(-1, *shape)
        lists = lists.take(stored.transpose(0, *(axis + 1 for axis in order)).ravel())
        shape = [shape[axis] for axis in order]
    for size in reversed(shape):
        lists = pa.FixedSizeListArray.from_arrays(lists, size)
    return lists if present.all() else lists.take(pa.array(np.cumsum(present) - 1, mask=~present))


def _numpy_name(kind: Any) -> str:
    if pa.types.is_boolean(kind):
        return "bool"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def _is(kind: Any, families: tuple[str, ...]) -> bool:
    """Older versions of pyarrow lack the tests for types that they lack."""
    tests = (getattr(pa.types, f"is_{family}", None) for family in families)
    return any(test(kind) for test in tests if test)


def _misfit(column: Column, what: str) -> RecordError:
    return RecordError(
        f"{column.layout} cannot hold {what}",
        place=column.place,
        cure="Leave the column out with --columns",
        or_skip=True,
    )
