"""Rows that are spread over several numbered keys, such as ``image-7`` and ``label-7``."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.schema import Column, Schema
from tensordb.core.text import listed, pluralize
from tensordb.formats.lmdb.database import Database, Item, key_text
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.common import Fault
from tensordb.formats.lmdb.row_order import RowOrder

_NUMBERED = re.compile(rb"(.*[-_]|)([0-9]{1,18})", re.DOTALL)
_MOST_FAMILIES = 64


class Family(NamedTuple):
    """The keys that share a prefix."""

    prefix: bytes
    width: int
    first: int
    positions: range

    def key(self, number: int) -> bytes:
        return b"%b%0*d" % (self.prefix, self.width, number)


def find_families(database: Database, prefixes: re.Pattern[bytes]) -> list[Family]:
    """The families whose prefix matches, each found by bisection rather than key by key."""
    families: list[Family] = []
    position = 0
    while position < len(database) and len(families) < _MOST_FAMILIES:
        match = _NUMBERED.fullmatch(database.key_at(position))
        end = position + 1
        if match and prefixes.fullmatch(match[1]):
            end = max(end, database.position_of(match[1] + b":"))  # The colon follows the 9.
            families.append(Family(match[1], len(match[2]), int(match[2]), range(position, end)))
        position = end
    return families


class _Numbers(RowOrder):
    """A row for each number that any family has. Its key is that of the first family."""

    def __init__(self, database: Database, families: Sequence[Family]) -> None:
        self._leader = families[0]
        first = min(family.first for family in families)
        count = max(len(family.positions) for family in families)
        self.plain = all(
            family.first == first
            and len(family.positions) == count
            and family.key(first + count - 1) in database
            and family.key(first + count) not in database
            and _number_of(database.key_at(family.positions[-1])) < first + count
            for family in families
        )
        self._numbers: Sequence[int] = range(first, first + count)
        if not self.plain:
            keys = (database.key_at(at) for family in families for at in family.positions)
            self._numbers = sorted(set(map(_number_of, keys)) - {-1})
            self.plain = self._numbers[-1] - self._numbers[0] < len(self._numbers)
        super().__init__(database, len(self._numbers))

    def key(self, row: int) -> bytes:
        return self._leader.key(self._numbers[row])

    def item(self, row: int) -> Item:
        return self.key(row), b""  # Each column fetches its own value, and only when it is wanted.


class FamilySource(common.ForeignSource):
    """A column a family. One that lacks some of the numbers is optional."""

    def __init__(
        self,
        dialect: str,
        database: Database,
        members: Sequence[tuple[Column, Family]],
        count: bytes,
    ) -> None:
        """`count` is the key that should hold the number of rows."""
        self._families = {column.name: family for column, family in members}
        order = _Numbers(database, list(self._families.values()))
        schema = Schema(
            column.replace(optional=len(family.positions) < order.length)
            for column, family in members
        )
        self._others = _keys_outside(database, list(self._families.values()))
        super().__init__(dialect, order, schema, self._check(order, count), keyed=not order.plain)

    def left_out(self) -> Collection[bytes]:
        """A key without a number cannot be part of a row, whatever its value."""
        return [*super().left_out(), *(key for key in self._others if _number_of(key) < 0)]

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        numbers = [_number_of(key) for key, _ in items]
        held = {column.name: objects(self._cell(column, n) for n in numbers) for column in schema}
        return Batch.of(schema, held, len(items))

    def _cell(self, column: Column, number: int) -> Any:
        key = self._families[column.name].key(number)
        value = self.database.get(key)
        if value is None and not column.optional:
            raise RecordError(f"there is no key {key_text(key)!r}", hint="Restore it from a copy")
        try:
            return value.decode() if value is not None and column.dtype == "string" else value
        except UnicodeDecodeError:
            raise RecordError(
                "the text is not UTF-8",
                place=column.place,
                hint=f"Read it as it is with --schema {column.name}=bytes",
                kind="unsupported",
            ) from None

    def _check(self, order: RowOrder, count: bytes) -> Iterator[Fault]:
        if count not in order.database:
            yield Fault(f"the count key {count.decode()!r} is missing, so it may be unfinished")
        yield from common.count_faults(order.database, order.length)
        for name, family in self._families.items():
            if (lacking := order.length - len(family.positions)) > 0:
                rows = pluralize(lacking, "row")
                yield Fault(f"the {name} is missing in {rows} of {order.length:,}")
        if numbered := [key_text(key) for key in self._others if _number_of(key) >= 0]:
            keys = f"{pluralize(len(numbered), 'other key')}: {listed(map(repr, numbered), 4)}"
            hint = "Read them with --from lmdb:raw"
            yield Fault(f"no row accounts for {keys}", "unsupported", hint)


def _keys_outside(database: Database, families: Sequence[Family]) -> list[bytes]:
    spans = sorted((family.positions for family in families), key=lambda span: span.start)
    starts = [0, *(span.stop for span in spans)]
    stops = [*(span.start for span in spans), len(database)]
    return [database.key_at(at) for gap in map(range, starts, stops) for at in gap]


def _number_of(key: bytes) -> int:
    match = _NUMBERED.fullmatch(key)
    return int(match[2]) if match else -1
