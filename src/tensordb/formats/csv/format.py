"""CSV, TSV and their kin, as people save them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import Options
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Csv(Format):
    name, title = "csv", "CSV"
    suffixes = (".csv", ".tsv")
    aliases = {"tsv": "tsv"}  # noqa: RUF012
    has_dialects = guesses = gzips = is_text = True
    compressions = (".gz", ".zst")
    beside_data, empty_file = "metadata", "shard"  # By itself, a file needs its header.

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.csv.detection import detect

        return detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.csv.source import CsvSource

        return CsvSource(path, options)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        from tensordb.formats.csv.sink import CsvSink

        return CsvSink(path, spec)
