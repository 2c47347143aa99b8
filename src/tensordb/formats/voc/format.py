"""PASCAL VOC: an XML file for each picture."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Voc(Format):
    name, title = "voc", "VOC"
    main_column = "image"
    sorts_classes = named_only = True

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.voc.source import detect

        return detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.voc.source import open_voc

        return open_voc(path)
