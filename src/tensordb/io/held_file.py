"""A file that a source keeps open, since opening it would cost more than reading a row."""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices
from tensordb.io import storage

_MOST_HELD = 64
_SHARE_OF_THE_LIMIT = 1 / 4
_READING = ("size", "read", "read_into", "read_each", "read_spans")
_held: weakref.WeakSet[HeldFile] = weakref.WeakSet()


class HeldFile(storage.File):
    """Stays open until it is collected, and can be pickled and forked.

    A process holds only a few files. Any further ones are opened again for each read.
    """

    path: Path
    descriptor: int | None = None
    """None unless the file is held and is on the local disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hold()

    def __getstate__(self) -> Path:
        return self.path

    def __setstate__(self, path: Path) -> None:
        self.path = path
        # The first read reports a missing file. An error here would hang a pool of workers.
        with suppress(OSError):
            self._hold()

    def size(self) -> int:
        return storage.size(self.path)

    def read(self, offset: int, size: int) -> bytes:
        with storage.open_file(self.path) as file:
            return file.read(offset, size)

    def read_into(self, buffer: Any, offset: int) -> int:
        with storage.open_file(self.path) as file:
            return file.read_into(buffer, offset)

    def read_each(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        with storage.open_file(self.path) as file:
            return file.read_each(offsets, sizes)

    def read_spans(self, offsets: Indices, sizes: Indices) -> Spans:
        with storage.open_file(self.path) as file:
            return file.read_spans(offsets, sizes)

    def _hold(self) -> None:
        if len(_held) < min(_MOST_HELD, os.sysconf("SC_OPEN_MAX") * _SHARE_OF_THE_LIMIT):
            file = storage.open_file(self.path)
            weakref.finalize(self, file.close)
            _held.add(self)
            # The open file's methods replace ours, which saves a call for each row.
            vars(self).update({name: getattr(file, name) for name in _READING})
            if isinstance(file, storage.LocalFile):
                self.descriptor = file.descriptor
