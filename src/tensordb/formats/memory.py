"""Data from a Python program as a source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensordb.core.arrays import Indices, to_numpy
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, located
from tensordb.core.inference import SchemaGuess, flatten
from tensordb.core.schema import Schema
from tensordb.core.source import Source
from tensordb.core.values import stack, to_cell
from tensordb.formats.spool import Spool


class _InMemory(Source):
    format = "python"
    path = Path("<data>")

    def files(self) -> Iterator[Path]:
        return iter(())


class BatchSource(_InMemory):
    def __init__(self, batch: Batch) -> None:
        self._batch = Batch.of(batch.schema, batch.columns, len(batch), batch.row_keys)
        self.schema = batch.schema
        self.has_keys = batch.row_keys is not None

    def __len__(self) -> int:
        return len(self._batch)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self._batch.select(columns).take(rows)


class RowsSource(_InMemory):
    """An iterable of rows (or of batches), run once into a temporary file in `folder`.

    So the schema comes from all rows rather than the first, in constant memory, and a generator
    may reuse its buffers. A tuple stands for the declared columns, or for ``tensor_0``, ….
    """

    def __init__(self, rows: Iterable[Any], declared: Schema, folder: Path | None) -> None:
        self._spool = Spool(folder)
        guess, order = SchemaGuess(), dict[str, None]()
        for item in rows:
            for row in item.to_rows() if isinstance(item, Batch) else [item]:
                with located(self.locate(len(self._spool))):
                    flat = _flat_row(row, declared)
                    guess.add({name: cell for name, cell in flat.items() if name not in declared})
                order.update(dict.fromkeys(flat))
                self._spool.append(flat)
        known = Schema([*guess.schema(), *declared])
        self.schema = known.select(
            name for name in {**order, **dict.fromkeys(known.names)} if name in known
        )

    def __len__(self) -> int:
        return len(self._spool)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        cells: dict[str, list[Any]] = {name: [] for name in columns}
        for number in rows.tolist():
            row = self._spool[number]
            with located(self.locate(number)):
                for column in schema:
                    cells[column.name].append(to_cell(column, row.get(column.name)))
        return Batch.of(schema, {c.name: stack(c, cells[c.name]) for c in schema}, len(rows))


def _flat_row(row: Any, declared: Schema) -> dict[str, Any]:
    if isinstance(row, tuple):
        names = declared.names if len(declared) == len(row) else getattr(row, "_fields", None)
        row = dict(zip(names or (f"tensor_{n}" for n in range(len(row))), row, strict=True))
    if not isinstance(row, Mapping):
        raise RecordError(
            f"a row is a dict or a tuple, not a {type(row).__name__}",
            cure="Give rows like {'image': array, 'label': 3}",
        )
    return {name: to_numpy(v) if hasattr(v, "__array__") else v for name, v in flatten(row)}
