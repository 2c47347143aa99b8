"""Reading binary files from front to back, plain or compressed with gzip or zlib."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tensordb.core.errors import FormatError
from tensordb.io import storage
from tensordb.io.probe import GZIP_OR_ZLIB

_CHUNK_BYTES = 1 << 18


class ForwardReader:
    """A file's content, with a look ahead. A broken stream simply ends, with `damage`."""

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
        import zlib

        try:
            yield from _inflate(_plain(path, 0))
        except (EOFError, zlib.error) as error:
            self.damage = FormatError(
                f"the compressed stream is damaged or truncated ({error})",
                place=path,
                hint="Copy or download it again",
            )


def _plain(path: Path, offset: int) -> Iterator[bytes]:
    file = storage.open_stream(path, offset)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """As with gzip, streams may follow one another, and zeros may pad the end of each."""
    import zlib

    pending = b""
    while pending or (pending := next(chunks, b"")):
        if not (pending := pending.lstrip(b"\0")):
            continue
        stream = zlib.decompressobj(GZIP_OR_ZLIB)
        while not stream.eof:
            pending = pending or next(chunks, b"")
            if data := stream.decompress(pending, _CHUNK_BYTES):
                yield data
            elif not pending and not stream.eof:
                raise EOFError("it ends early")
            pending = stream.unconsumed_tail
        pending = stream.unused_data
