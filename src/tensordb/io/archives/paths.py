"""Which paths are archives, and the path of the folder that an archive holds."""

from __future__ import annotations

import os
import re
from pathlib import Path, PosixPath

_ENDING = r"\.(?i:zip|tar|tgz|tar\.gz)"
_NAME = re.compile(rf"{_ENDING}\Z")
ABOVE_MEMBER = re.compile(f"{_ENDING}/")
"""Finds where an archive's own path may end, in the path of something inside it."""


def has_archive_name(path: str | os.PathLike[str]) -> bool:
    return _NAME.search(str(path)) is not None


class ArchiveRoot(PosixPath):
    """The top of an archive, as a folder.

    For a storage, ``pets.zip`` is the file and ``pets.zip/`` is the folder inside it. A plain
    `Path` would drop that slash.
    """

    def __fspath__(self) -> str:
        return f"{self}/"

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:  # type: ignore[override]
        return Path(str(self), name)
