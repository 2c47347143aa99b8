"""A list on disk, for rows that can be had only once or only in order."""

from __future__ import annotations

import os
import pickle
import threading
import weakref
from array import array
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.errors import OutputError
from tensordb.io.files import write_all


class Spool:
    """Objects in a nameless temporary file, which no other program can reach or leave behind."""

    def __init__(self, folder: Path | None = None) -> None:
        """The file is made in `folder`, or else in the system's temporary folder."""
        import tempfile

        self._folder, self._is_default = folder, folder is None
        try:
            self._folder = folder or Path(tempfile.gettempdir())
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise self._unwritable(error) from error
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, item: object) -> None:
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        try:
            write_all(self._file.fileno(), data, self._offsets[-1])
        except OSError as error:
            raise self._unwritable(error) from error
        self._offsets.append(self._offsets[-1] + len(data))

    def __getitem__(self, index: int) -> Any:
        start, stop = self._offsets[index], self._offsets[index + 1]
        return pickle.loads(os.pread(self._file.fileno(), stop - start, start))

    def sizes(self, indices: Indices) -> Indices:
        """The bytes that these items take in the file."""
        offsets = np.frombuffer(self._offsets, np.int64)
        return offsets[indices + 1] - offsets[indices]

    def _unwritable(self, error: OSError) -> OutputError:
        elsewhere = "set TMPDIR to another folder" if self._is_default else "write to another disk"
        return OutputError(
            f"cannot write a temporary copy of the rows: {error.strerror or error}",
            place=self._folder,
            hint=f"Make room there, or {elsewhere}",
        )


class SharedSpool(Spool):
    """One file for all of a process's streams, which may be more than it can keep open."""

    _by_process: ClassVar[weakref.WeakValueDictionary[int, SharedSpool]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()

    @classmethod
    def of_this_process(cls) -> SharedSpool:
        spool = cls._by_process.get(os.getpid())
        if spool is None:
            spool = cls._by_process[os.getpid()] = cls()
        return spool

    def add(self, item: object) -> int:
        with self._lock:
            self.append(item)
            return len(self) - 1
