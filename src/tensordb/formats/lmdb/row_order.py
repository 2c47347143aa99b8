"""Which entry of a database is which row."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, product, starmap

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices, offsets_of
from tensordb.core.errors import UnsupportedError
from tensordb.formats.base.naming import index_formatter
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.row_index import RowIndex
from tensordb.formats.lmdb.tree import no_such_key

# Beyond this many entries, looking at every key would make opening slow.
_SCANNED_KEYS = 200_000
_SAMPLED_KEYS = 64
# Values are read in full, so a small column beside a large one must not be asked for all at once.
_RUN_BYTES = 8 << 20
_FIRST_NUMBER = re.compile(rb"(\D*)(0+[01])(?!\d)")


class RowOrder(ABC):
    plain = False
    """Whether the keys only count the rows, and so tell nothing of their own."""

    def __init__(self, database: Database, length: int) -> None:
        self.database = database
        self.length = length

    @abstractmethod
    def key(self, row: int) -> bytes: ...

    def item(self, row: int) -> Item:
        key = self.key(row)
        value = self.database.get(key)
        if value is None:
            raise no_such_key()
        return key, value

    def runs(self, rows: Indices) -> Iterable[list[Item]]:
        """The rows' items, a few megabytes at a time."""
        return in_runs(map(self.item, rows.tolist()))

    def size(self, row: int) -> int:
        """The size of a row's value, which is not read."""
        return self.database.size_of(self.key(row))

    def sizes(self, rows: Indices) -> Indices:
        return np.fromiter(map(self.size, rows.tolist()), np.int64)


class Numbered(RowOrder):
    """Keys that follow from the row's number, as in ``image-{index:09d}``."""

    plain = True

    def __init__(self, database: Database, length: int, pattern: str, first: int = 0) -> None:
        super().__init__(database, length)
        self._format, self._first = index_formatter(pattern), first
        self.index = RowIndex(database, self._format, range(first, first + length))

    def key(self, row: int) -> bytes:
        return self._format(row + self._first).encode()

    def item(self, row: int) -> Item:
        number = row + self._first
        start, size = self.index.span(number)
        value = self.database.file.value_at(start, size, self.database.checks_pages)
        return self._format(number).encode(), value

    def runs(self, rows: Indices) -> Iterable[list[Item]]:
        numbers = [row + self._first for row in rows.tolist()]
        starts, sizes = self.index.each_span(numbers)
        if not numbers or sum(sizes) > _RUN_BYTES:
            return super().runs(rows)
        values = self.database.file.each_value_at(starts, sizes, self.database.checks_pages)
        return [list(zip(map(str.encode, map(self._format, numbers)), values, strict=True))]

    def joined_runs(self, rows: Indices) -> Iterator[tuple[list[bytes], Spans]]:
        """As `runs`, with the keys in a list and the values in one buffer."""
        numbers = rows + self._first
        starts, sizes = self.index.spans(numbers)
        cuts = [0, len(rows)]
        if sizes.sum() > _RUN_BYTES:
            cuts[1:1] = (np.flatnonzero(np.diff(offsets_of(sizes)[:-1] // _RUN_BYTES)) + 1).tolist()
        read, checks_pages = self.database.file.values_at, self.database.checks_pages
        for run in starmap(slice, pairwise(cuts)):
            keys = list(map(str.encode, map(self._format, numbers[run].tolist())))
            yield keys, read(starts[run], sizes[run], checks_pages)

    def sizes(self, rows: Indices) -> Indices:
        return self.index.spans(rows + self._first)[1]


class Bytewise(RowOrder):
    """The database's own order."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, len(database))

    def key(self, row: int) -> bytes:
        return self.database.key_at(row)

    def item(self, row: int) -> Item:
        return self.database.item_at(row)

    def size(self, row: int) -> int:
        return self.database.size_at(row)


class Prefixed(RowOrder):
    """The database's own order, where keys start with their position, as ``00000007_a.jpg`` does.

    A row is then found without counting the entries before it.
    """

    def __init__(self, database: Database, start: bytes, first_number: bytes) -> None:
        super().__init__(database, len(database))
        self._start, self._width, self._first = start, len(first_number), int(first_number)

    def prefix(self, row: int) -> bytes:
        return b"%b%0*d" % (self._start, self._width, row + self._first)

    def key(self, row: int) -> bytes:
        prefix = self.prefix(row)
        keys = [key for key in islice(self.database.keys_from(prefix), 2) if key.startswith(prefix)]
        if len(keys) != 1:
            raise UnsupportedError(
                f"its keys seem to count the rows, but {len(keys)} start with {prefix!r}",
                place=self.database.path,
                hint="Read a copy on the local disk, where every key is counted",
            )
        return keys[0]


class Listed(RowOrder):
    """Keys in an order that only a list of them can give."""

    def __init__(self, database: Database, keys: Sequence[bytes]) -> None:
        super().__init__(database, len(keys))
        self._keys = keys

    def key(self, row: int) -> bytes:
        return self._keys[row]


def in_runs(items: Iterable[Item]) -> Iterator[list[Item]]:
    """One or more lists of the items, each of which ends once it has `_RUN_BYTES` of values."""
    run: list[Item] = []
    size = 0
    for item in items:
        if size >= _RUN_BYTES:
            yield run
            run, size = [], 0
        run.append(item)
        size += len(item[1])
    yield run


def bytewise_order(database: Database) -> RowOrder:
    if not (database.is_slow_to_scan and len(database)):
        return Bytewise(database)
    if first := _FIRST_NUMBER.match(database.key_at(0)):
        order, last = Prefixed(database, *first.groups()), len(database) - 1
        is_padded = len(order.prefix(last)) == first.end()
        if is_padded and database.key_at(last).startswith(order.prefix(last)):
            return order
    return Bytewise(database)


def find_row_order(database: Database) -> RowOrder:
    """Numeric order where all keys are digits, and the database's own otherwise."""
    sampled = database.sample_keys(_SAMPLED_KEYS)
    if not sampled or not all(key.isdigit() for key in sampled):
        return bytewise_order(database)
    if numbered := find_numbering(database, _SCANNED_KEYS):
        return numbered
    keys = list(database.keys())
    if not all(key.isdigit() for key in keys):
        return bytewise_order(database)
    return Listed(database, sorted(keys, key=int))


def find_numbering(database: Database, most_scanned: int = 0) -> Numbered | None:
    """The order of keys that count from 0 or 1 without a gap, if they do.

    Beyond `most_scanned` entries, it is judged by a sample and by the first and last number.
    """
    length, sampled = len(database), database.sample_keys(_SAMPLED_KEYS)
    # The sample may lack the shortest keys.
    widths = range(min(map(len, sampled), default=0), 0, -1)
    for width, first in product(widths, (0, 1)):
        numbered = Numbered(database, length, f"{{index:0{width}d}}", first)
        keys = sampled if length > most_scanned or database.is_slow_to_scan else database.keys()
        ends = numbered.key(0), numbered.key(length - 1)
        if all(key in database and key not in database.left_out for key in ends) and all(
            key.isdigit()
            and 0 <= int(key) - first < length
            and numbered.key(int(key) - first) == key
            for key in keys
        ):
            return numbered
    return None
