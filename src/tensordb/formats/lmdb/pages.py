"""The layout of an LMDB data file, read one checked page at a time.

The C library maps the file and trusts it: a cut or zeroed page ends the process with a signal,
every page read stays in its memory, and a second handle in one process is refused. Reading takes
only a B-tree walk, so it is done here with plain reads. Writing is left to the library.

No lock is taken, so a writer may reuse the pages that a reader is walking. Readers therefore call
`PageFile.check_unchanged` after reading and before they hand anything out.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices, words
from tensordb.core.errors import FormatError, RecordError, UnsupportedError
from tensordb.formats.base.unrecognised import unrecognised
from tensordb.formats.lmdb.format import HEADER_SIZES, MAGIC, MAGIC_ON_32_BITS
from tensordb.io import storage
from tensordb.io.held_file import HeldFile
from tensordb.io.probe import Probe
from tensordb.io.stamp import Stamp, changed

BRANCH, LEAF, _OVERFLOW = 1, 2, 4
IN_OVERFLOW = 1
"""The flag of a node whose value has pages of its own."""
DEEPEST = 32

_META = struct.Struct("<4sI16xI2xHQQQ8xq4xHHQQQQQQQ")
_NODE = struct.Struct("<IHH")
NODE_HEADER = _NODE.size
_NUMBER = struct.Struct("<Q")
_BOUNDS = struct.Struct("<HH")
_SUB_DATABASE = 2
_KIND_BITS = 0x6F
_SUB_DATABASE_NODE = struct.pack("<IH", 48, _SUB_DATABASE)
_PAGE_COUNTS = struct.Struct("<8xQQQ")
_KEY_FLAGS = {0x02: "reversed keys", 0x04: "several values a key (dupsort)", 0x08: "integer keys"}
# Linux reads a little under 2 GiB at a time, and macOS refuses to be asked for more.
_LONGEST_READ = 1 << 30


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
        self.stamp = Stamp(path)
        self._read_long: Callable[[int, int], bytes] | None = None
        self.held = HeldFile(path)
        self.size = storage.size(path)
        self.meta, self._next_meta_offset, self._next_meta = self._read_headers()
        self.header_size = HEADER_SIZES[self.meta.version]
        self.key_padding = int(self.meta.version == 3)  # Format 3 pads keys to an even length.

    def check_unchanged(self) -> None:
        """Raise unless everything read so far came from the database as it was opened.

        The stamp shows a file that was replaced or copied over. The header shows a commit, even
        through a memory map or within one tick of the file system's clock.
        """
        self.stamp.check(self.held.descriptor)
        if self.held.read(self._next_meta_offset, _META.size) != self._next_meta:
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
        lower = _BOUNDS.unpack_from(data, self.header_size - 6)[1]
        # Format 3 counts offsets from the end of the header.
        base = 0 if self.meta.version == 1 else self.header_size
        count = (lower + base - self.header_size) // 2
        if not 0 < count <= len(data) // 10:
            raise _damaged(number)
        nodes: Sequence[int] = struct.unpack_from(f"<{count}H", data, self.header_size)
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
                start = node + _NODE.size + len(key) + (len(key) & self.key_padding)
                record = data[start : start + _PAGE_COUNTS.size].ljust(_PAGE_COUNTS.size, b"\0")
                yield key, sum(_PAGE_COUNTS.unpack(record))

    def value(self, data: bytes, node: int, check_page: bool = True) -> bytes:
        """A value with a checksum of its own need not `check_page`, which takes a second read."""
        size, start, overflows = self._value_span(data, node)
        if not overflows:
            return data[start : start + size]
        return self.value_at(*self.span(data, node), check_page)

    def span(self, data: bytes, node: int) -> tuple[int, int]:
        """Where a value starts in the file, and its size."""
        size, start, overflows = self._value_span(data, node)
        if not overflows:
            start += _NUMBER.unpack_from(data)[0] * self.meta.page_size
        elif start + size > self.size:
            raise _damaged(start // self.meta.page_size, "runs past the end of the file")
        return start, size

    def each_value_at(self, starts: list[int], sizes: list[int], check_pages: bool) -> list[bytes]:
        """As `value_at`, for a few values."""
        page_size = self.meta.page_size
        has_headers = check_pages and self.header_size in [start % page_size for start in starts]
        if has_headers or max(sizes) > _LONGEST_READ:
            return list(map(self.value_at, starts, sizes, repeat(check_pages)))
        return self.held.read_each(starts, sizes)

    def values_at(self, starts: Indices, sizes: Indices, check_pages: bool) -> Spans:
        """As `value_at`, for many values, which come in one buffer."""
        if not check_pages:
            return self.held.read_spans(starts, sizes)
        numbers, within = np.divmod(starts, self.meta.page_size)
        overflows = within == self.header_size
        headers = overflows * self.header_size
        spans = self.held.read_spans(starts - headers, sizes + headers)
        if np.count_nonzero(overflows):
            at, numbers = spans.starts[overflows], numbers[overflows]
            kinds = spans.data[at + (self.header_size - 6)] & _KIND_BITS
            is_bad = (words(spans.data, "<i8")[at] != numbers) | (kinds != _OVERFLOW)
            if is_bad.any():
                self._start_of(int(numbers[is_bad][0]), self.header_size, _OVERFLOW)
        return spans.after(headers)

    def value_at(self, start: int, size: int, check_page: bool) -> bytes:
        """The value at this place in the file. Only one with pages of its own follows a header."""
        if check_page and start % self.meta.page_size == self.header_size:
            self._start_of(start // self.meta.page_size, self.header_size, _OVERFLOW)
        read = self.held.read if size <= _LONGEST_READ else self._read_long or self._read_in_pieces
        value = read(start, size)
        if len(value) < size:
            raise storage.truncated(self.path, start + len(value), start + size)
        return value

    @staticmethod
    def value_size(data: bytes, node: int) -> int:
        return int.from_bytes(data[node : node + 4], "little")

    def end_of_value(self, data: bytes, node: int) -> int:
        """How long the file must be to hold a value that has pages of its own."""
        size, start, overflows = self._value_span(data, node)
        return start + size if overflows else 0

    def _read_in_pieces(self, offset: int, size: int) -> bytes:
        starts = range(0, size, _LONGEST_READ)
        return b"".join(self.held.read(offset + at, min(size - at, _LONGEST_READ)) for at in starts)

    def _value_span(self, data: bytes, node: int) -> tuple[int, int, bool]:
        """A value's size and its start: in the file if it overflows, and else in the page."""
        size, flags, key_size = _NODE.unpack_from(data, node)
        start = node + _NODE.size + key_size + (key_size & self.key_padding)
        if flags == _SUB_DATABASE:
            raise RecordError(
                "this entry is a named database, not a value", kind="unsupported", or_skip=True
            )
        overflows = bool(flags & IN_OVERFLOW)
        if start + (_NUMBER.size if overflows else size) > len(data):
            raise _damaged(_NUMBER.unpack_from(data)[0])
        if overflows:
            start = _NUMBER.unpack_from(data, start)[0] * self.meta.page_size + self.header_size
        return size, start, overflows

    def _start_of(self, number: int, size: int, kind: int) -> bytes:
        offset = number * self.meta.page_size
        data = self.held.read(offset, size) if offset < self.size else b""
        if len(data) < size:
            raise _damaged(number, "lies past the end of the file")
        flags = _BOUNDS.unpack_from(data, self.header_size - 6)[0]
        if _NUMBER.unpack_from(data)[0] != number or flags & _KIND_BITS != kind:
            raise _damaged(number, "is damaged" if any(data) else "is all zeros")
        return data

    def _read_headers(self) -> tuple[Meta, int, bytes]:
        """The newer of the two headers; then the offset and bytes of the next commit's header."""
        head = self.held.read(0, 32)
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
        data = self.held.read(offset, _META.size)
        if _META.unpack(data) != (first, second)[slot]:
            raise changed(self.path)
        return meta, offset, data

    def _meta_at(self, offset: int, header: int) -> Meta:
        data = self.held.read(offset, _META.size)
        if len(data) < _META.size:
            raise storage.truncated(self.path, self.size, offset + _META.size)
        meta = Meta(*_META.unpack(data))
        valid = meta.page_size in (1 << bits for bits in range(9, 17)) and meta.depth <= DEEPEST
        valid = valid and meta.entries <= (meta.last_page + 1) * meta.page_size // 10 < 2**60
        if meta.magic != MAGIC or HEADER_SIZES.get(meta.version) != header or not valid:
            raise self.damaged("the header is damaged")
        return meta


def _damaged(page: int, how: str = "is damaged") -> RecordError:
    return RecordError(f"page {page} of the database {how}", hint="Copy or download it again")
