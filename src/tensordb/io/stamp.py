"""Noticing that a data file was replaced, or written to, after it was opened."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError
from tensordb.io import storage
from tensordb.io.files import is_local

_LOCAL = storage.LocalStorage()


class Stamp:
    """A file's size and modification time at one moment, and on the local disk its inode."""

    def __init__(self, path: Path) -> None:
        self.path, self._host, self._identity = path, os.uname().nodename, _identity(path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._host != os.uname().nodename:
            # Another machine may have its own copy, with another inode and time.
            with suppress(OSError):
                self.__dict__.update(vars(Stamp(self.path)))

    def check(self, local: int | str | None = None) -> None:
        """Raise if the file now at the path differs from the stamp.

        With the descriptor or the name of a `local` file, it looks at that, which is quicker.
        """
        try:
            found = _identity(self.path) if local is None else _LOCAL.identity(local)
        except FileNotFoundError:
            found = None
        if found != self._identity:
            raise changed(self.path)


class ReadGuard:
    """Checks a local file after each block that reads it, for a reader that opens it every time.

    It does so after an error too, since another file in its place looks like damage. A remote
    file has a check of its own in each request.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._stamp = Stamp(path) if path is not None and is_local(path) else None
        self._name = str(path)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        if self._stamp is not None:
            self._stamp.check(self._name)


def _identity(path: Path) -> Any:
    return storage.storage_of(path).identity(path)


def changed(path: Path) -> FormatError:
    """The error for a changed file. It cannot be skipped, because no row can be trusted."""
    return FormatError(
        "the file was changed, replaced or removed after it was opened",
        place=path,
        hint="Open it again when nothing is writing to it, or read a copy",
        kind="environment",
    )
