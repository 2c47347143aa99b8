"""Parquet, through pyarrow, which only the modules beside this one import."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.errors import notify
from tensordb.core.extras import require
from tensordb.core.options import Options
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Parquet(Format):
    name, title = "parquet", "Parquet"
    suffixes = (".parquet", ".pq")

    def detect(self, probe: Probe) -> bool:
        # Text may begin with the same four letters, but then not go on with a control code.
        begins = probe.head.startswith((b"PAR1", b"PARE")) and probe.head[4:5] < b" "
        return begins or (probe.tail.endswith(b"PAR1") and b"\0" in probe.tail[-8:])

    def open(self, path: Path, options: ReadOptions) -> Source:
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

    def align(self, sources: Sequence[Source]) -> None:
        from tensordb.formats.parquet.source import align_parquet_files

        align_parquet_files(sources)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        require("pyarrow.parquet", extra="parquet", purpose="writing Parquet")
        from tensordb.formats.parquet.sink import ParquetSink

        return ParquetSink(path, spec)
