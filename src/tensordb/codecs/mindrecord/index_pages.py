"""One row of an SQLite table, from the few pages that lead to it.

SQLite itself needs all of its file on the local disk. This knows only what a MindRecord index
uses: integers and short text at the start of a record.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import islice

Read = Callable[[int, int], bytes]
"""Given an offset and a size: those bytes of the file."""

DAMAGE = (ValueError, LookupError, TypeError, StopIteration, struct.error)
"""What a damaged file can raise here."""

_FILE_HEADER_BYTES = 100
_DEEPEST = 20
_HAS_ROWIDS, _IS_LEAF = 0x01, 0x08
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}


class _Page:
    def __init__(self, data: bytes, start: int) -> None:
        kind, count, self.last_child = struct.unpack_from(">B2xH3xI", data, start)
        self.data, self.is_leaf, self.has_rowids = data, kind & _IS_LEAF, kind & _HAS_ROWIDS
        self.cells = struct.unpack_from(f">{count}H", data, start + (8 if self.is_leaf else 12))

    def child(self, position: int) -> int:
        if position == len(self.cells):
            return int(self.last_child)
        return int(struct.unpack_from(">I", self.data, self.cells[position])[0])

    def key(self, cell: int) -> int:
        """The row's number. Rowids count from 1, and without them the first field is the key."""
        if not self.has_rowids:
            return int(next(self.fields(cell)))
        start = _varint(self.data, cell)[1] if self.is_leaf else cell + 4
        return _varint(self.data, start)[0] - 1

    def fields(self, cell: int) -> Iterator[int | bytes]:
        data = self.data
        _, start = _varint(data, cell if self.is_leaf else cell + 4)
        if self.has_rowids:
            _, start = _varint(data, start)
        header_bytes, types = _varint(data, start)
        values = start + header_bytes
        while types < start + header_bytes:
            kind, types = _varint(data, types)
            size = (kind - 12) // 2 if kind >= 12 else _INTEGER_BYTES.get(kind, 0)
            value, values = data[values : values + size], values + size
            if kind in (8, 9):  # The constants 0 and 1.
                yield kind - 8
            else:
                yield int.from_bytes(value, "big", signed=True) if kind in _INTEGER_BYTES else value


def find_row(read: Read, table: bytes, row: int, count: int, extra_keys: int) -> list[int]:
    """The first `count` integer fields of the row that was inserted as number `row`.

    The table's primary key is its first field, which is the row's number, and `extra_keys` later
    ones. Without rowids, those are stored in front of the rest.
    """
    [size] = struct.unpack(">H", read(16, 2))
    size = 1 << 16 if size == 1 else size
    page = _Page(read(0, size), _FILE_HEADER_BYTES)
    tables = (list(islice(page.fields(cell), 4)) for cell in page.cells)
    number = int(next(root for _, name, _, root in tables if name == table))
    for _ in range(_DEEPEST):
        if not 1 < number < 1 << 32:
            break
        page = _Page(read((number - 1) * size, size), 0)
        position = bisect_left(page.cells, row, key=page.key)
        is_here = position < len(page.cells) and page.key(page.cells[position]) == row
        if is_here and (page.is_leaf or not page.has_rowids):
            skipped = 0 if page.has_rowids else extra_keys
            first, *rest = islice(page.fields(page.cells[position]), count + skipped)
            return list(map(int, (first, *rest[skipped:])))
        if page.is_leaf:
            break
        number = page.child(position)
    raise LookupError(row)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """SQLite's big-endian varint, and the offset after it."""
    value = 0
    for offset in range(at, at + 8):
        value = value << 7 | data[offset] & 0x7F
        if data[offset] < 0x80:
            return value, offset + 1
    return value << 8 | data[at + 8], at + 9
