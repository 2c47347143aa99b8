"""A model's outputs: a folder of ``<stem>_<k>.bin`` files, and a manifest of their layouts."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import Options
from tensordb.core.schema import NUMERIC_DTYPES
from tensordb.formats.base.result_records import (
    INPUT_ROWS,
    RESULTS_FORMAT,
    has_record,
    record_if_intact,
)
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Results(Format):
    name, title = RESULTS_FORMAT, "model results"
    has_manifest = holds_results = file_per_column = True
    dtypes = NUMERIC_DTYPES
    hidden_columns = (INPUT_ROWS.name,)

    def detect(self, probe: Probe) -> bool:
        return probe.is_dir and has_record(probe.path)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.results.source import ResultsSource

        return ResultsSource(path, options.checksums)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        from tensordb.formats.results.sink import ResultsSink

        return ResultsSink(path, spec)

    def owned_files(self, path: Path) -> Iterable[str | Path]:
        record = record_if_intact(path)
        return () if record is None else [path, *record.files(path)]
