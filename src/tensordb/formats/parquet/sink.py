"""Writing one Parquet file, in row groups whose cuts depend on the rows alone."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensordb.codecs import empty_shapes
from tensordb.codecs.arrow_columns import arrow_field, to_arrow
from tensordb.core.arrays import Indices
from tensordb.core.bad_rows import first_bad_row
from tensordb.core.batch import Batch
from tensordb.core.errors import Place, SchemaError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option
from tensordb.formats.base.arrow_tables import ELEMENT_BYTES, METADATA_KEY
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, State, Writer

_GROUP_BYTES = 24 << 20


class ParquetSink(Sink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        _check_has_columns(spec.schema, path)

    def footprint(self) -> tuple[int, int]:
        return 0, 1  # Compression leaves no lower bound.

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        return ParquetWriter(stage.out / self.path.name, stage.scratch, self.spec.schema)


def _check_has_columns(schema: Schema, place: Place) -> None:
    if not schema:
        raise SchemaError(
            "Parquet cannot hold records without a column",
            place=place,
            hint=f"Choose other columns with {option('--columns')}",
        )
    for column in schema:
        if column.fields is not None:
            _check_has_columns(column.fields, column.place)


class ParquetWriter(Writer):
    def __init__(self, path: Path, scratch: Path, schema: Schema) -> None:
        self._path, self._scratch, self._schema = path, scratch, schema
        self._pending: list[Batch] = []
        self._pending_bytes = 0
        self._has_notes = False
        self._open()

    def write(self, encoded: Batch) -> None:
        costs = np.zeros(len(encoded), dtype=np.int64)
        for column in self._schema:
            costs += _costs(column, encoded.columns[column.name])
        while len(costs):
            totals = self._pending_bytes + np.cumsum(costs)
            cut = min(int(np.searchsorted(totals, _GROUP_BYTES)) + 1, len(costs))
            self._pending_bytes = int(totals[cut - 1])
            # An index array copies the rows that must wait, as the caller is free to change them.
            must_wait = self._pending_bytes < _GROUP_BYTES
            self._pending.append(encoded.take(np.arange(cut) if must_wait else slice(cut)))
            encoded, costs = encoded.take(slice(cut, None)), costs[cut:]
            if not must_wait:
                self._flush()

    def finish(self) -> State:
        if self._pending:
            self._flush()
        self._writer.close()
        return {}

    def close(self) -> None:
        # Only after a failure is there anything left to write, and that failure is reported.
        with suppress(OSError, pa.ArrowException):
            self._writer.close()
        self._writer.is_open = False
        self._file.close()

    def _open(self) -> None:
        fields = list(map(arrow_field, self._schema))
        if self._has_notes:
            fields.append(pa.field(empty_shapes.COLUMN, pa.string()))
        stored = json.dumps({"version": 1, "schema": self._schema.to_json()})
        self._arrow_schema = pa.schema(fields, {METADATA_KEY: stored})
        scalars = [c for c in self._schema if not c.shape and (c.numeric or c.dtype == "string")]
        self._file = pa.OSFile(bytes(self._path), "wb")
        self._writer = pq.ParquetWriter(
            self._file,
            self._arrow_schema,
            use_dictionary=[_leaf_path(column) for column in self._schema if _repeats(column)],
            write_statistics=[column.name for column in scalars],
            write_page_checksum=True,
        )

    def _flush(self) -> None:
        batch = Batch.concat(self._pending)
        self._pending, self._pending_bytes = [], 0
        arrays = [_checked_array(column, batch) for column in self._schema]
        notes = empty_shapes.note_shapes(batch)
        if any(notes) and not self._has_notes:
            self._add_notes_column()
        self._write_group([*arrays, pa.array(notes, pa.string())] if self._has_notes else arrays)

    def _write_group(self, arrays: list[Any]) -> None:
        table = pa.Table.from_arrays(arrays, schema=self._arrow_schema)
        self._writer.write_table(table, row_group_size=len(table))

    def _add_notes_column(self) -> None:
        """Few files ever need it, so it is added late, by copying what is written so far."""
        self._writer.close()
        self._file.close()
        earlier = self._path.replace(self._scratch / "without-notes.parquet")
        self._has_notes = True
        self._open()
        with pa.OSFile(bytes(earlier)) as file:
            reader = pq.ParquetFile(file)
            for group in range(reader.num_row_groups):
                table = reader.read_row_group(group, use_threads=False)
                self._write_group([*table.columns, pa.nulls(len(table), pa.string())])
        earlier.unlink()


def _repeats(column: Column) -> bool:
    """Whether a dictionary pays. Without one, Parquet spends four bytes on a narrow integer."""
    if column.shape:
        return column.is_integer and column.numpy.itemsize < 4
    # Not for floats, where it would merge NaNs that differ in their payload.
    return column.is_integer or column.dtype == "string"


def _leaf_path(column: Column) -> str:
    return column.name + ".list.element" * len(column.shape)


def _checked_array(column: Column, batch: Batch) -> Any:
    try:
        return _to_arrow(column, batch)
    except SchemaError as error:
        bad = first_bad_row(batch, lambda rows: _to_arrow(column, rows), (SchemaError,))
        raise (bad[1] if bad else error) from None


def _to_arrow(column: Column, batch: Batch) -> Any:
    try:
        return to_arrow(column, batch.columns[column.name])
    except UnicodeEncodeError as error:
        raise SchemaError(
            f"the text {error.object!r:.40} is not valid Unicode",
            place=column.place.within(batch.place_of(0)),
            hint="Keep such values in a bytes column",
        ) from None


def _costs(column: Column, values: Any) -> Indices | int:
    """The memory that each row takes on its way into the file."""
    if column.nbytes is not None:
        return (column.nbytes // column.numpy.itemsize or 1) * ELEMENT_BYTES
    if isinstance(values, Ragged) and column.numeric:
        return (values.sizes + len(column.shape)) * ELEMENT_BYTES
    costs = [0 if value is None else _cost(value) for value in values]
    return np.array(costs, np.int64) + 64


def _cost(value: Any) -> int:
    if isinstance(value, Batch):
        return 1024 + sum(_cost(values) + 256 for values in value.columns.values())
    if isinstance(value, Ragged):
        return _cost(value.values)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return int(value.size) * ELEMENT_BYTES + 128
    return _held_bytes(value)


def _held_bytes(value: Any) -> int:
    """Not `size_of`, which is free to change: this decides where row groups end."""
    if isinstance(value, Batch):
        return sum(map(_held_bytes, value.columns.values()))
    if isinstance(value, Ragged):
        return _held_bytes(value.values) + value.shapes.nbytes
    if isinstance(value, np.ndarray) and value.dtype == object:
        return sum(map(_held_bytes, value.flat)) + 64 * value.size
    return len(value) if isinstance(value, str | bytes) else int(getattr(value, "nbytes", 0))
