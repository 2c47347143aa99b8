"""The two fields that tensordb appends to a record: the manifest and the checksum."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from functools import partial

from google.protobuf.message import DecodeError
from zlib_ng.zlib_ng import crc32

from tensordb.codecs import varints
from tensordb.codecs.protos.messages import message_class
from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Buffer, words
from tensordb.core.errors import RecordError
from tensordb.core.wording import option

_TAG = b"\x95\x7d"  # Field 2002, a fixed32.
_NUMBER = struct.Struct("<I")
_FIELD = struct.Struct("<2sI")
_TENSOR = re.compile(rb"\n(%b)" % varints.LENGTH)
_BODY = slice(-_FIELD.size)

field_of = partial(_FIELD.pack, _TAG)
"""The checksum field for a CRC."""
WORTH_A_VIEW = 2048
"""Below this size, a copy of some bytes is quicker to make than a view of them."""
BLANK = _TAG + bytes(_NUMBER.size)
"""The checksum field, before it is filled in."""


def stamp(keys: Sequence[bytes], records: Sequence[bytearray]) -> None:
    """Fill in the checksum of each record, which ends in `BLANK`."""
    for key, record in zip(keys, records, strict=True):
        _NUMBER.pack_into(record, -_NUMBER.size, crc32(memoryview(record)[_BODY], crc32(key)))


def is_stamped(key: bytes, record: bytes) -> bool:
    return record.endswith(_FIELD.pack(_TAG, crc32(memoryview(record)[_BODY], crc32(key))))


def unchecked(key: bytes, record: bytes) -> memoryview:
    """The record without its checksum field, if it has one."""
    return memoryview(record)[_BODY if record[-6:-4] == _TAG else slice(None)]


def checked(key: bytes, record: bytes) -> bytes | memoryview:
    """The record without its checksum field, which it must match."""
    body = record[_BODY] if len(record) < WORTH_A_VIEW else memoryview(record)[_BODY]
    if not record.endswith(_FIELD.pack(_TAG, crc32(body, crc32(key)))):
        raise RecordError(
            "the record does not match its checksum, so it is damaged or was moved to another key",
            hint="Restore the database from a copy, "
            f"or read it as it is with {option('--no-checksums')}",
        )
    return body


def all_checked(keys: list[bytes], records: Spans) -> Spans | None:
    """As `checked` for each, or None if any does not match."""
    if records.sizes.min() < _FIELD.size:
        return None
    bodies = records.first(records.sizes - _FIELD.size)
    stops = bodies.stops
    views = map(records.data.data.__getitem__, map(slice, bodies.starts.tolist(), stops.tolist()))
    fields = map(field_of, map(crc32, views, map(crc32, keys)))
    return bodies if words(records.data, "V6")[stops].tobytes() == b"".join(fields) else None


def with_manifest(record: Buffer, manifest: bytes | None) -> bytearray:
    """The record's tensors, then `manifest` in place of any that it had, ready for `stamp`."""
    tensors = memoryview(record)[: _end_of_tensors(record)]
    fields = message_class("tensordb.Envelope")(manifest=manifest).SerializeToString()
    return bytearray().join([tensors, fields, BLANK])


def manifest_of(record: bytes) -> bytes | None:
    end = _end_of_tensors(record)
    try:
        envelope = message_class("tensordb.Envelope").FromString(record[end:])
    except DecodeError:
        return None
    return envelope.manifest or None


def _end_of_tensors(record: Buffer) -> int:
    """Skip them by their lengths, since protobuf would copy each, however large."""
    end = 0
    while tensor := _TENSOR.match(record, end):
        end = tensor.end() + varints.decode_one(bytes(tensor[1]))
    return end
