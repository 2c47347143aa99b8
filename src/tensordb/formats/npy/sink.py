"""Writing columns as arrays, one after another, each behind a header that has its shape.

Rows wait in a file for their column's turn. Those of the first column need not, if its shape is
known in advance.
"""

from __future__ import annotations

import pickle
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensordb.codecs import npy
from tensordb.core.arrays import Array, blocks_of, raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.formats.base.sink_checks import common_shape, required_values
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, State, Writer
from tensordb.io.files import require_kept

OpenArray = Callable[[str], AbstractContextManager[IO[bytes]]]

_TARGET = "a NumPy array"


class ArraySink(Sink):
    """What `.npy` and `.npz` share."""

    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        for column in spec.schema:
            if column.fields is not None:
                raise SchemaError(
                    f"{_TARGET} cannot hold lists of records",
                    place=column.place,
                    hint=f"Leave it out with {option('-c')}, or write LMDB or Parquet",
                )

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        first = self.spec.schema[0]
        if self.spec.rows is None or first.nbytes is None:
            return _WaitingRows(self.spec.schema, stage.scratch)
        return _FirstColumnDirectly(self, stage, self.spec.rows)

    @abstractmethod
    def open_output(self, stage: Stage) -> AbstractContextManager[OpenArray]:
        """Create the output, and give the function that opens each of its arrays in turn."""

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        [done] = parts
        if "bytes" in done.state:
            require_kept(stage.out / self.path.name, done.state["bytes"])
        else:
            with self.open_output(stage) as open_array:
                self.write_waiting(stage, done, open_array)
        return [self.path.name]

    def write_waiting(
        self, stage: Stage, done: Checkpoint, open_array: OpenArray, first: int = 0
    ) -> None:
        for position in range(first, len(self.spec.schema)):
            with open_array(self.spec.schema[position].name) as target:
                self._write_array(stage, done, position, target)

    def _write_array(
        self, stage: Stage, done: Checkpoint, position: int, target: IO[bytes]
    ) -> None:
        column = self.spec.schema[position]
        shape = done.state["shapes"].get(column.name) or [max(size, 0) for size in column.shape]
        width = max(done.state["widths"].get(column.name, 0), 1)
        dtype = {"string": f"<U{width}", "bytes": f"S{width}"}.get(column.dtype, column.dtype)
        target.write(npy.write_header(dtype, (done.rows, *shape)))
        with _waiting_file(stage.scratch, position).open("rb") as waiting:
            if column.numeric:
                shutil.copyfileobj(waiting, target, 1 << 22)
            while waiting.peek(1):
                for item in pickle.load(waiting):
                    _write_padded(item, width, target)


class NpySink(ArraySink):
    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        if len(spec.schema) != 1:
            raise SchemaError(
                f"a .npy file holds one column, and there are {listed(spec.schema.names)}",
                place=path,
                hint=f"Choose one with {option('-c')}, or write a .npz file",
            )

    @contextmanager
    def open_output(self, stage: Stage) -> Iterator[OpenArray]:
        yield lambda name: (stage.out / self.path.name).open("wb")


class _WaitingRows(Writer):
    """One file a column. None stays open, as there may be more columns than descriptors."""

    def __init__(self, schema: Schema, folder: Path, first: int = 0) -> None:
        self._schema = schema.columns[first:]
        self._paths = [_waiting_file(folder, position) for position in range(first, len(schema))]
        for path in self._paths:
            path.write_bytes(b"")
        self._shapes: dict[str, list[int]] = {}
        self._widths: dict[str, int] = {}

    def write(self, encoded: Batch) -> None:
        for column, path in zip(self._schema, self._paths, strict=True):
            values = required_values(encoded, column, _TARGET)
            if isinstance(values, Ragged):
                known = self._shapes.get(column.name)
                self._shapes[column.name] = common_shape(encoded, column, values, known, _TARGET)
            stacked = np.asarray(values)
            with path.open("ab") as file:
                if column.numeric:
                    file.write(raw_bytes(stacked).data)
                else:
                    pickle.dump(self._measured(encoded, column, stacked), file)

    def _measured(self, batch: Batch, column: Column, stacked: Array) -> list[Any]:
        items: list[Any] = stacked.ravel().tolist()
        nul = "\0" if column.dtype == "string" else b"\0"
        for index, item in enumerate(items):
            if item.endswith(nul):
                raise SchemaError(
                    f"{_TARGET} of {column.dtype} would drop the zero byte that ends this value",
                    place=column.place.within(batch.place_of(index * len(batch) // len(items))),
                    hint=f"Leave the column out with {option('-c')}, or write LMDB or Parquet",
                )
        self._widths[column.name] = max([self._widths.get(column.name, 0), *map(len, items)])
        return items

    def finish(self) -> State:
        return {"shapes": self._shapes, "widths": self._widths}


class _FirstColumnDirectly(Writer):
    """Writes the complete output."""

    def __init__(self, sink: ArraySink, stage: Stage, rows: int) -> None:
        self._sink, self._stage, self._count = sink, stage, rows
        self._column = sink.spec.schema[0]
        self._others = _WaitingRows(sink.spec.schema, stage.scratch, first=1)
        self._output, self._array = ExitStack(), ExitStack()
        self._open_array = self._output.enter_context(sink.open_output(stage))
        self._output.push(self._array)
        self._target = self._array.enter_context(self._open_array(self._column.name))
        self._target.write(npy.write_header(self._column.dtype, (rows, *self._column.shape)))

    def write(self, encoded: Batch) -> None:
        values = np.asarray(required_values(encoded, self._column, _TARGET))
        self._target.write(raw_bytes(values).data)
        self._others.write(encoded)

    def finish(self) -> State:
        self._array.close()
        done = Checkpoint(self._count, self._others.finish())
        self._sink.write_waiting(self._stage, done, self._open_array, first=1)
        self._output.close()
        return {"bytes": (self._stage.out / self._sink.path.name).stat().st_size}

    def close(self) -> None:
        with suppress(OSError):  # Only after a failure is there anything left to write.
            self._output.close()


def _write_padded(item: str | bytes, width: int, target: IO[bytes]) -> None:
    """As NumPy holds text and bytes, a block at a time."""
    for block in blocks_of(width):
        piece, size = item[block], min(block.stop, width) - block.start
        if isinstance(piece, str):
            piece, size = piece.encode("utf-32-le", "surrogatepass"), 4 * size
        target.write(piece.ljust(size, b"\0"))


def _waiting_file(folder: Path, position: int) -> Path:
    return folder / f"column-{position}"
