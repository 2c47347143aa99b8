"""Recognising a database that tensordb wrote, to append to it or to edit it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tensordb.core.arrays import Indices, objects
from tensordb.core.batch import Batch
from tensordb.formats.history import Extension, OwnOutput, cannot_rewrite
from tensordb.formats.lmdb.appending import DatabaseExtension, ShardSetExtension
from tensordb.formats.lmdb.dialects.common import LmdbSource
from tensordb.formats.lmdb.dialects.registry import open_database
from tensordb.formats.lmdb.format import DATA_FILE, is_shard_name, is_shard_set
from tensordb.formats.lmdb.names import APPENDING, KeyFormat
from tensordb.formats.lmdb.shards import ShardSet
from tensordb.formats.source import ColumnView, ReadOptions, Source


def own_database(path: Path, options: ReadOptions) -> OwnOutput | None:
    folder = path.parent if path.name == DATA_FILE else path
    if is_shard_name(folder.name) and is_shard_set(folder.parent):
        path = folder.parent
    source: LmdbSource | ShardSet
    if is_shard_set(path):
        source = ShardSet(path, options, _check_only_rows)
        first, shards = source.first_shard, len(source.counts)
    else:
        source = first = open_database(path, options)
        shards = None
    if (described := first.manifest) is None:
        return None
    _check_only_rows(first)
    layout = {
        "key_format": described["key_format"],
        "compact": "compact" in described["requires"],
        "shards": shards,
    }
    keys = KeyFormat(described["key_format"])
    rows: Source = _WithStoredKeys(source, keys) if keys.uses_row_key else source
    return OwnOutput(path, rows, layout, extension=_extension(source))


def _check_only_rows(source: LmdbSource) -> None:
    described, entries = source.manifest or {}, source.database.file.meta.entries
    is_appending = APPENDING in described.get("requires", ()) and not source.left_out()
    if not (described.get("rows") == entries or is_appending):
        raise cannot_rewrite("another program has added or removed entries", source.path)


def _extension(source: LmdbSource | ShardSet) -> Extension | None:
    if isinstance(source, ShardSet):
        return ShardSetExtension(source)
    # With no rows, there is no record for a manifest. A hard link may be somebody's backup.
    has_other_names = source.database.file.path.stat().st_nlink > 1
    return None if has_other_names or not len(source) else DatabaseExtension(source)


class _WithStoredKeys(ColumnView):
    """The rows' keys are what follows the index in their LMDB keys, so that writing keeps that."""

    def __init__(self, source: LmdbSource | ShardSet, keys: KeyFormat) -> None:
        super().__init__(source)
        self._source, self._keys, self.has_keys = source, keys, True

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self._source.read(rows, columns)
        batch.row_keys = objects(map(self._row_key, rows.tolist()))
        return batch

    def _row_key(self, row: int) -> str:
        source = self._source
        database, row = source.find(row) if isinstance(source, ShardSet) else (source, row)
        return self._keys.row_key(row, database.order.key(row))
