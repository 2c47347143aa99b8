"""JSON documents: a list of rows, or a map from names to rows."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format
from tensordb.io.text_files import has_json_lines, head_text, suffix_of

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe

_START_OF_ROWS = re.compile(r'\s*(\[\s*)?\{\s*"')


class Json(Format):
    name, title = "json", "JSON"
    guesses = is_text = named_only = True

    def detect(self, probe: Probe) -> bool:
        text = head_text(probe) or ""
        if suffix_of(probe.path) == ".json":
            return text.lstrip()[:1] in ("[", "{")
        return probe.path.suffix != ".ipynb" and _START_OF_ROWS.match(text) is not None

    def names_rows(self, probe: Probe) -> bool:
        """A map on one line is also one row of JSON Lines, but not in a file that is named so."""
        is_lines = suffix_of(probe.path) in (".jsonl", ".ndjson")
        return not is_lines and self.detect(probe) and not has_json_lines(head_text(probe) or "")

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.json.source import JsonSource

        return JsonSource(path, options)
