"""Writing a folder with one `.npy` file a row: ``--to npy:folder``."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tensordb.codecs import npy
from tensordb.core.arrays import raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.errors import OutputError, SchemaError
from tensordb.core.schema import Column
from tensordb.core.wording import option
from tensordb.formats.base.naming import FileNames
from tensordb.formats.base.sink_checks import required_values
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, State, Writer
from tensordb.io.files import require_all_kept


class SampleFolderSink(Sink):
    """Files are named by the stems of the rows' keys, or by number where there are none."""

    synced = False

    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        columns = spec.schema.without(["key"] if spec.has_keys else [])
        if len(columns) != 1 or not columns[0].numeric:
            raise SchemaError(
                f"a folder of .npy files holds one numeric column, not {columns}",
                place=path,
                hint=f"Choose one with {option('-c')}",
            )
        self._column = columns[0]
        self._names = FileNames("{stem}.npy" if spec.has_keys else "{index:07d}.npy", "")
        self.reads_back = not spec.has_keys  # Files are read in the order of their names.
        self.replaces_namesakes = spec.has_keys

    def owned_files(self) -> Iterator[str]:
        return self._names.numbered_files(self.path)

    def planned_files(self, keys: Iterable[str | None]) -> Iterator[Path]:
        return (self.path / self._names.names([0], [key or ""])[0] for key in keys)

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        return _SampleWriter(stage.out / self.path.name, self._column, self._names)

    def check_staged(self, stage: Stage, parts: Sequence[Checkpoint]) -> None:
        require_all_kept(stage.out / self.path.name, parts[0].rows, parts[0].state["bytes"])


class _SampleWriter(Writer):
    def __init__(self, folder: Path, column: Column, names: FileNames) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self._folder, self._column, self._names = folder, column, names
        self._written = self._bytes = 0

    def write(self, encoded: Batch) -> None:
        keys = None if encoded.row_keys is None else encoded.row_keys.tolist()
        names = self._names.names(range(self._written, self._written + len(encoded)), keys)
        values = required_values(encoded, self._column, "a .npy file")
        for index, (name, array) in enumerate(zip(names, map(np.asarray, values), strict=True)):
            try:
                with (self._folder / name).open("xb") as file:
                    file.write(npy.write_header(array.dtype, array.shape))
                    file.write(raw_bytes(array).data)
                    self._bytes += file.tell()
            except FileExistsError:
                raise OutputError(
                    f"an earlier row is also called {name}",
                    place=encoded.place_of(index),
                    hint="Write .npz, LMDB or .bin instead, which do not name rows by their keys",
                ) from None
        self._written += len(encoded)

    def finish(self) -> State:
        return {"bytes": self._bytes}
