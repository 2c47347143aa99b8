"""A pickle file as a source. Its structure is held in memory, and its arrays stay on the disk."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.pickles.stored import StoredArray, outline, read_in, take_rows
from tensordb.codecs.plain_rows import RowLayout
from tensordb.core.arrays import Indices, objects
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, UnsupportedError, UsageError, located, notify
from tensordb.core.inference import infer_column
from tensordb.core.schema import KEY, Column, Schema
from tensordb.core.text import listed, printable
from tensordb.core.values import size_of, stack
from tensordb.formats.pickle.format import PickleReading
from tensordb.formats.pickle.tables import Table, item_of, table_of
from tensordb.formats.source import ReadOptions, Source
from tensordb.io.pickle_files import load_file
from tensordb.io.probe import Probe
from tensordb.io.stamp import Stamp

_SAMPLED_ROWS = 8192


class PickleSource(Source):
    """Arrays are read many rows at once. Lists are read row by row, through a `RowLayout`."""

    format = "pickle"
    checks_room = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        if options.dialect not in (None, "rows", "columns"):
            cause = f"there is no pickle:{options.dialect}"
            raise UsageError(cause, hint="Use pickle:rows or pickle:columns")
        if Probe(path).is_dir:
            raise UsageError("it is a folder", place=path, hint="Name the files, or give a glob")
        self.path, self._stamp = path, Stamp(path)
        self._dialect, self._item = options.dialect, PickleReading(**options.own).item or ""
        self._wanted = options.wanted or options.chosen
        self._table, notes = self._load()
        table = self._table
        self._length, self.has_keys = table.length, table.keys is not None
        with located(path):
            self._arrays = Schema(filter(None, map(_array_column, table.columns.items())))
            self._lists = [name for name in table.columns if name not in self._arrays]
            count = min(table.length, _SAMPLED_ROWS) if self._lists or table.rows else 0
            rows = np.linspace(0, table.length - 1, count).round().astype(int).tolist()
            outlines = [outline(self._row(row)) for row in rows]
            declared = options.schema.without(self._arrays.names)
            self._layout = RowLayout(outlines, declared, complete=count in (0, table.length))
        columns = [*self._arrays, *self._layout.schema]
        order = {name: at for at, name in enumerate(table.columns)}
        self.schema = Schema(sorted(columns, key=lambda column: _place_of(column.name, order)))
        notes += self._layout.notes()
        if not len(self.schema):
            cause = f"it holds no rows that can be read{''.join(f': {n}' for n in notes[-1:])}"
            raise UnsupportedError(cause, place=path, hint="Save arrays of numbers or text")
        if self.has_keys and KEY.name not in self.schema:
            self.schema = self.schema.with_column(KEY)
        if table.left_out:
            names = printable(listed(table.left_out))
            notes.append(f"left out what is not an array or a list of a supported dtype: {names}")
        for note in notes:
            notify(f"{path}: {note}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    @cached_property
    def _table(self) -> Table:
        """Another process loads the file again."""
        self._stamp.check()
        return self._load()[0]

    def _load(self) -> tuple[Table, list[str]]:
        loaded = load_file(Probe(self.path))
        with located(self.path):
            value = item_of(loaded.value, self._item)
            return table_of(value, self._dialect, self._wanted, self._item), list(loaded.notes)

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        table = self._table
        values: dict[str, Any] = {}
        if layout := [self.schema[name] for name in columns if name in self._layout.schema]:
            wanted = Schema(layout)
            cells = map_rows(lambda row: self._cells(row, wanted), rows, _size_of_cells)
            values = {c.name: stack(c, [row[at] for row in cells]) for at, c in enumerate(layout)}
        with located(self.path):
            values |= {n: take_rows(table.columns[n], rows) for n in columns if n in self._arrays}
        keys = None if table.keys is None else objects(table.keys[row] for row in rows.tolist())
        if keys is not None:
            values.setdefault(KEY.name, keys.copy())
        ordered = {name: values[name] for name in columns}
        return Batch.of(self.schema.select(columns), ordered, len(rows), keys)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        arrays = (self._table.columns[name] for name in columns if name in self._arrays)
        sizes = (a.row_bytes if isinstance(a, StoredArray) else a[:1].nbytes for a in arrays)
        return np.full(len(rows), sum(sizes))

    def cache_key(self) -> Any:
        return self._item or None

    def details(self) -> dict[str, Any]:
        details = {"dialect": "columns" if self._table.rows is None else "rows"}
        return details | ({"item": self._item} if self._item else {})

    def _row(self, row: int) -> Any:
        table = self._table
        if table.rows is not None:
            return table.rows[row]
        return {name: table.columns[name][row] for name in self._lists}

    def _cells(self, row: int, columns: Schema) -> list[Any]:
        try:
            return self._layout.cells(self._row(row), columns, read_in)
        except ROW_ERRORS as error:
            raise error.at(self.locate(row)) from None


def _array_column(named: tuple[str, Any]) -> Column | None:
    """The column for an array, unless it is of objects, which may be anything."""
    name, values = named
    if isinstance(values, StoredArray):
        return infer_column(name, values.blank()[:1]).replace(shape=values.shape[1:])
    is_numeric = isinstance(values, np.ndarray) and values.dtype != object
    return Column(name, values.dtype.name, values.shape[1:]) if is_numeric else None


def _place_of(name: str, order: dict[str, int]) -> int:
    """The columns of a list of dicts come where the list is."""
    while name not in order and "." in name:
        name = name.rpartition(".")[0]
    return order.get(name, 0)


def _size_of_cells(cells: list[Any]) -> int:
    return sum(map(size_of, cells))
