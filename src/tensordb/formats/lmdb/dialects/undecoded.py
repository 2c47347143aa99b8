"""Dialects that give each value as the bytes that are stored.

``images`` has one picture file under each key, as LSUN does. ``raw`` takes any database.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensordb.codecs import json_entries, pickles, pictures
from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import UnsupportedError
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.common import LmdbSource
from tensordb.formats.lmdb.row_order import find_row_order
from tensordb.formats.source import ReadOptions

IMAGE = Schema([Column("image", "bytes")])
_VALUE = Schema([Column("value", "bytes")])
# Small counts of tensors and buffers, then an Arrow stream: its marker, a length and a root offset.
_ARROW_SERIALIZED = re.compile(rb"(?:..\0\0){3,4}\xff{4}..\0\0[\x0c\x10\x14]\0\0\0\0\0", re.DOTALL)
# Detecting these would change the columns of databases that programs already read as raw.
_ASKED_FOR = (
    ("lmdb:json", "look like JSON", json_entries.is_container),
    ("lmdb:pickle", "were written by torch.save", pickles.is_saved_by_torch),
)


class BytesSource(LmdbSource):
    """Gives each value unchanged, in the one column of its schema."""

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        held = {name: objects(value for _, value in items) for name in columns}
        return Batch.of(self.schema.select(columns), held, len(items))


def holds_pictures(database: Database) -> bool:
    return common.mostly(database, pictures.sniff)


def open_images(database: Database, options: ReadOptions) -> LmdbSource:
    order = find_row_order(database)
    common.require_values(database, "images", pictures.sniff, "picture files")
    problems = common.count_problems(database, order.length)
    return BytesSource("images", order, IMAGE, problems, keyed=not order.plain)


def open_raw(database: Database, options: ReadOptions) -> LmdbSource:
    if not options.dialect and _is_arrow_serialized(database):
        raise UnsupportedError(
            "its values were made by pyarrow.serialize, which pyarrow itself no longer reads",
            place=database.path,
            hint="Rewrite them as pickles under pyarrow 11 or older, "
            f"or take the bytes as they are with {option('--from', 'lmdb:raw')}",
        )
    source = BytesSource("raw", find_row_order(database), _VALUE, (), keyed=True)
    source.schema, source.expected_keys = source.schema.select(("key", "value")), ()
    for dialect, what, test in _ASKED_FOR:
        if not options.dialect and common.mostly(database, test):
            source.note(f"its values {what}. {option('--from', dialect)} reads them as columns")
    return source


def _is_arrow_serialized(database: Database) -> bool:
    # Early releases wrote no marker, but a lone number still starts with its zero counts.
    count = database.get(b"__len__") or b""
    return count.startswith(bytes(12)) or common.mostly(database, _ARROW_SERIALIZED.match)
