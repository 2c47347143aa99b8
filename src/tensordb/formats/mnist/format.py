"""MNIST and its look-alikes: an IDX file of pictures and one of labels, compressed or not."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Mnist(Format):
    name, title = "mnist", "MNIST"
    in_sets = True

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.mnist.source import detect

        return detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.mnist.source import open_source

        return open_source(path)
