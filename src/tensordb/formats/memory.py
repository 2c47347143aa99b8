"""Data from a Python program as a source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, objects, offsets_of, segment_of
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch, mention_different_classes
from tensordb.core.errors import RecordError, SchemaError, TensorDBError, UsageError, located
from tensordb.core.inference.python_values import NanSchemaGuess, flat_row
from tensordb.core.interop import tables
from tensordb.core.interop.cells import cell_array, is_nan
from tensordb.core.interop.columns import time_units
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Column, Schema
from tensordb.core.values import row_sizes, stack, to_cell
from tensordb.formats.base.conform import conform
from tensordb.formats.base.streams import Block, StreamSource, decode_block
from tensordb.formats.contract import Format
from tensordb.formats.source import ReadOptions, Source
from tensordb.io.probe import Probe
from tensordb.io.spool import Spool


def source_of(
    data: Any, declared: Schema, folder: Path | None, wanted: Sequence[str] = ()
) -> Source:
    """The source for columns, a table, an array or an iterable of rows.

    What can be read only once is copied to a temporary file in `folder`. If only the `wanted`
    columns will be read, the other columns of a table may have types that no column can hold.
    """
    source: Source
    if tables.is_arrow_table(data):
        source = ArrowSource(data, folder)
    elif isinstance(data, Batch):
        source = BatchSource(data)
    elif isinstance(data, Mapping):
        source = BatchSource(Batch(data))
    elif tables.is_table(data):
        batch = Batch(_needed(tables.table_columns(data), wanted, declared))
        source = BatchSource(_type_empty_columns(batch, declared))
    elif hasattr(data, "__array__") or tables.is_arrow(data):
        source = BatchSource(Batch({"data": data}))
        tables.mention_unused_index(data)
    else:
        return RowsSource(data, declared, folder, wanted)
    source.schema.require(declared.names)
    return conform(source, declared)


def _needed(columns: dict[str, Any], wanted: Sequence[str], declared: Schema) -> dict[str, Any]:
    """The columns that are wanted or declared; all, unless each of those is there by name."""
    names = {*wanted, *declared.names}
    if not wanted or not names <= columns.keys():
        return columns
    return {name: values for name, values in columns.items() if name in names or name == KEY.name}


def _type_empty_columns(batch: Batch, declared: Schema) -> Batch:
    """pandas gives a column without values as floats that are all NaN, whatever it should hold."""
    return batch.with_columns(
        (column, objects([None] * len(batch)))
        for column in declared
        if _takes_nan_as_missing(column)
        and column.name in batch.schema
        and all(map(is_nan, batch.columns[column.name]))
    )


def _takes_nan_as_missing(column: Column) -> bool:
    return column.optional and (bool(column.shape) or not column.is_float)


class InMemoryFormat(Format):
    name = "python"
    reads_files = is_repeatable = False

    def detect(self, probe: Probe) -> bool:
        return False

    def open(self, path: Path, options: ReadOptions) -> Source:
        raise UsageError("data in memory has no path", hint="Pass the data to tensordb.write")


class InMemory(Source):
    format = "python"
    path = Path("<data>")

    def files(self) -> Iterator[Path]:
        return iter(())


class BatchSource(InMemory):
    def __init__(self, batch: Batch) -> None:
        self._batch = Batch.of(batch.schema, batch.columns, len(batch), batch.row_keys)
        self.schema = batch.schema
        self.has_keys = batch.row_keys is not None

    def __len__(self) -> int:
        return len(self._batch)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self._batch.select(columns).take(rows)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        sizes = np.zeros(len(rows), np.int64)
        for name in columns:
            sizes += row_sizes(self._batch.columns[name], rows)
        return sizes


class RowsSource(InMemory):
    """An iterable of rows (or of batches or tables), run once into a temporary file in `folder`.

    So the schema comes from all rows rather than the first, in constant memory, and a generator
    may reuse its buffers. A tuple stands for the declared columns, or for ``tensor_0``, ….
    NaN is a missing value in a column that cannot hold it, as pandas means it.
    """

    def __init__(
        self, rows: Iterable[Any], declared: Schema, folder: Path | None, wanted: Sequence[str] = ()
    ) -> None:
        self._spool = Spool(folder)
        self._time_units: dict[str, str] = {}
        guess, order = NanSchemaGuess(), dict[str, None]()
        class_lists: defaultdict[str, set[tuple[str, ...] | None]] = defaultdict(set)
        for item in rows:
            if not isinstance(item, dict) and tables.is_table(item):
                item = self._batch_of(_needed(tables.table_columns(item), wanted, declared))
            item_rows = [item]
            if isinstance(item, Batch):
                item_rows = item.to_rows()
                for column in item.schema:
                    class_lists[column.name].add(column.classes)
            for row in item_rows:
                with located(self.locate(len(self._spool))):
                    flat = _named_cells(row, declared)
                    guess.add((name, cell) for name, cell in flat.items() if name not in declared)
                order.update(dict.fromkeys(flat))
                self._spool.append(flat)
        for name in [name for name, lists in class_lists.items() if len(lists) > 1]:
            mention_different_classes(name)
        classes = {name: lists.pop() for name, lists in class_lists.items() if len(lists) == 1}
        known = Schema(
            column.replace(classes=column.classes or classes.get(column.name))
            for column in (*guess.schema(), *declared)
        )
        self.schema = known.select(
            name for name in {**order, **dict.fromkeys(known.names)} if name in known
        )

    def __len__(self) -> int:
        return len(self._spool)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        by_column = zip(*map_rows(partial(self._cells, schema), rows), strict=True)
        values = {c.name: stack(c, cells) for c, cells in zip(schema, by_column, strict=True)}
        return Batch.of(schema, values, len(rows))

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        """All columns are stored together, so this is too much if only some are asked for."""
        return self._spool.sizes(rows)

    def _cells(self, schema: Schema, number: int) -> list[Any]:
        row, cells = self._spool[number], []
        try:
            for column in schema:
                value = row.get(column.name)
                if _takes_nan_as_missing(column) and is_nan(value):
                    value = None
                cells.append(to_cell(column, value))
        except TensorDBError as error:
            error.at(self.locate(number))
            raise
        return cells

    def _batch_of(self, columns: dict[str, Any]) -> Batch:
        """Times become plain integers here, so nothing later could tell their units apart."""
        batch = Batch(columns)
        for name, unit in time_units(columns):
            if all(cell is None for cell in batch.columns[name]):
                continue  # The unit of a column without values is only its library's default.
            if unit != (earlier := self._time_units.setdefault(name, unit)):
                raise SchemaError(
                    f"its times count in {unit}, and those of earlier tables in {earlier}",
                    place=Location.of(self.path, row=len(self._spool), column=name),
                    hint="Cast every table to one unit, in pandas with dt.as_unit()",
                    kind="unsupported",
                )
        return batch


def _named_cells(row: Any, declared: Schema) -> dict[str, Any]:
    if isinstance(row, tuple):
        names = getattr(row, "_fields", ())
        # A named tuple with the declared names is matched by name, whatever the order.
        if len(declared) == len(row) and set(names) != set(declared.names):
            names = declared.names
        row = dict(zip(names or (f"tensor_{n}" for n in range(len(row))), row, strict=True))
    if not isinstance(row, Mapping):
        raise RecordError(
            f"a row is a dict or a tuple, not a {type(row).__name__}",
            hint="Give rows like {'image': array, 'label': 3}",
        )
    return {name: _plain_cell(value) for name, value in flat_row(row).items()}


def _plain_cell(value: Any) -> Any:
    if tables.is_missing(value):
        return None
    return cell_array(value) if hasattr(value, "__array__") else value


class ArrowSource(InMemory, StreamSource):
    """A table is read in place. A stream can be read only once, so it is copied into `folder`."""

    seekable = True

    def __init__(self, data: Any, folder: Path | None) -> None:
        reader = tables.arrow_reader(data)  # It says so if pyarrow is missing.
        from tensordb.formats.base.arrow.columns import TableColumns, blocks_of

        in_memory = tables.is_from(data, "pyarrow", "Table", "RecordBatch")
        self._blocks: list[Any] | _SpooledBatches = [] if in_memory else _SpooledBatches(folder)
        self._columns = TableColumns(self.path, reader.schema)
        counts = []
        for batch in reader:
            for block in blocks_of(batch):
                for name, array in zip(block.schema.names, block.columns, strict=True):
                    self._columns.find_nulls(name, array)
                    self._columns.find_categories(name, array)
                self._blocks.append(block)
                counts.append(len(block))
        self._starts = offsets_of(np.array(counts, dtype=np.int64))
        self.schema = self._columns.schema()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        fields = self._columns.fields_for(columns)
        convert = partial(self._columns.convert, self.schema.select(columns))
        for number in range(segment_of(self._starts, start)[0], len(self._blocks)):
            first, block = int(self._starts[number]), self._blocks[number].select(fields)
            yield decode_block(first, block, convert, self.locate)


class _SpooledBatches(Spool):
    """Record batches on disk. Pickling a slice would store all of the batch that it came from."""

    def append(self, batch: Any) -> None:
        pa = tables.require_pyarrow()
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        super().append(sink.getvalue())

    def __getitem__(self, number: int) -> Any:
        pa = tables.require_pyarrow()
        return pa.ipc.open_stream(super().__getitem__(number)).read_next_batch()
