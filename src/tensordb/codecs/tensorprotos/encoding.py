"""Columns to TensorProtos records."""

from __future__ import annotations

from itertools import cycle, pairwise, repeat
from typing import Any

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.codecs.tensorprotos import wire
from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.values import Values, stack

_INT32 = range(-(2**31), 2**31)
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
    if column.shape or column.is_float:
        return _encode_numbers(column, values, compact)
    # Labels take few values, each of which is encoded once.
    distinct, places = np.unique(values, return_inverse=True)
    tensors = map(b"".join, zip(*_encode_numbers(column, distinct, compact), strict=True))
    return [objects(tensors)[places].tolist()]


def _encode_numbers(column: Column, values: Values, compact: bool) -> list[list[Any]]:
    """Each row's frame, and each row's data."""
    kind = _stored_as(column, compact)
    rows = values if isinstance(values, Ragged) else Ragged.from_stacked(values)
    if kind.varint:
        numbers = rows.values.view(np.uint16) if rows.dtype == np.float16 else rows.values
        data, offsets = varints.encode(numbers, rows.offsets)
    else:
        data, offsets = raw.encode(column, rows)
    sizes = np.diff(offsets).tolist()
    _check_size(column, max(sizes, default=0))
    shapes = rows.shapes
    if kind is wire.BYTE and rows.dtype.itemsize > 1:
        # One more axis keeps the product of the dims equal to the number of bytes.
        shapes = np.column_stack([shapes, np.full(len(shapes), rows.dtype.itemsize)])
    dims = map(tuple, shapes.tolist()) if column.varies else cycle(map(tuple, shapes[:1].tolist()))
    narrows = kind is wire.INT64 and column.dtype == "int64"
    kinds = _narrowest_types(rows) if narrows else repeat(kind)
    view, cuts = data.data, offsets.tolist()
    pieces = [view[start:stop] for start, stop in pairwise(cuts)]
    return [list(map(wire.frame, kinds, dims, sizes)), pieces]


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


def _narrowest_types(rows: Ragged) -> list[wire.DataType]:
    least, most = int(rows.values.min(initial=0)), int(rows.values.max(initial=0))
    if least in _INT32 and most in _INT32:
        return [wire.INT32] * len(rows)
    wide = np.flatnonzero((rows.values < _INT32.start) | (rows.values >= _INT32.stop))
    wide_counts = np.diff(wide.searchsorted(rows.offsets))
    return [wire.INT64 if count else wire.INT32 for count in wide_counts.tolist()]


def _check_size(column: Column | None, size: int) -> None:
    if size > _LARGEST_RECORD:
        raise RecordError(
            f"a value of {size:,} bytes is more than a protobuf message can hold",
            place=column.place if column else None,
            hint="Cut it into several rows, with unbatch or patches(…)",
            kind="over a limit",
        )
