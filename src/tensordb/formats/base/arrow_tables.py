"""The columns of an Arrow table: those that we stored in it, or else what its types suggest."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tensordb.codecs import empty_shapes
from tensordb.codecs.arrow_columns import arrow_field
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.inference.widening import optional_as_either
from tensordb.core.interop.arrow import (
    column_of,
    element_types,
    from_arrow,
    leaves,
    member_types,
    mention_times,
    time_units,
)
from tensordb.core.interop.tables import mention_range_index
from tensordb.core.schema import Column, Schema

METADATA_KEY = b"tensordb"

ELEMENT_BYTES = 12
"""What pyarrow spends on an element of any dtype, with its levels of nesting."""

_BLOCK_BYTES = 8 << 20
_MOST_BLOCK_ROWS = 1 << 15


class TableColumns:
    """How the fields of an Arrow schema become columns, for Parquet files and Arrow tables."""

    def __init__(self, path: Path, arrow_schema: Any) -> None:
        self.refused: dict[str, SchemaError] = {}
        """Why a column cannot be read. The error is raised only if the column is asked for."""
        self.time_units: dict[str, str] = {}
        self.untyped: set[str] = set()
        """The columns whose elements have Arrow's null type, because the writer saw no value."""
        self._path = path
        self._owners: dict[str, str] = {}
        self._notes = [name for name in arrow_schema.names if name == empty_shapes.COLUMN]
        self.unsettled: set[str] = set()
        """The fields in which a null would still change the schema."""
        stored, columns = _stored_schema(arrow_schema), []
        for field in arrow_schema:
            if field.name in stored:
                found = [stored[field.name]]
            elif field.name in self._notes:
                continue
            else:
                found = self._columns_in(field)
                self.unsettled.add(field.name)
            columns += found
            self._owners.update((column.name, field.name) for column in found)
        self._columns = {column.name: column for column in Schema(columns)}
        mention_range_index(arrow_schema, f"{path}: ")

    def find_nulls(self, field: str, array: Any) -> None:
        """Most writers call every field nullable, so a column is optional only if it has a null."""
        if field not in self.unsettled:
            return
        found = [c for c in self._describe(field, array) if c.name not in self.refused]
        columns = [optional_as_either(self._columns[column.name], column) for column in found]
        self._columns.update((column.name, column) for column in columns)
        if all(column.optional and column.fields is None for column in columns):
            self.unsettled.remove(field)

    def schema(self) -> Schema:
        return Schema(self._columns.values())

    def fields_for(self, names: Sequence[str]) -> list[str]:
        """The top-level fields that `convert` needs for these columns."""
        for name in names:
            if name in self.refused:
                raise copy.copy(self.refused[name]).at(self._path)
        return list(dict.fromkeys(self._owners[name] for name in names)) + self._notes

    def convert(self, schema: Schema, record_batch: Any) -> Batch:
        members = members_of(record_batch)
        columns = {column.name: from_arrow(column, members[column.name]) for column in schema}
        batch = Batch.of(schema, columns, len(record_batch))
        for name in self._notes:
            empty_shapes.restore_shapes(batch, members[name].to_pylist())
        return batch

    def _columns_in(self, field: Any) -> list[Column]:
        mention_times(field.name, field.type, f"{self._path}: ")
        self.time_units.update(time_units(field.name, field.type))
        for name, kind in member_types(field.name, field.type):
            if list(element_types(kind)) == [pa.null()]:
                self.untyped.add(name)
        return self._describe(field.name, pa.nulls(0, field.type))

    def _describe(self, field: str, array: Any) -> list[Column]:
        """The columns in a top-level array. One that is `refused` is listed as bytes."""
        columns = {}
        for name, member in leaves(field, array):
            try:
                columns[name] = column_of(name, member)
            except SchemaError as error:
                self.refused[name], columns[name] = error, Column(name, "bytes")
        return list(columns.values())


def block_rows(rows: int, size: int) -> int:
    """How many rows to convert at once, where `rows` of them take `size` bytes."""
    return min(rows * _BLOCK_BYTES // max(size, 1), _MOST_BLOCK_ROWS) or 1


def blocks_of(record_batch: Any) -> Iterator[Any]:
    """Slices that are small enough to convert at once, wherever the large rows lie."""
    step = block_rows(len(record_batch), record_batch.nbytes)
    for start in range(0, len(record_batch), step):
        block = record_batch.slice(start, step)
        is_large = 1 < step < len(record_batch) and block.nbytes > 2 * _BLOCK_BYTES
        # A dictionary counts in full for every slice, so a smaller one would not look smaller.
        if is_large and block.slice(0, 0).nbytes < _BLOCK_BYTES:
            yield from blocks_of(block)
        else:
            yield block


def members_of(record_batch: Any) -> dict[str, Any]:
    """The arrays of a record batch by column name."""
    arrays = zip(record_batch.schema.names, record_batch.columns, strict=True)
    return dict(member for name, array in arrays for member in leaves(name, array))


def _stored_schema(arrow_schema: Any) -> Schema:
    """The stored columns that are still true. Other tools keep metadata as they change a table."""
    try:
        stored = Schema.from_json(json.loads(arrow_schema.metadata[METADATA_KEY])["schema"])
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        return Schema()
    fields = {field.name: field for field in arrow_schema}
    return Schema(
        column
        for column in stored
        if column.name in fields and arrow_field(column).equals(fields[column.name])
    )
