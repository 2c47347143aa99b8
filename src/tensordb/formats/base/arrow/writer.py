"""Writing rows through pyarrow, in groups whose cuts depend on the rows alone."""

from __future__ import annotations

import io
import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np
import pyarrow as pa

from tensordb.codecs import empty_shapes
from tensordb.codecs.arrow_columns import to_arrow
from tensordb.codecs.arrow_types import arrow_fields, features_of, field_groups
from tensordb.core.arrays import Indices
from tensordb.core.bad_rows import first_bad_row
from tensordb.core.batch import Batch
from tensordb.core.errors import Place, SchemaError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option
from tensordb.formats.base.arrow.columns import ELEMENT_BYTES, METADATA_KEY
from tensordb.formats.base.arrow.marks import marks_of
from tensordb.formats.base.arrow.meanings import FEATURES_KEY
from tensordb.formats.base.arrow.source import gist
from tensordb.formats.base.sharded_sink import ShardedSink
from tensordb.formats.contract import Format
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Stage, State, Writer


class TableSink(ShardedSink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec, format: Format, shards: int | None) -> None:
        super().__init__(path, spec, format, shards)
        self._check_has_columns(spec.schema, path)
        self.marks = marks_of(spec, shards)

    @abstractmethod
    def writer(self, target: Path | BinaryIO, spare: Path | None) -> TableWriter: ...

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        name = self.file_name(part.number)
        return self.writer(stage.out / name, stage.scratch / f"without-notes-{part.number}")

    def open_stream(self, file: BinaryIO) -> Writer:
        return self.writer(file, None)

    def _check_has_columns(self, schema: Schema, place: Place) -> None:
        if not schema:
            raise SchemaError(
                f"{self.format.title} cannot hold records without a column",
                place=place,
                hint=f"Choose other columns with {option('--columns')}",
            )
        for column in schema:
            if column.fields is not None:
                self._check_has_columns(column.fields, column.place)


class TableWriter(Writer):
    """Writes to a file or a pipe. A file may be moved to `spare` and written again."""

    group_bytes: ClassVar[int]

    def __init__(self, target: Path | BinaryIO, spare: Path | None, sink: TableSink) -> None:
        self.schema, self._marks = sink.spec.schema, sink.marks
        self._target, self._spare = target, spare
        self._pending: list[Batch] = []
        self._pending_bytes = 0
        self._fields = arrow_fields(self.schema)
        self._has_notes = False
        self._file: Any = None
        self._writer: Any = None

    @abstractmethod
    def start(self, file: Any, arrow_schema: Any) -> Any:
        """pyarrow's writer."""

    @abstractmethod
    def groups_in(self, file: Any) -> Iterator[Any]:
        """The groups of a file that `start` wrote."""

    @abstractmethod
    def write_group(self, writer: Any, group: Any) -> None: ...

    def write(self, encoded: Batch) -> None:
        costs = np.zeros(len(encoded), dtype=np.int64)
        for column in self.schema:
            costs += _costs(column, encoded.columns[column.name])
        while len(costs):
            totals = self._pending_bytes + np.cumsum(costs)
            cut = min(int(np.searchsorted(totals, self.group_bytes)) + 1, len(costs))
            self._pending_bytes = int(totals[cut - 1])
            # An index array copies the rows that must wait, as the caller is free to change them.
            must_wait = self._pending_bytes < self.group_bytes
            self._pending.append(encoded.take(np.arange(cut) if must_wait else slice(cut)))
            encoded, costs = encoded.take(slice(cut, None)), costs[cut:]
            if not must_wait:
                self._flush()

    def finish(self) -> State:
        if self._pending:
            self._flush()
        if self._writer is None:
            self._open()
        self._writer.close()
        return {}

    def close(self) -> None:
        if self._file is not None:
            # First, so that after a failure no footer makes the rows so far look complete.
            self._file.close()
        if self._writer is not None:
            with suppress(OSError, ValueError, pa.ArrowException):
                self._writer.close()
            self._writer = None

    def _open(self) -> None:
        notes = [pa.field(empty_shapes.COLUMN, pa.string())] if self._has_notes else []
        metadata = {METADATA_KEY: json.dumps({"version": 1, "schema": self.schema.to_json()})}
        if features := features_of(self.schema):
            metadata[FEATURES_KEY] = json.dumps({"info": {"features": features}})
        self._arrow_schema = pa.schema(self._fields + notes, metadata | self._marks)
        target = self._target
        self._file = pa.OSFile(bytes(target), "wb") if isinstance(target, Path) else _Pipe(target)
        self._writer = self.start(self._file, self._arrow_schema)

    def _flush(self) -> None:
        batch = Batch.concat(self._pending)
        self._pending, self._pending_bytes = [], 0
        groups = field_groups(self.schema)
        arrays = [_checked_array(groups[f.name], batch, f.type) for f in self._fields]
        notes = empty_shapes.note_shapes(batch)
        if any(notes) and not self._has_notes:
            self._has_notes = True
            if self._writer is not None:
                self._add_notes_column(batch.place_of(next(n for n, x in enumerate(notes) if x)))
        if self._writer is None:
            self._open()
        self._write([*arrays, pa.array(notes, pa.string())] if self._has_notes else arrays)

    def _write(self, arrays: list[Any]) -> None:
        self.write_group(self._writer, pa.Table.from_arrays(arrays, schema=self._arrow_schema))

    def _add_notes_column(self, place: Place) -> None:
        """Few files ever need it, so it is added late, by copying what is written so far."""
        if self._spare is None or not isinstance(self._target, Path):
            raise SchemaError(
                "the shape of an empty array needs a column that the stream was started without",
                place=place,
                hint="Write a file instead",
            )
        self._writer.close()
        self._file.close()
        earlier = self._target.replace(self._spare)
        self._open()
        with pa.OSFile(bytes(earlier)) as file:
            for group in self.groups_in(file):
                self._write([*group.columns, pa.nulls(len(group), pa.string())])
        earlier.unlink()


class _Pipe(io.RawIOBase):
    """Closing this leaves the pipe open, and nothing more reaches it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return len(data) if self.closed else self._file.write(data)


def _checked_array(columns: Sequence[Column], batch: Batch, kind: Any) -> Any:
    try:
        return _to_arrow(columns, batch, kind)
    except SchemaError as error:
        bad = first_bad_row(batch, lambda rows: _to_arrow(columns, rows, kind), (SchemaError,))
        raise (bad[1] if bad else error) from None


def _to_arrow(columns: Sequence[Column], batch: Batch, kind: Any) -> Any:
    column = columns[-1]
    try:
        return to_arrow(columns, batch, kind)
    except UnicodeEncodeError as error:
        cause = f"the text {error.object!r:.40} is not valid Unicode"
        hint = "Keep such values in a bytes column"
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        cause, hint = f"its values do not fit {kind} ({gist(error)})", as_plain_hint(column)
    raise SchemaError(cause, place=column.place.within(batch.place_of(0)), hint=hint)


def as_plain_hint(column: Column) -> str:
    step = f'{column.in_steps} |= cast("{column.dtype}")'
    return f"Write the plain values, with {option('-s', step)}"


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
