"""Telling whether two runs are the same job."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from tensordb.converters.output import option_files
from tensordb.engine.recipe import Recipe
from tensordb.io import storage

_SAMPLED_FILES = 16
_SAMPLED_BYTES = 1 << 16
# Version 1 hashed these even where they were not given. Later options count only when given,
# so that adding one does not change the fingerprint of a job that has already run.
_VERSION_1_DEFAULTS: dict[str, Any] = {
    "shards": None,
    "key_format": None,
    "compact": False,
    "batch_size": None,
    "last_batch": None,
    "names": {},
    "first_index": None,
    "folders": {},
    "npy": {},
    "expect": (),
}


@dataclass(frozen=True)
class Identity:
    options: str
    """A hash of everything that the user chose."""
    contents: str
    """A hash of the sources' sizes and of samples of their bytes, which survives a copy."""
    times: str
    """A hash of when the sources were changed, which notices what samples would miss."""
    newest: int

    @property
    def fingerprint(self) -> str:
        """What an output stores: it holds no time and no path."""
        return self.options + self.contents

    def has_sources_of(self, other: Identity) -> bool:
        return (self.contents, self.times) == (other.contents, other.times)


def identify(
    recipe: Recipe, format: str, dialect: str | None, given: Mapping[str, Any]
) -> Identity:
    files = option_files(given)
    options = {**_VERSION_1_DEFAULTS, **given, **dict.fromkeys(files, True), "dialect": dialect}
    chosen = [format, options, recipe.cache_key()]
    contents, times, newest = hashlib.sha256(b"%d" % len(recipe.source)), hashlib.sha256(), 0
    for number, path in enumerate(chain(files.values(), recipe.fingerprint_files())):
        with suppress(OSError):  # A file that is gone is a bad row, for the job to meet.
            status = storage.status(path)
            contents.update(b" %d" % status.size)
            times.update(b" %d %s" % (status.modified_ns, os.fsencode(path.name)))
            times.update(status.version.encode())
            newest = max(newest, status.modified_ns)
            if number < _SAMPLED_FILES:
                contents.update(_sample(path, status.size))
    described = fingerprint_of(chosen)[:16]
    return Identity(described, contents.hexdigest()[:16], times.hexdigest(), newest)


def fingerprint_of(values: Any) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _sample(path: Path, size: int) -> bytes:
    with storage.open_file(path) as file:
        starts = {0, size // 2, max(size - _SAMPLED_BYTES, 0)}
        return b"".join(file.read(start, _SAMPLED_BYTES) for start in sorted(starts))
