"""Pairing and comparing rows by their keys, which two formats may write differently."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tensordb.codecs.pictures.kinds import EXTENSIONS
from tensordb.core.arrays import Indices
from tensordb.core.errors import SchemaError, UsageError, notify
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source
from tensordb.sources.joining import replace_in_keys

_KEYS_THAT_SET_THE_RULE = 4096
# A list, because what follows the dot in 'john.smith' or 'v1.2' is part of the name.
_FILE_TYPES = (*EXTENSIONS, "bin", "npy", "npz", "raw", "txt", "json", "xml", "wav", "flac", "mp3")
_EXTENSION = rf"(?<=[^/])\.(?i:{'|'.join(_FILE_TYPES)})$"
_FOLDERS = r"^.*/"
_OUTPUT_NUMBER = r"(?:_output)?_(\d)"
"""What a runner adds to an input's name to name its result."""

_RESULT_FILE = re.compile(rf".+?{_OUTPUT_NUMBER}\.(?:bin|npy)")
_NUMBERED_FILE = re.compile(rf"\d+(?:{_OUTPUT_NUMBER})?\.(?:bin|npy)")


@dataclass(frozen=True)
class Matching:
    """One rule for all keys: the patterns to remove from those of A, and from those of B."""

    from_a: tuple[str, ...] = ()
    from_b: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """What the patterns remove, in words."""

    def ignoring(self, words: str, pattern: str, in_a: bool = True, in_b: bool = True) -> Matching:
        return Matching(
            (*self.from_a, pattern) if in_a else self.from_a,
            (*self.from_b, pattern) if in_b else self.from_b,
            (*self.ignored, words),
        )

    def names(self, ours: Sequence[str], theirs: Sequence[str]) -> tuple[list[str], list[str]]:
        """The keys of A and of B, as they are compared."""
        return _without(self.from_a, ours), _without(self.from_b, theirs)


def strictest_matching(ours: Sequence[str], theirs: Sequence[str]) -> Matching:
    """The first rule that pairs any keys, with a note unless it is exact.

    Where some keys match under a rule, the others differ: they do not call for a looser one.
    """
    for matching in _matchings(ours, theirs):
        a, b = matching.names(ours, theirs)
        partners = dict(zip(b, theirs, strict=True))
        if len(set(a)) < len(set(ours)) or len(partners) < len(set(theirs)):
            continue  # It would take different keys of one side for the same.
        for key, name in zip(ours, a, strict=True):
            if name in partners:
                if matching.ignored:
                    notify(
                        "no keys are equal as they are, so they are matched without "
                        f"{listed(matching.ignored)}: {key!r} with {partners[name]!r}"
                    )
                return matching
    return Matching()


def _without(patterns: Sequence[str], keys: Sequence[str]) -> list[str]:
    names = list(keys)
    for pattern in map(re.compile, patterns):
        names = [pattern.sub("", name) for name in names]
    return names


def _matchings(*sides: Sequence[str]) -> Iterator[Matching]:
    """Yield the rules that suit these keys, from the strictest to the loosest."""
    yield (matching := Matching())
    in_a, in_b = (any("/" in key for key in side) for side in sides)
    if in_a != in_b:  # If both sides have folders, 'cat/1.png' is not 'dog/1.png'.
        yield (matching := matching.ignoring("folders", _FOLDERS, in_a, in_b))
    yield (matching := matching.ignoring("extensions", _EXTENSION))
    if all(_NUMBERED_FILE.fullmatch(key) for side in sides for key in side):
        yield (matching := matching.ignoring("leading zeros", r"^0+(?=\d)"))
    ours, theirs = map(_output_number, sides)
    suffix = "a result's output number", f"{_OUTPUT_NUMBER}$"
    if ours:
        yield matching.ignoring(*suffix, in_b=False)
    if theirs:
        yield matching.ignoring(*suffix, in_a=False)
    if ours and ours == theirs:
        yield matching.ignoring(*suffix)


def _output_number(keys: Sequence[str]) -> str | None:
    """The number of the model's output, if all keys are named as results of the same one."""
    numbers = {found and found[1] for found in map(_RESULT_FILE.fullmatch, keys)}
    return numbers.pop() if len(numbers) == 1 else None


@dataclass(frozen=True)
class Partners:
    """Rows of A and of B. The first `paired` of each are partners; the others have none."""

    a: Indices
    b: Indices
    paired: int


def pair_keys(
    a: Source, b: Source, replacements: Sequence[str], chosen: slice | Indices | None
) -> Partners:
    """Pair the `chosen` rows of A, or all rows of both."""
    keys = [_distinct_keys(source, replacements) for source in (a, b)]
    ours, theirs = strictest_matching(*keys).names(*keys)
    row_in_b = {key: row for row, key in enumerate(theirs)}
    rows = np.arange(len(ours))[slice(None) if chosen is None else chosen]
    partners = np.array([row_in_b.get(ours[row], -1) for row in rows.tolist()], np.int64)
    found = partners >= 0
    lone_in_b = np.setdiff1d(np.arange(len(theirs) if chosen is None else 0), partners)
    in_a, in_b = np.r_[rows[found], rows[~found]], np.r_[partners[found], lone_in_b]
    return Partners(in_a, in_b, int(found.sum()))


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
    [name] = _without((_FOLDERS, _EXTENSION, f"{_OUTPUT_NUMBER}$"), [key])
    return int(name) if name.isdecimal() and len(name) < 20 else None


def _each_key(source: Source) -> Iterator[str]:
    for batch in read_in_runs(source, ()):
        assert batch.row_keys is not None
        yield from batch.row_keys.tolist()


def _distinct_keys(source: Source, replacements: Sequence[str]) -> list[str]:
    or_else = f", or leave out {option('--join', 'key')}"
    if not source.has_keys:
        hint = f"Give it a text column named key{or_else}"
        raise UsageError("its rows have no keys to join by", place=source.path, hint=hint)
    rows: dict[str, int] = {}
    for row, key in enumerate(replace_in_keys(list(_each_key(source)), replacements)):
        if rows.setdefault(key, row) != row:
            raise SchemaError(
                f"row {rows[key]} has the key {key!r} too, so its partner is ambiguous",
                place=source.locate(row),
                hint=f"Give each row a key of its own{or_else}",
            )
    return list(rows)
