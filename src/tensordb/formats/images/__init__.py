"""Pictures: one file, a flat folder, class subfolders, or a list file."""

from __future__ import annotations

from tensordb.codecs import pictures
from tensordb.formats.probe import Probe


def detect(probe: Probe) -> bool:
    if probe.is_dir:
        extensions = (entry.name.rpartition(".")[2].lower() for entry in probe.entries)
        return any(extension in pictures.EXTENSIONS for extension in extensions)
    return pictures.sniff(probe.head) is not None
