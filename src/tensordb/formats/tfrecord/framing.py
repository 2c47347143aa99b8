"""The frames of a TFRecord file: a 64-bit length, its checksum, the record, and its checksum."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

import google_crc32c

from tensordb.core import limits
from tensordb.core.errors import RecordError
from tensordb.io.gzipped import ForwardReader

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_RUN_BYTES = 2 << 20
_RUN_RECORDS = 1024
_SEARCH_BYTES = 1 << 16
# A length from 1 byte to 4 GiB: rare enough in data to be worth a look at its checksum.
_LIKELY_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(maxsize=1 << 12)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, masked_crc(length.to_bytes(8, "little")))


def begins_frame(data: bytes) -> bool:
    return data.startswith(_header(int.from_bytes(data[:8], "little")))


def framed(records: Sequence[bytes]) -> bytes:
    checksums = map(_CHECKSUM.pack, map(masked_crc, records))
    frames = zip(map(_header, map(len, records)), records, checksums, strict=True)
    return b"".join(chain.from_iterable(frames))


def runs(reader: ForwardReader, checksums: bool) -> Iterator[list[bytes | RecordError]]:
    """Runs of records, with an error in place of each bad one, such as a file's broken end."""
    longest = limits.DECOMPRESSED_BYTES.value
    while len(header := reader.peek(_HEADER.size)) == _HEADER.size:
        length, _ = _HEADER.unpack(header)
        if (checksums or length > longest) and not begins_frame(header):
            start = reader.position
            _skip_to_frame(reader)
            span = f"bytes {start:,} to {reader.position:,}"
            yield [_damaged(f"a record's length fails its checksum, so {span} cannot be read")]
            continue
        limits.DECOMPRESSED_BYTES.check(length)
        frame = _HEADER.size + length + _CHECKSUM.size
        wanted = max(frame, min(frame * _RUN_RECORDS + _SEARCH_BYTES, _RUN_BYTES))
        run, size = _complete_records(reader.peek(wanted), checksums, longest)
        if not run:
            break
        reader.skip(size)
        yield run
    if reader.damage is not None:
        yield [_damaged(reader.damage.cause)]
    elif header:
        yield [_damaged("the file is truncated: it ends inside this record")]


def _complete_records(
    data: bytes, checksums: bool, longest: int
) -> tuple[list[bytes | RecordError], int]:
    """The records up to a cut or a doubtful header, and the number of bytes that they take."""
    run: list[bytes | RecordError] = []
    at = 0
    while (start := at + _HEADER.size) <= len(data) and len(run) < _RUN_RECORDS:
        length, _ = _HEADER.unpack_from(data, at)
        end = start + length
        if end + _CHECKSUM.size > len(data) or length > longest:
            break
        if checksums and not data.startswith(_header(length), at):
            break
        record = data[start:end]
        is_valid = not checksums or masked_crc(record) == _CHECKSUM.unpack_from(data, end)[0]
        run.append(record if is_valid else _damaged("the record fails its checksum"))
        at = end + _CHECKSUM.size
    return run, at


def _damaged(cause: str) -> RecordError:
    return RecordError(cause, hint="Copy or download it again", or_skip=True)


def _skip_to_frame(reader: ForwardReader) -> None:
    while len(window := reader.peek(_SEARCH_BYTES)) >= _HEADER.size:
        for match in _LIKELY_HEADER.finditer(window):
            if begins_frame(window[match.start() : match.start() + _HEADER.size]):
                reader.skip(match.start())
                return
        reader.skip(len(window) - _HEADER.size + 1)
    reader.skip(len(window))
