"""WebDataset: tar shards in which neighbouring files of one name make a sample."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format
from tensordb.io import storage
from tensordb.io.probe import Probe, has_tar_magic

if TYPE_CHECKING:
    from tensordb.formats.base.own_shards import OwnFile
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source


class WebDataset(Format):
    name, title = "webdataset", "WebDataset"
    suffixes = (".tar",)
    named_only = True  # A tar beside another dataset is more likely its download than its equal.
    write_options = Sharding

    def detect(self, probe: Probe) -> bool:
        from tensordb.io.archives.paths import has_archive_name

        if probe.is_dir:
            may_be_one = any(has_archive_name(entry.name) for entry in probe.entries)
        else:
            may_be_one = has_archive_name(probe.path) or has_tar_magic(probe.unzipped_head)
        if not may_be_one:
            return False
        from tensordb.formats.webdataset.detection import holds_shards, is_shard

        return holds_shards(probe) if probe.is_dir else is_shard(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.webdataset.source import open_shards

        return open_shards(path, options)

    def align(self, sources: Sequence[Source]) -> None:
        from tensordb.formats.webdataset.source import align

        align(sources)

    def sink(self, path: Path, spec: OutputSpec, options: Sharding) -> Sink:
        from tensordb.formats.webdataset.sink import TarSink

        return TarSink(path, spec, self, options.shards)

    def needs_row_count(self, options: Sharding) -> bool:
        return options.shards is not None

    def owned_files(self, path: Path) -> Iterable[Path]:
        """Any tar of photographs and their notes passes for a shard, so only ours is replaced."""
        if not storage.is_file(path):
            return ()
        from tensordb.formats.webdataset.sink import manifest_of

        return [path] if manifest_of(path) else ()

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.base.own_shards import own_shards

        return own_shards(path, lambda file: _own_file(file, options))


def _own_file(path: Path, options: ReadOptions) -> OwnFile | None:
    from tensordb.formats.base.own_shards import OwnFile
    from tensordb.formats.history import cannot_rewrite
    from tensordb.formats.webdataset.naming import LAST_MEMBER, MANIFEST
    from tensordb.formats.webdataset.sink import manifest_of
    from tensordb.formats.webdataset.source import Shard

    probe = Probe(path)
    if not probe.unzipped_head.startswith(MANIFEST + b"\0"):
        return None
    if probe.is_gzip:
        raise cannot_rewrite("another program has compressed it", path)
    if not (manifest := manifest_of(path)):
        raise cannot_rewrite("it is cut short, or another program has added members", path)
    shard = Shard(path, options)
    if shard.index.skipped_members > len((MANIFEST, LAST_MEMBER)):
        raise cannot_rewrite("another program has added members that are in no sample", path)
    return OwnFile(shard, manifest.get("shards"))
