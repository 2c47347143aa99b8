"""The file that h5py writes to."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tensordb.io.files import write_all


class OutputFile:
    """A file object whose writes never fail, since the library crashes on closing if one has.

    It keeps the first error for `check` to raise, and from then on writes to memory.
    """

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666)
        self._offset = 0
        self._failure: BaseException | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure

    def write_at(self, data: Any, offset: int) -> None:
        """For our own writes, which may fail as usual."""
        write_all(self._descriptor, data, offset)

    def close(self) -> None:
        os.close(self._descriptor)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._offset = offset + (os.fstat(self._descriptor).st_size if whence == os.SEEK_END else 0)

    def tell(self) -> int:
        return self._offset

    def read(self, size: int) -> bytes:
        data = bytearray(os.pread(self._descriptor, size, self._offset).ljust(size, b"\0"))
        for offset, piece in self._unwritten:
            start, stop = max(offset, self._offset), min(offset + len(piece), self._offset + size)
            if start < stop:
                data[start - self._offset : stop - self._offset] = piece[
                    start - offset : stop - offset
                ]
        return bytes(data)

    def write(self, data: Any) -> None:
        try:
            if self._failure is None:
                self.write_at(data, self._offset)
        except BaseException as error:
            self._failure = error
        if self._failure is not None:
            self._unwritten.append((self._offset, bytes(data)))

    def truncate(self, size: int) -> None:
        try:
            os.ftruncate(self._descriptor, size)
        except OSError as error:
            self._failure = self._failure or error

    def flush(self) -> None:
        pass
