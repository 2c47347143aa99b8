"""Raw `.bin` tensors, one folder an input, as Ascend 310 runners read them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tensordb.core.source import ReadOptions, Source
from tensordb.formats import manifest
from tensordb.formats.bin.export import open_export
from tensordb.formats.bin.folder import is_bin_name
from tensordb.formats.bin.plain import PlainFiles, bin_folders_in, open_plain
from tensordb.formats.bin.sink import BinSink
from tensordb.io.probe import Probe

SINK = BinSink


def detect(probe: Probe) -> bool:
    if not probe.is_dir:
        return is_bin_name(probe.path.name)
    return (probe.path / manifest.FILE_NAME).exists() or bool(bin_folders_in(probe))


def open_source(path: Path, options: ReadOptions) -> Source:
    if (path / manifest.FILE_NAME).exists():
        return open_export(path, options)
    return open_plain(path, options)


def open_files(paths: Sequence[Path], options: ReadOptions) -> Source:
    return PlainFiles.of_files(paths, options.schema)
