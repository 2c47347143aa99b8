"""Reading a Parquet file in blocks, however large its row groups are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensordb.core import limits
from tensordb.core.arrays import offsets_of, segment_of
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, TensorDBError, UnsupportedError, located
from tensordb.core.interop.arrow import member_types
from tensordb.core.schema import Column, Schema
from tensordb.core.values import to_cell
from tensordb.formats.base.arrow.columns import ELEMENT_BYTES, TableColumns, block_rows
from tensordb.formats.base.arrow.marks import has_our_schema
from tensordb.formats.base.arrow.meanings import dictionary_types
from tensordb.formats.base.arrow.source import (
    ARROW_ERRORS,
    DAMAGE_HINT,
    TableSource,
    damage_in,
    gist,
)
from tensordb.formats.base.streams import Block, decode_block
from tensordb.formats.parquet import int96
from tensordb.formats.parquet.folders import Partition
from tensordb.formats.parquet.footer import (
    Chunk,
    RowGroup,
    first_page_has_checksum,
    read_row_groups,
)
from tensordb.formats.source import ReadOptions
from tensordb.io import storage
from tensordb.io.probe import Probe
from tensordb.io.stamp import ReadGuard

# Each leaf column reads ahead by its share of this.
_READ_AHEAD_BYTES = 2 << 20
_LEAST_BUFFER = 16 << 10
_CONSTANT_ROWS = 1 << 15


class ParquetSource(TableSource):
    """`dataset` is the file itself, or the folder that it is a part of.

    `partition` has the columns that the names of the file's folders give, with their values.
    """

    format = "parquet"

    def __init__(
        self, path: Path, dataset: Path, options: ReadOptions, partition: Partition
    ) -> None:
        self.path, self.guard = path, ReadGuard(path)
        self._checksums = options.checksums
        try:
            with located(path):
                groups = read_row_groups(path)
                self._measure(groups)
                with self._opened() as file:
                    self._describe(file, groups, dataset)
                stored = self.columns.schema()
                added = [column for column, _ in partition if column.name not in stored]
                self._partition = {c.name: value for c, value in partition if c in added}
                self.schema = stored.with_columns(added)
        except (PermissionError, TensorDBError):
            raise
        except (*ARROW_ERRORS, ValueError) as error:
            if Probe(path).tail.endswith(b"PARE"):
                raise UnsupportedError(
                    "the Parquet file is encrypted", place=path, hint="Decrypt it with pyarrow"
                ) from None
            raise FormatError(
                f"it is not a complete Parquet file ({gist(error)})", place=path, hint=DAMAGE_HINT
            ) from None

    def details(self) -> dict[str, Any]:
        return {"row_groups": len(self._block_rows)}

    def metadata(self) -> Mapping[bytes, bytes]:
        return self._arrow_schema.metadata or {}

    def is_as_written(self) -> bool:
        """Other programs write no checksums of pages unless they are asked to."""
        has_our_pages = self._is_snappy and (not len(self) or first_page_has_checksum(self.path))
        return has_our_pages and has_our_schema(self._arrow_schema, _as_stored)

    def unchecked(self) -> list[str]:
        return ["a Parquet footer has no checksum, and pages have one only if their writer chose"]

    def cache_key(self) -> Any:
        return self._partition or None

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        schema = self.schema.select(columns)
        stored = [name for name in columns if name not in self._partition]
        fields = self.columns.fields_for(stored, self._alone)
        first, _ = segment_of(self.starts, start)
        with ExitStack() as stack:
            readers = [partial(self._read, stack.enter_context(self._opened()), fields)]
            if int96_fields := [name for name in fields if self._has_int96(name)]:
                coarse = stack.enter_context(self._opened(int96.COARSE_UNIT))
                readers.append(partial(self._read, coarse, int96_fields))
            for group in range(first, len(self._block_rows)):
                blocks = zip(*(read(group) for read in readers), strict=True)
                yield from self._scan_group(blocks, group, start, schema)

    def _scan_group(
        self, blocks: Iterator[tuple[Any, ...]], group: int, start: int, schema: Schema
    ) -> Iterator[Block]:
        row, stop = self.starts[group : group + 2].tolist()
        if all(name in self._partition for name in schema.names):
            for first in range(max(row, start), stop, _CONSTANT_ROWS):
                no_columns = Batch.of(Schema(), {}, min(_CONSTANT_ROWS, stop - first))
                yield first, self._with_partition(schema, no_columns)
            return
        cause = "it ends before its last row"
        try:
            for block in blocks:
                count = min(len(block[0]), stop - row)
                if row + count > start:
                    convert = partial(self._convert, schema, block)
                    yield decode_block(row, range(count), convert, self.locate)
                row += count
        except ARROW_ERRORS as error:
            cause = damage_in(error)
        damage = f"row group {group} is damaged ({cause})"
        yield from self.lost_rows(range(max(row, start), stop), schema, damage)

    def _convert(self, schema: Schema, block: tuple[Any, ...], rows: range) -> Batch:
        """`block` is a record batch, and any INT96 fields of it again in a coarser unit."""
        arrays, *coarse = (part[rows.start : rows.stop] for part in block)
        if coarse:
            int96.check_range(schema, arrays, coarse[0], self._negative_times)
        if not self._partition:
            return self.columns.convert(schema, arrays)
        stored = self.columns.convert(schema.without(self._partition), arrays)
        return self._with_partition(schema, stored)

    def _with_partition(self, schema: Schema, stored: Batch) -> Batch:
        values = dict(stored.columns)
        for column in schema:
            if column.name in self._partition:
                dtype = object if column.optional else column.numpy
                values[column.name] = np.empty(len(stored), dtype)
                values[column.name].fill(to_cell(column, self._partition[column.name]))
        return stored.recast(schema, {name: values[name] for name in schema.names})

    def _has_int96(self, name: str) -> bool:
        return self.columns.owners.get(name, name) in self._int96_fields

    @contextmanager
    def _opened(self, int96_unit: str = "ns") -> Iterator[Any]:
        with storage.open_stream(self.path) as file:
            yield pq.ParquetFile(
                file,
                buffer_size=self._buffer_bytes,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                thrift_string_size_limit=min(limits.HEADER_BYTES.value, 2**31 - 1),
                page_checksum_verification=self._checksums,
            )

    def _read(self, file: Any, fields: list[str], group: int) -> Iterator[Any]:
        yield from file.iter_batches(self._block_rows[group], [group], fields, use_threads=False)

    def _measure(self, groups: list[RowGroup]) -> None:
        """Find where each row group starts, and how many of its rows make a block."""
        counts, self._block_rows = [group.rows for group in groups], []
        for group in groups:
            size = sum(max(c.uncompressed_bytes, c.values * ELEMENT_BYTES) for c in group.chunks)
            limits.DECOMPRESSED_BYTES.check(size // ELEMENT_BYTES // max(group.rows, 1))
            self._block_rows.append(block_rows(group.rows, size))
        self.starts = offsets_of(np.array(counts, dtype=np.int64))
        leaves = max((len(group.chunks) for group in groups), default=0)
        self._buffer_bytes = max(_READ_AHEAD_BYTES // max(leaves, 2), _LEAST_BUFFER)
        # A jump starts a row group again, which pays only where the groups are short.
        pairs = zip(counts, self._block_rows, strict=True)
        self.seekable = all(rows <= 8 * step for rows, step in pairs)

    def _describe(self, file: Any, groups: list[RowGroup], dataset: Path) -> None:
        fields = self._arrow_schema = file.schema_arrow
        self._is_snappy = all(chunk.is_snappy for group in groups for chunk in group.chunks)
        self._int96_fields = {c.path[0] for group in groups for c in group.chunks if c.is_int96}
        self._negative_times = int96.writes_negative_times(file.metadata.created_by)
        self.columns = TableColumns(dataset, fields, _as_stored)
        members = dict(pair for field in fields for pair in member_types(field.name, field.type))
        self._alone = members.keys() & self.columns.owners.keys()
        """The columns that pyarrow can read without the rest of their struct."""
        described, nullable = self.columns.schema(), {f.name for f in fields if f.nullable}
        for number, group in enumerate(groups):
            doubtful = {self._column_of(c, described): c for c in group.chunks if c.nulls != 0}
            for column, chunk in doubtful.items():
                if column is not None:
                    self._find_nulls(file, number, chunk, column, chunk.path[0] in nullable)
        if file.metadata.created_by.startswith("Polars"):
            # It leaves null lists out of its counts. Reading them all would cost too much.
            for name in [column.name for column in described if column.shape or column.fields]:
                for field, array in islice(self._arrays(file, name, 0), 1):
                    self.columns.find_nulls(field, array)
        self._find_categories(file, groups, members)

    def _find_categories(self, file: Any, groups: list[RowGroup], members: dict[str, Any]) -> None:
        filled = [number for number, group in enumerate(groups) if group.rows]
        for name in self._alone - self.columns.refused.keys():
            if kinds := list(dictionary_types(members[name])):
                # A writer can add a category that was not seen, unless its place has a meaning.
                is_ordered = any(kind.ordered for kind in kinds)
                for number in filled if is_ordered else filled[:1] + filled[1:][-1:]:
                    for field, array in islice(self._arrays(file, name, number), 1):
                        self.columns.find_categories(field, array)

    def _column_of(self, chunk: Chunk, schema: Schema) -> Column | None:
        names = accumulate(chunk.path, lambda group, name: f"{group}.{name}")
        owned = (name for name in names if self.columns.owners.get(name) == chunk.path[0])
        return next(map(schema.get, owned), None)

    def _find_nulls(
        self, file: Any, group: int, chunk: Chunk, column: Column, is_nullable: bool
    ) -> None:
        """Read a column's values only if the footer does not tell whether it has a null."""
        name, nulls = column.name, None
        if name not in self.columns.unsettled:
            return
        if column.fields is None and name == chunk.path[0] and not is_nullable:
            nulls = 0
        elif column.fields is None and not column.shape:
            nulls = chunk.nulls
        elif column.fields is None and name == chunk.path[0]:
            nulls = chunk.top_nulls
        if nulls:
            self.columns.change((name,), optional=True)
        elif nulls is None:
            for field, array in self._arrays(file, name, group):
                self.columns.find_nulls(field, array)
                if name not in self.columns.unsettled:
                    return

    def _arrays(self, file: Any, name: str, group: int) -> Iterator[tuple[str, Any]]:
        """The blocks of the field that holds a column."""
        field = self.columns.owners[name]
        with suppress(*ARROW_ERRORS):  # Errors in a row group are raised when it is read.
            for arrays in self._read(file, [name if name in self._alone else field], group):
                yield field, arrays[field]


def _as_stored(field: Any) -> Any:
    """Parquet has no seconds, for example, and keeps only dictionaries of text."""
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, pa.schema([field])).close()
    return pq.read_schema(empty.getvalue()).field(0)
