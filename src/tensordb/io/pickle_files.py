"""Loading a pickle file, with its arrays and other long values left on the disk.

They are read from the file itself where it holds their plain bytes. Where it holds them compressed
or as text, they are decoded into a temporary file on the way.
"""

from __future__ import annotations

import codecs
import io
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Any, ClassVar

from tensordb.codecs.pickles.loading import load_from
from tensordb.codecs.pickles.opcodes import Input
from tensordb.codecs.pickles.stored import Stored
from tensordb.codecs.plain_data import Loaded
from tensordb.core import limits
from tensordb.core.errors import FormatError, LimitError, RecordError, UnsupportedError
from tensordb.io import storage
from tensordb.io.compression import stored_chunks
from tensordb.io.files import write_all
from tensordb.io.held_file import HeldFile
from tensordb.io.probe import Probe
from tensordb.io.spool import Spool

MEMORY = limits.Limit("TENSORDB_MAX_PICKLE_BYTES", 200 << 20, "bytes of memory for a pickle")
# Bytes are in memory twice while they are decoded.
_COPIES = 2
# A shorter value takes less memory than the record of its place.
_SHORTEST_STORED = 256
_PIECE_BYTES = 1 << 20


def load_file(probe: Probe) -> Loaded:
    try:
        return load_from(_FileInput(probe))
    except LimitError as error:
        raise error if error.place else error.at(probe.path) from None
    except RecordError as error:
        if error.kind == "damaged":
            raise FormatError(error.cause, place=probe.path, hint="Copy or save it again") from None
        hint = "If you trust the file, load it in Python, and pass the data to tensordb.write"
        raise UnsupportedError(error.cause, place=probe.path, hint=hint, kind=error.kind) from None


class _FileInput(Input):
    def __init__(self, probe: Probe) -> None:
        path, self._room = probe.path, MEMORY.value
        self._file = None if probe.compression else HeldFile(path)
        stream: IO[bytes] = storage.open_stream(path)
        if probe.compression:
            chunks = probe.compression.decompress(stored_chunks(path), path)
            stream = io.BufferedReader(_Chunks(chunks), _PIECE_BYTES)
        self._size = probe.size * (probe.compression.greatest_ratio if probe.compression else 1)
        super().__init__(stream)

    def take(self, size: int) -> bytes:
        self._require(size)
        self.spend(_COPIES * size)
        return super().take(size)

    def line(self) -> bytes:
        line = self.stream.readline(self._room // _COPIES + 1)
        self.spend(_COPIES * len(line))
        return line

    def payload(self, size: int) -> bytes | Stored:
        if size < _SHORTEST_STORED:
            return self.take(size)
        self._require(size)
        if self._file is None:
            return _Decoded.of_this_process().add(self._pieces(size))
        return Stored(self._file, self.stream.seek(size, os.SEEK_CUR) - size, size)

    def latin1_payload(self, size: int) -> Stored | None:
        if size < _SHORTEST_STORED:
            return None
        texts = codecs.iterdecode(self._pieces(size), "utf-8")
        return _Decoded.of_this_process().add(text.encode("latin-1") for text in texts)

    def _pieces(self, size: int) -> Iterator[bytes]:
        for done in range(0, size, _PIECE_BYTES):
            yield super().take(min(size - done, _PIECE_BYTES))

    def _require(self, size: int) -> None:
        if size > self._size:
            raise ValueError("it ends early")

    def spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise LimitError(
                "it has so many separate values, or such long text, that loading it would take "
                f"more than the limit of {MEMORY.value:,} bytes of memory",
                hint="Save each column as one array, with protocol 3 or later, "
                f"or raise the limit, as in {MEMORY.variable}={10 * MEMORY.value}",
            )


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._pending, self._position = chunks, memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        pending = self._pending or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(pending))
        buffer[:count], self._pending = pending[:count], pending[count:]
        self._position += count
        return count


class _Decoded(Spool):
    """One temporary file for a process's pickles, which may be more than it can keep open."""

    _by_process: ClassVar[weakref.WeakValueDictionary[int, _Decoded]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._end = threading.Lock(), 0

    @classmethod
    def of_this_process(cls) -> _Decoded:
        found = cls._by_process.get(os.getpid())
        return cls._by_process.setdefault(os.getpid(), cls()) if found is None else found

    def add(self, pieces: Iterable[bytes]) -> Stored:
        with self._lock:
            start = self._end
            for piece in pieces:
                try:
                    write_all(self._file.fileno(), piece, self._end)
                except OSError as error:
                    raise self._unwritable(error) from error
                self._end += len(piece)
            return Stored(self, start, self._end - start)

    def read_each(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        descriptor = self._file.fileno()
        return [os.pread(descriptor, size, at) for at, size in zip(offsets, sizes, strict=True)]
