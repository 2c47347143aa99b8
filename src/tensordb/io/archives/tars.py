"""Listing a tar archive, plain or gzipped.

`tarfile` takes a damaged or missing header for the end of the archive, so the walk from header to
header is our own. It reads plain headers itself, ten times as fast, and gives `tarfile` the rest.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from zlib import adler32

from tensordb.core.errors import FormatError, TensorDBError
from tensordb.io import storage
from tensordb.io.archives.inflating import GZIP_MAGIC, Inflated
from tensordb.io.archives.members import (
    Kind,
    Member,
    MemberError,
    check_expansion,
    damaged_archive,
    shown,
)
from tensordb.io.archives.paths import has_archive_name
from tensordb.io.probe import Probe, has_tar_magic
from tensordb.io.stamp import Stamp

BLOCK = 512
_END = bytes(BLOCK)
_PLAIN_KINDS = {ord("0"): Kind.STORED, ord("5"): Kind.FOLDER}
_PAX = ord("x")
# Most pax headers only give a more exact time.
_PAX_OF_CONSEQUENCE = re.compile(rb" (path=|size=|GNU\.)")
_LONGEST_PAX = 1 << 20
# Older versions of tarfile take quadratic time over a long pax header.
_LONGEST_HEADERS = 32 << 10
_LONGEST_PADDING = 1 << 20
_LEAST_READ, _MOST_READ = 8 << 10, 1 << 20


def holds_tar(file: Probe) -> bool:
    """Whether a file begins as a tar archive does. An empty one is known only by its name."""
    head = file.unzipped_head if file.is_gzip else file.head
    is_empty = len(head) >= 2 * BLOCK and not head.strip(b"\0") and has_archive_name(file.path)
    return is_empty or has_tar_magic(head) or _plain_size(head[:BLOCK]) is not None


class Tar:
    """An archive as it was when this was made. It can be pickled."""

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, Stamp(path)
        with storage.open_file(path) as file:
            self.is_gzip = is_gzip = file.read(0, 2) == GZIP_MAGIC
            self._inflated = Inflated(path, self.stamp, 0, file.size()) if is_gzip else None

    def open(self) -> storage.File:
        """The uncompressed archive, in which the members' offsets count."""
        return self._inflated or storage.open_file(self.path)


class TarWalk:
    """One pass over the members of an open `Tar`. It raises unless the archive is complete."""

    def __init__(self, path: Path, file: storage.File) -> None:
        self._path, self._file = path, file
        self._window, self._start, self._ahead = b"", 0, _LEAST_READ
        self._latest: Member | None = None

    def __iter__(self) -> Iterator[Member]:
        packed, offset = storage.stored_size(self._path), 0
        while (header := self.read(offset, BLOCK)) != _END:
            member, offset = self._plain(header, offset) or self._parsed(offset)
            self._latest = member
            # A plain file that is smaller than its members is cut short, which shows next.
            if offset > packed and isinstance(self._file, Inflated):
                check_expansion(offset, packed, self._path)
            yield member
        # This also reaches the checksum of a gzipped archive.
        rest = self._read_up_to(offset, _LONGEST_PADDING + 2 * BLOCK)
        if rest.strip(b"\0") or len(rest) > _LONGEST_PADDING + BLOCK:
            raise self._damaged("there is an end marker", ", but the file goes on")

    def read(self, offset: int, size: int) -> bytes:
        """Exactly these bytes. They cost no further read if they are near the latest header."""
        start = offset - self._start
        if start < 0 or start + size > len(self._window):
            # Small members are read through, and large ones are stepped over.
            is_near = start < len(self._window) + _LEAST_READ
            self._ahead = min(2 * self._ahead, _MOST_READ) if is_near else _LEAST_READ
            self._window, self._start, start = self._read_up_to(offset, size), offset, 0
            if len(self._window) < size:
                raise self._damaged("it ends early,", within=True)
        return self._window[start : start + size]

    def _read_up_to(self, offset: int, size: int) -> bytes:
        buffer, done = memoryview(bytearray(max(size, self._ahead))), 0
        try:
            while done < size and (count := self._file.read_into(buffer[done:], offset + done)):
                done += count
        except MemberError as error:
            raise self._damaged(error.cause, within=True) from None
        return bytes(buffer[:done])

    def _plain(self, header: bytes, offset: int) -> tuple[Member, int] | None:
        """A file or folder whose header says it all, and where the next header is."""
        size = _plain_size(header)
        if size is not None and header[156] == _PAX and size <= _LONGEST_PAX:
            following = self.read(offset + BLOCK, size + -size % BLOCK + BLOCK)
            if not _PAX_OF_CONSEQUENCE.search(following, 0, size):
                header, offset = following[-BLOCK:], offset + len(following)
                size = _plain_size(header)
        kind = _PLAIN_KINDS.get(header[156])
        if size is None or kind is None or (size and kind == Kind.FOLDER):
            return None
        name = header[:100].partition(b"\0")[0]
        if header[345]:
            name = header[345:500].partition(b"\0")[0] + b"/" + name
        return Member(name, kind, offset + BLOCK, size), offset + BLOCK + size + -size % BLOCK

    def _parsed(self, offset: int) -> tuple[Member, int]:
        import tarfile

        try:
            archive = tarfile.TarFile(fileobj=_Headers(self, offset), encoding="utf-8")  # type: ignore[arg-type]
            info = archive.next()
        except TensorDBError:
            raise
        except (tarfile.TarError, ValueError, LookupError, RecursionError):
            info = None
        if info is None or not 0 <= info.size < 1 << 62 or not offset < archive.offset < 1 << 62:
            raise self._damaged("there is no valid header")
        kind = Kind.FOLDER if info.isdir() else Kind.LINK
        if info.isreg():
            kind = Kind.UNSUPPORTED if info.issparse() else Kind.STORED
        name = info.name.encode(errors="surrogateescape")
        return Member(name, kind, info.offset_data, info.size), archive.offset

    def _damaged(self, what: str, rest: str = "", within: bool = False) -> FormatError:
        where = "at its start"
        if self._latest is not None:
            where = f"{'in or after' if within else 'after'} the member {shown(self._latest.name)}"
        return damaged_archive(self._path, f"{what} {where}{rest}")


class _Headers:
    """As much of a file object as `tarfile` needs to parse the headers of one member."""

    def __init__(self, walk: TarWalk, offset: int) -> None:
        self._walk, self._offset, self._stop = walk, offset, offset + _LONGEST_HEADERS

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int) -> None:
        self._offset = offset

    def read(self, size: int) -> bytes:
        if size < 0 or self._offset + size > self._stop:
            raise ValueError("the headers are too long")
        self._offset += size
        return self._walk.read(self._offset - size, size)


def _plain_size(header: bytes) -> int | None:
    """The size in a header, if that is in octal digits and the checksum is right."""
    try:
        size, stored = int(header[124:136].rstrip(b"\0"), 8), int(header[148:155].rstrip(b"\0"), 8)
    except ValueError:
        return None
    # Half of an Adler checksum is the sum of the bytes. The field itself counts as eight spaces.
    total = (adler32(header, 8 * ord(" ")) & 0xFFFF) - sum(header[148:156])
    return size if total == stored and size >= 0 and len(header) == BLOCK else None
