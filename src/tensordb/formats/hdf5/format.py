"""HDF5 files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Hdf5(Format):
    name = "hdf5"

    def detect(self, probe: Probe) -> bool:
        return False

    def open(self, path: Path, options: ReadOptions) -> Source:
        raise NotImplementedError
