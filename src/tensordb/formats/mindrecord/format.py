"""MindSpore's MindRecord: shards of paged records, each with an SQLite index beside it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import Choice, Options, Switch
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format
from tensordb.formats.mindrecord.detection import INDEX_SUFFIX, detect, is_index
from tensordb.io import storage
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source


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
        """A set also goes by the name that it was written under, which no shard has."""
        firsts = (Path(f"{path}{'0' * digits}") for digits in range(1, 6))
        return next(
            (file for file in firsts if storage.is_file(file) and detect(Probe(file))), None
        )

    def sink(self, path: Path, spec: OutputSpec, options: Sharding) -> Sink:
        from tensordb.formats.mindrecord.sink import MindRecordSink

        return MindRecordSink(path, spec, options)

    def needs_row_count(self, options: Sharding) -> bool:
        return options.shards is not None

    def owned_files(self, path: Path) -> Iterable[Path]:
        from tensordb.formats.mindrecord.owned import is_one_of_several_shards

        return () if path.is_dir() or is_one_of_several_shards(path) else [path]

    def shards(self, path: Path) -> list[Path]:
        from tensordb.formats.mindrecord.shards import numbered, siblings_of

        if storage.is_dir(path):
            return []
        siblings = siblings_of(path) or numbered(path.parent, path.name)
        return siblings if any(detect(Probe(file)) for file in siblings) else []

    def repair(self, source: Source) -> list[Path]:
        from tensordb.formats.mindrecord.repair import repair

        return repair(source)
