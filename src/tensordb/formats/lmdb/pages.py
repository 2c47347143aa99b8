"""The layout of an LMDB data file, read one checked page at a time.

The C library maps the file and trusts it: a cut or zeroed page ends the process with a signal,
every page read stays in its memory, and a second handle in one process is refused. Reading takes
only a B-tree walk, so it is done here with plain reads. Writing is left to the library.

No lock is taken, so a writer may reuse the pages that a reader is walking. Readers therefore call
`PageFile.check_unchanged` after reading and before they hand anything out.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices, words
from tensordb.core.errors import FormatError, RecordError
from tensordb.formats.lmdb import headers
from tensordb.formats.lmdb.format import HEADER_SIZES
from tensordb.io import storage
from tensordb.io.files import is_local
from tensordb.io.held_file import HeldFile
from tensordb.io.stamp import Stamp, changed

BRANCH, LEAF, _OVERFLOW = 1, 2, 4
IN_OVERFLOW = 1
"""The flag of a node whose value has pages of its own."""

_NODE = struct.Struct("<IHH")
NODE_HEADER = _NODE.size
_NUMBER = struct.Struct("<Q")
_BOUNDS = struct.Struct("<HH")
_SUB_DATABASE = 2
_KIND_BITS = 0x6F
_SUB_DATABASE_NODE = struct.pack("<IH", 48, _SUB_DATABASE)
# Linux reads a little under 2 GiB at a time, and macOS refuses to be asked for more.
_LONGEST_READ = 1 << 30
_SMALL_FILE = 8 << 20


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
        self.is_distant = not is_local(path) and self.size > _SMALL_FILE
        """Whether each read may be a request, and the file is too large to read all of it."""
        self._sampled: dict[tuple[int, int], bytes] | None = None
        self.meta, self._next_meta_offset, self._next_meta = headers.read(self.held)
        self.header_size = HEADER_SIZES[self.meta.version]
        self.key_padding = int(self.meta.version == 3)  # Format 3 pads keys to an even length.

    def enter(self, data: bytes, node: int) -> None:
        """Read the named database that this entry describes, in place of the main one."""
        self.meta = self._tree_at(data, node)
        headers.check(self.meta, self.path)

    def check_unchanged(self) -> None:
        """Raise unless everything read so far came from the database as it was opened.

        The stamp shows a file that was replaced or copied over. The header shows a commit, even
        through a memory map or within one tick of the file system's clock.
        """
        self.stamp.check(self.held.descriptor)
        if self.held.read(self._next_meta_offset, len(self._next_meta)) != self._next_meta:
            raise changed(self.path)

    @contextmanager
    def being_opened(self) -> Iterator[None]:
        """Keep the costly values that every dialect looks at; check for changes at the end."""
        self._sampled = {} if self.is_distant else None
        self._read_long = lru_cache(maxsize=1)(self._read_in_pieces)
        try:
            yield
        finally:
            self._read_long = self._sampled = None
            self.check_unchanged()

    def damaged(self, cause: str) -> FormatError:
        return FormatError(cause, place=self.path, hint="Copy or download it again")

    @property
    def full_size(self) -> int:
        return (self.meta.last_page + 1) * self.meta.page_size

    def prefetch(self, numbers: Iterable[int]) -> None:
        """Download these pages of a distant file together, so as not to wait for each in turn."""
        if self.is_distant:
            size = self.meta.page_size
            starts = [number * size for number in set(numbers) if 0 <= number < self.size // size]
            self.held.read_each(starts, [1] * len(starts))

    def page(self, number: int, kind: int) -> Page:
        data = self._start_of(number, self.meta.page_size, kind)
        return Page(data, self.nodes_of(data))

    def nodes_of(self, data: bytes) -> Sequence[int]:
        lower = _BOUNDS.unpack_from(data, self.header_size - 6)[1]
        # Format 3 counts offsets from the end of the header.
        base = 0 if self.meta.version == 1 else self.header_size
        count = (lower + base - self.header_size) // 2
        if not 0 < count <= len(data) // 10:
            raise _damaged(_NUMBER.unpack_from(data)[0])
        nodes: Sequence[int] = struct.unpack_from(f"<{count}H", data, self.header_size)
        if base:
            nodes = [node + base for node in nodes]
        if max(nodes) + _NODE.size > len(data):
            raise _damaged(_NUMBER.unpack_from(data)[0])
        return nodes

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
                yield self.key(data, node), self._tree_at(data, node).pages

    def sampled_value(self, data: bytes, node: int) -> bytes:
        if self._sampled is None or not data[node + 4] & IN_OVERFLOW:
            return self.value(data, node)
        if (span := self.span(data, node)) not in self._sampled:
            self._sampled[span] = self.value(data, node)
        return self._sampled[span]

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
        lead = overflows * self.header_size
        spans = self.held.read_spans(starts - lead, sizes + lead)
        if np.count_nonzero(overflows):
            at, numbers = spans.starts[overflows], numbers[overflows]
            kinds = spans.data[at + (self.header_size - 6)] & _KIND_BITS
            is_bad = (words(spans.data, "<i8")[at] != numbers) | (kinds != _OVERFLOW)
            if is_bad.any():
                self._start_of(int(numbers[is_bad][0]), self.header_size, _OVERFLOW)
        return spans.after(lead)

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

    def _tree_at(self, data: bytes, node: int) -> headers.Meta:
        key_size = len(self.key(data, node))
        start = node + _NODE.size + key_size + (key_size & self.key_padding)
        return headers.with_tree(self.meta, data[start:])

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


def _damaged(page: int, how: str = "is damaged") -> RecordError:
    return RecordError(f"page {page} of the database {how}", hint="Copy or download it again")
