"""The frames of a TFRecord file: a 64-bit length, its checksum, the record, and its checksum."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

from tensordb.core import limits
from tensordb.core.errors import RecordError
from tensordb.io.gzipped import ForwardReader

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_SEARCH_BYTES = 1 << 16
# A length from 1 byte to 4 GiB: rare enough in data to be worth a look at its checksum.
_LIKELY_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


def masked_crc(data: bytes) -> int:
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def begins_frame(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _HEADER.unpack_from(data)[1] == masked_crc(data[:8])


def records(reader: ForwardReader, checksums: bool) -> Iterator[bytes | RecordError]:
    """Each record, or an error in its place. A broken end of the file is one last error."""
    longest = limits.DECOMPRESSED_BYTES.value
    while len(header := reader.peek(_HEADER.size)) == _HEADER.size:
        length, _ = _HEADER.unpack(header)
        if (checksums or length > longest) and not begins_frame(header):
            start = reader.position
            _skip_to_frame(reader)
            span = f"bytes {start:,} to {reader.position:,}"
            yield _damaged(f"a record's length fails its checksum, so {span} cannot be read")
            continue
        if length > longest:
            limits.DECOMPRESSED_BYTES.check(length)
        reader.read(_HEADER.size)
        record, stored = reader.read(length), reader.read(_CHECKSUM_BYTES)
        if len(stored) < _CHECKSUM_BYTES:
            break
        if checksums and masked_crc(record) != int.from_bytes(stored, "little"):
            yield _damaged("the record fails its checksum")
        else:
            yield record
    if reader.damage is not None:
        yield _damaged(reader.damage.cause)
    elif header:
        yield _damaged("the file is truncated: it ends inside this record")


def _damaged(cause: str) -> RecordError:
    return RecordError(cause, hint="Copy or download it again", or_skip=True)


def _skip_to_frame(reader: ForwardReader) -> None:
    while len(window := reader.peek(_SEARCH_BYTES)) >= _HEADER.size:
        for match in _LIKELY_HEADER.finditer(window):
            if begins_frame(window[match.start() : match.start() + _HEADER.size]):
                reader.read(match.start())
                return
        reader.read(len(window) - _HEADER.size + 1)
    reader.read(len(window))
