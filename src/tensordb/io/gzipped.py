"""Reading binary files from front to back, plain or compressed."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tensordb.core.errors import FormatError
from tensordb.io.compression import GZIP, compression_of, stored_chunks

_PLAIN_BYTES = 1 << 18
_KEPT_BYTES = 1 << 20
"""More than this is let go as soon as it has been passed."""


class ForwardReader:
    """A file's content, with a look ahead. A broken stream simply ends, with `damage`."""

    def __init__(self, path: Path, zipped: bool, offset: int = 0) -> None:
        """Only a plain file can begin at an `offset`."""
        self.position = offset
        self.damage: FormatError | None = None
        self._chunks = self._unzipped(path) if zipped else stored_chunks(path, offset, _PLAIN_BYTES)
        self._buffer = b""
        self._start = 0

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left."""
        if (missing := self._start + size - len(self._buffer)) > 0:
            pieces = [self._buffer[self._start :]]
            while missing > 0 and (chunk := next(self._chunks, b"")):
                pieces.append(chunk)
                missing -= len(chunk)
            self._buffer, self._start = b"".join(pieces), 0
        return self._buffer[self._start : self._start + size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        return data

    def skip(self, size: int) -> None:
        """Move past bytes that `peek` has shown."""
        self._start += size
        self.position += size
        if size > _KEPT_BYTES:
            self._buffer, self._start = self._buffer[self._start :], 0

    def _unzipped(self, path: Path) -> Iterator[bytes]:
        stored = stored_chunks(path)
        head = next(stored, b"")
        compression = compression_of(head, or_zlib=True) or GZIP
        try:
            yield from compression.decompress(chain([head], stored), path)
        except FormatError as error:
            self.damage = error
