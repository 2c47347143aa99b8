"""Reading parts of the buffers in the body of a message, whether or not they are compressed."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from tensordb.core import limits
from tensordb.formats.arrow.messages import Message
from tensordb.io import storage

SMALL_BYTES = 1 << 20
NOT_COMPRESSED = -1
"""In a compressed batch, each buffer starts with its inflated size, or with this."""


class Body:
    """The bytes of a message's buffers. A small body is read in one request."""

    def __init__(self, path: Path, message: Message) -> None:
        self._path, self._start = path, message.body_start
        self._held: bytes | None = None
        if message.body_bytes <= SMALL_BYTES:
            self._held = self.read(0, message.body_bytes)

    def read(self, start: int, size: int) -> bytes:
        return self.read_each([start], [size])[0]

    def read_each(self, starts: list[int], sizes: list[int]) -> list[bytes]:
        if self._held is not None:
            return _spans(self._held, starts, sizes)
        with storage.open_file(self._path) as file:
            return file.read_each([self._start + start for start in starts], sizes)


class Buffer:
    """If it is compressed, it is best read from front to back."""

    def __init__(self, body: Body, start: int, size: int, codec: str | None) -> None:
        self._body, self._start, self.size = body, start, size
        self._codec = None
        if codec and size:
            inflated = int.from_bytes(body.read(start, 8), "little", signed=True)
            self._start, self.size = start + 8, size - 8
            if inflated != NOT_COMPRESSED:
                self._codec, self._stored_size, self.size = codec, size - 8, inflated
        self._stream: Any = None
        self._held, self._held_start = b"", 0
        self.is_kept = False
        """Whether all of it stays inflated, because it is read out of order."""

    def read(self, start: int, stop: int) -> bytes:
        if self._codec is None or start == stop:
            return self._body.read(self._start + start, stop - start)
        if self.is_kept:
            return self._held[start:stop]
        if self._stream is None or start < self._held_start:
            stored = _Window(self._body, self._start, self._stored_size)
            self._stream = pa.CompressedInputStream(stored, self._codec)
            self._held, self._held_start = b"", 0
        position = self._held_start + len(self._held)
        while position < start:
            position += len(self._inflate(min(start - position, SMALL_BYTES)))
        self._held, self._held_start = self._held[start - self._held_start :], start
        if stop > position:
            # A small buffer is inflated at once, since an open stream takes as much memory.
            end = self.size if self.size <= SMALL_BYTES else stop
            self._held += self._inflate(end - position)
            if end == self.size:
                self._stream.read(1)  # Any checksum comes after the last byte.
                self._stream = io.BytesIO()
        return self._held[: stop - start]

    def read_each(self, starts: list[int], sizes: list[int]) -> list[bytes]:
        if self._codec is None:
            return self._body.read_each([self._start + start for start in starts], sizes)
        limits.DECOMPRESSED_BYTES.check(self.size)
        everything, self.is_kept = self.read(0, self.size), True
        return _spans(everything, starts, sizes)

    def _inflate(self, size: int) -> bytes:
        data: bytes = self._stream.read(size)
        if len(data) < size:
            raise ValueError("a compressed buffer is cut short")
        return data


def _spans(data: bytes, starts: list[int], sizes: list[int]) -> list[bytes]:
    return [data[start : start + size] for start, size in zip(starts, sizes, strict=True)]


class _Window(io.RawIOBase):
    def __init__(self, body: Body, start: int, size: int) -> None:
        self._body, self._start, self._stop = body, start, start + size

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data = self._body.read(self._start, min(size, self._stop - self._start))
        self._start += len(data)
        return data
