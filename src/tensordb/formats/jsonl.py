"""JSON Lines: one object a line."""

from __future__ import annotations

import re

from tensordb.formats.probe import Probe
from tensordb.formats.text_files import head_text, is_binary, suffix_of


def detect(probe: Probe) -> bool:
    text = head_text(probe)
    if text is None or is_binary(text):
        return False
    return suffix_of(probe.path) in (".jsonl", ".ndjson") or bool(re.match(r'\s*\{ *"', text))
