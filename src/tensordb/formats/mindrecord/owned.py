"""Which files are the MindRecord set that an output of a given name would replace."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordb.core.errors import TensorDBError
from tensordb.formats.mindrecord.detection import detect, holds_index, index_of
from tensordb.formats.mindrecord.header import read_header
from tensordb.formats.mindrecord.shards import member_paths, numbered, shard_names
from tensordb.io.probe import Probe


def files_in_the_way(path: Path, new_names: Sequence[str]) -> list[Path]:
    """What has one of the new names, and the older set of this name with any number of shards."""
    data = [path, *_older_shards(path), *map(path.with_name, new_names)]
    return list(filter(os.path.lexists, dict.fromkeys([*data, *map(index_of, data)])))


def set_files(path: Path, new_names: Sequence[str]) -> Iterator[Path]:
    """The files of the older set, and indexes that have lost their data."""
    for shard in (path, *_older_shards(path)):
        if shard.is_file() and detect(Probe(shard)):
            yield index_of(shard)
            if shard != path:
                yield shard
    for index in map(index_of, [*_older_shards(path), *map(path.with_name, new_names)]):
        if index.is_file() and holds_index(Probe(index)):
            yield index


def is_one_of_several_shards(path: Path) -> bool:
    return len(_members(path)) > 1


def _older_shards(path: Path) -> list[Path]:
    """Judged by the headers, as `train2024` beside `train` may well be a dataset of its own."""
    shards: dict[Path, None] = {}
    for candidate in numbered(path.parent, path.name):
        if candidate not in shards:
            members = _members(candidate)
            if [member.name for member in members] == shard_names(path.name, len(members)):
                shards.update(dict.fromkeys(members))
    return list(shards)


def _members(shard: Path) -> list[Path]:
    try:
        return member_paths(shard, read_header(shard))
    except (TensorDBError, OSError):
        return [shard]
