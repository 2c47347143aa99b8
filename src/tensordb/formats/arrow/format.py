"""Arrow and Feather files, and the folders that Hugging Face saves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.extras import require
from tensordb.formats.arrow import messages, saved_datasets
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format
from tensordb.io import storage
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.formats.arrow.source import ArrowFile
    from tensordb.formats.base.own_shards import OwnFile
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source

FILE_SUFFIXES = (".feather", ".ipc")
"""An output with any other name is written as a stream."""


class Arrow(Format):
    name, title = "arrow", "Arrow"
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")
    named_only = True  # One that lies beside another dataset is more likely its cache.
    write_options = Sharding

    def detect(self, probe: Probe) -> bool:
        if probe.head.startswith(messages.FILE_MAGIC):
            return True
        # A raw tensor may begin with -1 as well, and streams before Arrow 0.15 have no marker.
        is_named = probe.path.suffix.lower() in self.suffixes
        is_marked = probe.head.startswith(messages.MARKER)
        return (is_named and is_marked) or (
            (is_named or is_marked) and messages.starts_with_schema(probe.head)
        )

    def open(self, path: Path, options: ReadOptions) -> Source:
        return _open_file(path, path)

    def open_parts(self, folder: Probe, options: ReadOptions) -> Sequence[Source]:
        return [_open_file(shard, folder.path) for shard in saved_datasets.shards_of(folder.path)]

    def align(self, sources: Sequence[Source]) -> None:
        from tensordb.formats.base.arrow.source import align_files

        align_files(sources)

    def owned_files(self, path: Path) -> Iterable[Path]:
        """A shard of a folder that Hugging Face saved is only a part of that dataset."""
        is_part = saved_datasets.is_saved_dataset(path.parent) and "-of-" in path.name
        return [path] if storage.is_file(path) and not is_part else ()

    def needs_row_count(self, options: Sharding) -> bool:
        return options.shards is not None

    def sink(self, path: Path, spec: OutputSpec, options: Sharding) -> Sink:
        require("pyarrow", extra="parquet", purpose="writing Arrow")
        from tensordb.formats.arrow.sink import ArrowSink

        return ArrowSink(path, spec, self, options.shards)

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.base.own_shards import own_shards

        return own_shards(path, self._own_file)

    def _own_file(self, path: Path) -> OwnFile | None:
        from tensordb.formats.history import cannot_rewrite

        probe = Probe(path)
        own = _open_file(path, path).as_own_file() if self.detect(probe) else None
        is_file = probe.head.startswith(messages.FILE_MAGIC)
        if own and is_file != (path.suffix.lower() in FILE_SUFFIXES):
            kind, suffix = ("a Feather file", ".feather") if is_file else ("a stream", ".arrow")
            raise cannot_rewrite(f"it is {kind}, and its name does not end in {suffix}", path)
        return own


def _open_file(path: Path, dataset: Path) -> ArrowFile:
    require("pyarrow", extra="parquet", purpose="reading Arrow")
    from tensordb.formats.arrow.source import ArrowFile

    return ArrowFile(path, dataset)
