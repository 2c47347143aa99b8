"""The hash that MindSpore 2.3 could append to a shard and to its index.

The trailer is a digest of all earlier bytes, the digest's length as a big-endian u32, and ``HASH``.
It does not name its algorithm.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.mindrecord.pages import end_of
from tensordb.formats.mindrecord.shards import Shard
from tensordb.io.files import opened, read_span, write_all

_TAG = b"HASH"
_FOOTER_BYTES = 8
_ALGORITHMS = {32: ("sha256", "sha3_256"), 48: ("sha384", "sha3_384"), 64: ("sha512", "sha3_512")}
_SMALLEST_SQLITE_PAGE = 512
_BYTES_AT_ONCE = 4 << 20


class Trailer(NamedTuple):
    path: Path
    start: int
    digest_bytes: int

    @property
    def checkable(self) -> bool:
        """False if the length shows that the writer supplied a hash function of its own."""
        return self.digest_bytes in _ALGORITHMS

    def verify(self) -> str:
        """Return the name of the algorithm that gives the stored digest, or raise."""
        if not self.checkable:
            raise UnsupportedError(
                f"its {self.digest_bytes}-byte hash comes from a custom function",
                place=self.path,
                hint="Write the set again with tensordb convert, which leaves the hash out",
            )
        with opened(self.path) as descriptor:
            stored = os.pread(descriptor, self.digest_bytes, self.start)
            for algorithm in _ALGORITHMS[self.digest_bytes]:
                if _digest(algorithm, descriptor, self.start, self.path) == stored:
                    return algorithm
        raise _mismatch(self.path)


def hash_faults(shard: Shard) -> Iterator[FormatError]:
    try:
        if (trailer := shard_trailer(shard)) and trailer.checkable:
            trailer.verify()
    except FormatError as error:
        yield error


def is_hashed(shard: Shard) -> bool:
    """Whether `hash_faults` finds every change to this shard."""
    try:
        trailer = shard_trailer(shard)
    except FormatError:
        return True
    return trailer is not None and trailer.checkable


def shard_trailer(shard: Shard) -> Trailer | None:
    return _trailer(shard.path, end_of(shard.groups))


def index_trailer(path: Path) -> Trailer | None:
    """SQLite writes complete pages only, so a file with no remainder has no trailer."""
    if not path.is_file() or path.stat().st_size % _SMALLEST_SQLITE_PAGE == 0:
        return None
    return _trailer(path, 0)


def append_trailer(path: Path, algorithm: str) -> None:
    with opened(path, os.O_RDWR) as descriptor:
        size = os.fstat(descriptor).st_size
        digest = _digest(algorithm, descriptor, size, path)
        write_all(descriptor, digest + len(digest).to_bytes(4, "big") + _TAG, size)


def _trailer(path: Path, content_bytes: int) -> Trailer | None:
    """The trailer after `content_bytes`. A row that happens to end in ``HASH`` is not one."""
    with opened(path) as descriptor:
        footer_start = os.fstat(descriptor).st_size - _FOOTER_BYTES
        if footer_start < content_bytes:
            return None
        footer = os.pread(descriptor, _FOOTER_BYTES, footer_start)
    if not footer.endswith(_TAG):
        return None
    length = int.from_bytes(footer[:4], "big")
    # A length that reaches into the content is itself damaged.
    if footer_start - length < content_bytes:
        raise _mismatch(path)
    return Trailer(path, footer_start - length, length)


def _digest(algorithm: str, descriptor: int, size: int, path: Path) -> bytes:
    state = hashlib.new(algorithm)
    for start in range(0, size, _BYTES_AT_ONCE):
        state.update(read_span(descriptor, start, min(_BYTES_AT_ONCE, size - start), path).data)
    return state.digest()


def _mismatch(path: Path) -> FormatError:
    return FormatError(
        "the file does not match the SHA-2 or SHA-3 hash at its end",
        place=path,
        hint="Restore it from a copy, unless it was written with a custom hash function",
    )
