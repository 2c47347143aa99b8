"""Arrow and Feather files, and the folders that Hugging Face saves."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Arrow(Format):
    name = "arrow"

    def detect(self, probe: Probe) -> bool:
        return False

    def open(self, path: Path, options: ReadOptions) -> Source:
        raise NotImplementedError
