"""The layout of an LMDB data file, read one checked page at a time.

The C library maps the file and trusts it: a cut or zeroed page ends the process with a signal,
every page read stays in its memory, and a second handle in one process is refused. Reading takes
only a B-tree walk, so it is done here with plain reads. Writing is left to the library.

No lock is taken, so a writer may reuse the pages that a reader is walking. Readers therefore call
`PageFile.check_unchanged` after reading and before they hand anything out.
"""

from __future__ import annotations

import os
import struct
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from tensordb.core.errors import FormatError, RecordError, UnsupportedError
from tensordb.formats.base.unrecognised import unrecognised
from tensordb.formats.lmdb.format import HEADER_SIZES, MAGIC, MAGIC_ON_32_BITS
from tensordb.io import storage
from tensordb.io.probe import Probe

BRANCH, LEAF, _OVERFLOW = 1, 2, 4
DEEPEST = 32

_META = struct.Struct("<4sI16xI2xHQQQ8xq4xHHQQQQQQQ")
_NODE = struct.Struct("<IHH")
_NUMBER = struct.Struct("<Q")
_BOUNDS = struct.Struct("<HH")
_IN_OVERFLOW, _SUB_DATABASE = 1, 2
_SUB_DATABASE_NODE = struct.pack("<IH", 48, _SUB_DATABASE)
_PAGE_COUNTS = struct.Struct("<8xQQQ")
_KEY_FLAGS = {0x02: "reversed keys", 0x04: "several values a key (dupsort)", 0x08: "integer keys"}
# Linux reads a little under 2 GiB at a time, and macOS refuses to be asked for more.
_LONGEST_READ = 1 << 30
# Well below the 256 open files that some systems allow. Further files are opened for each read.
_MOST_DESCRIPTORS = 64
_holding_descriptors: weakref.WeakSet[PageFile] = weakref.WeakSet()


class Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    free_depth: int
    free_branches: int
    free_leaves: int
    free_overflows: int
    free_root: int
    """The root of the tree of free pages, or -1."""
    flags: int
    depth: int
    branches: int
    leaves: int
    overflows: int
    entries: int
    root: int
    last_page: int
    transaction: int


class Page(NamedTuple):
    data: bytes
    nodes: Sequence[int]
    """Where each node starts in `data`, in key order."""


class PageFile:
    """One open data file. Damage in a page is a `RecordError`: other rows may still be valid."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = Stamp(path)
        self._read_long: Callable[[int, int], bytes] | None = None
        self._open()
        self.size = storage.size(path)
        self.meta, self._next_meta_offset, self._next_meta = self._read_headers()
        self._header = HEADER_SIZES[self.meta.version]
        self._padding = int(self.meta.version == 3)  # Format 3 pads keys to an even length.

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_descriptor": None, "_read": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        # The first read reports a missing file. An error here would hang a pool of workers.
        with suppress(OSError):
            self._open()

    def check_unchanged(self) -> None:
        """Raise unless everything read so far came from the database as it was opened.

        The stamp shows a file that was replaced or copied over. The header shows a commit, even
        through a memory map or within one tick of the file system's clock.
        """
        self._stamp.check(self._descriptor)
        if self._read(self._next_meta_offset, _META.size) != self._next_meta:
            raise changed(self.path)

    @contextmanager
    def being_opened(self) -> Iterator[None]:
        """Keep the last huge value, which every dialect looks at; check for changes at the end."""
        self._read_long = lru_cache(maxsize=1)(self._read_in_pieces)
        try:
            yield
        finally:
            self._read_long = None
            self.check_unchanged()

    def damaged(self, cause: str) -> FormatError:
        return FormatError(cause, place=self.path, hint="Copy or download it again")

    @property
    def full_size(self) -> int:
        return (self.meta.last_page + 1) * self.meta.page_size

    def page(self, number: int, kind: int) -> Page:
        data = self._start_of(number, self.meta.page_size, kind)
        lower = _BOUNDS.unpack_from(data, self._header - 6)[1]
        # Format 3 counts offsets from the end of the header.
        base = 0 if self.meta.version == 1 else self._header
        count = (lower + base - self._header) // 2
        if not 0 < count <= len(data) // 10:
            raise _damaged(number)
        nodes: Sequence[int] = struct.unpack_from(f"<{count}H", data, self._header)
        if base:
            nodes = [node + base for node in nodes]
        if max(nodes) + _NODE.size > len(data):
            raise _damaged(number)
        return Page(data, nodes)

    @staticmethod
    def key(data: bytes, node: int) -> bytes:
        return data[node + 8 : node + 8 + data[node + 6] + (data[node + 7] << 8)]

    @staticmethod
    def child(data: bytes, node: int) -> int:
        return int.from_bytes(data[node : node + 6], "little")

    def named_databases(self, leaf: Page) -> Iterator[tuple[bytes, int]]:
        """The keys that name a database instead of holding a value, with its number of pages."""
        data, nodes = leaf
        if _SUB_DATABASE_NODE not in data:
            return
        for node in nodes:
            if data.startswith(_SUB_DATABASE_NODE, node):
                key = self.key(data, node)
                start = node + _NODE.size + len(key) + (len(key) & self._padding)
                record = data[start : start + _PAGE_COUNTS.size].ljust(_PAGE_COUNTS.size, b"\0")
                yield key, sum(_PAGE_COUNTS.unpack(record))

    def value(self, data: bytes, node: int, check_page: bool = True) -> bytes:
        """A value with a checksum of its own need not `check_page`, which takes a second read."""
        size, start, overflows = self._value_span(data, node)
        if not overflows:
            return data[start : start + size]
        number = start // self.meta.page_size
        if start + size > self.size:
            raise _damaged(number, "runs past the end of the file")
        if check_page:
            self._start_of(number, self._header, _OVERFLOW)
        read = self._read if size <= _LONGEST_READ else self._read_long or self._read_in_pieces
        value = read(start, size)
        if len(value) < size:
            raise storage.truncated(self.path, start + len(value), start + size)
        return value

    def end_of_value(self, data: bytes, node: int) -> int:
        """How long the file must be to hold a value that has pages of its own."""
        size, start, overflows = self._value_span(data, node)
        return start + size if overflows else 0

    def _open(self) -> None:
        self._descriptor: int | None = None
        self._read: Callable[[int, int], bytes] = partial(_open_and_read, self.path)
        if len(_holding_descriptors) < _MOST_DESCRIPTORS:
            file = storage.open_file(self.path)
            weakref.finalize(self, file.close)
            _holding_descriptors.add(self)
            self._read = file.read
            if isinstance(file, storage.LocalFile):
                self._descriptor = file.descriptor

    def _read_in_pieces(self, offset: int, size: int) -> bytes:
        starts = range(0, size, _LONGEST_READ)
        return b"".join(self._read(offset + at, min(size - at, _LONGEST_READ)) for at in starts)

    def _value_span(self, data: bytes, node: int) -> tuple[int, int, bool]:
        """A value's size and its start: in the file if it overflows, and else in the page."""
        size, flags, key_size = _NODE.unpack_from(data, node)
        start = node + _NODE.size + key_size + (key_size & self._padding)
        if flags == _SUB_DATABASE:
            raise RecordError(
                "this entry is a named database, not a value", kind="unsupported", or_skip=True
            )
        overflows = bool(flags & _IN_OVERFLOW)
        if start + (_NUMBER.size if overflows else size) > len(data):
            raise _damaged(_NUMBER.unpack_from(data)[0])
        if overflows:
            start = _NUMBER.unpack_from(data, start)[0] * self.meta.page_size + self._header
        return size, start, overflows

    def _start_of(self, number: int, size: int, kind: int) -> bytes:
        offset = number * self.meta.page_size
        data = self._read(offset, size) if offset < self.size else b""
        if len(data) < size:
            raise _damaged(number, "lies past the end of the file")
        flags = _BOUNDS.unpack_from(data, self._header - 6)[0]
        if _NUMBER.unpack_from(data)[0] != number or flags & 0x6F != kind:
            raise _damaged(number, "is damaged" if any(data) else "is all zeros")
        return data

    def _read_headers(self) -> tuple[Meta, int, bytes]:
        """The newer of the two headers; then the offset and bytes of the next commit's header."""
        head = self._read(0, 32)
        if head.startswith(MAGIC, MAGIC_ON_32_BITS):
            raise UnsupportedError(
                "this LMDB was written on a 32-bit machine",
                place=self.path,
                hint="Move it with mdb_dump there and mdb_load here",
            )
        start = next((at for at in HEADER_SIZES.values() if head.startswith(MAGIC, at)), None)
        if start is None:
            raise unrecognised(Probe(self.path), "an LMDB database")
        first = self._meta_at(start, start)
        second = self._meta_at(first.page_size + start, start)
        meta = second if second.transaction > first.transaction else first
        if first.page_size != second.page_size or bool(meta.depth) != bool(meta.entries):
            raise self.damaged("the header is damaged")
        if meta.flags:
            features = [text for flag, text in _KEY_FLAGS.items() if meta.flags & flag]
            raise UnsupportedError(
                f"this LMDB has {' and '.join(features) or f'the flags {meta.flags:#x}'}",
                place=self.path,
                hint="Read it with py-lmdb, and pass its rows to tensordb.write",
            )
        # Commits use the two headers in turn.
        slot = (meta.transaction + 1) % 2
        offset = start + slot * meta.page_size
        data = self._read(offset, _META.size)
        if _META.unpack(data) != (first, second)[slot]:
            raise changed(self.path)
        return meta, offset, data

    def _meta_at(self, offset: int, header: int) -> Meta:
        data = self._read(offset, _META.size)
        if len(data) < _META.size:
            raise storage.truncated(self.path, self.size, offset + _META.size)
        meta = Meta(*_META.unpack(data))
        valid = meta.page_size in (1 << bits for bits in range(9, 17)) and meta.depth <= DEEPEST
        valid = valid and meta.entries <= (meta.last_page + 1) * meta.page_size // 10 < 2**60
        if meta.magic != MAGIC or HEADER_SIZES.get(meta.version) != header or not valid:
            raise self.damaged("the header is damaged")
        return meta


def _open_and_read(path: Path, offset: int, size: int) -> bytes:
    with storage.open_file(path) as file:
        return file.read(offset, size)


def _damaged(page: int, how: str = "is damaged") -> RecordError:
    return RecordError(f"page {page} of the database {how}", hint="Copy or download it again")


class Stamp:
    """A file's size and modification time at one moment, and on the local disk its inode."""

    def __init__(self, path: Path) -> None:
        self._path, self._host, self._identity = path, os.uname().nodename, _identity(path)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._host != os.uname().nodename:
            # Another machine may have its own copy, with another inode and time.
            with suppress(OSError):
                self.__dict__.update(vars(Stamp(self._path)))

    def check(self, descriptor: int | None = None) -> None:
        """Raise if the open file, or else the file now at the path, differs from the stamp."""
        try:
            if _identity(self._path, descriptor) != self._identity:
                raise changed(self._path)
        except FileNotFoundError:
            raise changed(self._path) from None


def _identity(path: Path, descriptor: int | None = None) -> tuple[int, ...]:
    if descriptor is None and not isinstance(storage.storage_of(path), storage.LocalStorage):
        return storage.status(path)
    status = os.stat(path) if descriptor is None else os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns


def changed(path: Path) -> FormatError:
    """The error for a changed file. It cannot be skipped, because no row can be trusted."""
    return FormatError(
        "the database was changed, replaced or removed after it was opened",
        place=path,
        hint="Open it again when nothing is writing to it, or read a copy",
        kind="environment",
    )
