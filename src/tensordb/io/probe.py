"""A first look at a path, shared by every format's `detect`."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from tensordb.io import storage

HEAD_BYTES = 1 << 16
GZIP_OR_ZLIB = 47
"""The value of `wbits` with which zlib accepts either header."""

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "ehthumbs.db", "_success"}


def is_clutter(name: str) -> bool:
    """Hidden files, and what file managers and Spark leave behind."""
    return name.startswith(".") or name.lower() in _CLUTTER


class Probe:
    """A file or folder that exists. Each fact about it is read at most once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_dir = storage.is_dir(path)

    @cached_property
    def size(self) -> int:
        return 0 if self.is_dir else storage.size(self.path)

    @cached_property
    def head(self) -> bytes:
        """A file's first bytes; none for a folder."""
        return self.read(0, HEAD_BYTES)

    @cached_property
    def tail(self) -> bytes:
        """A file's last few bytes."""
        return self.read(max(self.size - 64, 0), 64)

    @property
    def is_gzip(self) -> bool:
        return self.head.startswith(b"\x1f\x8b\x08")

    @cached_property
    def unzipped_head(self) -> bytes:
        """The first bytes inside a gzip file; `head` for any other."""
        return self.inflated_head if self.is_gzip else self.head

    @cached_property
    def inflated_head(self) -> bytes:
        """The first bytes inside a gzip or zlib stream; `head` for any other file."""
        import zlib

        try:
            return zlib.decompressobj(GZIP_OR_ZLIB).decompress(self.head, HEAD_BYTES)
        except zlib.error:
            return self.head

    @property
    def is_empty(self) -> bool:
        """Whether this is a file with no bytes, or a complete compressed stream of none."""
        import zlib

        if self.is_dir or self.size > HEAD_BYTES or self.inflated_head:
            return False
        try:
            return not (self.head and zlib.decompress(self.head, GZIP_OR_ZLIB))
        except zlib.error:
            return False

    @cached_property
    def entries(self) -> list[storage.Entry]:
        """A folder's entries, unsorted and without clutter; none for a file."""
        listing = storage.entries(self.path) if self.is_dir else ()
        return [entry for entry in listing if not is_clutter(entry.name)]

    def read(self, offset: int, size: int) -> bytes:
        if self.is_dir:
            return b""
        with storage.open_file(self.path) as file:
            return file.read(offset, size)
