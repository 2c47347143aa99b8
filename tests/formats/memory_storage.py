"""A storage that is not the disk, as an archive or an object store would be."""

import errno
import os
from pathlib import Path
from typing import NamedTuple

from tensordb.io.storage import File, Status, Storage


class MemoryFile(File):
    def __init__(self, path, data):
        self.path, self._data = path, data

    def size(self):
        return len(self._data)

    def read_into(self, buffer, offset):
        piece = self._data[offset : offset + min(len(buffer), 1000)]  # Reads may come short.
        buffer[: len(piece)] = piece
        return len(piece)


class MemoryEntry(NamedTuple):
    name: str
    path: str
    status: Status

    def is_file(self):
        return self.status.is_file

    def is_dir(self):
        return self.status.is_dir

    def is_symlink(self):
        return False


class MemoryStorage(Storage):
    def __init__(self, top, files):
        self._files = {top / name: data for name, data in files.items()}
        self._folders = {folder for path in self._files for folder in path.parents}

    def status(self, path):
        if Path(path) in self._folders:
            return Status(is_file=False, is_dir=True)
        return Status(is_file=True, is_dir=False, size=self.open(path).size())

    def entries(self, folder):
        if not self.status(folder).is_dir:
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory", os.fspath(folder))
        for path in (*self._files, *self._folders):
            if path.parent == Path(folder):
                yield MemoryEntry(path.name, str(path), self.status(path))

    def open(self, path):
        if Path(path) not in self._files:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", os.fspath(path))
        return MemoryFile(path, self._files[Path(path)])
