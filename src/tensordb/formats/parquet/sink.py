"""Writing Parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tensordb.core.errors import SchemaError
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.arrow.writer import TableSink, TableWriter, as_plain_hint


class ParquetSink(TableSink):
    def footprint(self) -> tuple[int, int]:
        return 0, self.shards or 1  # Compression leaves no lower bound.

    def writer(self, target: Path | BinaryIO, spare: Path | None) -> TableWriter:
        return ParquetWriter(target, spare, self)


class ParquetWriter(TableWriter):
    group_bytes = 12 << 20  # Reading one row may take all of its group.

    def start(self, file: Any, arrow_schema: Any) -> Any:
        scalars = [c for c in self.schema if not c.shape and (c.numeric or c.dtype == "string")]
        return pq.ParquetWriter(
            file,
            arrow_schema,
            use_dictionary=list(_dictionary_paths(self.schema)),
            write_statistics=[column.name for column in scalars],
            write_page_checksum=True,
        )

    def write_group(self, writer: Any, group: Any) -> None:
        for column in self.schema:
            if column.logical and column.logical.type == "date64[ms]":
                _check_whole_days(column, group[column.name])
        writer.write_table(group, row_group_size=len(group))

    def close(self) -> None:
        writer = self._writer
        super().close()
        if writer is not None:
            writer.is_open = False  # Or pyarrow tries again when it is collected.

    def groups_in(self, file: Any) -> Iterator[Any]:
        reader = pq.ParquetFile(file)
        for group in range(reader.num_row_groups):
            yield reader.read_row_group(group, use_threads=False)


def _check_whole_days(column: Column, dates: Any) -> None:
    """Parquet counts days, and pyarrow would drop the rest in silence."""
    try:
        dates.validate(full=True)
    except pa.ArrowInvalid:
        raise SchemaError(
            "its dates have a time of day, which Parquet's dates cannot hold",
            place=column.place,
            hint=as_plain_hint(column),
        ) from None


def _dictionary_paths(schema: Schema, prefix: str = "") -> Iterator[str]:
    """Categories need a dictionary, which is where their order and the unused ones are kept."""
    for column in schema:
        if column.fields is not None:
            yield from _dictionary_paths(column.fields, f"{prefix}{column.name}.list.element.")
        elif (column.logical and column.logical.index) or (not prefix and _repeats(column)):
            yield prefix + column.name + ".list.element" * len(column.shape)


def _repeats(column: Column) -> bool:
    """Whether a dictionary pays. Without one, Parquet spends four bytes on a narrow integer."""
    if column.shape:
        return column.is_integer and column.numpy.itemsize < 4
    # Not for floats, where it would merge NaNs that differ in their payload.
    return column.is_integer or column.dtype == "string"
