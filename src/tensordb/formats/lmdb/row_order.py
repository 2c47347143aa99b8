"""Which entry of a database is which row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import product

from tensordb.core.errors import RecordError
from tensordb.formats.base.naming import index_formatter
from tensordb.formats.lmdb.database import Database, Item

# Beyond this many entries, looking at every key would make opening slow.
_SCANNED_KEYS = 200_000
_SAMPLED_KEYS = 64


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
            raise RecordError("the database has no such key", hint="Restore it from a copy")
        return key, value


class Numbered(RowOrder):
    """Keys that follow from the row's number, as in ``image-{index:09d}``."""

    plain = True

    def __init__(self, database: Database, length: int, pattern: str, first: int = 0) -> None:
        super().__init__(database, length)
        self._format, self._first = index_formatter(pattern), first

    def key(self, row: int) -> bytes:
        return self._format(row + self._first).encode()


class Bytewise(RowOrder):
    """The database's own order."""

    def __init__(self, database: Database) -> None:
        super().__init__(database, len(database))

    def key(self, row: int) -> bytes:
        return self.database.key_at(row)

    def item(self, row: int) -> Item:
        return self.database.item_at(row)


class Listed(RowOrder):
    """Keys in an order that only a list of them can give."""

    def __init__(self, database: Database, keys: Sequence[bytes]) -> None:
        super().__init__(database, len(keys))
        self._keys = keys

    def key(self, row: int) -> bytes:
        return self._keys[row]


def find_row_order(database: Database) -> RowOrder:
    """Numeric order where all keys are digits, and the database's own otherwise."""
    sampled = database.sample_keys(_SAMPLED_KEYS)
    if not sampled or not all(key.isdigit() for key in sampled):
        return Bytewise(database)
    if numbered := find_numbering(database, _SCANNED_KEYS):
        return numbered
    keys = list(database.keys())
    if not all(key.isdigit() for key in keys):
        return Bytewise(database)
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
        keys = sampled if length > most_scanned else database.keys()
        ends = numbered.key(0), numbered.key(length - 1)
        if all(key in database and key not in database.left_out for key in ends) and all(
            key.isdigit()
            and 0 <= int(key) - first < length
            and numbered.key(int(key) - first) == key
            for key in keys
        ):
            return numbered
    return None
