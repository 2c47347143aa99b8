"""The rows' keys in a comparison: pairing rows by them, and seeing that they differ."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.errors import SchemaError, UsageError
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source
from tensordb.reports.diff.matching import (
    EXTENSION,
    FOLDERS,
    OUTPUT_NUMBER,
    Matching,
    strictest_matching,
    without,
)
from tensordb.sources.joining import replace_in_keys

_KEYS_THAT_SET_THE_RULE = 4096


@dataclass(frozen=True)
class Partners:
    """Rows of A and of B. The first `paired` of each are partners; the others have none."""

    a: Indices
    b: Indices
    paired: int


def pair_keys(a: Source, b: Source, replacements: Sequence[str], chosen: slice | None) -> Partners:
    """Pair the `chosen` rows of A, or all rows of both."""
    keys = [replace_in_keys(_keys_of(source), replacements) for source in (a, b)]
    for source, side in zip((a, b), keys, strict=True):
        _require_distinct(source, side)
    ours, theirs = strictest_matching(*keys).names(*keys)
    row_in_b = {key: row for row, key in enumerate(theirs)}
    rows = np.arange(len(ours))[chosen or slice(None)]
    partners = np.array([row_in_b.get(ours[row], -1) for row in rows.tolist()], np.int64)
    found = partners >= 0
    lone_in_b = np.setdiff1d(np.arange(0 if chosen else len(theirs)), partners)
    return Partners(
        np.r_[rows[found], rows[~found]], np.r_[partners[found], lone_in_b], int(found.sum())
    )


def key_comparison(a: Source, b: Source) -> Matching | None:
    """How to compare the keys of rows that pair in order, or None if a side has no real names."""
    if not (a.has_keys and b.has_keys):
        return None
    # Against another folder of numbered files, a number is a name, and shows a missing file.
    if all(map(_are_numbered_files, (a, b))) or not any(map(_are_row_numbers, (a, b))):
        firsts = (list(islice(_each_key(side), _KEYS_THAT_SET_THE_RULE)) for side in (a, b))
        return strictest_matching(*firsts)
    return None


def _are_row_numbers(source: Source) -> bool:
    """Whether the keys only count the rows, from 0 or from 1."""
    offsets = set()
    for row, key in enumerate(_each_key(source)):
        number = _number_in(key)
        offsets.add(None if number is None else number - row)
        if offsets not in ({0}, {1}):
            return False
    return True


def _are_numbered_files(source: Source) -> bool:
    return all(key.endswith(".bin") and _number_in(key) is not None for key in _each_key(source))


def _number_in(key: str) -> int | None:
    [name] = without((FOLDERS, EXTENSION, f"{OUTPUT_NUMBER}$"), [key])
    return int(name) if name.isdecimal() and len(name) < 20 else None


def _each_key(source: Source) -> Iterator[str]:
    for batch in read_in_runs(source, ()):
        assert batch.row_keys is not None
        yield from batch.row_keys.tolist()


def _keys_of(source: Source) -> list[str]:
    if not source.has_keys:
        raise UsageError(
            "its rows have no keys to join by",
            place=source.path,
            hint="Give it a text column named key, or leave out --join key",
        )
    return list(_each_key(source))


def _require_distinct(source: Source, keys: Sequence[str]) -> None:
    rows: dict[str, int] = {}
    for row, key in enumerate(keys):
        if rows.setdefault(key, row) != row:
            raise SchemaError(
                f"row {rows[key]} has the key {key!r} too, so its partner cannot be told",
                place=source.locate(row),
                hint="Give each row a key of its own, or leave out --join key",
            )
