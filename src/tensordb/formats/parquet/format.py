"""Parquet, through pyarrow, which only the modules beside this one import."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from tensordb.core.errors import notify
from tensordb.core.extras import require
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format
from tensordb.formats.parquet import folders
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.parquet.source import ParquetSource
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source


class Parquet(Format):
    name, title = "parquet", "Parquet"
    suffixes = (".parquet", ".pq")
    write_options = Sharding

    def detect(self, probe: Probe) -> bool:
        # Text may begin with the same four letters, but then not go on with a control code.
        begins = probe.head.startswith((b"PAR1", b"PARE")) and probe.head[4:5] < b" "
        return begins or (probe.tail.endswith(b"PAR1") and b"\0" in probe.tail[-8:])

    def open(self, path: Path, options: ReadOptions) -> Source:
        return _open_file(path, path, options, ())

    def open_parts(self, folder: Probe, options: ReadOptions) -> Sequence[Source]:
        parts = folders.parts_of(folder, self.detect)
        if not parts:
            return ()
        require("pyarrow.parquet", extra="parquet", purpose="reading Parquet")
        partitions = folders.partitions_of(folder.path, parts)
        return [
            _open_file(part, folder.path, options, own)
            for part, own in zip(parts, partitions, strict=True)
        ]

    def align(self, sources: Sequence[Source]) -> None:
        from tensordb.formats.base.arrow.source import align_files

        align_files(sources)

    def needs_row_count(self, options: Sharding) -> bool:
        return options.shards is not None

    def sink(self, path: Path, spec: OutputSpec, options: Sharding) -> Sink:
        require("pyarrow.parquet", extra="parquet", purpose="writing Parquet")
        from tensordb.formats.parquet.sink import ParquetSink

        return ParquetSink(path, spec, self, options.shards)

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.base.own_shards import OwnFile, own_shards

        def own_file(file: Path) -> OwnFile | None:
            is_parquet = self.detect(Probe(file))
            return _open_file(file, file, options, ()).as_own_file() if is_parquet else None

        return own_shards(path, own_file)


def _open_file(
    path: Path, dataset: Path, options: ReadOptions, partition: folders.Partition
) -> ParquetSource:
    require("pyarrow.parquet", extra="parquet", purpose="reading Parquet")
    from tensordb.formats.parquet.source import ParquetSource

    source = ParquetSource(path, dataset, options, partition)
    name, equals, _ = path.parent.name.partition("=")
    if equals and unquote(name) not in source.schema:
        notify(
            f"{path.parent.parent}: the partition column {name!r} is in the names of folders, "
            "and is not read. To keep it, name the folder that holds all the partitions"
        )
    return source
