"""Writing TFRecord files of tf.Example."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from tensordb.core.arrays import Buffer
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, notify
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option
from tensordb.formats.base.sharded_sink import ShardedSink
from tensordb.formats.contract import Format
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Stage, State, Writer
from tensordb.formats.tfrecord import columns, encoding, framing
from tensordb.io.append_log import AppendLog
from tensordb.io.compression import Compression, compression_named
from tensordb.io.files import require_kept

_Encoded = tuple[int, bytes, bytes]
"""The number of rows, the first record, and the frames of the others."""
_LIST_DTYPES = {"float64": "float32", "uint64": "int64"}


class TFRecordSink(ShardedSink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec, format: Format, shards: int | None) -> None:
        super().__init__(path, spec, format, shards)
        for column in spec.schema:
            _check(column, spec.schema)

    def footprint(self) -> tuple[int, int]:
        return (self.spec.rows or 0) * len(self.spec.schema), self.shards or 1

    def encode(self, batch: Batch) -> _Encoded:
        records = encoding.encode(batch)
        return len(records), b"".join(records[:1]), framing.framed(records[1:])

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        output, compression = stage.out / self.file_name(part.number), compression_named(self.path)
        plain = stage.scratch / f"uncompressed-{part.number}" if compression else output
        if saved is None:
            saved = Checkpoint(0, {"bytes": plain.write_bytes(b"")})
        return _FileWriter(self.spec.schema, plain, saved, output, compression)

    def open_stream(self, file: BinaryIO) -> Writer:
        return _RecordWriter(self.spec.schema, file.write)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        names = super().commit(stage, parts)
        for name, part in zip(names, parts, strict=True):
            require_kept(stage.out / name, part.state["bytes"])
        return names


def _check(column: Column, schema: Schema) -> None:
    if column.fields is not None:
        raise SchemaError(
            "a tf.Example cannot hold a list of records",
            place=column.place,
            hint=f"Leave the column out with {option('--columns')}, or write Parquet",
        )
    if (shapes := columns.shape_column(column)) and shapes.name in schema:
        raise SchemaError(
            f"its shapes are stored as {shapes.name!r}, which is the name of another column",
            place=column.place,
            hint="Rename one of them with the rename step",
        )
    if dtype := _LIST_DTYPES.get(column.dtype):
        step = option("-s", f'{column.in_steps} |= cast("{dtype}")')
        notify(
            f"a tf.Example has no {column.dtype}, so {column.place} is stored as bytes, which "
            f"tf.io.decode_raw reads. For a list of {dtype} instead, add {step}"
        )


class _RecordWriter(Writer):
    def __init__(self, schema: Schema, append: Callable[[Buffer], object], rows: int = 0) -> None:
        self._schema, self._append = schema, append
        self.rows = self._written = rows

    def write(self, encoded: _Encoded) -> None:
        rows, first, others = encoded
        if rows:
            manifest = b"" if self._written else columns.manifest_field(self._schema)
            self._append(framing.framed([manifest + first]))
            self._append(others)
            self._written += rows

    def finish(self) -> State:
        return {}


class _FileWriter(_RecordWriter):
    """A file is compressed once it is complete, so that an interruption changes no byte."""

    def __init__(
        self,
        schema: Schema,
        plain: Path,
        saved: Checkpoint,
        output: Path,
        compression: Compression | None,
    ) -> None:
        self._log = AppendLog(plain, saved.state["bytes"])
        super().__init__(schema, self._log.append, saved.rows)
        self._plain, self._output, self._compression = plain, output, compression

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._written, {"bytes": self._log.size})

    def finish(self) -> State:
        require_kept(self._plain, self._log.size)
        if self._compression:
            with self._plain.open("rb") as plain, self._output.open("wb") as output:
                self._compression.compress(plain, output)
        return {"bytes": self._output.stat().st_size}
