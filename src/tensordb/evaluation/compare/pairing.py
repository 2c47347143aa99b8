"""Pairing the files of two folders of results, whichever runners named them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from tensordb.core.errors import MissingError, UsageError, notify
from tensordb.core.text import listed, natural_order, pluralize
from tensordb.core.wording import option
from tensordb.evaluation.results.listing import MARKS, Names, by_output, find_folder

_USUAL_OUTPUTS = 8


@dataclass(frozen=True)
class Side:
    folder: Path
    names: list[list[str]]
    """For each output, its files in the order of the stems."""


@dataclass(frozen=True)
class Pairs:
    stems: list[str]
    results: Side
    golden: Side


def pair_files(results: Path, golden: Path, common: bool, outputs: int | None) -> Pairs:
    """Pair the files by stem and output. Unless `common`, each must have a partner.

    `outputs` is the model's number of outputs, if that is known.
    """
    folders, listings = zip(*map(find_folder, (results, golden)), strict=True)
    if os.path.realpath(folders[0]) == os.path.realpath(folders[1]):
        raise UsageError("it would be compared with itself", place=results, hint="Name two folders")
    sides = _best_reading(listings[0], listings[1], outputs)
    count = outputs or max([0, *sides[0], *sides[1]]) + 1
    shared = set.intersection(*(set(side.get(k, ())) for side in sides for k in range(count)))
    stems = sorted(shared)
    paired = [[[side[k][stem] for stem in stems] for k in range(count) if stems] for side in sides]
    unpaired = [len(listing) - len(stems) * count for listing in listings]
    if any(unpaired) and not (common and stems):
        raise _mismatch(folders, listings, sides, count)
    for folder, left_out in zip(folders, unpaired, strict=True):
        if left_out:
            notify(f"{folder}: {pluralize(left_out, 'file')} without a partner left out")
    return Pairs(stems, *map(Side, folders, paired))


def _best_reading(ours: list[str], theirs: list[str], outputs: int | None) -> tuple[Names, Names]:
    """Try the runners' namings on both sides, and return the one that pairs the most files."""

    @cache
    def read(is_ours: bool, mark: str, to_first_dot: bool) -> Names:
        return by_output(ours if is_ours else theirs, mark, to_first_dot)

    best: tuple[Names, Names] = ({}, {})
    most = -1
    for to_first_dot, their_mark, our_mark in product((False, True), MARKS, MARKS):
        a, b = read(True, our_mark, to_first_dot), read(False, their_mark, to_first_dot)
        # x_0.bin to x_99.bin are a hundred inputs, rather than the outputs of one.
        if len(a) > (outputs or _USUAL_OUTPUTS) and all(len(stems) == 1 for stems in a.values()):
            continue
        paired = sum(len(a[k].keys() & b[k].keys()) for k in a.keys() & b.keys())
        if paired > most:
            best, most = (a, b), paired
        if most == min(len(ours), len(theirs)):
            break
    return best


def _mismatch(
    folders: tuple[Path, ...],
    listings: tuple[list[str], ...],
    sides: tuple[Names, Names],
    count: int,
) -> MissingError:
    stems = [{stem for by_stem in side.values() for stem in by_stem} for side in sides]
    if stems[0].isdisjoint(stems[1]):
        examples = (min(listing, key=natural_order) for listing in listings)
        return MissingError(
            "no result has the stem of a golden file: they are named like {} and {}".format(
                *examples
            ),
            place=folders[0],
            hint="Run the device and the CPU on the same input files",
        )
    hint = f"To compare only the inputs that both have, add {option('--common', True)}"
    for folder, side in zip(folders, sides, strict=True):
        if missing := list(_missing(side, stems[0] | stems[1], count)):
            stem, output = min(missing)
            more = f", and so are {len(missing) - 1:,} more" if missing[1:] else ""
            cause = f"output {output} for the input {stem!r} is missing{more}"
            return MissingError(cause, place=folder, hint=f"Run the model again. {hint}")
    for folder, listing, side in zip(folders, listings, sides, strict=True):
        used = {name for k in range(count) for name in side[k].values()}
        if others := sorted(set(listing) - used):
            cause = f"{listed(others, 3)} cannot be paired"
            return MissingError(cause, place=folder, hint=f"Remove the files of other runs. {hint}")
    raise AssertionError("every file has a partner")


def _missing(side: Names, stems: set[str], count: int) -> Iterator[tuple[str, int]]:
    return ((stem, k) for k in range(count) for stem in stems - side.get(k, {}).keys())
