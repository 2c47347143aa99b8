"""Columns from Arrow arrays. A level of lists is an axis, and lists of structs are records.

Import this only once pyarrow is known to be installed.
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
from tensordb.core.errors import Kind, RecordError, SchemaError, notify
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import RECORDS, VARIES, Column, Schema
from tensordb.core.values import Values, empty_values, leave_out, misfit, with_gaps
from tensordb.core.wording import option

_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
TEXTS = ("string", "large_string", "string_view")
_VIEWS = ("string_view", "binary_view")
_BINARIES = ("binary", "large_binary", "binary_view", "fixed_size_binary")


def leaves(name: str, array: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The members of nested structs under dotted names; any other array under its own."""
    limits.NESTING.check(depth)
    array = _plain(array)
    if pa.types.is_struct(array.type):
        for field, member in zip(array.type, array.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}" if name else field.name, member, depth + 1)
    else:
        yield name, array


def plain_list(array: Any) -> list[Any]:
    """The elements of a flat array as a column holds them, less any nulls."""
    return list(_plain(array).drop_null().to_pylist())


def storage_type(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def is_list(kind: Any) -> bool:
    """Whether it is a list of any kind, or a map, which is a list of structs."""
    return is_any(kind, (*_LISTS, "map"))


def element_types(kind: Any) -> Iterator[Any]:
    """The types inside all levels of lists, structs, maps and dictionaries."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if not kind.num_fields:
        yield kind
    for at in range(kind.num_fields):
        yield from element_types(kind.field(at).type)


def is_time(kind: Any) -> bool:
    return bool(pa.types.is_temporal(kind) and kind.bit_width <= 64)


def mention_times(name: str, kind: Any, prefix: str = "") -> None:
    """Tell the user of any types in `kind` that are read as integers, without their unit."""
    if times := ", ".join(str(inner) for inner in element_types(kind) if is_time(inner)):
        notify(f"{prefix}column {name!r} is {times}, read as whole numbers")


def time_units(name: str, kind: Any) -> dict[str, str]:
    """The unit, as NumPy names it, of each column in a field that holds times."""
    return {
        leaf: ", ".join(map(_unit, times))
        for leaf, member in member_types(name, kind)
        if (times := list(filter(is_time, element_types(member))))
    }


def member_types(name: str, kind: Any) -> list[tuple[str, Any]]:
    """As `leaves`, for a type."""
    if not pa.types.is_struct(kind):
        return [(name, kind)]
    return [member for f in kind for member in member_types(f"{name}.{f.name}", f.type)]


def column_of(name: str, array: Any, depth: int = 0) -> Column:
    """The column for an array that `leaves` gave: optional where this array holds nulls."""
    optional, shape = array.null_count > 0, []
    while is_any(array.type, _LISTS):
        shape.append(getattr(array.type, "list_size", VARIES))
        array = _plain(array.flatten())
    kind = array.type
    if pa.types.is_struct(kind) and len(shape) == 1:
        members = leaves("", array, depth + 1)
        fields = Schema(column_of(inner, member, depth + 1) for inner, member in members)
        return Column(name, RECORDS, (), optional, fields)
    if is_any(kind, ("boolean", "integer", "floating")):
        dtype = _numpy_name(kind)
    elif is_any(kind, TEXTS + _BINARIES):
        dtype = "string" if is_any(kind, TEXTS) else "bytes"
    else:
        what = f"lists of lists of {kind}" if pa.types.is_struct(kind) else f"the type {kind}"
        raise SchemaError(
            f"no column can hold {what}",
            place=Location.of(column=name),
            hint=f"Leave it out with {option('--columns')}, or flatten it with pyarrow",
            kind="unsupported",
        )
    return Column(name, dtype, tuple(shape), optional)


def from_arrow(column: Column, array: Any) -> Values:
    """The values of an array that `leaves` gave. A row that does not fit raises a RecordError."""
    if not len(array):
        return empty_values(column)
    if column.optional:
        present = array.is_valid()
        held = from_arrow(column.replace(optional=False), array.filter(present))
        return with_gaps(held, ~present.to_numpy(zero_copy_only=False))
    if column.fields is not None:
        spans = pairwise(offsets_of(_lengths(column, array)).tolist())
        structs = _plain(array.flatten())
        records = Batch.empty(column.fields)
        if len(structs):
            members = dict(leaves("", structs))
            columns = {f.name: from_arrow(f, members[f.name]) for f in column.fields}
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
        array = _plain(array.flatten()) if len(array) else array
    flat = _elements(column, array)
    return Ragged(flat, shapes) if column.varies else flat.reshape(rows, *column.shape)


def _lengths(column: Column, lists: Any) -> Indices:
    if not len(lists):
        return np.empty(0, dtype=np.int64)
    if lists.null_count:
        raise _misfit(column, "a null in place of a list")
    return _numbers(pc.list_value_length(lists), np.dtype(np.int64))


def _numbers(array: Any, dtype: np.dtype[Any]) -> Array:
    """A copy of an array without nulls. `to_numpy` would import pandas, which is slow."""
    if not (len(array) and is_any(array.type, ("integer", "floating"))):
        return np.array(array.to_numpy(zero_copy_only=False), dtype=dtype)
    stored = np.dtype(_numpy_name(array.type))
    start = array.offset * stored.itemsize
    return np.frombuffer(array.buffers()[1], stored, len(array), start).astype(dtype)


def _elements(column: Column, array: Any) -> Array:
    if array.null_count:
        raise _misfit(column, "a null among its elements")
    if column.numeric:
        return _numbers(array, column.numpy)
    try:
        return objects(array.to_pylist())
    except UnicodeDecodeError:
        raise _misfit(column, "text that is not UTF-8", "damaged") from None


def _plain(array: Any) -> Any:
    """The same values without what only Arrow has: dictionaries, maps, times and the like."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensor_as_lists(array)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if (without_views := _without_views(kind)) is not kind:
        return _plain(array.cast(without_views))
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary_decode())
    if pa.types.is_map(kind):
        entries = pa.struct([kind.key_field, kind.item_field])
        return array.view(pa.list_(pa.field("entries", entries, nullable=False)))
    if is_time(kind):
        return array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    return array.cast(pa.string()) if is_any(kind, ("decimal", "null")) else array


def _without_views(kind: Any) -> Any:
    """pyarrow cannot pick rows from an array that has views of text, as polars writes, within."""
    if not any(is_any(inner, _VIEWS) for inner in element_types(kind)):
        return kind
    if is_any(kind, _VIEWS):
        return pa.large_string() if is_any(kind, TEXTS) else pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_without_views(field.type)) for field in kind)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_without_views(kind.value_type), kind.list_size)
    is_plain_list = is_any(kind, ("list", "large_list"))
    return pa.large_list(_without_views(kind.value_type)) if is_plain_list else kind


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


def _unit(kind: Any) -> str:
    if pa.types.is_date(kind):
        return "D" if pa.types.is_date32(kind) else "ms"
    return str(getattr(kind, "unit", kind))


def _numpy_name(kind: Any) -> str:
    if pa.types.is_boolean(kind):
        return "bool"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def is_any(kind: Any, families: tuple[str, ...]) -> bool:
    """Older versions of pyarrow lack the tests for types that they lack."""
    tests = (getattr(pa.types, f"is_{family}", None) for family in families)
    return any(test(kind) for test in tests if test)


def _misfit(column: Column, what: str, kind: Kind = "unsupported") -> RecordError:
    return misfit(column, what, leave_out(), kind, or_skip=True)
