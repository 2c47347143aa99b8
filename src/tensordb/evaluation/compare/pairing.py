"""Pairing the files of two folders of results, whichever runners named them.

The folders are only ever streamed, so memory does not grow with the number of files.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from tensordb.core.errors import MissingError, UsageError, notify
from tensordb.core.text import natural_order, pluralize
from tensordb.core.wording import option
from tensordb.evaluation.results.listing import Listing, Naming


@dataclass(frozen=True)
class Pairs:
    results: Naming
    golden: Naming
    outputs: int
    files: int
    """How many inputs have results on both sides."""
    are_complete: bool = True
    """Whether the folders have equally many files, as they do if each has a partner."""

    def stems(self) -> Iterator[str]:
        """The stems of those inputs, from the side that has them uncut."""
        stems = (self.results if self.golden.to_first_dot else self.golden).stems()
        return stems if self.are_complete else (stem for stem in stems if not self._lacks(stem))

    def mismatch(self, common: bool) -> MissingError:
        """The error for the first file, by name, that is missing or has no partner."""
        hint = f"To compare only the inputs that both have, add {option('--common', True)}"
        if common:
            hint = "No input has all its results on both sides"
        uncut = [side for side in (self.golden, self.results) if not side.to_first_dot]
        stems = (own[0] for side in uncut for own in map(side.parse, side.listing.names()) if own)
        if (stem := min(filter(self._lacks, stems), key=natural_order, default=None)) is not None:
            cause = f"this result of the input {stem!r} is missing"
            return MissingError(cause, place=self._lacks(stem), hint=f"Run it again. {hint}")
        for side in (self.results, self.golden):
            for name in side.listing.names():
                place = side.listing.folder / name
                if (own := side.parse(name)) is None:
                    hint = f"If it is from another run, move it away. {hint}"
                    return MissingError("this cannot be paired", place=place, hint=hint)
                if own[1] >= self.outputs:
                    cause = f"it is output {own[1]}, and the model has only {self.outputs}"
                    return MissingError(cause, place=place, hint="Check that it is the right model")
        cause = "the two folders hold different numbers of results"
        return MissingError(cause, place=self.results.listing.folder, hint=hint)

    def _lacks(self, stem: str) -> Path | None:
        files = product((self.results, self.golden), range(self.outputs))
        return next((side.path(stem, k) for side, k in files if not side.has(stem, k)), None)


def pair_files(results: Path, golden: Path, common: bool, outputs: int | None) -> Pairs:
    """Pair the files by stem and output. Unless `common`, each must have a partner.

    `outputs` is the model's number of outputs, if that is known.
    """
    ours, theirs = listings = Listing.find(results), Listing.find(golden)
    if os.path.realpath(ours.folder) == os.path.realpath(theirs.folder):
        raise UsageError("it would be compared with itself", place=results, hint="Name two folders")
    namings = _best_namings(ours, theirs, outputs)
    if outputs is None:
        parsed = [(n, own) for n in namings for own in map(n.parse, n.listing.sample()) if own]
        outputs = max(naming.outputs_of(stem) for naming, (stem, _) in parsed)
    totals = [sum(1 for _ in listing.names()) for listing in listings]
    pairs = Pairs(*namings, outputs, totals[1] // outputs)
    if totals[0] == totals[1] == outputs * sum(1 for _ in pairs.stems()) and not common:
        return pairs  # Should a file be missing even so, reading it will tell.
    pairs = replace(pairs, are_complete=False)
    files = sum(1 for _ in pairs.stems()) if common else 0
    if not files:
        raise pairs.mismatch(common)
    for listing, total in zip(listings, totals, strict=True):
        if left_out := total - files * outputs:
            notify(f"{listing.folder}: {pluralize(left_out, 'file')} without a partner left out")
    return replace(pairs, files=files)


def _best_namings(ours: Listing, theirs: Listing, outputs: int | None) -> tuple[Naming, Naming]:
    """Try the runners' namings on a sample of both sides, for the one that pairs the most."""
    plain = list(product(ours.namings(outputs), theirs.namings(outputs)))
    candidates = plain + [(replace(a, to_first_dot=True), b) for a, b in plain]
    candidates += [(a, replace(b, to_first_dot=True)) for a, b in plain]
    samples = {listing: listing.sample() for listing in (ours, theirs)}

    def paired(namings: tuple[Naming, Naming]) -> float:
        """The share of a side's sample that has partners. One side may hold far fewer files."""
        shares = [0.0]
        for side, other in (namings, namings[::-1]):
            names = () if side.to_first_dot else samples[side.listing]
            parsed = filter(None, map(side.parse, names))
            shares.append(sum(other.has(*own) for own in parsed) / max(len(names), 1))
        return max(shares)

    best = max(candidates, key=paired)
    if not paired(best):
        first, second = (min(samples[listing], key=natural_order) for listing in (ours, theirs))
        raise MissingError(
            f"no result has the stem of a golden file: they are named like {first} and {second}",
            place=ours.folder,
            hint="Run the device and the CPU on the same input files",
        )
    return best
