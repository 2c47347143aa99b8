"""Reading a Parquet file in blocks, however large its row groups are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensordb.codecs.arrow_columns import from_arrow, leaves
from tensordb.core import limits
from tensordb.core.arrays import offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    RecordError,
    SchemaError,
    TensorDBError,
    located,
    notify,
)
from tensordb.core.schema import Column, Schema
from tensordb.core.source import ReadOptions
from tensordb.formats.parquet import empty_shapes
from tensordb.formats.parquet.columns import (
    ELEMENT_BYTES,
    describe,
    loosened,
    stored_schema,
)
from tensordb.formats.parquet.footer import RowGroup, read_row_groups
from tensordb.formats.streams import Block, StreamSource, sifted

_BLOCK_BYTES = 8 << 20
_MOST_BLOCK_ROWS = 1 << 15
_ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)
_DAMAGE_CURE = "Copy or download the file again"


class ParquetSource(StreamSource):
    format = "parquet"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self._checksums = options.checksums
        self._owners: dict[str, str] = {}
        """The top-level field of the file that each column is in."""
        self._refused: dict[str, SchemaError] = {}
        try:
            with located(path), self._opened() as file:
                groups = read_row_groups(path)
                self._measure(groups)
                chunks = (chunk for group in groups for chunk in group.chunks)
                self._find_schema(file, {chunk.field for chunk in chunks if chunk.may_hold_nulls})
        except (PermissionError, TensorDBError):
            raise
        except (*_ARROW_ERRORS, ValueError) as error:
            raise FormatError(
                f"it is not a whole, unencrypted Parquet file ({_gist(error)})",
                place=path,
                cure=_DAMAGE_CURE,
            ) from None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def details(self) -> dict[str, Any]:
        return {"row_groups": len(self._block_rows)}

    def unchecked(self) -> list[str]:
        return ["a Parquet footer has no checksum, and pages have one only if their writer chose"]

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        for name in self._refused.keys() & set(columns):
            error = self._refused[name]
            cure = "Leave it out with --columns, or flatten it with pyarrow"
            raise SchemaError(error.cause, place=error.place, cure=cure).at(self.path)
        schema = self.schema.select(columns)
        first = int(np.searchsorted(self._starts, start, side="right")) - 1
        with self._opened() as file:
            for group in range(first, len(self._block_rows)):
                yield from self._scan_group(file, group, start, schema)

    def _scan_group(self, file: Any, group: int, start: int, schema: Schema) -> Iterator[Block]:
        row, stop = self._starts[group : group + 2].tolist()
        if not schema:
            yield row, Batch.of(schema, {}, stop - row)
            return
        fields = list(dict.fromkeys(self._owners[name] for name in schema.names)) + self._notes
        convert, cause = partial(self._convert, schema), "it ends before its last row"
        try:
            for arrays in self._read(file, group, fields):
                if row + len(arrays) > start:
                    run = arrays[: stop - row]
                    yield from sifted(row, run, convert, lambda bad, _: self.locate(bad))
                row = min(row + len(arrays), stop)
        except _ARROW_ERRORS as error:
            cause = _gist(error)
        # pyarrow cannot go on after a bad page, so the rest of the group is lost with it.
        for lost in range(max(row, start), stop):
            damage = f"row group {group} is damaged ({cause})"
            yield lost, RecordError(damage, place=self.locate(lost), cure=_DAMAGE_CURE)

    def _convert(self, schema: Schema, arrays: Any) -> Batch:
        members: dict[str, Any] = {}
        for name, array in zip(arrays.schema.names, arrays.columns, strict=True):
            members.update(leaves(name, array))
        columns = {column.name: from_arrow(column, members[column.name]) for column in schema}
        batch = Batch.of(schema, columns, len(arrays))
        for name in self._notes:
            empty_shapes.restore_shapes(batch, members[name].to_pylist())
        return batch

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with pa.OSFile(bytes(self.path)) as file:
            yield pq.ParquetFile(
                file,
                buffer_size=1 << 20,
                pre_buffer=False,
                thrift_string_size_limit=min(limits.HEADER_BYTES.value, 2**31 - 1),
                page_checksum_verification=self._checksums,
            )

    def _read(self, file: Any, group: int, fields: list[str]) -> Any:
        return file.iter_batches(self._block_rows[group], [group], fields, use_threads=False)

    def _measure(self, groups: list[RowGroup]) -> None:
        """Find where each row group starts, and how many of its rows make a block."""
        counts, self._block_rows = [group.rows for group in groups], []
        for group in groups:
            size = sum(max(c.uncompressed_bytes, c.values * ELEMENT_BYTES) for c in group.chunks)
            limits.DECOMPRESSED_BYTES.check(size // ELEMENT_BYTES // max(group.rows, 1))
            block_rows = group.rows * _BLOCK_BYTES // max(size, 1)
            self._block_rows.append(min(max(block_rows, 1), _MOST_BLOCK_ROWS))
        self._starts = offsets_of(np.array(counts, dtype=np.int64))
        # A jump starts a row group again, which pays only where the groups are short.
        pairs = zip(counts, self._block_rows, strict=True)
        self.seekable = all(rows <= 8 * block_rows for rows, block_rows in pairs)

    def _find_schema(self, file: Any, with_nulls: set[str]) -> None:
        arrow_schema = file.schema_arrow
        stored = stored_schema(arrow_schema)
        self._notes = [name for name in arrow_schema.names if name == empty_shapes.COLUMN]
        columns = []
        for field in arrow_schema:
            if field.name in stored:
                found = [stored[field.name]]
            elif field.name in self._notes:
                continue
            else:
                can_hold_nulls = field.nullable or field.type.num_fields > 0
                found = self._columns_in(file, field, can_hold_nulls and field.name in with_nulls)
            columns += found
            self._owners.update((column.name, field.name) for column in found)
        self.schema = Schema(columns)

    def _columns_in(self, file: Any, field: Any, may_hold_nulls: bool) -> list[Column]:
        """Most writers call every field nullable, so a column is optional only if it has a null."""
        if pa.types.is_temporal(field.type):
            notify(f"{self.path}: column {field.name!r} is {field.type}, read as whole numbers")
        columns = {}
        for name, found in describe(field.name, pa.nulls(0, field.type)).items():
            if isinstance(found, SchemaError):
                self._refused[name] = found
                found = Column(name, "bytes")
            columns[name] = found
        for group in range(len(self._block_rows) if may_hold_nulls else 0):
            with suppress(*_ARROW_ERRORS):  # Damage speaks when its rows are read.
                for arrays in self._read(file, group, [field.name]):
                    for name, found in describe(field.name, arrays[field.name]).items():
                        if isinstance(found, Column):
                            columns[name] = loosened(columns[name], found)
                    if all(c.optional and c.fields is None for c in columns.values()):
                        return list(columns.values())
        return list(columns.values())


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:160]
