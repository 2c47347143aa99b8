"""The .fvecs format of nearest-neighbour benchmarks, as a tensordb plugin.

Each row is an int32 length and then that many float32 values, all little-endian. Every row has
the same length, and the file has no header.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb import Batch, Column, Schema
from tensordb.extending import (
    Checkpoint,
    Format,
    FormatError,
    Number,
    Options,
    OutputSpec,
    Part,
    Probe,
    ReadOptions,
    RecordError,
    SchemaError,
    Sink,
    Source,
    Stage,
    Text,
    Writer,
    option,
    storage,
)


class FvecsReading(Options):
    vector_name = Text("The name to give the column. [default: vector]", metavar="NAME")


class FvecsWriting(Options):
    dimensions = Number("Refuse vectors of any other length.", least=1)


class Fvecs(Format):
    name = "fvecs"
    suffixes = (".fvecs",)
    dtypes = ("float32",)
    read_options, write_options = FvecsReading, FvecsWriting

    def detect(self, probe: Probe) -> bool:
        # The format has no signature, so only the name can tell.
        return not probe.is_dir and probe.path.suffix.lower() == ".fvecs"

    def open(self, path: Path, options: ReadOptions) -> Source:
        return FvecsSource(path, FvecsReading(**options.own).vector_name or "vector")

    def sink(self, path: Path, spec: OutputSpec, options: FvecsWriting) -> Sink:
        return FvecsSink(path, spec, options)


def row_type(length: int) -> np.dtype[Any]:
    return np.dtype([("length", "<i4"), ("values", "<f4", (length,))])


class FvecsSource(Source):
    def __init__(self, path: Path, name: str) -> None:
        with storage.open_file(path) as file:
            size, length = file.size(), int.from_bytes(file.read(0, 4), "little", signed=True)
        if length < 0 or size % (4 + 4 * length):
            raise FormatError(
                f"{size:,} bytes are not a number of rows of {length:,} values",
                place=path,
                hint="Copy or download it again",
            )
        self.path, self.schema = path, Schema([Column(name, "float32", (length,))])
        self._length, self._rows = length, size // (4 + 4 * length)

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Any, columns: Sequence[str]) -> Batch:
        size = 4 + 4 * self._length
        with storage.open_file(self.path) as file:
            data = np.concatenate([file.read_array(row * size, size) for row in rows.tolist()])
        records = data.view(row_type(self._length))
        if (wrong := records["length"] != self._length).any():
            raise RecordError(
                "its length differs from that of the first row",
                place=self.locate(int(rows[wrong][0])),
                hint="Copy or download the file again",
            )
        values = {name: records["values"].copy() for name in columns}
        return Batch.of(self.schema.select(columns), values, len(rows))


class FvecsSink(Sink):
    def __init__(self, path: Path, spec: OutputSpec, options: FvecsWriting) -> None:
        super().__init__(path, spec)
        column = spec.schema[0]
        if len(spec.schema) > 1 or len(column.shape) != 1 or column.varies or column.optional:
            raise SchemaError(
                f"fvecs holds one column of vectors of one length, not {spec.schema}",
                place=path,
                hint=f"Choose a column with {option('--columns')}, or reshape it with a step",
            )
        if options.dimensions not in (None, column.shape[0]):
            raise SchemaError(
                f"its vectors have {column.shape[0]} values, not {options.dimensions}",
                place=column.place,
                hint=f"Correct {option('--dimensions')}",
            )

    def encode(self, batch: Batch) -> bytes:
        [vectors] = batch.columns.values()
        records = np.empty(len(batch), row_type(vectors.shape[1]))
        records["length"], records["values"] = vectors.shape[1], vectors
        return records.tobytes()

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        return FvecsWriter(stage.out / self.path.name)


class FvecsWriter(Writer):
    """It makes no checkpoints, so a job that is resumed writes the file again."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")

    def write(self, encoded: bytes) -> None:
        self._file.write(encoded)

    def finish(self) -> dict[str, Any]:
        self._file.flush()
        return {}

    def close(self) -> None:
        self._file.close()
