"""CSV and TSV."""

from __future__ import annotations

from tensordb.formats.probe import Probe
from tensordb.formats.text_files import head_text, is_binary, suffix_of


def detect(probe: Probe) -> bool:
    text = head_text(probe)
    return text is not None and not is_binary(text) and suffix_of(probe.path) in (".csv", ".tsv")
