"""A file that only grows, and whose size is its checkpoint."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from tensordb.core.arrays import Buffer
from tensordb.io.files import opened, require_kept, write_all

_PIECE = 1 << 22


class AppendLog:
    """A staged file. It continues from a saved `size`, and drops what a killed run wrote later."""

    def __init__(self, path: Path | str, size: int = 0) -> None:
        self.path, self.size = path, size
        require_kept(path, size)
        if os.path.exists(path):
            os.truncate(path, size)

    def append(self, data: Buffer) -> None:
        with opened(self.path, os.O_WRONLY | os.O_CREAT) as descriptor:
            write_all(descriptor, data, self.size)
        self.size += memoryview(data).nbytes

    def pieces(self) -> Iterator[bytes]:
        """The content, a few megabytes at a time."""
        if self.size:
            with open(self.path, "rb") as file:
                yield from iter(lambda: file.read(_PIECE), b"")
