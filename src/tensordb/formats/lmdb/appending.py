"""Adding rows to one of tensordb's databases without writing its old rows again."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb

from tensordb.codecs.tensorprotos import checksum
from tensordb.core.arrays import runs_of
from tensordb.core.errors import located
from tensordb.formats import manifest
from tensordb.formats.history import Extension
from tensordb.formats.lmdb.database import Item
from tensordb.formats.lmdb.dialects.common import LmdbSource
from tensordb.formats.lmdb.dialects.registry import open_database
from tensordb.formats.lmdb.environment import open_environment, transact
from tensordb.formats.lmdb.names import (
    APPENDED,
    APPENDING,
    FEATURES,
    KeyFormat,
    lock_file_of,
    shard_name,
)
from tensordb.formats.lmdb.shards import ShardSet
from tensordb.formats.sink import OutputSpec
from tensordb.formats.source import ReadOptions
from tensordb.io.files import opened

# LMDB keeps a transaction's pages in memory until it commits.
_TRANSACTION_BYTES = 48 << 20
_ENTRY_OVERHEAD = 256
_ROWS_AT_ONCE = 4096
_DELETED_AT_ONCE = 100_000

Record = tuple[bytes, bytearray]


class DatabaseExtension(Extension):
    """The new rows count from the transaction that gives the manifest their number.

    That is the only transaction, unless the rows are too large for one. Earlier ones then mark the
    manifest as `APPENDING`, and a reader leaves out the entries beyond its count.
    """

    def __init__(self, source: LmdbSource) -> None:
        assert source.manifest is not None
        self._path, self._file, self._rows = source.path, source.database.file, len(source)
        self._manifest = source.manifest
        self._keys = KeyFormat(source.manifest["key_format"])

    def add(self, staged: Path, spec: OutputSpec) -> Mapping[Path, Path]:
        new = open_database(staged, ReadOptions())
        with self._opened() as environment:
            self._remove_unfinished(environment)
            pending: list[Record] = []
            size = 0
            try:
                for records in self._renumbered(new):
                    if size >= _TRANSACTION_BYTES:
                        self._commit(environment, pending, {}, unfinished=True)
                        pending, size = [], 0
                    pending += records
                    size += sum(len(value) + _ENTRY_OVERHEAD for _, value in records)
                fields = {**_fields_of(spec), "rows": self._rows + len(new)}
                self._commit(environment, pending, fields)
            except BaseException:
                with suppress(OSError):  # Readers leave those entries out anyway.
                    self._remove_unfinished(environment)
                raise
        return {}

    def discard(self) -> None:
        if APPENDING in self._manifest["requires"]:
            with self._opened() as environment:
                self._remove_unfinished(environment)

    @contextmanager
    def _opened(self) -> Iterator[lmdb.Environment]:
        # The job's own lock misses a job that calls the database by another name.
        with opened(self._file.path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            self._file.check_unchanged()
            # With the lock file, a reader that uses it keeps the pages that it is reading.
            lock = lock_file_of(self._file.path).exists()
            with open_environment(self._path, lock=lock, sync=True) as environment:
                yield environment

    def _renumbered(self, new: LmdbSource) -> Iterator[list[Record]]:
        """The records of the staged database, under the keys that follow this one's."""
        done = 0
        for items in (
            run for rows in runs_of(len(new), _ROWS_AT_ONCE) for run in new.order.runs(rows)
        ):
            with located(new.path):
                for item in items:
                    checksum.checked(*item)  # An earlier run may have staged it.
            values = [bytearray(value) for _, value in items]
            if not done:
                values[0] = checksum.with_manifest(values[0], None)
            first = self._rows + done
            keys = self._keys.keys(range(first, first + len(items)), self._row_keys(done, items))
            checksum.stamp(keys, values)
            done += len(items)
            yield list(zip(keys, values, strict=True))

    def _row_keys(self, first: int, items: Sequence[Item]) -> list[str] | None:
        if not self._keys.uses_row_key:
            return None
        return [self._keys.row_key(row, key) for row, (key, _) in enumerate(items, first)]

    def _commit(
        self,
        environment: lmdb.Environment,
        records: Sequence[Record],
        fields: Mapping[str, Any],
        unfinished: bool = False,
    ) -> None:
        """Put `records`, and the old manifest with these `fields`, in one transaction."""
        requires = set(self._manifest["requires"]) - {APPENDING}
        described = manifest.changed(
            self._manifest, requires | {APPENDING} if unfinished else requires, fields
        )

        def put(transaction: lmdb.Transaction) -> None:
            key, old = map(bytes, next(iter(transaction.cursor())))
            with located(self._path):
                checksum.checked(key, old)  # A new checksum must not hide damage.
            first = checksum.with_manifest(old, described)
            checksum.stamp([key], [first])
            transaction.cursor().putmulti([(key, first), *records])

        transact(environment, put)

    def _remove_unfinished(self, environment: lmdb.Environment) -> None:
        """Delete from the last row down, so that this can be stopped and run again too."""

        def delete_some(transaction: lmdb.Transaction) -> None:
            cursor = transaction.cursor()
            for row in reversed(range(self._rows, entries)[-_DELETED_AT_ONCE:]):
                start = self._keys.start_of(row)
                find = cursor.set_range if self._keys.uses_row_key else cursor.set_key
                if not (find(start) and bytes(cursor.key()).startswith(start)):
                    raise OSError(f"row {row} of an unfinished append is missing")
                cursor.delete()

        with environment.begin() as transaction:
            stored = checksum.manifest_of(next(iter(transaction.cursor()))[1]) or b""
        if APPENDING in manifest.load_manifest(stored, self._path, FEATURES, True)["requires"]:
            while (entries := environment.stat()["entries"]) > self._rows:
                transact(environment, delete_some)
            self._commit(environment, [], {})


class ShardSetExtension(Extension):
    """The new rows become more shards, which count once the set's manifest lists them."""

    def __init__(self, source: ShardSet) -> None:
        self._old = source

    def write_options(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"shards": given.get("shards", 1)}

    def add(self, staged: Path, spec: OutputSpec) -> Mapping[Path, Path]:
        old, new = self._old, ShardSet(staged, ReadOptions())
        counts, origins, renames = list(old.counts), list(old.origins), {}
        for number, rows in enumerate(new.counts):
            if rows:
                renames[staged / shard_name(number)] = old.path / shard_name(len(counts))
                counts.append(rows)
                origins.append(new.origins[number])
        fields = {**_fields_of(spec), "rows": sum(counts), "shards": counts, "origins": origins}
        requires = {*old.manifest["requires"], APPENDED}
        draft = staged / f"all.{manifest.FILE_NAME}"
        draft.write_bytes(manifest.changed(old.manifest, requires, fields, indent=1) + b"\n")
        return {**renames, draft: old.path / manifest.FILE_NAME}


def _fields_of(spec: OutputSpec) -> dict[str, Any]:
    columns = spec.schema.to_json()
    return {"fingerprint": spec.fingerprint, "columns": columns, "history": spec.history}
