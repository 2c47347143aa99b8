"""Running the contenders of one job in turn, and comparing them."""

from __future__ import annotations

import json
import math
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.processes import BenchmarkError, Command, Run, run
from benchmarks.results import Row, Target

Facts = Mapping[str, Any]

# A contender that has had this long is not run again, so a slow peer runs once.
_ENOUGH_SECONDS = 10.0


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    command: Command
    facts: Callable[[Run], Facts] = lambda run: {}
    """What it produced. Contenders must agree on every fact that they both state."""
    modules: Path | None = None
    keep_as: Path | None = None
    """Where its output goes, if a later benchmark can use that as input."""


@dataclass(frozen=True)
class Match:
    """One row of the table."""

    ours: Contender
    other: Contender
    target: Target | None = None
    variant: str = ""


@dataclass(frozen=True)
class Race:
    job: str
    size: str
    matches: Sequence[Match]
    output: Path | None = None
    """The folder that the contenders write into. It is empty at the start of each run."""
    expected: Facts = field(default_factory=dict)
    memory_limit_mb: int | None = None
    in_process: bool = False
    """The contenders time themselves, and print the `seconds` that a row took."""
    repeats: int = 1
    """Runs a round, for jobs so short that one run is mostly noise."""


def hold(race: Race, rounds: int) -> list[Row]:
    contenders = dict.fromkeys(side for match in race.matches for side in (match.ours, match.other))
    runs: dict[Contender, list[Run]] = {contender: [] for contender in contenders}
    known = {fact: ("the input", value) for fact, value in race.expected.items()}
    for _ in range(rounds * race.repeats):
        for contender, earlier in runs.items():
            if sum(done.seconds for done in earlier) >= _ENOUGH_SECONDS:
                continue
            if race.output:
                race.output.mkdir()
            try:
                os.sync()  # Nobody pays for writing back what the one before left in the cache.
                done = run(contender.command, modules=contender.modules)
                if not earlier:
                    _require_agreement(contender.name, contender.facts(done), known)
                    _keep(race.output, contender.keep_as)
                earlier.append(done)
            finally:
                if race.output and race.output.exists():
                    shutil.rmtree(race.output)
    return [_row(race, match, runs[match.ours], runs[match.other]) for match in race.matches]


def _require_agreement(name: str, facts: Facts, known: dict[str, tuple[str, Any]]) -> None:
    for fact, value in facts.items():
        witness, wanted = known.setdefault(fact, (name, value))
        close = isinstance(value, float) and math.isclose(value, wanted, rel_tol=1e-4)
        if value != wanted and not close:
            raise BenchmarkError(f"{fact} is {value} for {name}, but {wanted} for {witness}")


def _keep(output: Path | None, place: Path | None) -> None:
    if output and place and not place.exists():
        # A move between file systems is a copy, which must not pass for whole when cut short.
        unfinished = place.with_name(f".{place.name}")
        shutil.rmtree(unfinished, ignore_errors=True)
        shutil.move(output, unfinished)
        unfinished.rename(place)


def _row(race: Race, match: Match, ours: list[Run], others: list[Run]) -> Row:
    def best(runs: list[Run]) -> float:
        return min(json.loads(r.stdout)["seconds"] if race.in_process else r.seconds for r in runs)

    def peak_mb(runs: list[Run]) -> int:
        return round(max(done.peak_bytes for done in runs) / 1e6)

    return Row(
        job=f"{race.job}, {match.variant}" if match.variant else race.job,
        size=race.size,
        against=match.other.name,
        seconds=best(ours),
        other_seconds=best(others),
        peak_mb=peak_mb(ours),
        other_peak_mb=peak_mb(others),
        target=match.target,
        memory_limit_mb=race.memory_limit_mb,
    )
