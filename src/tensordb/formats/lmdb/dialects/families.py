"""Dialects that spread a row over several numbered keys, such as ``image-7`` and ``label-7``.

``ocr`` is for text recognition sets (CRNN, MMOCR, TextZoom), with keys like ``label-000000001``.
Early MMOCR has a line of text under each of the keys 0, 1, …, and its count in ``total_number``.

``stylegan2`` is for StyleGAN2 and SR3: each picture at several sizes, with keys like ``256-00000``.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.schema import Column, Schema
from tensordb.core.text import listed, natural_order, pluralize
from tensordb.core.wording import option
from tensordb.formats.lmdb.database import Database, Item, key_text
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.common import LmdbSource, Problem
from tensordb.formats.lmdb.row_order import RowOrder
from tensordb.formats.source import ReadOptions

_NUMBERED = re.compile(rb"(.*[-_]|)([0-9]{1,18})", re.DOTALL)
_MOST_FAMILIES = 64
_OCR_COUNT, _OCR_LINE_COUNT = b"num-samples", b"total_number"
_OCR_PREFIX, _NO_PREFIX = re.compile(rb"(?!key-)[A-Za-z]\w*-"), re.compile(b"")
_OCR_TEXTS = ("label", "lexicon", "path", "imagepath")
_STYLEGAN_COUNT = b"length"
_STYLEGAN_PREFIX = re.compile(rb"[1-9]\d{0,4}-|[hls]r(?:_\d+){1,2}_")
_STYLEGAN_KEY = re.compile(rb"(%b)\d{5,}" % _STYLEGAN_PREFIX.pattern)


class Family(NamedTuple):
    """The keys that share a prefix."""

    prefix: bytes
    width: int
    first: int
    positions: range

    def key(self, number: int) -> bytes:
        return b"%b%0*d" % (self.prefix, self.width, number)


_Members = Sequence[tuple[Column, Family]]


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


class FamilySource(LmdbSource):
    """Reads each family as a column, which is optional if the family lacks some numbers."""

    def __init__(self, dialect: str, database: Database, members: _Members, count: bytes) -> None:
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

    def _stored_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        families = [self._families[name] for name in self._stored(columns)]
        numbers = (_number_of(self.order.key(row)) for row in rows.tolist())
        sizes = (sum(self.database.size_of(f.key(number)) for f in families) for number in numbers)
        return np.fromiter(sizes, np.int64)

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
                hint=f"Read it as it is with {option('--schema', f'{column.name}=bytes')}",
                kind="unsupported",
            ) from None

    def _check(self, order: RowOrder, count: bytes) -> Iterator[Problem]:
        if count not in order.database:
            yield Problem(f"the count key {count.decode()!r} is missing, so it may be unfinished")
        yield from common.count_problems(order.database, order.length)
        for name, family in self._families.items():
            if (lacking := order.length - len(family.positions)) > 0:
                rows = pluralize(lacking, "row")
                yield Problem(f"the {name} is missing in {rows} of {order.length:,}")
        if numbered := [key_text(key) for key in self._others if _number_of(key) >= 0]:
            keys = f"{pluralize(len(numbered), 'other key')}: {listed(map(repr, numbered), 4)}"
            hint = f"Read them with {option('--from', 'lmdb:raw')}"
            yield Problem(f"no row accounts for {keys}", "unsupported", hint)


def _keys_outside(database: Database, families: Sequence[Family]) -> list[bytes]:
    spans = sorted((family.positions for family in families), key=lambda span: span.start)
    starts = [0, *(span.stop for span in spans)]
    stops = [*(span.start for span in spans), len(database)]
    return [database.key_at(at) for gap in map(range, starts, stops) for at in gap]


def _number_of(key: bytes) -> int:
    match = _NUMBERED.fullmatch(key)
    return int(match[2]) if match else -1


def is_ocr(database: Database) -> bool:
    if _has_lines(database):
        return True
    names = (b"label", b"image") if _OCR_COUNT in database else (b"label",)
    return any(b"%b-%09d" % (name, n) in database for name in names for n in (0, 1, 2))


def open_ocr(database: Database, options: ReadOptions) -> LmdbSource:
    lines = _has_lines(database)
    members = []
    for family in find_families(database, _NO_PREFIX if lines else _OCR_PREFIX):
        name = family.prefix[:-1].decode() or "label"
        declared = options.schema.get(name)
        is_text = name in _OCR_TEXTS and (declared is None or declared.dtype == "string")
        members.append((Column(name, "string" if is_text else "bytes"), family))
    if not any(column.name.startswith(("image", "label")) for column, _ in members):
        raise common.wrong_dialect(database, "ocr", "it has no keys like 'label-000000001'")
    return FamilySource("ocr", database, members, _OCR_LINE_COUNT if lines else _OCR_COUNT)


def _has_lines(database: Database) -> bool:
    return _OCR_LINE_COUNT in database and b"0" in database


def is_stylegan2(database: Database) -> bool:
    keys = [_STYLEGAN_KEY.fullmatch(key) for key in database.sample_keys(8)]
    # Names like 2019-00042 have the same form, but do not all count from zero.
    counted = _STYLEGAN_COUNT in database or all(
        key and key[1] + b"00000" in database for key in keys
    )
    return all(keys) and counted and common.mostly(database, pictures.sniff)


def open_stylegan2(database: Database, options: ReadOptions) -> LmdbSource:
    families = sorted(
        find_families(database, _STYLEGAN_PREFIX), key=lambda f: natural_order(f.prefix)
    )
    if not families:
        raise common.wrong_dialect(database, "stylegan2", "it has no keys like '256-00000'")
    members = []
    for family in families:
        name = family.prefix[:-1].decode()
        if name.isdigit():
            name = f"image_{name}" if len(families) > 1 else "image"
        members.append((Column(name, "bytes"), family))
    return FamilySource("stylegan2", database, members, _STYLEGAN_COUNT)
