"""When two keys name the same row, although a format or a runner has written one differently."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensordb.codecs.pictures.kinds import EXTENSIONS
from tensordb.core.errors import notify
from tensordb.core.text import listed

# A list, because what follows the dot in 'john.smith' or 'v1.2' is part of the name.
_FILE_TYPES = (*EXTENSIONS, "bin", "npy", "npz", "raw", "txt", "json", "xml", "wav", "flac", "mp3")
EXTENSION = rf"(?<=[^/])\.(?i:{'|'.join(_FILE_TYPES)})$"
FOLDERS = r"^.*/"
OUTPUT_NUMBER = r"(?:_output)?_(\d)"
"""What a runner adds to an input's name to name its result."""

_RESULT_FILE = re.compile(rf".+?{OUTPUT_NUMBER}\.(?:bin|npy)")
_NUMBERED_FILE = re.compile(rf"\d+(?:{OUTPUT_NUMBER})?\.(?:bin|npy)")


@dataclass(frozen=True)
class Matching:
    """One rule for all keys: the patterns to remove from those of A, and from those of B."""

    from_a: tuple[str, ...] = ()
    from_b: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """The same in words."""

    def ignoring(self, words: str, pattern: str, in_a: bool = True, in_b: bool = True) -> Matching:
        return Matching(
            (*self.from_a, pattern) if in_a else self.from_a,
            (*self.from_b, pattern) if in_b else self.from_b,
            (*self.ignored, words),
        )

    def names(self, ours: Sequence[str], theirs: Sequence[str]) -> tuple[list[str], list[str]]:
        """The keys of A and of B, as they are compared."""
        return without(self.from_a, ours), without(self.from_b, theirs)

    def mention(self, ours: str, theirs: str) -> None:
        notify(
            f"no keys are equal as they are, so they are matched without {listed(self.ignored)}: "
            f"{ours!r} with {theirs!r}"
        )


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
                    matching.mention(key, partners[name])
                return matching
    return Matching()


def without(patterns: Sequence[str], keys: Sequence[str]) -> list[str]:
    names = list(keys)
    for pattern in map(re.compile, patterns):
        names = [pattern.sub("", name) for name in names]
    return names


def _matchings(*sides: Sequence[str]) -> Iterator[Matching]:
    """From the strictest to the loosest."""
    yield (matching := Matching())
    in_a, in_b = (any("/" in key for key in side) for side in sides)
    if in_a != in_b:  # If both sides have folders, 'cat/1.png' is not 'dog/1.png'.
        yield (matching := matching.ignoring("folders", FOLDERS, in_a, in_b))
    yield (matching := matching.ignoring("extensions", EXTENSION))
    if all(_NUMBERED_FILE.fullmatch(key) for side in sides for key in side):
        yield (matching := matching.ignoring("leading zeros", r"^0+(?=\d)"))
    ours, theirs = map(_output_number, sides)
    suffix = "a result's output number", f"{OUTPUT_NUMBER}$"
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
