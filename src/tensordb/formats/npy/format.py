"""NumPy's `.npy`: one array whose first axis is the rows, or a folder of one file a row."""

from __future__ import annotations

from pathlib import Path

from tensordb.codecs import npy
from tensordb.core.errors import UsageError, located
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.npy.folder_sink import SampleFolderSink
from tensordb.formats.npy.samples import SampleFolder, holds_samples, refuse_separate_datasets
from tensordb.formats.npy.sink import NpySink
from tensordb.formats.npy.source import ArrayFile, mention_trailing_data, schema_of
from tensordb.io.probe import Probe

SINK = NpySink
DIALECT_SINKS = {"folder": SampleFolderSink}


def detect(probe: Probe) -> bool:
    return holds_samples(probe) if probe.is_dir else probe.head.startswith(npy.MAGIC)


def open_source(path: Path, options: ReadOptions) -> Source:
    if options.dialect not in (None, *DIALECT_SINKS):
        raise UsageError(f"npy has no dialect {options.dialect!r}", hint="Write --from npy")
    if path.is_dir():
        if options.dialect is None:
            refuse_separate_datasets(path)
        return SampleFolder(path)
    with path.open("rb") as file, located(path):
        header = npy.read_header(file)
    source = ArrayFile(
        path, schema_of("data", header, path, options.wanted or options.chosen), header
    )
    if path.stat().st_size > header.file_size:
        mention_trailing_data(path)
    return source
