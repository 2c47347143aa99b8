"""HDF5 files, through h5py, which only the modules beside this one import."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.errors import TensorDBError, without_notes
from tensordb.core.extras import require
from tensordb.core.options import Options
from tensordb.formats.contract import Format
from tensordb.formats.hdf5 import superblock
from tensordb.io import storage
from tensordb.io.probe import Probe, has_tar_magic

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source


class Hdf5(Format):
    name, title = "hdf5", "HDF5"
    suffixes = (".h5", ".hdf5")
    named_only = True  # One that lies beside other data is as likely to be a model.

    def detect(self, probe: Probe) -> bool:
        if has_tar_magic(probe.head):  # A tar header would pass for a user block.
            return False
        is_named = probe.path.suffix.lower() in self.suffixes
        return superblock.find(probe, probe.size if is_named else len(probe.head)) is not None

    def open(self, path: Path, options: ReadOptions) -> Source:
        require("h5py", extra="hdf5", purpose="reading HDF5")
        from tensordb.formats.hdf5.source import open_file

        return open_file(path, options)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        require("h5py", extra="hdf5", purpose="writing HDF5")
        from tensordb.formats.hdf5.sink import Hdf5Sink

        return Hdf5Sink(path, spec)

    def owned_files(self, path: Path) -> Iterable[str | Path]:
        """Models and instruments' records are HDF5 files too, and are no old output."""
        if not storage.is_file(path):
            return ()
        try:
            require("h5py", extra="hdf5", purpose="reading HDF5")
            from tensordb.formats.hdf5.source import holds_only_rows

            with without_notes():
                return [path] if holds_only_rows(path) else ()
        except TensorDBError:
            return ()

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        if not (storage.is_file(path) and self.detect(Probe(path))):
            return None
        require("h5py", extra="hdf5", purpose="reading HDF5")
        from tensordb.formats.hdf5.source import own_file

        return own_file(path)
