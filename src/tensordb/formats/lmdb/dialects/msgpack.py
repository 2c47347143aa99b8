"""Rows in msgpack, as older tensorpack writes them."""

from __future__ import annotations

from tensordb.codecs import msgpack_values
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.dialects.common import attempt, mostly, wrong_dialect
from tensordb.formats.lmdb.dialects.serialized import SerializedSource
from tensordb.formats.lmdb.source import LmdbSource
from tensordb.formats.source import ReadOptions


def is_msgpack(database: Database) -> bool:
    return mostly(database, msgpack_values.is_container)


def open_msgpack(database: Database, options: ReadOptions) -> LmdbSource:
    if len(database) and not any(_loads_as_msgpack(value) for _, value in database.sample(64)):
        raise wrong_dialect(database, "msgpack", "its values are not msgpack")
    return SerializedSource("msgpack", database, msgpack_values.load, options)


def _loads_as_msgpack(value: bytes) -> bool:
    return msgpack_values.is_container(value) or attempt(msgpack_values.load, value) is not None
