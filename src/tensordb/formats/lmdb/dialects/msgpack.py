"""Rows in msgpack, as older tensorpack writes them."""

from __future__ import annotations

from tensordb.codecs import msgpack_values
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.dialects.common import attempt, mostly, wrong_dialect
from tensordb.formats.lmdb.dialects.serialized import SerializedSource

_CONTAINER_STARTS = frozenset((*range(0x81, 0x90), *range(0x91, 0xA0), *range(0xDC, 0xE0)))


def matches(database: Database) -> bool:
    return mostly(database, _is_container)


def open_source(database: Database, options: ReadOptions) -> Source:
    loaded = (attempt(msgpack_values.load, value) for _, value in database.sample(64))
    if len(database) and all(value is None for value in loaded):
        raise wrong_dialect(database, "msgpack", "its values are not msgpack")
    return SerializedSource("msgpack", database, msgpack_values.load, options)


def _is_container(value: bytes) -> bool:
    """Most single bytes are a msgpack number, so only a whole map or array counts."""
    starts_so = bool(value) and value[0] in _CONTAINER_STARTS
    return starts_so and attempt(msgpack_values.load, value) is not None
