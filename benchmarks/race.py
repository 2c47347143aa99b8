"""Running the contenders of one job in interleaved pairs, and comparing them."""

from __future__ import annotations

import json
import math
import mmap
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import BenchmarkError, Command, Run, run
from benchmarks.results import Row, Target

Facts = Mapping[str, Any]

MIN_PAIRS, MAX_PAIRS = 3, 15
# A peer that takes this long gains nothing from a warm-up, so its first run counts.
_SLOW_SECONDS = 4.0


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    command: Command
    facts: Callable[[Run], Facts] = lambda run: {}
    """What it produced. Contenders must agree on every fact that they both state."""
    modules: Path | None = None
    keep_as: Path | None = None
    """Where its output goes, if a later benchmark can use that as input."""
    baseline: bool = False
    """It is a lower bound or a point of reference, not another way to do the job."""
    self_timed: bool = False
    """It prints the `seconds` that count, in place of the time of its process."""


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


def hold(race: Race, seconds: float) -> list[Row]:
    """Each match gets MIN_PAIRS pairs of runs, and more until they have taken `seconds`."""
    runner = _Runner(race)
    return [_row(race, match, *runner.pairs(match, seconds)) for match in race.matches]


class _Runner:
    """Runs the contenders of one race, and checks the first output of each."""

    def __init__(self, race: Race) -> None:
        self._output = race.output
        self._known = {fact: ("the input", value) for fact, value in race.expected.items()}
        self._checked: set[Contender] = set()
        self._memory_bytes: dict[Contender, int] = {}

    def pairs(self, match: Match, seconds: float) -> tuple[list[Run], list[Run]]:
        """Our runs and the other's. The two take turns to go first."""
        ours: list[Run] = []
        others: list[Run] = []
        if match.ours not in self._checked:
            self._run(match.ours)
        order = [(match.other, others), (match.ours, ours)]
        for count in range(1, MAX_PAIRS + 1):
            for contender, runs in order:
                runs.append(self._timed(contender))
            order.reverse()
            if count >= MIN_PAIRS and sum(done.seconds for done in ours + others) >= seconds:
                break
        return ours, others

    def _timed(self, contender: Contender) -> Run:
        is_first = contender not in self._checked
        done = self._run(contender)
        return self._run(contender) if is_first and done.seconds < _SLOW_SECONDS else done

    def _run(self, contender: Contender) -> Run:
        os.sync()  # Nobody pays for writing back what the one before left in the cache.
        try:
            if self._output:
                self._output.mkdir()
                largest = max(self._memory_bytes.values(), default=0)
                _touch_memory(self._memory_bytes.get(contender, largest))
            done = run(contender.command, modules=contender.modules)
            if contender not in self._checked:
                self._check(contender, done)
            return done
        finally:
            if self._output and self._output.exists():
                shutil.rmtree(self._output)

    def _check(self, contender: Contender, done: Run) -> None:
        for fact, value in contender.facts(done).items():
            witness, wanted = self._known.setdefault(fact, (contender.name, value))
            close = isinstance(value, float) and math.isclose(value, wanted, rel_tol=1e-4)
            if value != wanted and not close:
                raise BenchmarkError(
                    f"{fact} is {value} for {contender.name}, but {wanted} for {witness}"
                )
        self._checked.add(contender)
        if self._output:
            self._memory_bytes[contender] = done.peak_bytes + _stored_bytes(self._output)
            _keep(self._output, contender.keep_as)


def _touch_memory(size: int) -> None:
    """Use and free somewhat more than `size` bytes.

    A virtual machine may hand memory back to its host within seconds of its being freed, and
    filling such memory again takes up to three times as long. Without this, the time of a job
    that writes a lot depends on what ran just before it.
    """
    np.empty(size * 5 // 4, np.uint8)[:: mmap.PAGESIZE] = 1


def _stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def _keep(output: Path, place: Path | None) -> None:
    if place and not place.exists():
        # A move between file systems is a copy, which must not pass for complete when cut short.
        unfinished = place.with_name(f".{place.name}")
        shutil.rmtree(unfinished, ignore_errors=True)
        shutil.move(output, unfinished)
        unfinished.rename(place)


def _row(race: Race, match: Match, ours: list[Run], others: list[Run]) -> Row:
    def seconds(contender: Contender, runs: list[Run]) -> list[float]:
        if contender.self_timed:
            return [json.loads(done.stdout.splitlines()[-1])["seconds"] for done in runs]
        return [done.seconds for done in runs]

    def peak_mb(runs: list[Run]) -> int:
        return round(max(done.peak_bytes for done in runs) / 1e6)

    return Row(
        job=f"{race.job}, {match.variant}" if match.variant else race.job,
        size=race.size,
        against=match.other.name,
        baseline=match.other.baseline,
        seconds=seconds(match.ours, ours),
        other_seconds=seconds(match.other, others),
        peak_mb=peak_mb(ours),
        other_peak_mb=peak_mb(others),
        target=match.target,
        memory_limit_mb=race.memory_limit_mb,
    )
