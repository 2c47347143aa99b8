"""CIFAR-10 and CIFAR-100, in the binary version and the Python one. Neither has a magic number."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Cifar(Format):
    name, title = "cifar", "CIFAR"
    has_dialects = True

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.cifar.source import detect

        return detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.cifar.source import open_source

        return open_source(path, options)
