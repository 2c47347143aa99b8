"""A folder of databases, read as one."""

from __future__ import annotations

import dataclasses
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, is_run, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, FormatError, TensorDBError
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.text import listed, pluralize
from tensordb.formats import manifest
from tensordb.formats.history import JobEntry, checked_history
from tensordb.formats.lmdb.dialects.common import LmdbSource
from tensordb.formats.lmdb.dialects.registry import open_database
from tensordb.formats.lmdb.dialects.tensorprotos import TensorProtosSource
from tensordb.formats.lmdb.format import DATA_FILE
from tensordb.formats.lmdb.names import FEATURES, shard_name
from tensordb.formats.lmdb.row_order import in_runs
from tensordb.formats.source import ReadOptions, Source, read_across, row_bytes_across
from tensordb.io import storage
from tensordb.io.stamp import Stamp

# A shuffled read touches every shard, and opening one takes as long as reading a hundred rows.
_OPEN_SHARDS = 2048


class ShardSet(Source):
    """Shards are opened as they are read, so a thousand cost no more to open than one."""

    format = "lmdb"

    def __init__(
        self, path: Path, options: ReadOptions, check: Callable[[LmdbSource], None] | None = None
    ) -> None:
        """`check` gets each shard that is opened, and may refuse it by raising."""
        self.path, self._extra_check = path, check
        self._manifest_path = path / manifest.FILE_NAME
        data = storage.read_header_file(self._manifest_path)
        described = manifest.load_manifest(data, self._manifest_path, FEATURES, options.checksums)
        self.manifest = described
        with manifest.manifest_errors(self._manifest_path):
            self.counts = [manifest.whole_number(rows) for rows in described["shards"]]
            first_job = ([described["fingerprint"], number] for number in range(len(self.counts)))
            self.origins = [list(origin) for origin in described.get("origins", first_job)]
            """For each shard, the fingerprint of the job that wrote it, and its number there."""
            manifest.whole_number(len(self.origins), least=len(self.counts))
            # An append may add classes, which the manifests of the older shards lack.
            columns = described.get("columns")
            self._schema = None if columns is None else Schema.from_json(columns)
            self._options = dataclasses.replace(options, dialect=str(described["dialect"]))
            self._starts = offsets_of(np.array(self.counts))
            manifest.whole_number(len(self.counts), least=1)
        if missing := [file.parent.name for file in self.files() if not storage.is_file(file)]:
            raise FormatError(
                f"the set is missing {pluralize(len(missing), 'shard')}: {listed(missing)}",
                place=path,
                hint="Restore the set from a copy",
            )
        # A shard that is opened later, or again, must be the one that was there now.
        self._stamps = [Stamp(self._data_file(number)) for number in range(len(self.counts))]
        self._first_rows: list[int] = self._starts.tolist()
        self._open: dict[int, LmdbSource] = {}
        first = self._shard(0)
        self.schema, self.has_keys = first.schema, first.has_keys

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": {}}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        first = self._shard(0)
        if first.manifest is not None and not is_run(rows):
            # The manifests give all shards one schema, so scattered rows can be decoded together.
            found = list(map(self.find, rows.tolist()))
            try:
                with suppress(*ROW_ERRORS):  # Each shard names its own bad rows, below.
                    items = (shard.order.item(row) for shard, row in found)
                    return first.batch_of(in_runs(items), columns)
            finally:
                for shard in {shard for shard, _ in found}:
                    shard.database.file.check_unchanged()
        return read_across(self._starts, self._shard, rows, columns)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        if (sizes := super().row_bytes(rows, columns)) is not None:
            return sizes
        try:
            return row_bytes_across(self._starts, self._shard, rows, columns)
        except TensorDBError:  # Reading reports a shard that does not open.
            return None

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        shard, inner = self.find(row)
        return shard.read_row(inner, columns)

    def locate(self, row: int) -> Location:
        shard, inner = self.find(row)
        return shard.locate(inner)

    def files(self) -> Iterator[Path]:
        yield self._manifest_path
        yield from map(self._data_file, range(len(self.counts)))

    def details(self) -> dict[str, Any]:
        return {**self._shard(0).details(), "shards": len(self.counts)}

    def history(self) -> list[JobEntry]:
        return checked_history(self.manifest.get("history"), self._manifest_path)

    @property
    def first_shard(self) -> LmdbSource:
        return self._shard(0)

    def check_complete(self) -> None:
        for number in range(len(self.counts)):
            self._shard(number)

    def audit(self) -> Iterator[TensorDBError]:
        for number in range(len(self.counts)):
            try:
                yield from self._shard(number).audit()
            except TensorDBError as error:
                yield error

    def unchecked(self) -> list[str]:
        return self._shard(0).unchecked()

    def _data_file(self, number: int) -> Path:
        return self.path / shard_name(number) / DATA_FILE

    def find(self, row: int) -> tuple[LmdbSource, int]:
        number = bisect_right(self._first_rows, row) - 1
        return self._shard(number), row - self._first_rows[number]

    def _shard(self, number: int) -> LmdbSource:
        shard = self._open.get(number)
        if shard is None:
            try:
                shard = open_database(self.path / shard_name(number), self._options)
            finally:
                self._stamps[number].check()
            self._check(number, shard)
            if self._extra_check is not None:
                self._extra_check(shard)
            if self._schema is not None:
                checksums = self._options.checksums
                shard = TensorProtosSource(shard.order, self._schema, shard.manifest, checksums)
            shard.database.share_caches(min(len(self.counts), _OPEN_SHARDS))
            if len(self._open) >= _OPEN_SHARDS:
                self._open = {}  # A shard closes its file once no reader holds it.
            self._open[number] = shard
        return shard

    def _check(self, number: int, shard: LmdbSource) -> None:
        """Every shard has keys from 0, so only its manifest shows one that was swapped."""
        own, listed_as = shard.manifest, self.origins[number]
        origin = listed_as if own is None else [own.get("fingerprint"), own.get("shard")]
        if (origin, len(shard)) != (listed_as, self.counts[number]):
            raise FormatError(
                f"this is not the shard {number} that {self._manifest_path} describes",
                place=shard.path,
                hint="Restore the set from a copy, or open this shard on its own",
            )
