"""Reading binary files from front to back, whether or not they are gzipped."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tensordb.core.errors import FormatError

GZIP_MAGIC = b"\x1f\x8b\x08"

_CHUNK_BYTES = 1 << 18


class ForwardReader:
    """A file's content, with a look ahead. A gzip stream that breaks simply ends, with `damage`."""

    def __init__(self, path: Path, zipped: bool, offset: int = 0) -> None:
        """Only a plain file can begin at an `offset`."""
        self.position = offset
        self.damage: FormatError | None = None
        self._chunks = self._unzipped(path) if zipped else _plain(path, offset)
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
        self._start += len(data)
        self.position += len(data)
        return data

    def _unzipped(self, path: Path) -> Iterator[bytes]:
        import gzip
        import zlib

        try:
            with gzip.open(path, "rb") as file:
                while chunk := file.read1(_CHUNK_BYTES):
                    yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self.damage = FormatError(
                f"the gzip stream is damaged or truncated ({error})",
                place=path,
                cure="Copy or download it again",
            )


def _plain(path: Path, offset: int) -> Iterator[bytes]:
    """The file is open only during a read, since a job may leave thousands of readers halfway."""
    while True:
        with path.open("rb", buffering=0) as file:
            file.seek(offset)
            chunk = file.read(_CHUNK_BYTES)
        if not chunk:
            return
        offset += len(chunk)
        yield chunk
