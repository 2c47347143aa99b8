"""Pickled rows, as Open Catalyst, folder2lmdb and tensorpack write them."""

from __future__ import annotations

from tensordb.codecs.pickles import loading as pickles
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.dialects.common import mostly, wrong_dialect
from tensordb.formats.lmdb.dialects.serialized import SerializedSource
from tensordb.formats.lmdb.source import LmdbSource
from tensordb.formats.source import ReadOptions


def is_pickle(database: Database) -> bool:
    return mostly(database, pickles.looks_pickled)


def open_pickle(database: Database, options: ReadOptions) -> LmdbSource:
    # Protocols 0 and 1 have no header, but every pickle ends in a full stop.
    if len(database) and not any(value.endswith(b".") for _, value in database.sample(64)):
        raise wrong_dialect(database, "pickle", "its values are not pickles")
    return SerializedSource("pickle", database, pickles.load, options)
