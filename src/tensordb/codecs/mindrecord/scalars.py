"""The raw half of a MindRecord row: one MessagePack map of its scalars and strings.

Every writer puts the keys in the order of their names, so all records are stepped through
together, a field at a time. Any that are laid out otherwise go through the msgpack library.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgpack
import numpy as np

from tensordb.codecs import raw
from tensordb.codecs.mindrecord.framing import damaged, frame
from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Array, Buffer, objects, words
from tensordb.core.errors import located
from tensordb.core.schema import Column
from tensordb.core.values import Values

_FILLER = b"\x81\xa2id\x00"
# Tags, with the number that follows each: the value itself, or the length of a string.
_FLOATS = {0xCA: ">f4", 0xCB: ">f8"}
_INTEGERS = {
    **{0xCC + power: f">u{1 << power}" for power in range(4)},
    **{0xD0 + power: f">i{1 << power}" for power in range(4)},
}
_STRINGS = {0xD9 + power: f">u{1 << power}" for power in range(3)}
_FOLLOWING = {**_FLOATS, **_INTEGERS, **_STRINGS}
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# One width a type makes most records equally long, which is what readers are quickest at.
_WRITTEN = {"int32": 0xD2, "int64": 0xD3, "float32": 0xCA, "float64": 0xCB, "string": 0xDB}


class _Irregular(Exception):
    """The records cannot be stepped through together."""


def encode(fields: Sequence[Column], values: Mapping[str, Values], count: int) -> Spans:
    """`count` framed records."""
    packer = msgpack.Packer()
    parts = [Spans.repeated(packer.pack_map_header(len(fields)) if fields else _FILLER, count)]
    for field in fields:
        tag = _WRITTEN[field.dtype]
        parts.append(Spans.repeated(packer.pack(field.name) + bytes([tag]), count))
        if field.numeric:
            parts.append(Spans.of_rows(np.asarray(values[field.name]).astype(_FOLLOWING[tag])))
        else:
            texts = Spans.between(*raw.encode(field, values[field.name]))
            parts += Spans.of_rows(texts.sizes.astype(_FOLLOWING[tag])), texts
    return frame(parts)


def decode(records: Spans, fields: Sequence[Column], wanted: Collection[str]) -> dict[str, Array]:
    """The `wanted` ones among `fields`, from records without their frames."""
    try:
        return _decode_together(records, fields, wanted)
    except _Irregular:
        return _decode_each(records.views(), fields, wanted)


def decode_one(record: bytes, fields: Sequence[Column], wanted: Collection[str]) -> dict[str, Any]:
    """As `decode`, for one record, without the fixed cost of working on columns."""
    cells, values = _unpack(record), {}
    for field in fields:
        if field.name in wanted:
            value = _plain_value(field, cells.get(field.name.encode()))
            if value is None:
                columns = decode(Spans.one(np.frombuffer(record, np.uint8)), fields, wanted)
                return {name: column[0] for name, column in columns.items()}
            values[field.name] = value
    return values


def _plain_value(field: Column, cell: Any) -> Any:
    """None for a bad value, and for a NaN, which may lose a bit on its way through Python."""
    if field.is_integer:
        fits = type(cell) is int and _within(cell, cell, field.numpy)
    elif field.is_float:
        fits = type(cell) is float and abs(cell) <= _LARGEST_FLOAT32
    else:
        try:
            return cell.decode() if type(cell) is bytes else None
        except UnicodeDecodeError:
            return None
    return field.numpy.type(cell) if fits else None


def _decode_together(
    rest: Spans, fields: Sequence[Column], wanted: Collection[str]
) -> dict[str, Array]:
    values, packer = {}, msgpack.Packer()
    expected = packer.pack_map_header(len(fields))
    for field in fields:
        expected += packer.pack(field.name)
        if (rest.sizes <= len(expected)).any():
            raise _Irregular
        if rest.leading(f"V{len(expected)}").tobytes() != expected * len(rest.sizes):
            raise _Irregular
        numbers, rest = _tagged_numbers(rest.after(len(expected)), field)
        if field.numeric:
            values[field.name] = numbers
        else:
            if field.name in wanted:
                values[field.name] = _texts(rest, numbers)
            rest = rest.after(numbers)
        expected = b""
    if rest.sizes.any():
        raise _Irregular
    return {name: column for name, column in values.items() if name in wanted}


def _tagged_numbers(rest: Spans, field: Column) -> tuple[Array, Spans]:
    """Each record's next value, or for a string its length, and what follows that."""
    tags = rest.leading(np.uint8)
    if field.numeric:
        numbers = tags.view(np.int8).astype(field.numpy)
        within_tag = tags.view(np.int8) >= -32
        allowed = _INTEGERS if field.is_integer else {**_INTEGERS, **_FLOATS}
    else:
        numbers, within_tag, allowed = (tags & 0x1F).astype(np.int64), tags >> 5 == 0b101, _STRINGS
    taken = np.ones(len(tags), np.int64)
    for tag in set(tags[~within_tag].tobytes()):
        if tag not in allowed:
            raise _Irregular
        rows, stored = np.flatnonzero(tags == tag), np.dtype(allowed[tag])
        if (rest.sizes[rows] <= stored.itemsize).any():
            raise _Irregular
        found = words(rest.data, stored)[rest.starts[rows] + 1]
        if not (field.is_float or _within(int(found.min()), int(found.max()), numbers.dtype)):
            raise _Irregular
        with np.errstate(all="ignore"):
            numbers[rows] = found
        taken[rows] += stored.itemsize
    return numbers, rest.after(taken)


def _texts(rest: Spans, sizes: Array) -> Array:
    if (sizes > rest.sizes).any():
        raise _Irregular
    try:
        return objects([str(view, "utf-8") for view in rest.first(sizes).views()])
    except UnicodeDecodeError:
        raise _Irregular from None


def _within(least: int, most: int, dtype: np.dtype[Any]) -> bool:
    half = 1 << (8 * dtype.itemsize - 1)
    return -half <= least and most < half


def _decode_each(
    records: list[memoryview], fields: Sequence[Column], wanted: Collection[str]
) -> dict[str, Array]:
    maps, values = list(map(_unpack, records)), {}
    for field in fields:
        if field.name in wanted:
            with located(field.place):
                values[field.name] = _from_maps(field, maps)
    return values


def _unpack(record: Buffer) -> dict[bytes, Any]:
    try:
        # Left as bytes, so that text which is not UTF-8 spoils only its own column.
        found = msgpack.unpackb(record, raw=True)
    except (ValueError, TypeError, msgpack.UnpackException):
        found = None
    if not isinstance(found, dict):
        raise damaged("its scalars are not a MessagePack map")
    return found


def _from_maps(field: Column, maps: list[dict[bytes, Any]]) -> Array:
    cells: list[Any] = [found.get(field.name.encode()) for found in maps]
    kinds = {int, float} if field.is_float else {int} if field.is_integer else {bytes}
    for cell in cells:
        if cell is None:
            raise damaged("the value is missing")
        if type(cell) not in kinds or (field.is_integer and not _within(cell, cell, field.numpy)):
            raise damaged(f"{field.dtype} cannot hold the value {cell!r:.40}")
    if field.numeric:
        with np.errstate(all="ignore"):
            return np.array(cells, field.numpy)
    try:
        return objects([cell.decode() for cell in cells])
    except UnicodeDecodeError as error:
        raise damaged(f"byte {error.start} of the text is not UTF-8") from None
