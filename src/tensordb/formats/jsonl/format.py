"""JSON Lines: one object on each line."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import Options
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class JsonLines(Format):
    name, title = "jsonl", "JSON Lines"
    suffixes = (".jsonl", ".ndjson")
    guesses = gzips = is_text = True
    compressions = (".gz", ".zst")
    beside_data, empty_file = "metadata", "dataset"

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.jsonl.source import detect

        return detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.jsonl.source import JsonLinesSource

        return JsonLinesSource(path, options)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        from tensordb.formats.jsonl.source import JsonLinesSink

        return JsonLinesSink(path, spec)
