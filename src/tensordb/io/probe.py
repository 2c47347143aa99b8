"""A first look at a path, shared by every format's `detect`."""

from __future__ import annotations

from functools import cached_property
from itertools import chain
from pathlib import Path

from tensordb.core.errors import FormatError, LimitError
from tensordb.io import storage
from tensordb.io.compression import GZIP, Compression, compression_of, stored_chunks

HEAD_BYTES = 1 << 16

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "ehthumbs.db", "_success"}


def is_clutter(name: str) -> bool:
    """Hidden files, and what file managers, Spark and Hadoop leave behind."""
    return name.startswith(".") or name.lower() in _CLUTTER or name.endswith("_$folder$")


def has_tar_magic(head: bytes) -> bool:
    return head[257:262] == b"ustar"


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

    @cached_property
    def compression(self) -> Compression | None:
        return compression_of(self.head)

    @property
    def is_gzip(self) -> bool:
        return self.compression is GZIP

    @property
    def unzipped_head(self) -> bytes:
        """The first bytes inside a gzip or Zstandard file, up to any damage; else `head`."""
        return self._content[0] if self.compression else self.head

    @property
    def inflated_head(self) -> bytes:
        """As `unzipped_head`, but looking inside a zlib stream too."""
        return self._content[0] or self.unzipped_head

    @property
    def unzip_error(self) -> FormatError | LimitError | None:
        """What cut `unzipped_head` short, if anything did."""
        return self._content[1] if self.compression else None

    @property
    def is_empty(self) -> bool:
        """Whether this is a file with no bytes, or a complete compressed stream of none."""
        return not self.is_dir and self._content == (b"", None)

    @cached_property
    def _content(self) -> tuple[bytes, FormatError | LimitError | None]:
        compression = compression_of(self.head, or_zlib=True)
        if compression is None:
            return self.head, None
        # Zstandard gives nothing until it has a complete block, which may be longer than `head`.
        stored = chain([self.head], stored_chunks(self.path, len(self.head)))
        content = b""
        try:
            for chunk in compression.decompress(stored, self.path):
                content += chunk
                if len(content) >= HEAD_BYTES:
                    break
        except (FormatError, LimitError) as error:
            return content, error
        return content[:HEAD_BYTES], None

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
