"""A folder with one `.npy` file a picture, staged and guarded as any other output is."""

from __future__ import annotations

import os
import time
from pathlib import Path

import numpy as np

from tensordb.codecs import npy
from tensordb.converters import guards
from tensordb.converters.meter import OnProgress
from tensordb.converters.report import Report
from tensordb.converters.staging import Staging
from tensordb.core.arrays import raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.sink import Content, Part, Progress, Sink, Stage, State, WriteOptions, Writer
from tensordb.core.source import Source
from tensordb.formats.naming import stem_of


def write_array_folder(
    source: Source, path: Path, overwrite: bool, progress: OnProgress | None
) -> Report:
    """Write a source of one numeric column, whose keys have plain and distinct stems."""
    began = time.perf_counter()
    path = Path(os.path.abspath(path)) if path.name in ("", "..") else path
    sink = _ArrayFolder(path, Content(source.schema, len(source), True), WriteOptions())
    staging = Staging(path, path.parent)
    with guards.writing(path):
        guards.check_not_a_source(sink, source)
        guards.check_replaceable(sink, overwrite)
        with staging.claimed():
            try:
                staging.begin({})
                writer = sink.open_part(staging.stage, sink.plan()[0], None)
                for row in range(len(source)):
                    writer.write(source.read(np.array([row]), source.schema.names))
                    if progress:
                        progress(row + 1, len(source))
                staging.publish(guards.check_replaceable(sink, overwrite), [path.name], sync=False)
            finally:
                if not staging.is_publishing:
                    staging.remove()
    rows, size = len(source), writer.finish()["bytes"]
    return Report(
        path, "npy", source.schema, "written", rows, rows, size, time.perf_counter() - began
    )


class _ArrayFolder(Sink):
    def owns(self, path: Path) -> bool:
        return path.is_dir() and all(f.suffix == ".npy" and f.is_file() for f in path.iterdir())

    def open_part(self, stage: Stage, part: Part, saved: Progress | None) -> Writer:
        return _ArrayWriter(stage.out / self.path.name)


class _ArrayWriter(Writer):
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder, self._bytes = folder, 0

    def write(self, encoded: Batch) -> None:
        assert encoded.row_keys is not None
        [arrays] = encoded.columns.values()
        for key, array in zip(encoded.row_keys, arrays, strict=True):
            with (self._folder / f"{stem_of(key)}.npy").open("xb") as file:
                self._bytes += file.write(npy.write_header(array.dtype, array.shape))
                self._bytes += file.write(raw_bytes(array).data)

    def finish(self) -> State:
        return {"bytes": self._bytes}

    def close(self) -> None:
        """No file stays open between writes."""
