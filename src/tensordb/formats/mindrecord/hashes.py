"""The hash that MindSpore 2.3 could append to a shard and to its index.

The trailer is a digest of all earlier bytes, the digest's length as a big-endian u32, and ``HASH``.
It does not name its algorithm.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.mindrecord.format import convert_command
from tensordb.formats.mindrecord.pages import end_of
from tensordb.formats.mindrecord.shards import Shard
from tensordb.io import storage
from tensordb.io.probe import Probe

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
                hint=f"Write the set again with {convert_command()}, which leaves the hash out",
            )
        stored = Probe(self.path).read(self.start, self.digest_bytes)
        for algorithm in _ALGORITHMS[self.digest_bytes]:
            if _digest(algorithm, self.path, self.start) == stored:
                return algorithm
        raise _mismatch(self.path)


def hash_problems(shard: Shard) -> Iterator[FormatError]:
    try:
        if (trailer := shard_trailer(shard)) and trailer.checkable:
            trailer.verify()
    except FormatError as error:
        yield error


def is_hashed(shard: Shard) -> bool:
    """Whether `hash_problems` finds every change to this shard."""
    try:
        trailer = shard_trailer(shard)
    except FormatError:
        return True
    return trailer is not None and trailer.checkable


def shard_trailer(shard: Shard) -> Trailer | None:
    return _trailer(shard.path, end_of(shard.groups))


def index_trailer(path: Path) -> Trailer | None:
    """The trailer of an index. SQLite writes complete pages, so only a remainder can be one."""
    if not storage.is_file(path) or storage.size(path) % _SMALLEST_SQLITE_PAGE == 0:
        return None
    return _trailer(path, 0)


def append_trailer(path: Path, algorithm: str) -> None:
    digest = _digest(algorithm, path, storage.size(path))
    with open(path, "ab") as file:
        file.write(digest + len(digest).to_bytes(4, "big") + _TAG)


def _trailer(path: Path, content_bytes: int) -> Trailer | None:
    """The trailer after `content_bytes`. A row that happens to end in ``HASH`` is not one."""
    probe = Probe(path)
    footer_start, footer = probe.size - _FOOTER_BYTES, probe.tail[-_FOOTER_BYTES:]
    if footer_start < content_bytes or not footer.endswith(_TAG):
        return None
    length = int.from_bytes(footer[:4], "big")
    # A length that reaches into the content is itself damaged.
    if footer_start - length < content_bytes:
        raise _mismatch(path)
    return Trailer(path, footer_start - length, length)


def _digest(algorithm: str, path: Path, size: int) -> bytes:
    state = hashlib.new(algorithm)
    with storage.open_file(path) as file:
        for start in range(0, size, _BYTES_AT_ONCE):
            state.update(file.read_array(start, min(_BYTES_AT_ONCE, size - start)).data)
    return state.digest()


def _mismatch(path: Path) -> FormatError:
    return FormatError(
        "the file does not match the SHA-2 or SHA-3 hash at its end",
        place=path,
        hint="Restore it from a copy, unless it was written with a custom hash function",
    )
