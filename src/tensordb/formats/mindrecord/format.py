"""MindSpore's MindRecord: shards of paged records, each with an SQLite index beside it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensordb.formats.mindrecord.detection import detect, is_index
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.core.source import ReadOptions, Source

__all__ = ["detect", "is_index", "open_source", "repair_index"]


def open_source(path: Path, options: ReadOptions) -> Source:
    if is_index(Probe(path)):
        path = path.with_suffix("")
    if options.engine == "mindspore":
        from tensordb.formats.mindrecord.engine import MindSporeSource

        return MindSporeSource(path, options.only_shards)
    from tensordb.formats.mindrecord.source import MindRecordSource

    return MindRecordSource(path, options.only_shards)


def repair_index(source: Source) -> list[Path]:
    """Make MindSpore open a set again, and return the files that had to change."""
    from tensordb.formats.mindrecord.repair import repair

    return repair(source)


def __getattr__(name: str) -> Any:
    """Import the writer only for those who ask for `SINK`."""
    if name != "SINK":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tensordb.formats.mindrecord.sink import MindRecordSink

    return MindRecordSink
