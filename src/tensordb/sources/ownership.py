"""Which files can be shown to make up one dataset, so that any output may replace them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from tensordb.formats.bin.owned import export_files
from tensordb.formats.lmdb.owned import database_files
from tensordb.formats.mindrecord.owned import is_one_of_several_shards
from tensordb.formats.registry import format_named
from tensordb.io.probe import Probe
from tensordb.sources.discovery import detect_format

# Model weights are .bin files too, and a photograph is a picture.
_NEVER_ONE_FILE = ("bin", "images")
# Many a note or settings file would pass for these.
_TEXT = ("csv", "jsonl")


def dataset_files(path: Path, new_format: str) -> Iterable[str | Path]:
    """The files of the one LMDB, export or single-file dataset at `path`, if there is one."""
    if path.is_dir():
        return [*database_files(path), *export_files(path)]
    return [path] if path.is_file() and _is_dataset_file(path, new_format) else []


def _is_dataset_file(path: Path, new_format: str) -> bool:
    probe = Probe(path)
    if not probe.size:
        return True  # As mktemp leaves it, or a text format with no rows.
    format = detect_format(probe)
    if format is None or format.name in _NEVER_ONE_FILE:
        return False
    if format.name in _TEXT:
        return format.name == new_format or format == format_named(path)
    return format.name != "mindrecord" or not is_one_of_several_shards(path)
