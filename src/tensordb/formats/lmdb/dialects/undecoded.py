"""Dialects that give each value as the bytes that are stored.

``images`` has one picture file under each key, as LSUN does. ``raw`` takes any database.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from tensordb.codecs import pictures
from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import UnsupportedError
from tensordb.core.schema import Column, Schema
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.base import LmdbSource
from tensordb.formats.lmdb.row_order import RowOrder, find_row_order
from tensordb.formats.source import ReadOptions

_IMAGE = Schema([Column("image", "bytes")])
_VALUE = Schema([Column("value", "bytes")])
# Small counts of tensors and buffers, then an Arrow stream: its marker, a length and a root offset.
_ARROW_SERIALIZED = re.compile(rb"(?:..\0\0){3,4}\xff{4}..\0\0[\x0c\x10\x14]\0\0\0\0\0", re.DOTALL)


class PictureSource(common.ForeignSource):
    def __init__(
        self, dialect: str, order: RowOrder, faults: Iterable[common.Fault], keyed: bool
    ) -> None:
        super().__init__(dialect, order, _IMAGE, faults, keyed=keyed)

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        images = objects(value for _, value in items)
        return Batch.of(_IMAGE, {"image": images}, len(items)).select(columns)


def holds_pictures(database: Database) -> bool:
    return common.mostly(database, pictures.sniff)


def open_images(database: Database, options: ReadOptions) -> LmdbSource:
    order = find_row_order(database)
    if order.length and not any(pictures.sniff(value) for _, value in database.sample(64)):
        raise common.wrong_dialect(database, "images", "its values are not picture files")
    faults = common.count_faults(database, order.length)
    return PictureSource("images", order, faults, not order.plain)


class RawSource(common.ForeignSource):
    expected_keys = ()

    def __init__(self, database: Database) -> None:
        super().__init__("raw", find_row_order(database), _VALUE, (), keyed=True)
        self.schema = self.schema.select(("key", "value"))

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        values = objects(value for _, value in items)
        return Batch.of(_VALUE, {"value": values}, len(items)).select(columns)


def open_raw(database: Database, options: ReadOptions) -> LmdbSource:
    if not options.dialect and _is_arrow_serialized(database):
        raise UnsupportedError(
            "its values were made by pyarrow.serialize, which pyarrow itself no longer reads",
            place=database.path,
            hint="Rewrite them as pickles under pyarrow 11 or older, "
            "or take the bytes as they are with --from lmdb:raw",
        )
    return RawSource(database)


def _is_arrow_serialized(database: Database) -> bool:
    # Early releases wrote no marker, but a lone number still starts with its zero counts.
    count = database.get(b"__len__") or b""
    return count.startswith(bytes(12)) or common.mostly(database, _ARROW_SERIALIZED.match)
