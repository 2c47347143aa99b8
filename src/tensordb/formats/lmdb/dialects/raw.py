"""Keys and values as they are: the dialect of last resort."""

from __future__ import annotations

from collections.abc import Sequence

from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.schema import Column, Schema
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.lmdb.database import Database, Item, key_text
from tensordb.formats.lmdb.row_order import find_row_order
from tensordb.formats.lmdb.source import KEY, LmdbSource


class RawSource(LmdbSource):
    dialect = "raw"

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        held = {
            "key": objects(key_text(key) for key, _ in items),
            "value": objects(value for _, value in items),
        }
        return Batch.of(self.schema, held, len(items)).select(columns)


def matches(database: Database) -> bool:
    return True


def open_source(database: Database, options: ReadOptions) -> Source:
    return RawSource(find_row_order(database), Schema([KEY, Column("value", "bytes")]), keyed=True)
