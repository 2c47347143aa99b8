"""MindSpore's MindRecord: shards of paged records, each with an SQLite index beside it.

It has no magic number, and has to be recognised even when it is damaged or encrypted.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import Choice, Options, Switch
from tensordb.core.wording import worded
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format
from tensordb.io import storage
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source

INDEX_SUFFIX = ".db"

_USUAL_NAME = re.compile(r"\.(mindrecords?|mr)[0-9]*$", re.IGNORECASE)
_HEADER_KEY = re.compile(rb'"(header_size|shard_addresses|blob_fields|row_group_ids)"')
_ENCRYPTED = re.compile(rb"\0{4}([A-Z0-9]{3}-[A-Z]{3})ENCRYPT\Z")
_HEADER_SIZES = [1 << power for power in range(14, 28)]


class MindRecordReading(Options):
    only_shards = Switch("Read just the named MindRecord shards.")
    engine = Choice("What reads MindRecord. [default: native]", ("native", "mindspore"), "native")


class MindRecord(Format):
    name, title = "mindrecord", "MindRecord"
    suffixes = (".mindrecord", ".mindrecords", ".mr")
    in_sets = True
    companion_endings = (INDEX_SUFFIX,)
    read_options, write_options = MindRecordReading, Sharding
    one_shard_options = {"only_shards": True}  # noqa: RUF012

    def detect(self, probe: Probe) -> bool:
        return detect(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        own = MindRecordReading(**options.own)
        if is_index(Probe(path)):
            path = path.with_suffix("")
        if own.engine == "mindspore":
            from tensordb.formats.mindrecord.engine import MindSporeSource

            return MindSporeSource(path, own.only_shards)
        from tensordb.formats.mindrecord.source import MindRecordSource

        return MindRecordSource(path, own.only_shards)

    def main_file(self, companion: Path) -> Path | None:
        data = companion.with_suffix("")
        return data if storage.is_file(data) else None

    def find(self, path: Path) -> Path | None:
        """Find the first shard of a set from the name that it was written under."""
        firsts = (Path(f"{path}{'0' * digits}") for digits in range(1, 6))
        found = (file for file in firsts if storage.is_file(file) and detect(Probe(file)))
        return next(found, None)

    def sink(self, path: Path, spec: OutputSpec, options: Sharding) -> Sink:
        from tensordb.formats.mindrecord.sink import MindRecordSink

        return MindRecordSink(path, spec, options)

    def needs_row_count(self, options: Sharding) -> bool:
        return options.shards is not None

    def owned_files(self, path: Path) -> Iterable[Path]:
        from tensordb.formats.mindrecord.shards import listed_shards

        return () if storage.is_dir(path) or len(listed_shards(path)) > 1 else [path]

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def stored_dtype(self, dtype: str) -> str:
        from tensordb.formats.mindrecord.widening import stored_dtype

        return stored_dtype(dtype)

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.mindrecord.source import own_set

        if not storage.exists(path):
            first = self.find(path)
            return own_set(first, path) if first else None
        if is_index(Probe(path)):
            path = path.with_suffix("")
        return own_set(path) if detect(Probe(path)) and not encryption_of(Probe(path)) else None

    def shards(self, path: Path) -> list[Path]:
        from tensordb.formats.mindrecord.shards import numbered, siblings_of

        if storage.is_dir(path):
            return []
        siblings = siblings_of(path) or numbered(path.parent, path.name)
        return siblings if any(detect(Probe(file)) for file in siblings) else []

    def repair(self, source: Source) -> list[Path]:
        from tensordb.formats.mindrecord.repair import repair

        return repair(source)


def detect(probe: Probe) -> bool:
    if probe.is_dir or not probe.size:
        return False
    if probe.head[4:9] == b"\0\0\0\0{":
        return bool(_HEADER_KEY.search(probe.head) or _USUAL_NAME.search(probe.path.name))
    return _is_unfinished(probe) or encryption_of(probe) is not None or holds_index(probe)


def is_index(probe: Probe) -> bool:
    """Whether this is the ``NAME.db`` of a MindRecord ``NAME`` beside it."""
    if probe.is_dir or probe.path.suffix != INDEX_SUFFIX:
        return False
    data = probe.path.with_suffix("")
    return storage.is_file(data) and (holds_index(probe) or detect(Probe(data)))


def holds_index(probe: Probe) -> bool:
    return probe.head.startswith(b"SQLite format 3\0") and b"SHARD_NAME" in probe.head


def index_of(path: Path) -> Path:
    return path.with_name(path.name + INDEX_SUFFIX)


def encryption_of(probe: Probe) -> str | None:
    """The cipher that an encrypted file names, such as ``AES-GCM``."""
    found = _ENCRYPTED.search(probe.tail)
    return found[1].decode() if found else None


def repair_command() -> str:
    return worded("tensordb verify --repair-index", "tensordb.verify(path, repair_index=True)")


def convert_command() -> str:
    return worded("tensordb convert", "tensordb.write()")


def _is_unfinished(probe: Probe) -> bool:
    """Whether zeros lead up to a first record, as they do until the header is written."""
    if _USUAL_NAME.search(probe.path.name):
        return probe.size <= 8 or not any(probe.head[:8])
    # Raw arrays, such as masks, begin with zeros too.
    if probe.path.suffix.lower() == ".bin" or probe.head[: _HEADER_SIZES[0]].strip(b"\0"):
        return False
    for offset in _HEADER_SIZES:
        if length := int.from_bytes(probe.read(offset, 8), "little"):
            return offset + 8 + length <= probe.size
    return False
