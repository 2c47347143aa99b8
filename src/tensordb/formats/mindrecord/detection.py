"""Knowing a MindRecord, which has no magic number, also when it is damaged or encrypted."""

from __future__ import annotations

import re
from pathlib import Path

from tensordb.io.probe import Probe

INDEX_SUFFIX = ".db"

_USUAL_NAME = re.compile(r"\.(mindrecords?|mr)[0-9]*$", re.IGNORECASE)
_HEADER_KEY = re.compile(rb'"(header_size|shard_addresses|blob_fields|row_group_ids)"')
_ENCRYPTED = re.compile(rb"\0{4}([A-Z0-9]{3}-[A-Z]{3})ENCRYPT\Z")
_HEADER_SIZES = [1 << power for power in range(14, 28)]


def detect(probe: Probe) -> bool:
    if probe.is_dir or not probe.size:
        return False
    if probe.head[4:9] == b"\0\0\0\0{":
        return bool(_HEADER_KEY.search(probe.head)) or has_usual_name(probe.path)
    return _is_unfinished(probe) or encryption_of(probe) is not None or holds_index(probe)


def is_index(probe: Probe) -> bool:
    """Whether this is the ``NAME.db`` of a MindRecord ``NAME`` beside it."""
    if probe.is_dir or probe.path.suffix != INDEX_SUFFIX:
        return False
    data = probe.path.with_suffix("")
    return data.is_file() and (holds_index(probe) or detect(Probe(data)))


def holds_index(probe: Probe) -> bool:
    return probe.head.startswith(b"SQLite format 3\0") and b"SHARD_NAME" in probe.head


def index_of(path: Path) -> Path:
    return path.with_name(path.name + INDEX_SUFFIX)


def has_usual_name(path: Path) -> bool:
    return bool(_USUAL_NAME.search(path.name))


def encryption_of(probe: Probe) -> str | None:
    """The cipher that an encrypted file names, such as ``AES-GCM``."""
    found = _ENCRYPTED.search(probe.tail)
    return found[1].decode() if found else None


def _is_unfinished(probe: Probe) -> bool:
    """The header is written last, so until then zeros lead up to the first record."""
    if has_usual_name(probe.path):
        return probe.size <= 8 or not any(probe.head[:8])
    # Raw arrays, such as masks, begin with zeros too.
    if probe.path.suffix.lower() == ".bin" or probe.head[: _HEADER_SIZES[0]].strip(b"\0"):
        return False
    for offset in _HEADER_SIZES:
        if length := int.from_bytes(probe.read(offset, 8), "little"):
            return offset + 8 + length <= probe.size
    return False
