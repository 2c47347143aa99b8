"""LMDB databases: a folder with a `data.mdb`, one file, or a folder of shards."""

from __future__ import annotations

from pathlib import Path

from tensordb.core.source import ReadOptions, Source
from tensordb.formats import manifest
from tensordb.formats.lmdb.pages import DATA_FILE, has_magic
from tensordb.formats.lmdb.sink import LmdbSink
from tensordb.io.probe import Probe

SINK = LmdbSink


def detect(probe: Probe) -> bool:
    if probe.is_dir:
        return (probe.path / DATA_FILE).is_file() or _is_shard_set(probe.path)
    return has_magic(probe.head)


def open_source(path: Path, options: ReadOptions) -> Source:
    from tensordb.formats.lmdb.dialects.registry import open_database
    from tensordb.formats.lmdb.shards import ShardSet

    return ShardSet(path, options) if _is_shard_set(path) else open_database(path, options)


def _is_shard_set(path: Path) -> bool:
    described = manifest.peek_manifest(path / manifest.FILE_NAME)
    return described.get("format") == "lmdb" and not (path / DATA_FILE).exists()
