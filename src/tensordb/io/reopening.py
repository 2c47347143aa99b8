"""A file object for readers that may be left halfway."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

from tensordb.io.files import opened


class ReopeningFile(io.RawIOBase):
    """Reads a file from `offset` on, and holds a descriptor only during each read.

    A job may have a reader in each of thousands of files or archive members, which is more than
    the usual limit of 1,024 open files.
    """

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self._offset = path, offset

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with opened(self._path) as descriptor:
            count = os.preadv(descriptor, [buffer], self._offset)
        self._offset += count
        return count
