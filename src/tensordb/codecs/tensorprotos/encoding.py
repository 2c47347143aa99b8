"""Columns to TensorProtos records."""

from __future__ import annotations

from itertools import pairwise, repeat
from typing import Any

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.codecs.tensorprotos import wire
from tensordb.core.arrays import Array, Buffer, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.values import Values, stack

# From this many elements a row, a call for each row costs less than finding rows in a joint result.
_LONG_ROW = 1 << 13
# Protobuf cannot parse a message of 2 GiB.
_LARGEST_RECORD = 2**31 - 2**16


def encode(batch: Batch, *, compact: bool = False, tail: bytes = b"") -> list[bytearray]:
    """One record a row, each ending in `tail`. Array data is copied once, into its record."""
    pieces: list[Any] = []
    for column in batch.schema:
        pieces += _encode_column(column, batch.columns[column.name], compact)
    records = list(map(bytearray().join, zip(*pieces, repeat(tail, len(batch)), strict=True)))
    _check_size(None, max(map(len, records), default=0))
    return records


def _stored_as(column: Column, compact: bool) -> wire.DataType:
    """The tensor type for a column's values; int64 rows that fit become INT32 besides."""
    if not column.numeric:
        return wire.STRING
    kind = wire.BY_DTYPE[column.dtype]
    return wire.BYTE if compact and kind.varint and column.shape else kind


def _encode_column(column: Column, values: Values, compact: bool) -> list[list[Any]]:
    """Lists with an entry a row; a row's tensor is its entries, joined."""
    if column.optional:
        required = column.replace(optional=False)
        present = stack(required, [value for value in values if value is not None])
        tensors = map(b"".join, zip(*_encode_column(required, present, compact), strict=True))
        null = wire.serialize(wire.UNDEFINED, (), ())
        return [[null if value is None else next(tensors) for value in values]]
    if not column.numeric:
        return [[_encode_strings(column, value, compact) for value in values]]
    kind = _stored_as(column, compact)
    rows = values if isinstance(values, Ragged) else Ragged.from_stacked(values)
    data = _encode_varints(rows) if kind.varint else _cut(*raw.encode(column, rows))
    _check_size(column, max(map(len, data), default=0))
    shapes = rows.shapes
    if kind is wire.BYTE and rows.dtype.itemsize > 1:
        # One more axis keeps the product of the dims equal to the number of bytes.
        shapes = np.column_stack([shapes, np.full(len(shapes), rows.dtype.itemsize)])
    narrows = kind is wire.INT64 and column.dtype == "int64"
    kinds = _narrowest_types(rows) if narrows else repeat(kind)
    return [list(map(wire.frame, kinds, map(tuple, shapes.tolist()), map(len, data))), data]


def _encode_strings(column: Column, value: Any, compact: bool) -> bytes:
    dims: tuple[int, ...]
    if column.fields is not None:
        dims, pieces = (len(value),), list(map(bytes, encode(value, compact=compact)))
    elif column.shape:
        dims, pieces = value.shape, [raw.encode_text(column, item) for item in value.flat]
    else:
        dims, pieces = (), [raw.encode_text(column, value)]
    _check_size(column, sum(map(len, pieces)))
    return wire.serialize(wire.STRING, dims, pieces)


def _encode_varints(rows: Ragged) -> list[Buffer]:
    values = rows.values.view(np.uint16) if rows.dtype == np.float16 else rows.values
    offsets = rows.offsets
    if len(values) >= _LONG_ROW * len(rows):
        return [varints.encode(values[start:stop]).data for start, stop in pairwise(offsets)]
    data = varints.encode(values)
    return _cut(data, np.concatenate([[0], varints.ends(data)])[offsets])


def _narrowest_types(rows: Ragged) -> list[wire.DataType]:
    wide = rows.values != rows.values.astype(np.int32)
    if not wide.any():
        return [wire.INT32] * len(rows)
    wide_counts = np.diff(offsets_of(wide)[rows.offsets])
    return [wire.INT64 if count else wire.INT32 for count in wide_counts.tolist()]


def _cut(data: Array, offsets: Array) -> list[Buffer]:
    view = data.data
    return [view[start:stop] for start, stop in pairwise(offsets.tolist())]


def _check_size(column: Column | None, size: int) -> None:
    if size > _LARGEST_RECORD:
        raise RecordError(
            f"a value of {size:,} bytes is more than a protobuf message can hold",
            place=column.place if column else None,
            hint="Cut it into several rows, with unbatch or patches(…)",
            kind="over a limit",
        )
