"""Where the values of numbered rows lie, so that reading one takes no walk through the tree.

The index starts empty and grows with use. Keys are looked up in the tree one by one, until a group
of neighbouring leaves has been asked for so often that indexing all of it would have been cheaper.
That group is then parsed in NumPy. So a glance at a database reads only the pages that it needs,
and an epoch reads each leaf about once.

Only entries that are valid in every way are indexed. The walk through the tree reports the others.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from tensordb.codecs.tensorprotos.checksum import BLANK, WORTH_A_VIEW, field_of
from tensordb.core.arrays import Array, Indices, words
from tensordb.core.errors import RecordError
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.pages import IN_OVERFLOW, LEAF, NODE_HEADER, PageFile

_GROUP_BYTES = 1 << 20
# One walk through the tree costs about as much as indexing this many leaves.
_LEAVES_A_WALK = 8
_BLOCK_BITS = 10
_BLOCK_MASK = (1 << _BLOCK_BITS) - 1
# Keys that are not padded, such as 12, 120 and 1200, put rows of many blocks side by side.
_SPARE_BLOCKS = 32
# At twelve bytes a row, this is 150 MB. A full index is emptied and starts again.
_MOST_ROWS = 12 << 20
_LARGEST_QUICK_READ = 1 << 24
_CHECKSUM_BYTES = len(BLANK)
# Its digits show where a key has its number.
_LONG_NUMBER = 123_456_789_012_345


class _Entries(NamedTuple):
    """The entries of some leaves, in the order of their keys."""

    keys: Array
    """A table of bytes, with each key cut or filled up with zeros to one width."""
    key_sizes: Indices
    starts: Indices
    """Where each value starts in the file."""
    sizes: Indices
    endings: Array
    """The last four bytes of each value that lies in its leaf, as a number; or else 0."""


class RowIndex:
    """For the keys that `format_key` makes of `numbers`. Threads need no lock."""

    def __init__(
        self, database: Database, format_key: Callable[[int], str], numbers: range
    ) -> None:
        self._database, self._format_key, self._numbers = database, format_key, numbers
        self._table = _Table(numbers.stop, 0)
        self._walks: Counter[int] = Counter()
        """How often each group was asked for, by its first leaf."""
        self._start_bits = database.file.size.bit_length()
        self._start_mask = (1 << self._start_bits) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return RowIndex, (self._database, self._format_key, self._numbers)

    def span(self, number: int) -> tuple[int, int]:
        """A value's start in the file, and its size."""
        table = self._table
        word = table.cells[table.blocks[number >> _BLOCK_BITS] + (number & _BLOCK_MASK)]
        word = word or self._look_up(number)
        return word & self._start_mask, word >> self._start_bits

    def checked_record(self, number: int) -> bytes | memoryview | None:
        """A record of tensordb's without its checksum, or None unless it is indexed and valid.

        This is all the work of a single read but the decoding, so it calls as little as it can.
        A record that has the checksum which the index saw is what the database held when it was
        opened. That saves asking the system whether the file has changed since.
        """
        table, file = self._table, self._database.file
        place = table.blocks[number >> _BLOCK_BITS] + (number & _BLOCK_MASK)
        word = table.cells[place]
        size = word >> self._start_bits
        if not 0 < size <= _LARGEST_QUICK_READ:
            return None
        key = self._format_key(number).encode()
        try:
            record = file.held.read(word & self._start_mask, size)
        except OSError:
            return None
        body = (record if size < WORTH_A_VIEW else memoryview(record))[:-_CHECKSUM_BYTES]
        found = crc32(body, crc32(key))
        if found != table.known_endings[place]:
            if len(record) != size or not record.endswith(field_of(found)):
                return None
            file.stamp.check(file.held.descriptor)
            table.known_endings[place] = found
        return body

    def each_span(self, numbers: list[int]) -> tuple[list[int], list[int]]:
        """The starts and the sizes of a few values, for which NumPy would be slower."""
        table = self._table
        cells, blocks = table.cells, table.blocks
        found = [
            cells[blocks[number >> _BLOCK_BITS] + (number & _BLOCK_MASK)] or self._word(number)
            for number in numbers
        ]
        bits, mask = self._start_bits, self._start_mask
        return [word & mask for word in found], [word >> bits for word in found]

    def spans(self, numbers: Indices) -> tuple[Indices, Indices]:
        """The starts and the sizes of many values."""
        table = self._table
        found = table.words.take(table.places(numbers))
        starts, sizes = found & self._start_mask, found >> self._start_bits
        if np.count_nonzero(found) < len(found):
            unknown = np.flatnonzero(found == 0)
            wanted = numbers[unknown].tolist()
            self._database.file.prefetch(map(self._leaf_of, wanted))
            looked_up = list(map(self.span, wanted))
            starts[unknown], sizes[unknown] = zip(*looked_up, strict=True)
        return starts, sizes

    def _word(self, number: int) -> int:
        """Through the table as it is now, which the look-up of another row may have replaced."""
        start, size = self.span(number)
        return size << self._start_bits | start

    def _look_up(self, number: int) -> int:
        key = self._format_key(number).encode()
        group = self._group_of(key)
        self._walks[group[0]] += 1
        if self._walks[group[0]] * _LEAVES_A_WALK > len(group):
            self._walks[group[0]] = 0
            with suppress(RecordError):
                self._add(group)
        start, size = self._database.span_of(key)
        return size << self._start_bits | start

    def _leaf_of(self, number: int) -> int:
        leaves, choice = self._database.leaves_around(self._format_key(number).encode())
        return leaves[choice]

    def _group_of(self, key: bytes) -> list[int]:
        leaves, choice = self._database.leaves_around(key)
        count = _GROUP_BYTES // self._database.file.meta.page_size
        first = choice - choice % count
        return leaves[first : first + count]

    def _add(self, group: list[int]) -> None:
        width = len(self._format_key(self._numbers[-1]).encode())
        entries = _read_entries(self._database.file, group, width)
        numbers, are_rows = self._numbers_in(entries)
        are_rows &= entries.sizes < 1 << (63 - self._start_bits)
        keys = entries.keys[are_rows].view(f"S{width}").ravel()
        # A damaged key could pass for another row's. It would then be out of place in the tree.
        if not len(keys) or (keys[1:] <= keys[:-1]).any():
            return
        if self._group_of(keys[0]) == group == self._group_of(keys[-1]):
            packed = entries.sizes << self._start_bits | entries.starts
            self._database.file.check_unchanged()
            self._store(numbers[are_rows], packed[are_rows], entries.endings[are_rows])

    def _numbers_in(self, entries: _Entries) -> tuple[Indices, Array]:
        """The number in each key, and whether the key is exactly that of a row."""
        sample = self._format_key(_LONG_NUMBER).encode()
        before, _, after = sample.partition(b"%d" % _LONG_NUMBER)
        table, stops = entries.keys, entries.key_sizes - len(after)
        numbers = np.zeros(len(table), np.int64)
        for place in range(len(before), table.shape[1] - len(after)):
            numbers = np.where(place < stops, numbers * 10 + table[:, place] - ord("0"), numbers)
        expected = list(map(str.encode, map(self._format_key, numbers.tolist())))
        are_rows = np.array(expected, "S") == table.view(f"S{table.shape[1]}").ravel()
        return numbers, are_rows & (self._numbers.start <= numbers) & (numbers < self._numbers.stop)

    def _store(self, numbers: Indices, packed: Indices, endings: Array) -> None:
        if not self._table.store(numbers, packed, endings):
            rows = max(int(_MOST_ROWS * self._database.cache_share), len(numbers))
            self._table = _Table(self._numbers.stop, (rows >> _BLOCK_BITS) + _SPARE_BLOCKS)
            self._table.store(numbers, packed, endings)


class _Table:
    """A word for each number: its value's size above its start, or 0 while that is unknown.

    Blocks of numbers get their memory when they are first stored. Until then, all share block 0.
    """

    def __init__(self, count: int, most_blocks: int) -> None:
        self._starts = np.zeros((count >> _BLOCK_BITS) + 1, np.int32)
        size = (min(len(self._starts), most_blocks) + 1) << _BLOCK_BITS
        self._free = iter(range(1 << _BLOCK_BITS, size, 1 << _BLOCK_BITS))
        self.words, self._endings = np.zeros(size, np.int64), np.zeros(size, np.uint32)
        # For single rows, since a memoryview gives Python's numbers faster than NumPy does.
        self.blocks, self.cells = self._starts.data, self.words.data
        self.known_endings = self._endings.data

    def places(self, numbers: Indices) -> Indices:
        places: Indices = self._starts.take(numbers >> _BLOCK_BITS) + (numbers & _BLOCK_MASK)
        return places

    def store(self, numbers: Indices, packed: Indices, endings: Array) -> bool:
        """Returns False if the table is full."""
        for block in set((numbers >> _BLOCK_BITS).tolist()):
            if not self.blocks[block]:
                if (start := next(self._free, None)) is None:
                    return False
                self.blocks[block] = start
        places = self.places(numbers)
        self._endings[places], self.words[places] = endings, packed
        return True


def _read_entries(file: PageFile, leaves: Sequence[int], key_width: int) -> _Entries:
    """The entries that hold a value within the file, and have a key of `key_width` at most."""
    file.prefetch(leaves)
    page_size, pages = file.meta.page_size, [file.page(number, LEAF) for number in leaves]
    # The spare bytes let a key or a page number be read at any node, before it is checked.
    data = np.frombuffer(b"".join([*(page.data for page in pages), bytes(key_width + 9)]), np.uint8)
    owners = np.repeat(np.arange(len(pages)), [len(page.nodes) for page in pages])
    in_page = np.fromiter(chain.from_iterable(page.nodes for page in pages), np.int64)
    nodes = owners * page_size + in_page

    sizes = words(data, "<u4")[nodes].astype(np.int64)
    flags = words(data, "<u2")[nodes + 4]
    key_sizes = words(data, "<u2")[nodes + 6].astype(np.int64)
    to_value = NODE_HEADER + np.minimum(key_sizes, key_width) + (key_sizes & file.key_padding)
    overflows = flags == IN_OVERFLOW
    own_pages = np.minimum(words(data, "<u8")[nodes + to_value], file.size // page_size)
    starts = np.where(
        overflows,
        own_pages.astype(np.int64) * page_size + file.header_size,
        np.array(leaves)[owners] * page_size + in_page + to_value,
    )
    valid = (flags <= IN_OVERFLOW) & (key_sizes <= key_width) & (starts + sizes <= file.size)
    valid &= in_page + to_value + np.where(overflows, 8, sizes) <= page_size

    keys = words(data, f"V{key_width}")[nodes[valid] + NODE_HEADER].view(np.uint8)
    keys = keys.reshape(-1, key_width) * (np.arange(key_width) < key_sizes[valid, None])
    is_ended = valid & ~overflows & (sizes >= 4)
    endings = words(data, "<u4")[(nodes + to_value + sizes - 4) * is_ended] * is_ended
    return _Entries(keys, key_sizes[valid], starts[valid], sizes[valid], endings[valid])
