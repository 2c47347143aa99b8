"""Parquet, through pyarrow, which only the modules beside this one import."""

from __future__ import annotations

from pathlib import Path

from tensordb.core.errors import Place, SchemaError, notify
from tensordb.core.extras import require
from tensordb.core.schema import Schema
from tensordb.core.sink import Checkpoint, OutputSpec, Part, Sink, Stage, WriteOptions, Writer
from tensordb.core.source import ReadOptions, Source
from tensordb.io.probe import Probe


def detect(probe: Probe) -> bool:
    # Text may begin with the same four letters, but then not go on with a control code.
    begins = probe.head.startswith((b"PAR1", b"PARE")) and probe.head[4:5] < b" "
    return begins or (probe.tail.endswith(b"PAR1") and b"\0" in probe.tail[-8:])


def open_source(path: Path, options: ReadOptions) -> Source:
    require("pyarrow.parquet", extra="parquet", purpose="reading Parquet")
    from tensordb.formats.parquet.source import ParquetSource

    source = ParquetSource(path, options)
    name, equals, _ = path.parent.name.partition("=")
    if equals and name not in source.schema:
        notify(
            f"{path.parent.parent}: the partition column {name!r} is in the names of folders, "
            "and is not read. To keep it, rewrite the table with pyarrow, without partitions"
        )
    return source


class ParquetSink(Sink):
    def __init__(self, path: Path, spec: OutputSpec, options: WriteOptions) -> None:
        super().__init__(path, spec, options)
        require("pyarrow.parquet", extra="parquet", purpose="writing Parquet")
        _check_has_columns(spec.schema, path)

    def footprint(self) -> tuple[int, int]:
        return 0, 1  # Compression leaves no lower bound.

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        from tensordb.formats.parquet.writer import ParquetWriter

        return ParquetWriter(stage.out / self.path.name, stage.scratch, self.spec.schema)


def _check_has_columns(schema: Schema, place: Place) -> None:
    if not schema:
        raise SchemaError(
            "Parquet cannot hold records without a column",
            place=place,
            hint="Choose other columns with --columns",
        )
    for column in schema:
        if column.fields is not None:
            _check_has_columns(column.fields, column.place)


SINK = ParquetSink
