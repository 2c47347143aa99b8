"""Writing one Parquet file."""

from __future__ import annotations

from pathlib import Path

from tensordb.core.errors import Place, SchemaError
from tensordb.core.extras import require
from tensordb.core.schema import Schema
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, Writer


class ParquetSink(Sink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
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
