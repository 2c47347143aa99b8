"""COCO's JSON for object detection."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format
from tensordb.io.probe import HEAD_BYTES
from tensordb.io.text_files import has_json_lines, head_text, suffix_of

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe

_LIST = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_OWN_MEMBER = re.compile(r'"(file_name|image_id|supercategory)"\s*:')


class Coco(Format):
    name, title = "coco", "COCO"
    main_column = "image"
    named_only = True

    def detect(self, probe: Probe) -> bool:
        text = (head_text(probe) or "") if suffix_of(probe.path) == ".json" else ""
        if not text.lstrip().startswith("{") or has_json_lines(text):
            return False
        # In a large file, the other lists lie beyond the part that is looked at.
        needed = 1 if len(probe.unzipped_head) == HEAD_BYTES else 2
        lists = set(_LIST.findall(text))
        return len(lists) >= needed and _OWN_MEMBER.search(text) is not None

    def names_rows(self, probe: Probe) -> bool:
        return self.detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.coco.source import open_coco

        return open_coco(path)
