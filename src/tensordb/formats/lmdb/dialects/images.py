"""One picture file under each key, as in LSUN."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensordb.codecs import pictures
from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.schema import Column, Schema
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.row_order import RowOrder, find_row_order
from tensordb.formats.lmdb.source import LmdbSource
from tensordb.formats.source import ReadOptions

_IMAGE = Schema([Column("image", "bytes")])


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
