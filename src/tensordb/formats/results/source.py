"""Reading a model's recorded results: a column for each output, and a row for each input file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs import raw
from tensordb.core.arrays import Indices, objects, runs_of
from tensordb.core.batch import Batch
from tensordb.core.errors import reading
from tensordb.core.ragged import Ragged
from tensordb.core.room import require_room_for
from tensordb.core.values import Values
from tensordb.formats.base.raw_files import read_files
from tensordb.formats.base.result_records import read_record, result_name
from tensordb.formats.source import Source


class ResultsSource(Source):
    format = "results"
    has_keys = checks_room = True

    def __init__(self, path: Path, checksums: bool) -> None:
        self.path, self._record = path, read_record(path, checksums)
        self.schema = self._record.outputs

    def __len__(self) -> int:
        return len(self._record.stems)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        numbers = rows.tolist()
        values = {name: self._read_output(name, numbers) for name in columns}
        keys = objects(f"{self._record.stems[row]}.bin" for row in numbers)
        return Batch.of(self.schema.select(columns), values, len(rows), keys)

    def files(self) -> Iterator[Path]:
        return self._record.files(self.path)

    def details(self) -> dict[str, Any]:
        return {"input_rows": self._record.rows, "batch_size": self._record.batch_size}

    def check_complete(self) -> None:
        for rows in runs_of(len(self), 16):
            self.read(rows, self.schema.names)

    def _read_output(self, name: str, rows: list[int]) -> Values:
        column, record, output = self.schema[name], self._record, self.schema.names.index(name)
        shapes: Any = [record.shapes[name][row] if column.varies else column.shape for row in rows]
        names = (result_name(record.stems[row], output) for row in rows)
        sizes = [math.prod(shape) * column.numpy.itemsize for shape in shapes]
        require_room_for(np.array(sizes, float))
        with reading(self.path):
            data = bytearray().join(read_files(self.path, names, sizes, column))
        elements = raw.decode_elements(column.numpy, data)
        if column.varies:
            return Ragged(elements, shapes)
        return elements.reshape(len(rows), *column.shape)
