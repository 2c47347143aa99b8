"""Files that are named as a set: ``train-00002-of-00008.parquet`` is one of ``train.parquet``."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from tensordb.core.errors import FormatError
from tensordb.core.text import listed
from tensordb.io import storage

_ENDING = re.compile(r"(\.[^.]+)?(\.(gz|zst|zz))?$", re.IGNORECASE)


def shard_name(path: Path, number: int, count: int) -> str:
    stem, ending = _split(path)
    return f"{stem}-{number:05d}-of-{count:05d}{ending}"


def output_of_shard(shard: Path) -> Path | None:
    """The name of the set that `shard` is named as one of."""
    stem, ending = _split(shard)
    match = re.fullmatch(r"(.+)-\d{5,}-of-\d{5,}", stem, re.DOTALL)
    return shard.with_name(match[1] + ending) if match else None


def shards_beside(path: Path) -> dict[Path, int]:
    """The shards of `path` that exist, in order, each with the count that its name gives."""
    stem, ending = map(re.escape, _split(path))
    pattern, found = re.compile(rf"{stem}-\d{{5,}}-of-(\d{{5,}}){ending}"), {}
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in sorted(storage.names(path.parent)):
            if match := pattern.fullmatch(name):
                found[path.with_name(name)] = int(match[1])
    return found


def complete_set(path: Path) -> list[Path]:
    """All the shards of `path`, or none if it has none. It is an error if some are missing."""
    found = shards_beside(path) if path.name else {}
    counts = sorted(set(found.values()))
    if len(counts) > 1:
        raise FormatError(
            f"its shards are of different sets, which have {listed(map(str, counts))} shards",
            place=path,
            hint="Name one of the sets with a glob",
        )
    for count in counts:
        shards = (path.with_name(shard_name(path, number, count)) for number in range(count))
        if missing := next((shard for shard in shards if shard not in found), None):
            raise FormatError(
                f"only {len(found):,} of its {count:,} shards are there, and not {missing.name}",
                place=path,
                hint="Copy the missing shards, or name those that are there with a glob",
            )
    return list(found)


def _split(path: Path) -> tuple[str, str]:
    ending = _ENDING.search(path.name)
    assert ending is not None
    return path.name[: ending.start()], ending[0]
