"""Text with one row on each line: plain text, or names with their labels."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.base.unrecognised import near_miss
from tensordb.formats.contract import Format
from tensordb.io.text_files import head_text, is_binary, suffix_of

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Lines(Format):
    name, title = "lines", "text"
    has_dialects = is_text = named_only = True

    def detect(self, probe: Probe) -> bool:
        text = head_text(probe) if suffix_of(probe.path) == ".txt" else None
        return text is not None and not is_binary(text) and not near_miss(probe.head)

    def names_rows(self, probe: Probe) -> bool:
        from tensordb.formats.lines.source import holds_labels

        return holds_labels(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.lines.source import open_lines

        return open_lines(path, options)
