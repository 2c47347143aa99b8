"""Dialects whose rows are serialised Python values.

``pickle`` is what Open Catalyst, folder2lmdb and tensorpack write. Older tensorpack uses
``msgpack``, and ATOM3D uses ``json``.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensordb.codecs import json_entries, msgpack_values, pickles
from tensordb.codecs.plain_data import Loaded
from tensordb.codecs.plain_rows import RowLayout
from tensordb.core.batch import Batch
from tensordb.core.errors import LimitError, RecordError
from tensordb.core.room import Filling
from tensordb.core.schema import KEY
from tensordb.core.values import stack
from tensordb.core.wording import option
from tensordb.formats.lmdb.bookkeeping import LIST_KEYS
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.common import LmdbSource, Problem
from tensordb.formats.lmdb.row_order import RowOrder, find_row_order
from tensordb.formats.source import ReadOptions

Load = Callable[[bytes], Any]

_SAMPLED_BYTES = 8 << 20
_SAMPLED_JSON_BYTES = 4 << 20
# Beyond this many rows, a list of keys that only count would take seconds to say nothing new.
_LISTED_ROWS = 200_000


class SerializedSource(LmdbSource):
    def __init__(
        self,
        dialect: str,
        database: Database,
        load: Callable[[bytes], Loaded],
        options: ReadOptions,
        sampled_bytes: int = _SAMPLED_BYTES,
    ) -> None:
        self._load_noting = load
        order = find_row_order(database)
        rows, complete = common.sample_rows(order, load, sampled_bytes, lambda row: row.expanded)
        # Objects among mostly plain rows do not change the columns, and have to fit them.
        plain = [row for row in rows if row.is_plain]
        if len(rows) / 2 <= len(plain) < len(rows):
            rows, complete = plain, False
        self._layout = RowLayout([row.value for row in rows], options.schema, complete=complete)
        order, problems = _follow_key_list(order, self._load)
        problems += common.count_problems(database, order.length, self._load)
        super().__init__(dialect, order, self._layout.schema, problems, keyed=not order.plain)
        for note in [*dict.fromkeys(n for row in rows for n in row.notes), *self._layout.notes()]:
            self.note(note)
        if self.has_keys and KEY.name in self._layout.schema and not self._repeats_key():
            self.note(
                "the column 'key' is a field of the rows, so the database's own keys "
                f"are in no column. {option('--from', 'lmdb:raw')} shows them"
            )

    def _load(self, value: bytes) -> Any:
        return self._load_noting(value).value

    def _repeats_key(self) -> bool:
        """Whether the rows' field `key` is a copy of the key that they are stored under."""
        for key, value in self.database.sample(4):
            row = common.attempt(self._load, value)
            if isinstance(row, dict):
                own = row.get(KEY.name)
                if not _is_key(own) or _as_key(own) != key:
                    return False
        return True

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        if not columns:
            return Batch.of(schema, {}, len(items))
        rows, filling = [], Filling(len(items))
        for _, value in items:
            loaded = self._load_noting(value)
            rows.append(self._layout.cells(loaded.value, schema))
            filling.add(loaded.expanded)
        held = {c.name: stack(c, [row[at] for row in rows]) for at, c in enumerate(schema)}
        return Batch.of(schema, held, len(items))


def _follow_key_list(order: RowOrder, load: Load) -> tuple[RowOrder, list[Problem]]:
    name = next((key for key in LIST_KEYS if key in order.database.left_out), None)
    if name is None or (order.plain and order.length > _LISTED_ROWS):
        return order, []
    what = f"the key list {name.decode()!r}"
    try:
        keys = load(order.database.get(name) or b"")
    except (RecordError, LimitError) as error:
        return order, [Problem.unreadable(what, error)]
    if isinstance(keys, np.ndarray):
        keys = keys.tolist()
    if not isinstance(keys, list | tuple) or not all(map(_is_key, keys)):
        return order, [Problem(f"{what} is not a list of keys")]
    return common.in_listed_order(order, list(map(_as_key, keys)), what)


def _as_key(key: Any) -> bytes:
    return key if isinstance(key, bytes) else str(key).encode()


def _is_key(key: Any) -> bool:
    return isinstance(key, bytes | str) or common.is_count(key)


def is_pickle(database: Database) -> bool:
    return common.mostly(database, pickles.looks_pickled)


def open_pickle(database: Database, options: ReadOptions) -> LmdbSource:
    common.require_values(database, "pickle", _may_be_pickle, "pickles")
    return SerializedSource("pickle", database, pickles.load_noting, options)


def _may_be_pickle(value: bytes) -> bool:
    # Protocols 0 and 1 have no header, but every pickle ends in a full stop.
    return value.endswith(b".") or pickles.is_saved_by_torch(value)


def open_json(database: Database, options: ReadOptions) -> LmdbSource:
    common.require_values(database, "json", json_entries.may_be_json, "JSON")
    return SerializedSource("json", database, json_entries.load, options, _SAMPLED_JSON_BYTES)


def is_msgpack(database: Database) -> bool:
    return common.mostly(database, msgpack_values.is_container)


def open_msgpack(database: Database, options: ReadOptions) -> LmdbSource:
    common.require_values(database, "msgpack", _loads_as_msgpack, "msgpack")
    return SerializedSource("msgpack", database, _load_msgpack, options)


def _load_msgpack(value: bytes) -> Loaded:
    return Loaded(msgpack_values.load(value))


def _loads_as_msgpack(value: bytes) -> bool:
    return (
        msgpack_values.is_container(value) or common.attempt(msgpack_values.load, value) is not None
    )
