"""Reading a MindRecord set from its data files alone."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.mindrecord import blobs, scalars
from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices, offsets_of, segment_of, segments
from tensordb.core.bad_rows import call_naming
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, TensorDBError, located
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.urls import url_in
from tensordb.formats.history import (
    JobEntry,
    OwnOutput,
    cannot_rewrite,
    checked_history,
    require_free_name,
)
from tensordb.formats.mindrecord.format import index_of
from tensordb.formats.mindrecord.header import PACKED_VERSION, read_header
from tensordb.formats.mindrecord.pages import Extent, Group
from tensordb.formats.mindrecord.records import RecordCache, Records
from tensordb.formats.mindrecord.shards import files_of, open_set, shard_names, siblings_of
from tensordb.formats.source import Source, in_row_order
from tensordb.io.held_file import HeldFile
from tensordb.io.stamp import Stamp

# Records are read in full, so a small column beside a large one must not be asked for all at once.
_STORED_BYTES_AT_ONCE = 8 << 20


def own_set(shard: Path, called: Path | None = None) -> OwnOutput | None:
    """The set that `shard` is in, if tensordb wrote it, and if it has the name `called`."""
    if not read_header(shard).common.order:
        return None
    source = MindRecordSource(shard)
    members, count = [each.path for each in source.shards], len(source.shards)
    name = members[0].name.removesuffix(shard_names("", count)[0])
    if not name or [member.name for member in members] != shard_names(name, count):
        raise cannot_rewrite("its shards are no longer named as one set", shard)
    output = members[0].with_name(name)
    if called not in (None, output):
        return None
    if count > 1:
        require_free_name(output)
    return OwnOutput(output, source, {"shards": count})


class MindRecordSource(Source):
    format = "mindrecord"

    def __init__(self, path: Path, only_shard: bool = False) -> None:
        self.path, self._only_shard = path, only_shard
        self.header, self.shards = open_set(self.path, only_shard)
        with located(path):
            self.schema = self.header.schema
        self._groups = [(shard.path, group) for shard in self.shards for group in shard.groups]
        sizes = [(group.rows, group.raw.size, group.blob.size) for _, group in self._groups]
        rows, raw_bytes, blob_bytes = np.array(sizes, np.int64).reshape(-1, 3).T
        self._starts = offsets_of(rows)
        self._mean_raw_bytes, self._mean_blob_bytes = raw_bytes // rows, blob_bytes // rows
        self._packed = self.header.version == PACKED_VERSION
        self._first_rows: list[int] = self._starts.tolist()
        self._in_raw = frozenset(field.name for field in self.header.fields.scalars)
        self._cache = RecordCache()
        self._files: dict[Path, HeldFile] = {}
        self._stamps = {shard.path: Stamp(shard.path) for shard in self.shards}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        if not columns:
            return Batch.of(schema, {}, len(rows))
        return in_row_order(rows, lambda ascending: self._read_ascending(ascending, schema))

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        number = bisect_right(self._first_rows, row) - 1
        path, group = self._groups[number]
        file = self._files.get(path) or self._open(path)
        inside, fields = row - self._first_rows[number], self.header.fields
        values: dict[str, Any] = dict.fromkeys(columns)
        needs_raw, needs_blob = self._halves(values)
        try:
            if needs_raw:
                half = self._cache.get(number, group.raw) or self._new_half(number, group.raw)
                record = half.read_one(file, inside)
                values |= scalars.decode_one(record, fields.scalars, values)
            if needs_blob:
                half = self._cache.get(number, group.blob) or self._new_half(number, group.blob)
                record = half.read_one(file, inside)
                values |= blobs.decode_one(record, fields.blobs, values, self._packed)
        except RecordError as error:
            raise error.at(self.locate(row)) from None
        finally:
            self._stamps[path].check(file.descriptor)
        return values

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        sizes = super().row_bytes(rows, columns)
        if sizes is None:
            distinct, places = np.unique(rows, return_inverse=True)
            sizes = self._stored_bytes(distinct, columns)[places]
        return sizes

    def files(self) -> Iterator[Path]:
        return files_of(self.shards)

    def siblings(self) -> list[Path]:
        return [] if self._only_shard else siblings_of(self.shards[0].path)

    def locate(self, row: int) -> Location:
        path, group, inside = self._find(row)
        in_shard = group.first_row + inside
        text = None if in_shard == row else f"{path}, row {row} (row {in_shard} of this shard)"
        return Location.of(path, row=row, text=text)

    def details(self) -> dict[str, Any]:
        return {**self.header.details(), "shards": len(self.shards)}

    def history(self) -> list[JobEntry]:
        return checked_history(self.header.history, self.path)

    def audit(self) -> Iterator[TensorDBError]:
        from tensordb.formats.mindrecord.audit import audit

        return audit(self.header, self.shards)

    def check_complete(self) -> None:
        from tensordb.formats.mindrecord.index import check_size

        for shard in self.shards:
            check_size(index_of(shard.path))

    def unchecked(self) -> list[str]:
        from tensordb.formats.mindrecord.hashes import is_hashed

        if all(map(is_hashed, self.shards)):
            return []
        return [
            "MindRecord stores no checksums, so a changed value that still parses passes, "
            "unless its field is in the index"
        ]

    def _find(self, row: int) -> tuple[Path, Group, int]:
        """A row's file, its group, and its number in that group."""
        number, inside = segment_of(self._starts, row)
        return *self._groups[number], inside

    def _open(self, path: Path) -> HeldFile:
        file = self._files[path] = HeldFile(path)
        return file

    def _new_half(self, number: int, extent: Extent) -> Records:
        path, group = self._groups[number]
        if url_in(path) is None:
            records = Records(extent, group.rows)
        else:
            from tensordb.formats.mindrecord.shortcuts import jumping_records

            records = jumping_records(path, len(self.header.index_fields), group, extent)
        return self._cache.keep(number, extent, group.rows, records)

    def _halves(self, columns: Collection[str]) -> tuple[bool, bool]:
        """Whether these columns need the raw records, and whether the blob records."""
        return not self._in_raw.isdisjoint(columns), not self._in_raw.issuperset(columns)

    def _records(
        self, rows: Indices, columns: Collection[str]
    ) -> Iterator[tuple[HeldFile, Indices, list[Records]]]:
        """For each group of these ascending rows: its file, its rows, and the halves needed."""
        needed = self._halves(columns)
        for number, inside in segments(self._starts, rows):
            path, group = self._groups[number]
            halves = compress((group.raw, group.blob), needed)
            records = [
                self._cache.get(number, half) or self._new_half(number, half) for half in halves
            ]
            file = self._files.get(path) or self._open(path)
            # Before the read, as another file would look like damage to some rows, and after it.
            self._stamps[path].check(file.descriptor)
            yield file, inside, records
            self._stamps[path].check(file.descriptor)

    def _stored_bytes(self, rows: Indices, columns: Collection[str]) -> Indices:
        """What is read for each of these ascending rows. Damage is left for reading to report."""
        sizes = [np.zeros(0, np.int64)]
        for file, inside, halves in self._records(rows, columns):
            sizes.append(np.zeros(len(inside), np.int64))
            with suppress(TensorDBError):
                sizes[-1] += sum(records.sizes(file, inside) for records in halves)
        return np.concatenate(sizes)

    def _read_ascending(self, rows: Indices, schema: Schema) -> Batch:
        needs_raw, needs_blob = self._halves(schema.names)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        stored = (
            self._mean_raw_bytes[owners] * needs_raw + self._mean_blob_bytes[owners] * needs_blob
        )
        cuts = np.flatnonzero(np.diff(stored.cumsum() // _STORED_BYTES_AT_ONCE)) + 1

        def read_runs(some: Indices) -> Batch:
            try:
                runs = np.split(some, some.searchsorted(rows[cuts])) if len(cuts) else [some]
                return Batch.concat([self._decode(run, schema) for run in runs if len(run)])
            except RecordError as error:
                if len(some) == 1:
                    error.at(self.locate(int(some[0])))
                raise

        return call_naming(read_runs, rows)

    def _decode(self, rows: Indices, schema: Schema) -> Batch:
        fields, names = self.header.fields, schema.names
        needs_raw, needs_blob = self._halves(names)
        by_group = [
            [records.read(file, inside) for records in halves]
            for file, inside, halves in self._records(rows, names)
        ]
        spans = list(map(Spans.concat, zip(*by_group, strict=True)))
        values: dict[str, Any] = {}
        if needs_raw:
            values |= scalars.decode(spans[0], fields.scalars, names)
        if needs_blob:
            values |= blobs.decode(spans[-1], fields.blobs, names, self._packed)
        return Batch.of(schema, {name: values[name] for name in names}, len(rows))
