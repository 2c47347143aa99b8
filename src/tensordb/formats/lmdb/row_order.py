"""Which entry of a database is which row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from tensordb.core.errors import RecordError
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.naming import index_formatter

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
            raise RecordError("the database has no such key", cure="Restore it from a copy")
        return key, value


class Numbered(RowOrder):
    """Keys that follow from the row's number, as in ``image-{index:09d}``."""

    plain = True

    def __init__(self, database: Database, length: int, pattern: str, first: int = 0) -> None:
        super().__init__(database, length)
        self._spell, self._first = index_formatter(pattern), first

    def key(self, row: int) -> bytes:
        return self._spell(row + self._first).encode()


class Bytewise(RowOrder):
    """The database's own order, without its `bookkeeping` keys."""

    def __init__(self, database: Database, bookkeeping: Collection[bytes] = ()) -> None:
        self._passed = sorted(database.position_of(key) for key in bookkeeping if key in database)
        super().__init__(database, len(database) - len(self._passed))

    def key(self, row: int) -> bytes:
        return self.database.key_at(self._position(row))

    def item(self, row: int) -> Item:
        return self.database.item_at(self._position(row))

    def _position(self, row: int) -> int:
        for passed in self._passed:
            row += passed <= row
        return row


class Listed(RowOrder):
    """Keys in an order that only a list of them can give."""

    def __init__(self, database: Database, keys: Sequence[bytes]) -> None:
        super().__init__(database, len(keys))
        self._keys = keys

    def key(self, row: int) -> bytes:
        return self._keys[row]


def find_row_order(database: Database, bookkeeping: Collection[bytes] = ()) -> RowOrder:
    """Numeric order where all keys are digits, and the database's own otherwise."""
    length = len(database) - sum(key in database for key in bookkeeping)
    sampled = [key for key, _ in database.sample(_SAMPLED_KEYS) if key not in bookkeeping]
    if not sampled or not all(key.isdigit() for key in sampled):
        return Bytewise(database, bookkeeping)
    width = min(map(len, sampled))
    pattern = f"{{index:0{width}d}}"
    for first in (0, 1):
        numbered = Numbered(database, length, pattern, first)
        keys = sampled if length > _SCANNED_KEYS else database.keys()
        if (
            numbered.key(0) in database
            and numbered.key(length - 1) in database
            and all(
                key.isdigit()
                and 0 <= int(key) - first < length
                and numbered.key(int(key) - first) == key
                for key in keys
                if key not in bookkeeping
            )
        ):
            return numbered
    keys = [key for key in database.keys() if key not in bookkeeping]  # noqa: SIM118
    if not all(key.isdigit() for key in keys):
        return Bytewise(database, bookkeeping)
    return Listed(database, sorted(keys, key=int))
