"""Finding one of tensordb's own outputs that is a file, or a set of numbered files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tensordb.formats.base.views import Concatenation
from tensordb.formats.history import OwnOutput, cannot_rewrite, require_free_name
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.numbered_shards import complete_set, output_of_shard, shards_beside


class OwnFile(NamedTuple):
    source: Source
    shards: object
    """The number of shards that the file says it is one of, if it says so."""


def own_shards(path: Path, open_own: Callable[[Path], OwnFile | None]) -> OwnOutput | None:
    """`open_own` is given each file, and returns None for one that tensordb did not write."""
    if storage.exists(path):
        named = open_own(path) if storage.is_file(path) else None
        if named is None:
            return None
        output = output_of_shard(path)
        # A job may have written one file under a shard's name. Without a history, the name decides.
        if output is None or (named.shards is None and named.source.history()):
            return OwnOutput(path, named.source, {"shards": None})
        require_free_name(output)
        path = output
    found = [open_own(shard) for shard in shards_beside(path)] if path.name else []
    files = list(filter(None, found))
    if not files:
        return None
    count, first = len(complete_set(path)), files[0].source
    history = first.history()
    marks = count if history else None, history, first.schema.layouts()
    if len(files) != count or any(
        (shards, source.history(), source.schema.layouts()) != marks for source, shards in files
    ):
        raise cannot_rewrite("its shards were not all written by one job of tensordb", path)
    return OwnOutput(path, Concatenation([file.source for file in files]), {"shards": count})
