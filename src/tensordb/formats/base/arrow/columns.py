"""The columns of an Arrow table: those that we stored in it, or else what its types suggest."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tensordb.codecs import empty_shapes
from tensordb.codecs.arrow_types import arrow_fields, field_groups
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.inference.widening import optional_as_either
from tensordb.core.interop.arrow import (
    column_of,
    element_types,
    from_arrow,
    is_time,
    leaves,
    member_types,
    mention_times,
    time_units,
)
from tensordb.core.interop.logical_types import common_type
from tensordb.core.interop.tables import mention_range_index
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.arrow import meanings
from tensordb.formats.base.arrow.meanings import ColumnPath

METADATA_KEY = b"tensordb"

ELEMENT_BYTES = 12
"""What pyarrow spends on an element of any dtype, with its levels of nesting."""

BLOCK_BYTES = 8 << 20
_MOST_BLOCK_ROWS = 1 << 15


class TableColumns:
    """How the fields of an Arrow schema become columns.

    Messages name `path`. `as_stored` gives what the file's format makes of a field written to it.
    """

    def __init__(
        self, path: Path, arrow_schema: Any, as_stored: Callable[[Any], Any] = lambda field: field
    ) -> None:
        self.refused: dict[str, SchemaError] = {}
        """Why a column cannot be read. The error is raised only if the column is asked for."""
        self.time_units: dict[str, str] = {}
        self.untyped: set[str] = set()
        """The columns whose elements have Arrow's null type, because the writer saw no value."""
        self.owners: dict[str, str] = {}
        """The top-level field of each column."""
        self.unsettled: set[str] = set()
        """The columns in which a null would still change the schema."""
        self._path = path
        self._notes = [name for name in arrow_schema.names if name == empty_shapes.COLUMN]
        self._casts: dict[str, Any] = {}
        self._dictionaries: dict[ColumnPath, Any] = {}
        stored, features = stored_fields(arrow_schema), meanings.features_in(arrow_schema)
        columns: list[Column] = []
        changes: list[tuple[ColumnPath, dict[str, Any]]] = []
        for field in arrow_schema:
            if field.name in self._notes:
                continue
            written, found = stored.get(field.name, (None, ()))
            if written is not None and is_unchanged(written, field, as_stored):
                if _times_in(written.type) != _times_in(field.type):
                    self._casts[field.name] = written.type
                self.time_units.update(time_units(field.name, written.type))
            else:
                found = self._columns_in(field)
                self.unsettled.update(c.name for c in found if c.name not in self.refused)
                changes += meanings.of_field(field.name, field.type, features.get(field.name))
            columns += found
            self.owners.update((column.name, field.name) for column in found)
        self._columns = {column.name: column for column in Schema(columns)}
        for place, attributes in changes:
            self.change(place, **attributes)
        mention_range_index(arrow_schema, f"{path}: ")

    def change(self, place: ColumnPath, **attributes: Any) -> None:
        """Set attributes of a column, or of a field of its records, if there is one at `place`."""
        name = place[0]
        if name in self._columns and name not in self.refused:
            column = self._columns[name] = changed(self._columns[name], place[1:], attributes)
            if column.optional and column.fields is None:
                self.unsettled.discard(name)

    def find_nulls(self, field: str, array: Any) -> None:
        """Most writers call every field nullable, so a column is optional only if it has a null."""
        for name, member in leaves(field, array):
            if name in self.unsettled:
                either = optional_as_either(self._columns[name], column_of(name, member))
                self.change((name,), optional=either.optional, fields=either.fields)

    def find_categories(self, field: str, array: Any) -> None:
        """Arrow lists the categories with the values, and not in the type."""
        for place, dictionary in meanings.dictionaries_in(field, array):
            column, last = column_at(self._columns, place), self._dictionaries.get(place)
            is_new = len(dictionary) and (last is None or not last.equals(dictionary))
            if column and column.logical and is_new:
                logical = meanings.with_categories(column.logical, dictionary)
                if last is not None:
                    logical = meanings.within_limit(common_type(column.logical, logical))
                self.change(place, logical=logical)
                self._dictionaries[place] = dictionary

    def schema(self) -> Schema:
        """The columns, once the nulls and categories have been found."""
        self._dictionaries.clear()
        return Schema(self._columns.values())

    def fields_for(self, names: Sequence[str], alone: Container[str] = ()) -> list[str]:
        """The top-level fields that `convert` needs, or columns that can be read `alone`."""
        for name in names:
            if name in self.refused:
                raise copy.copy(self.refused[name]).at(self._path)
        needed = (name if name in alone else self.owners[name] for name in names)
        return list(dict.fromkeys(needed)) + self._notes

    def convert(self, schema: Schema, record_batch: Any) -> Batch:
        members = members_of(record_batch)
        for name in self._casts.keys() & record_batch.schema.names:
            members.update(leaves(name, record_batch[name].cast(self._casts[name])))
        columns = {column.name: from_arrow(column, members[column.name]) for column in schema}
        batch = Batch.of(schema, columns, len(record_batch))
        for name in self._notes:
            empty_shapes.restore_shapes(batch, members[name].to_pylist())
        return batch

    def _columns_in(self, field: Any) -> list[Column]:
        """The columns in a top-level field. One that is `refused` is listed as bytes."""
        mention_times(field.name, field.type, f"{self._path}: ")
        self.time_units.update(time_units(field.name, field.type))
        for name, kind in member_types(field.name, field.type):
            if list(element_types(kind)) == [pa.null()]:
                self.untyped.add(name)
        columns = {}
        for name, member in leaves(field.name, pa.nulls(0, field.type)):
            try:
                columns[name] = column_of(name, member)
            except SchemaError as error:
                self.refused[name], columns[name] = error, Column(name, "bytes")
        return list(columns.values())


def block_rows(rows: int, size: int) -> int:
    """How many rows to convert at once, where `rows` of them take `size` bytes."""
    return min(rows * BLOCK_BYTES // max(size, 1), _MOST_BLOCK_ROWS) or 1


def blocks_of(record_batch: Any) -> Iterator[Any]:
    """Slices that are small enough to convert at once, wherever the large rows lie."""
    step = block_rows(len(record_batch), record_batch.nbytes)
    for start in range(0, len(record_batch), step):
        block = record_batch.slice(start, step)
        is_large = 1 < step < len(record_batch) and block.nbytes > 2 * BLOCK_BYTES
        # A dictionary counts in full for every slice, so a smaller one would not look smaller.
        if is_large and block.slice(0, 0).nbytes < BLOCK_BYTES:
            yield from blocks_of(block)
        else:
            yield block


def members_of(record_batch: Any) -> dict[str, Any]:
    """The arrays of a record batch by column name."""
    arrays = zip(record_batch.schema.names, record_batch.columns, strict=True)
    return dict(member for name, array in arrays for member in leaves(name, array))


def stored_fields(arrow_schema: Any) -> dict[str, tuple[Any, Sequence[Column]]]:
    """The fields that we wrote, with their columns. Other tools keep this as they change fields."""
    try:
        stored = Schema.from_json(json.loads(arrow_schema.metadata[METADATA_KEY])["schema"])
        groups, fields = field_groups(stored), arrow_fields(stored)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        return {}
    return {field.name: (field, groups[field.name]) for field in fields}


def is_unchanged(written: Any, found: Any, as_stored: Callable[[Any], Any]) -> bool:
    if written.equals(found):
        return True
    # pyarrow cannot cast times back into a dictionary.
    can_cast = not (_times_in(written.type) and list(meanings.dictionary_types(written.type)))
    return can_cast and bool(as_stored(written).equals(found))


def _times_in(kind: Any) -> list[Any]:
    return list(filter(is_time, element_types(kind)))


def column_at(columns: Mapping[str, Column] | Schema, place: ColumnPath) -> Column | None:
    column = columns.get(place[0])
    if column is None or len(place) == 1:
        return column
    return column_at(column.fields or Schema(), place[1:])


def changed(column: Column, inner: ColumnPath, attributes: dict[str, Any]) -> Column:
    """`column` with other attributes, for itself or for the field of its records at `inner`."""
    if not inner:
        return column.replace(**attributes)
    if column.fields is None or inner[0] not in column.fields:
        return column
    field = changed(column.fields[inner[0]], inner[1:], attributes)
    return column.replace(fields=column.fields.with_column(field))
