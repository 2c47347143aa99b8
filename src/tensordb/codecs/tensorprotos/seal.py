"""The two fields that tensordb appends to a record: the manifest and the checksum."""

from __future__ import annotations

import struct

from google.protobuf.message import DecodeError
from zlib_ng.zlib_ng import crc32

from tensordb.codecs.protos import message_class
from tensordb.core.arrays import Buffer
from tensordb.core.errors import RecordError

_TAG = b"\x95\x7d"  # Field 2002, a fixed32.
_NUMBER = struct.Struct("<I")

BLANK = _TAG + bytes(_NUMBER.size)
"""The checksum field before `stamp` fills it in, which has to wait for the record's key."""


def stamp(key: bytes, record: bytearray) -> None:
    body = memoryview(record)[: -len(BLANK)]
    _NUMBER.pack_into(record, len(record) - _NUMBER.size, crc32(body, crc32(key)))


def is_stamped(key: bytes, record: bytes) -> bool:
    body = memoryview(record)[: -len(BLANK)]
    return record.endswith(_TAG + _NUMBER.pack(crc32(body, crc32(key))))


def strip(key: bytes, record: bytes, check: bool) -> memoryview:
    """The record without its checksum field."""
    if check and not is_stamped(key, record):
        raise RecordError(
            "the record does not match its checksum, so it is damaged or was moved to another key",
            cure="Restore the database from a copy, or read it as it is with --no-checksums",
        )
    return memoryview(record)[: -len(BLANK) if record[-6:-4] == _TAG else None]


def with_manifest(record: Buffer, manifest: bytes) -> bytearray:
    """The record's tensors, then `manifest` in place of any that it had, then a blank checksum."""
    envelope = message_class("tensordb.Envelope").FromString(bytes(record))
    envelope.manifest, envelope.checksum = manifest, 0
    return bytearray(envelope.SerializeToString())


def manifest_of(record: bytes) -> bytes | None:
    try:
        envelope = message_class("tensordb.Envelope").FromString(record)
    except DecodeError:
        return None
    return envelope.manifest or None
