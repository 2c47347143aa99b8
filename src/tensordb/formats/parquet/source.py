"""Reading a Parquet file in blocks, however large its row groups are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensordb.core import limits
from tensordb.core.arrays import offsets_of, segment_of
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    RecordError,
    SchemaError,
    TensorDBError,
    UnsupportedError,
    located,
)
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Schema
from tensordb.core.values import leave_out
from tensordb.formats.base.arrow_tables import ELEMENT_BYTES, TableColumns, block_rows
from tensordb.formats.base.blocks import Run
from tensordb.formats.base.streams import Block, StreamSource, decode_block
from tensordb.formats.parquet import int96
from tensordb.formats.parquet.footer import RowGroup, read_row_groups
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.probe import Probe

_ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)
_DAMAGE_HINT = "Copy or download the file again"
_LOST_ROWS_AT_ONCE = 1024


class ParquetSource(StreamSource):
    format = "parquet"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self._checksums = options.checksums
        try:
            with located(path), self._opened() as file:
                groups = read_row_groups(path)
                self._measure(groups)
                chunks = [chunk for group in groups for chunk in group.chunks]
                self._int96_fields = {chunk.field for chunk in chunks if chunk.is_int96}
                self._negative_times = int96.writes_negative_times(file.metadata.created_by)
                self.columns = TableColumns(path, file.schema_arrow)
                with_nulls = {chunk.field for chunk in chunks if chunk.may_hold_nulls}
                for field in file.schema_arrow:
                    if field.name in with_nulls and (field.nullable or field.type.num_fields):
                        self._find_nulls(file, field.name)
                self.schema = self.columns.schema()
        except (PermissionError, TensorDBError):
            raise
        except (*_ARROW_ERRORS, ValueError) as error:
            if Probe(path).tail.endswith(b"PARE"):
                raise UnsupportedError(
                    "the Parquet file is encrypted", place=path, hint="Decrypt it with pyarrow"
                ) from None
            raise FormatError(
                f"it is not a complete Parquet file ({_gist(error)})", place=path, hint=_DAMAGE_HINT
            ) from None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def details(self) -> dict[str, Any]:
        return {"row_groups": len(self._block_rows)}

    def unchecked(self) -> list[str]:
        return ["a Parquet footer has no checksum, and pages have one only if their writer chose"]

    def time_unit(self, name: str) -> str | None:
        return self.columns.time_units.get(name)

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        schema, fields = self.schema.select(columns), self.columns.fields_for(columns)
        first, _ = segment_of(self._starts, start)
        with ExitStack() as stack:
            readers = [partial(self._read, stack.enter_context(self._opened()), fields)]
            if int96_fields := [name for name in fields if name in self._int96_fields]:
                coarse = stack.enter_context(self._opened(int96.COARSE_UNIT))
                readers.append(partial(self._read, coarse, int96_fields))
            for group in range(first, len(self._block_rows)):
                blocks = zip(*(read(group) for read in readers), strict=True)
                yield from self._scan_group(blocks, group, start, schema)

    def _scan_group(
        self, blocks: Iterator[tuple[Any, ...]], group: int, start: int, schema: Schema
    ) -> Iterator[Block]:
        row, stop = self._starts[group : group + 2].tolist()
        if not schema:
            yield row, Batch.of(schema, {}, stop - row)
            return
        cause = "it ends before its last row"
        try:
            for block in blocks:
                count = min(len(block[0]), stop - row)
                if row + count > start:
                    convert = partial(self._convert, schema, block)
                    yield decode_block(row, range(count), convert, self.locate)
                row += count
        except _ARROW_ERRORS as error:
            cause = _gist(error)
        # pyarrow cannot go on after a bad page, so the rest of the group is lost with it.
        damage = f"row group {group} is damaged ({cause})"
        for first in range(max(row, start), stop, _LOST_ROWS_AT_ONCE):
            places = map(self.locate, range(first, min(first + _LOST_ROWS_AT_ONCE, stop)))
            errors = (RecordError(damage, place=place, hint=_DAMAGE_HINT) for place in places)
            yield first, Run(Batch.empty(schema), dict(enumerate(errors)))

    def _convert(self, schema: Schema, block: tuple[Any, ...], rows: range) -> Batch:
        """`block` is a record batch, and any INT96 fields of it again in a coarser unit."""
        arrays, *coarse = (part[rows.start : rows.stop] for part in block)
        if coarse:
            int96.check_range(schema, arrays, coarse[0], self._negative_times)
        return self.columns.convert(schema, arrays)

    @contextmanager
    def _opened(self, int96_unit: str = "ns") -> Iterator[Any]:
        with storage.open_stream(self.path) as file:
            yield pq.ParquetFile(
                file,
                buffer_size=1 << 20,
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
        self._starts = offsets_of(np.array(counts, dtype=np.int64))
        # A jump starts a row group again, which pays only where the groups are short.
        pairs = zip(counts, self._block_rows, strict=True)
        self.seekable = all(rows <= 8 * step for rows, step in pairs)

    def _find_nulls(self, file: Any, field: str) -> None:
        if field not in self.columns.unsettled:
            return
        for group in range(len(self._block_rows)):
            with suppress(*_ARROW_ERRORS):  # Errors in a row group are raised when it is read.
                for arrays in self._read(file, [field], group):
                    self.columns.find_nulls(field, arrays[field])
                    if field not in self.columns.unsettled:
                        return


def align_parquet_files(sources: Sequence[Source]) -> None:
    """Give a column without values the type that other files have, and refuse mixed time units."""
    files = [source for source in sources if isinstance(source, ParquetSource) and len(source)]
    for name in {name for file in files for name in file.schema.names}:
        holders = [file for file in files if name in file.schema]
        typed = [file for file in holders if name not in file.columns.untyped]
        if not typed:
            continue
        for file in holders:
            if name in file.columns.untyped:
                _adopt_type(file, typed[0], name)
            else:
                _check_units(file, typed[0], name)


def _adopt_type(file: ParquetSource, model: ParquetSource, name: str) -> None:
    own, typed = file.schema[name], model.schema[name]
    if own.shape and typed.fields is None:
        if not typed.shape:
            return
        typed = typed.replace(shape=(VARIES, *typed.shape[1:]))
    file.schema = file.schema.with_column(typed.replace(optional=own.optional))


def _check_units(file: ParquetSource, model: ParquetSource, name: str) -> None:
    """Times are read as plain integers, so nothing later could tell the units apart."""
    own, other = (each.columns.time_units.get(name) for each in (file, model))
    if own and other and own != other:
        file.columns.refused[name] = SchemaError(
            f"its times count in {own}, and those of {model.path} in {other}",
            place=Location.of(column=name),
            hint=f"{leave_out()}, or cast the files to one unit with pyarrow",
            kind="unsupported",
        )


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:160]
