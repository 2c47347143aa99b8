"""TensorProtos: tensordb's own databases, the classic loader's, and Caffe2's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any

from tensordb.codecs import tensorprotos
from tensordb.codecs.spans import Spans
from tensordb.codecs.tensorprotos import checksum, wire
from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    ROW_ERRORS,
    FormatError,
    LimitError,
    RecordError,
    TensorDBError,
    UnsupportedError,
    located,
    notify,
)
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed
from tensordb.core.wording import command, option
from tensordb.formats.history import JobEntry, checked_history
from tensordb.formats.lmdb.database import Database, Item, key_text
from tensordb.formats.lmdb.dialects.common import LmdbSource, Packer
from tensordb.formats.lmdb.names import APPENDING, FEATURES, KeyFormat, side_file_of
from tensordb.formats.lmdb.row_order import Numbered, RowOrder, bytewise_order, find_row_order
from tensordb.formats.manifest import Manifest, load_manifest, manifest_errors, whole_number
from tensordb.formats.source import ReadOptions
from tensordb.io import storage

_MANIFEST_START = b'{"format":"lmdb"'
_SAMPLED_BYTES = 32 << 20
_SAMPLED_ROWS = 1024
# For fewer rows, the fixed cost of working on all at once is more than that of a call for each.
_WORTH_JOINING = 96


class TensorProtosPacker(Packer):
    has_checksums = True

    def pack(self, batch: Batch) -> list[bytearray]:
        return tensorprotos.encode(batch, compact=self.options.compact, tail=checksum.BLANK)


class TensorProtosSource(LmdbSource):
    expected_keys = ()

    def __init__(
        self, order: RowOrder, schema: Schema, manifest: Manifest | None, checksums: bool
    ) -> None:
        keyed = manifest is None and not order.plain
        super().__init__("tensorprotos", order, schema, (), keyed=keyed)
        self.manifest = manifest
        is_checked = manifest is not None and checksums
        self.database.checks_pages = not is_checked
        self._record: Callable[[bytes, bytes], bytes | memoryview] = checksum.checked
        if not is_checked:
            self._record = _as_it_is if manifest is None else checksum.unchecked
        numbered = order if isinstance(order, Numbered) else None
        self._index = numbered.index if numbered and is_checked else None
        self._joins = None
        """The order, if many rows are best read into one buffer and decoded together."""
        are_numbers = all(column.numeric and not column.optional for column in schema)
        if are_numbers and (is_checked or manifest is None):
            self._joins = numbered
        self._compact = manifest is not None and "compact" in manifest["requires"]
        self._decoder = tensorprotos.Decoder(schema, is_trusted=is_checked)

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        return self._decoder.decode(list(starmap(self._record, items)), columns)

    def _read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        if (order := self._joins) is None or len(rows) < _WORTH_JOINING:
            return super()._read(rows, columns)
        runs = order.joined_runs(rows)
        return Batch.concat([self._decode_joined(keys, values, columns) for keys, values in runs])

    def _decode_joined(self, keys: list[bytes], values: Spans, columns: Sequence[str]) -> Batch:
        records = values if self.manifest is None else checksum.all_checked(keys, values)
        batch = None if records is None else self._decoder.decode_joined(records, columns)
        if batch is not None:
            return batch
        # A shape such as [-1] is often the same in every row. Here it is not, so stop joining.
        # A run with row 0 is no evidence: that record also holds the manifest, and never joins.
        if any(column.varies for column in self.schema) and self.order.key(0) not in keys:
            self._joins = None
        return self.decode(list(zip(keys, map(bytes, values.views()), strict=True)), columns)

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        stored = self._stored(columns) if self.has_keys else columns
        try:
            if self._index and (record := self._index.checked_record(row)):
                return self._decoder.decode_row(record, columns)
            try:
                key, value = self.order.item(row)
                cells = self._decoder.decode_row(self._record(key, value), stored)
            finally:
                self.database.file.check_unchanged()  # A page that was reused looks like damage.
        except ROW_ERRORS as error:
            raise error.at(self.locate(row)) from None
        return (
            {name: cells.get(name, key_text(key)) for name in columns} if self.has_keys else cells
        )

    def files(self) -> Iterator[Path]:
        yield from super().files()
        if self.manifest is not None and not len(self):
            yield side_file_of(self.path)

    def details(self) -> dict[str, Any]:
        details = {**super().details(), "checksums": self.manifest is not None}
        return {**details, "compact": True} if self._compact else details

    def history(self) -> list[JobEntry]:
        return checked_history((self.manifest or {}).get("history"), self.path)

    def unchecked(self) -> list[str]:
        return super().unchecked() if self.manifest is None else []


def _as_it_is(key: bytes, record: bytes) -> bytes | memoryview:
    return record if len(record) < checksum.WORTH_A_VIEW else memoryview(record)


def matches(database: Database) -> bool:
    if not len(database):
        return storage.exists(side_file_of(database.path))
    values = [value for _, value in database.sample(8)]
    return _has_our_checksums(database) or 2 * sum(map(wire.holds_tensors, values)) > len(values)


def has_only_rows(database: Database) -> bool:
    """Whether a manifest of tensordb's accounts for every entry as a row."""
    with suppress(TensorDBError):
        if len(database) and checksum.is_stamped(*database.first()):
            manifest = _find_manifest(database, checksums=True)
            return manifest is not None and (
                manifest.get("rows") == len(database) or APPENDING in manifest["requires"]
            )
    return False


def open_source(database: Database, options: ReadOptions) -> LmdbSource:
    try:
        manifest = _find_manifest(database, options.checksums)
    except RecordError as error:
        if options.checksums:
            raise FormatError.from_error(error).at(database.path) from error
        manifest = None
    if manifest is not None:
        return _open_described(database, manifest, options.checksums)
    if options.checksums and _has_our_checksums(database):
        raise FormatError(
            "its records have tensordb's checksums, but the manifest in the first one is gone",
            place=database.path,
            hint="Restore it from a copy, "
            f"or read it without column names with {option('--no-checksums')}",
        )
    records = _sampled_records(database)
    with located(database.path):
        schema = tensorprotos.guess_schema(records)
    if len(database) and not len(schema):
        hint = f"Leave out {option('--from')}"
        raise UnsupportedError("its values are not TensorProtos", place=database.path, hint=hint)
    if unread := sorted({field for record in records for field in wire.unread_fields(record)}):
        notify(
            f"{database.path}: its records have fields that are left out: {listed(unread)}. "
            f"{option('--from', 'lmdb:raw')} gives the complete values"
        )
    schema = Schema(_loosened(column, options.schema.get(column.name)) for column in schema)
    return TensorProtosSource(find_row_order(database), schema, None, False)


def _open_described(database: Database, manifest: Manifest, checksums: bool) -> LmdbSource:
    with manifest_errors(database.path):
        if not manifest["finished"]:
            raise FormatError(
                "the database is unfinished: the job that wrote it did not end",
                place=database.path,
                hint=f"Run that job again, with {option('--resume', True)}",
            )
        rows = whole_number(manifest["rows"])
        schema = Schema.from_json(manifest["columns"])
        keys = KeyFormat(manifest["key_format"])
    if APPENDING in manifest["requires"] and rows < len(database):
        notify(
            f"{database.path}: an append has not ended, so the rows that it has written are left "
            f"out. Other programs see them until it is resumed, or undone with {command('clean')}"
        )
    elif rows != len(database):
        cause = f"it has {len(database):,} entries, but its manifest counts {rows:,} rows"
        if checksums:
            hint = f"Restore it from a copy, or read what is there with {option('--no-checksums')}"
            raise FormatError(cause, place=database.path, hint=hint)
        notify(f"{database.path}: {cause}")
        return TensorProtosSource(find_row_order(database), schema, manifest, checksums)
    order = bytewise_order(database) if keys.uses_row_key else Numbered(database, rows, keys.text)
    order.length = rows
    return TensorProtosSource(order, schema, manifest, checksums)


def _find_manifest(database: Database, checksums: bool) -> Manifest | None:
    if len(database):
        data = checksum.manifest_of(database.first()[1])
    else:
        side_file = side_file_of(database.path)
        data = storage.read_header_file(side_file) if storage.exists(side_file) else None
    return None if data is None else load_manifest(data, database.path, FEATURES, checksums)


def _has_our_checksums(database: Database) -> bool:
    """Whether tensordb wrote it, however damaged it is now."""
    items = list(database.sample(4))
    return any(checksum.is_stamped(*item) or _MANIFEST_START in item[1] for item in items) or (
        len(items) > 1 and all(value[-6:-4] == checksum.BLANK[:2] for _, value in items)
    )


def _sampled_records(database: Database) -> list[bytes]:
    """Sample the records that parse. If all are beyond a limit, raise that error."""
    row_bytes = database.size // max(len(database), 1)
    count = min(max(_SAMPLED_BYTES // max(row_bytes, 1), 4), _SAMPLED_ROWS)
    records, failure = [], None
    for _, value in database.sample(count):
        try:
            if wire.holds_tensors(value) and wire.parse(value):
                records.append(value)
        except LimitError as error:
            failure = error
    if failure and not records:
        raise failure.at(database.path)
    return records


def _loosened(guessed: Column, declared: Column | None) -> Column:
    """Loosen a column that was guessed from a sample, so that it admits what is declared."""
    if declared is None:
        return guessed
    alike = {guessed.dtype, declared.dtype} in ({"string", "bytes"}, {"int32", "int64"})
    # Without dims, one number may be a scalar or a list that happens to have one item.
    is_list = guessed.numeric and not guessed.shape and declared.varies
    return guessed.replace(
        dtype=declared.dtype if alike else guessed.dtype,
        shape=(VARIES,) if is_list else (VARIES,) * len(guessed.shape),
        optional=declared.optional,
    )
