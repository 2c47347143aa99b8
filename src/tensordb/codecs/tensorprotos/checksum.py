"""The two fields that tensordb appends to a record: the manifest and the checksum."""

from __future__ import annotations

import struct

from google.protobuf.message import DecodeError
from zlib_ng.zlib_ng import crc32, crc32_combine

from tensordb.codecs.protos.messages import message_class
from tensordb.core.arrays import Buffer
from tensordb.core.errors import RecordError
from tensordb.core.wording import option

_TAG = b"\x95\x7d"  # Field 2002, a fixed32.
_NUMBER = struct.Struct("<I")
_FIELD = struct.Struct("<2sI")
_BODY = slice(-_FIELD.size)

BLANK = _TAG + bytes(_NUMBER.size)
"""The checksum field, before it is filled in."""


def checksum_body(record: bytearray) -> bytearray:
    """Store the CRC of the record alone. Any worker can do this slow half, as it needs no key."""
    body = memoryview(record)[_BODY]
    _NUMBER.pack_into(record, len(record) - _NUMBER.size, crc32(body))
    return record


def stamp(key: bytes, record: bytearray) -> None:
    """Combine the CRC that `checksum_body` stored with that of the LMDB key."""
    at, size = len(record) - _NUMBER.size, len(record) - len(BLANK)
    [body] = _NUMBER.unpack_from(record, at)
    _NUMBER.pack_into(record, at, crc32_combine(crc32(key), body, size))


def is_stamped(key: bytes, record: bytes) -> bool:
    return record.endswith(_FIELD.pack(_TAG, crc32(memoryview(record)[_BODY], crc32(key))))


def unchecked(key: bytes, record: bytes) -> memoryview:
    """The record without its checksum field, if it has one."""
    return memoryview(record)[_BODY if record[-6:-4] == _TAG else slice(None)]


def checked(key: bytes, record: bytes) -> memoryview:
    """The record without its checksum field, which it must match."""
    body = memoryview(record)[_BODY]
    if not record.endswith(_FIELD.pack(_TAG, crc32(body, crc32(key)))):
        raise RecordError(
            "the record does not match its checksum, so it is damaged or was moved to another key",
            hint="Restore the database from a copy, "
            f"or read it as it is with {option('--no-checksums')}",
        )
    return body


def with_manifest(record: Buffer, manifest: bytes) -> bytearray:
    """The record's tensors, then `manifest` in place of any that it had, ready for `stamp`."""
    envelope = message_class("tensordb.Envelope").FromString(bytes(record))
    envelope.manifest, envelope.checksum = manifest, 0
    return checksum_body(bytearray(envelope.SerializeToString()))


def manifest_of(record: bytes) -> bytes | None:
    try:
        envelope = message_class("tensordb.Envelope").FromString(record)
    except DecodeError:
        return None
    return envelope.manifest or None
