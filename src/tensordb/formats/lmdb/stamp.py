"""Noticing that a data file is no longer the one that was opened."""

from __future__ import annotations

import os
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError

_identity = attrgetter("st_ino", "st_size", "st_mtime_ns")


class Stamp:
    """A file's inode, size and modification time at one moment."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._host = os.uname().nodename
        self._identity = _identity(os.stat(path))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._host != os.uname().nodename:
            # Another machine may have its own copy, with another inode and time.
            with suppress(OSError):
                self.__dict__.update(vars(Stamp(self._path)))

    def check(self, descriptor: int | None = None) -> None:
        """Raise if the open file, or else the file now at the path, differs from the stamp."""
        try:
            status = os.stat(self._path) if descriptor is None else os.fstat(descriptor)
        except FileNotFoundError:
            raise changed(self._path) from None
        if _identity(status) != self._identity:
            raise changed(self._path)


def changed(path: Path) -> FormatError:
    """Not a `RecordError`, because no row can be trusted and skipping would hide that."""
    return FormatError(
        "the database was changed, replaced or removed after it was opened",
        place=path,
        hint="Open it again when nothing is writing to it, or read a copy",
        kind="environment",
    )
