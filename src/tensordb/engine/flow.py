"""Running a source's rows through `Transform` steps, a chunk at a time."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, let_the_allocator_keep_memory
from tensordb.core.bad_rows import ERROR_BYTES
from tensordb.core.batch import Batch
from tensordb.core.errors import notify
from tensordb.core.location import Location
from tensordb.core.room import NoRoom, room_of
from tensordb.core.schema import Schema
from tensordb.core.text import pluralize
from tensordb.core.threads import map_ahead
from tensordb.engine.pacing import Pace
from tensordb.engine.skipping import ErrorBudget, SkippedRow
from tensordb.engine.stages import Outcome, Stages
from tensordb.formats.source import Source, stored_sources
from tensordb.io.remote.refreshing import expect_full_read
from tensordb.steps.base import Transform

# A chunk should stay in the processor's cache. One that is several times too large is refused.
# Up to this many rows may only be a sample, which is no reason to download a complete file.
_ROWS_OF_A_LOOK = 1000
_CHUNK_BYTES = 4 << 20
_MOST_LOAD = 4
_MIN_ROW_BYTES = 64
_BYTES_AHEAD = 64 << 20


@dataclass
class RowLosses:
    """The rows that were skipped as bad, or dropped by a step."""

    skipped: list[str] = field(default_factory=list)
    """One message for each bad row."""
    dropped: Counter[str] = field(default_factory=Counter)
    """How many rows steps dropped, by the reason."""

    def add(self, other: RowLosses) -> None:
        self.skipped += other.skipped
        self.dropped.update(other.dropped)

    def lines(self) -> Iterator[str]:
        yield from (f"dropped {pluralize(n, 'row')} {reason}" for reason, n in self.dropped.items())
        yield from (f"skipped {message}" for message in self.skipped)

    def notify(self) -> None:
        for line in self.lines():
            notify(line)


class HasLosses:
    """A result that reports which rows were skipped or dropped while it was computed."""

    losses: RowLosses

    @property
    def tally(self) -> RowLosses:
        """An alias of `losses`."""
        return self.losses


@dataclass
class Chunk:
    """The result of running one range of positions."""

    span: range
    rows: int
    payload: Any
    """The batch, or whatever was made of it."""
    losses: RowLosses
    load: float
    """Its size at its largest, as a share of what a chunk should have."""
    seconds: float


OnProgress = Callable[[int, int], None]
"""Called with how many source rows are done, and how many there are."""
Runner = Callable[[Iterable[range]], Iterator[Chunk]]
"""Runs ranges of positions, perhaps in parallel, and yields their chunks in order."""


def _affordable(chunk: Chunk) -> int:
    """How many such chunks may wait in memory for their turn."""
    return int(_BYTES_AHEAD / max(chunk.load * _CHUNK_BYTES, 1))


@dataclass(frozen=True)
class Flow:
    """A source and the `Transform` steps after it. A *position* is a row number of that source.

    Any range of positions can be run in any process, in any order, with the same result.
    """

    base: Source
    steps: tuple[Transform, ...]
    available: Schema
    """Every column that could be asked for."""
    columns: tuple[str, ...]
    locate: Callable[[int], Location]
    """Returns the location of a row of the original source, for errors."""
    skipping: bool = False
    budget: ErrorBudget | None = None
    """Without one, any number of rows may be skipped, even all."""

    @cached_property
    def schema(self) -> Schema:
        return self.available.select(self.columns)

    @property
    def length(self) -> int | None:
        """The number of rows, or None if it is known only after running the steps."""
        open_ended = self.skipping or any(step.drops_rows or step.adds_rows for step in self.steps)
        return None if open_ended else len(self.base)

    def selecting(self, columns: Iterable[str]) -> Flow:
        """Return the same flow with these columns. It reads and runs only what they need."""
        return replace(self, columns=self.available.expand(columns))

    def batches(
        self,
        threads: int = 0,
        losses: RowLosses | None = None,
        progress: OnProgress | None = None,
        stop: int | None = None,
    ) -> Iterator[Batch]:
        """Yield the rows before position `stop`, in non-empty batches of a few megabytes."""
        for chunk in self.chunks(range(len(self.base))[:stop], self.in_threads(threads)):
            if losses is not None:
                losses.add(chunk.losses)
            if chunk.rows:
                yield chunk.payload
            if progress is not None:
                progress(chunk.span.stop, len(self.base))

    def in_threads(self, threads: int, run: Callable[[range], Chunk] | None = None) -> Runner:
        """Return a runner that uses threads: at most one, for a source that is read in order."""
        threads = min(threads, 1) if self.base.sequential else threads
        return lambda spans: map_ahead(run or self.run, spans, threads, _affordable)

    def chunks(self, positions: range, runner: Runner) -> Generator[Chunk, None, None]:
        """Run `positions` in chunks, and enforce the limit on skipped rows."""
        let_the_allocator_keep_memory()
        if len(positions) > _ROWS_OF_A_LOOK and self._covers_its_sources:
            expect_full_read()
        rows = skipped = reached = 0
        first_skipped: list[str] = []
        for chunk in self._paced(positions, runner):
            rows, reached = rows + chunk.rows, reached + len(chunk.span)
            if chunk.losses.skipped and self.budget is not None:
                skipped += len(chunk.losses.skipped)
                first_skipped = first_skipped or chunk.losses.skipped[:1]
                self.budget.check(skipped, first_skipped, len(self.base))
            yield chunk
        if self.budget is not None and reached == len(self.base):
            self.budget.check_something_is_left(rows, skipped, first_skipped)

    def run(self, span: range) -> Chunk:
        """Run one chunk. If it has several positions, they may be refused with `NoRoom`."""
        began, outcome = time.perf_counter(), Outcome()
        with room_of(_MOST_LOAD * _CHUNK_BYTES if len(span) > 1 else math.inf) as room:
            batch = self._stages.run(np.arange(span.start, span.stop), outcome)
        skipped: list[str] = [SkippedRow.of(outcome.bad[at], at) for at in sorted(outcome.bad)]
        least = len(span) * _MIN_ROW_BYTES + len(skipped) * ERROR_BYTES
        load = max(least, outcome.largest, room.peak) / _CHUNK_BYTES
        losses, seconds = RowLosses(skipped, outcome.dropped), time.perf_counter() - began
        return Chunk(span, len(batch), batch, losses, load, seconds)

    def read(self, positions: Indices) -> Batch:
        """Return the result of the steps for the rows at any positions."""
        return self._stages.run(positions, Outcome())

    @cached_property
    def _covers_its_sources(self) -> bool:
        return 2 * len(self.base) >= max(map(len, stored_sources(self.base)))

    @cached_property
    def _stages(self) -> Stages:
        return Stages(self.base, self.steps, self.schema, self.locate, self.skipping)

    @cached_property
    def _last_pace(self) -> deque[Pace]:
        """Kept so that each part of an output need not start again from one row."""
        return deque(maxlen=1)

    def _paced(self, positions: range, runner: Runner) -> Iterator[Chunk]:
        """Yield the chunks of `positions`, starting again with fewer rows where one is refused."""
        pace = Pace(positions, *self._last_pace)
        while pace.left:
            try:
                for chunk in runner(pace.spans()):
                    pace.finished(chunk.load, chunk.seconds)
                    yield chunk
            except NoRoom as refusal:
                pace.refused(refusal.share)
        self._last_pace.append(pace)
