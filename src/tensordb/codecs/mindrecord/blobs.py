"""The blob half of a MindRecord row: its arrays and bytes, in the order of their names.

A lone field is the entire record. Several each have a big-endian u64 length in front.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tensordb.codecs import raw
from tensordb.codecs.mindrecord import integers
from tensordb.codecs.mindrecord.framing import PREFIX, damaged, frame
from tensordb.codecs.spans import Spans
from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.errors import located
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column
from tensordb.core.values import Values

_FILLER = bytes(4)


def encode(fields: Sequence[Column], values: Mapping[str, Values], count: int) -> Spans:
    """`count` framed records, with integers packed."""
    parts = []
    for field in fields:
        own = _encode_field(field, values[field.name])
        if len(fields) > 1:
            parts.append(Spans.of_rows(np.sum([part.sizes for part in own], axis=0).astype(">u8")))
        parts += own
    return frame(parts or [Spans.repeated(_FILLER, count)])


def decode(
    records: Spans, fields: Sequence[Column], wanted: Collection[str], packed: bool
) -> dict[str, Values]:
    """The `wanted` ones among `fields`, from records without their frames."""
    values = {}
    for field, payloads in zip(fields, _split(records, len(fields)), strict=True):
        if field.name in wanted:
            with located(field.place):
                values[field.name] = _decode_field(field, payloads, packed)
    return values


def decode_one(
    record: bytes, fields: Sequence[Column], wanted: Collection[str], packed: bool
) -> dict[str, Any]:
    """As `decode`, for one record, without the fixed cost of working on columns."""
    values, stop = {}, 0
    for field in fields:
        start, size = stop, len(record)
        if len(fields) > 1:
            start, size = stop + PREFIX, int.from_bytes(record[stop : stop + PREFIX], "big")
        stop = start + size
        if field.name in wanted:
            values[field.name] = _decode_value(field, memoryview(record)[start:stop], packed)
    if stop != len(record):
        raise damaged("its length is not that of its fields")
    return values


def _decode_value(field: Column, payload: memoryview, packed: bool) -> Any:
    if packed and field.is_integer:
        elements = integers.unpack_short(payload, field.numpy)
        if elements is not None and field.shape in (elements.shape, (VARIES,)):
            return elements
        return _decode_field(field, Spans.one(np.frombuffer(payload, np.uint8)), packed)[0]
    if len(payload) == field.nbytes:
        return np.ndarray(field.shape, field.numpy, payload).copy()
    return raw.decode_value(field, bytearray(payload) if field.numeric else payload)


def _encode_field(field: Column, values: Values) -> list[Spans]:
    if not field.is_integer:
        return [Spans.between(*raw.encode(field, values))]
    if isinstance(values, Ragged):
        return integers.pack(values.values, values.sizes)
    counts = np.full(len(values), math.prod(field.shape))
    return integers.pack(values.reshape(-1), counts)


def _split(records: Spans, count: int) -> list[Spans]:
    if count == 1:
        return [records]
    fields = []
    for _ in range(count):
        if (records.sizes < PREFIX).any():
            raise damaged("it has fewer fields than the schema")
        sizes = records.leading(">i8").astype(np.int64)
        records = records.after(PREFIX)
        if ((sizes < 0) | (sizes > records.sizes)).any():
            raise damaged("a field is longer than the record")
        fields.append(records.first(sizes))
        records = records.after(sizes)
    if records.sizes.any():
        raise damaged("it is longer than its fields")
    return fields


def _decode_field(field: Column, payloads: Spans, packed: bool) -> Values:
    if not field.numeric:
        return objects(map(bytes, payloads.views()))
    if packed and field.is_integer:
        limits.ELEMENTS.check(int(payloads.sizes.max()) * 4 // 5)
        return _shaped(field, *integers.unpack(payloads, field.numpy))
    counts, spare = np.divmod(payloads.sizes, field.numpy.itemsize)
    if spare.any():
        raise damaged(f"its bytes are not a whole number of {field.dtype} values")
    return _shaped(field, payloads.gather().view(field.numpy.newbyteorder("<")), counts)


def _shaped(field: Column, elements: Array, counts: Indices) -> Values:
    """Shape the elements. Rows store no shape, so a varying axis takes what the others leave."""
    known = math.prod(size for size in field.shape if size != VARIES)
    misfits = counts % known != 0 if field.varies else counts != known
    if misfits.any():
        raise damaged(f"{counts[misfits][0]:,} values do not make the shape {list(field.shape)}")
    if not field.varies:
        return elements.reshape(len(counts), *field.shape)
    shapes = np.empty((len(counts), len(field.shape)), np.int64)
    shapes[:] = field.shape
    shapes[:, field.shape.index(VARIES)] = counts // known
    return Ragged(elements, shapes)
