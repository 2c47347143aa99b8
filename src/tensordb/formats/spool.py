"""A list on disk, for rows that can be had only once or only in order."""

from __future__ import annotations

import os
import pickle
import weakref
from array import array
from pathlib import Path
from typing import Any


class Spool:
    """Objects in a nameless temporary file, which no other program can reach or leave behind."""

    def __init__(self, folder: Path | None = None) -> None:
        import tempfile

        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, item: object) -> None:
        size = self._file.write(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        self._file.flush()
        self._offsets.append(self._offsets[-1] + size)

    def __getitem__(self, index: int) -> Any:
        start, stop = self._offsets[index], self._offsets[index + 1]
        return pickle.loads(os.pread(self._file.fileno(), stop - start, start))
