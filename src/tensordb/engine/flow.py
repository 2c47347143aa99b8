"""Running a source's rows through `Transform` steps, a chunk at a time."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, let_the_allocator_keep_memory
from tensordb.core.bad_rows import bisect_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, notify, reading
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.text import pluralize
from tensordb.core.threads import map_ahead
from tensordb.engine.skipping import ErrorBudget, SkippedRow
from tensordb.formats.source import Source
from tensordb.steps.base import Transform
from tensordb.steps.fusing import fused

# A chunk should stay in the processor's cache, and be done soon enough to share work evenly.
_CHUNK_BYTES = 4 << 20
_CHUNK_SECONDS = 0.25
_GROWTH = 8
_MIN_ROW_BYTES = 64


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
    """Its cost in memory or time, as a share of what a chunk should cost."""


OnProgress = Callable[[int, int], None]
"""Called with how many source rows are done, and how many there are."""
Runner = Callable[[Iterable[range]], Iterator[Chunk]]
"""Runs ranges of positions, perhaps in parallel, and yields their chunks in order."""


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
        return lambda spans: map_ahead(run or self.run, spans, threads)

    def chunks(self, positions: range, runner: Runner) -> Generator[Chunk, None, None]:
        """Run `positions` in chunks, and enforce the limit on skipped rows.

        The first chunk is one row. Later ones grow until their `load` is about 1.
        """
        let_the_allocator_keep_memory()
        size = 1

        def spans() -> Iterator[range]:
            start = positions.start
            while start < positions.stop:
                span = range(start, min(start + size, positions.stop))
                yield span
                start = span.stop

        rows = skipped = reached = 0
        first_skipped: list[str] = []
        for chunk in runner(spans()):
            size = max(int(len(chunk.span) / max(chunk.load, 1 / _GROWTH)), 1)
            rows, reached = rows + chunk.rows, reached + len(chunk.span)
            if chunk.losses.skipped and self.budget is not None:
                skipped += len(chunk.losses.skipped)
                first_skipped = first_skipped or chunk.losses.skipped[:1]
                self.budget.check(skipped, first_skipped, len(self.base))
            yield chunk
        if self.budget is not None and reached == len(self.base):
            self.budget.check_something_is_left(rows, skipped, first_skipped)

    def run(self, span: range) -> Chunk:
        began, losses, sizes = time.perf_counter(), RowLosses(), [len(span) * _MIN_ROW_BYTES]
        batch = self._run_or_bisect(np.arange(span.start, span.stop), losses, sizes)
        load = max(max(sizes) / _CHUNK_BYTES, (time.perf_counter() - began) / _CHUNK_SECONDS)
        return Chunk(span, len(batch), batch, losses, load)

    def read(self, positions: Indices) -> Batch:
        """Return the result of the steps for the rows at any positions."""
        return self._run_or_bisect(positions, RowLosses(), [])

    def _run_or_bisect(self, positions: Indices, losses: RowLosses, sizes: list[int]) -> Batch:
        """Run the rows, and find the bad ones if that fails, so that no format or step has to."""
        try:  # A plain call first, since even starting a generator slows the read of one row.
            return self._run(losses, sizes, positions)
        except ROW_ERRORS:
            if len(positions) == 1 and not self.skipping:
                raise
        batches = [Batch.empty(self.schema)]
        for _, outcome in bisect_rows(positions, partial(self._run, losses, sizes), ROW_ERRORS):
            if isinstance(outcome, Batch):
                batches.append(outcome)
            elif self.skipping:
                losses.skipped.append(SkippedRow.of(outcome))
            else:
                raise outcome
        batch = Batch.concat(batches)
        sizes.append(batch.nbytes)
        return batch

    def _run(self, losses: RowLosses, sizes: list[int], positions: Indices) -> Batch:
        """Read the rows and run the steps. The size of each intermediate is added to `sizes`."""
        inputs, stages = self._stages
        with reading(self.base.path):
            batch = self.base.read(positions, inputs)
        assert batch.origin is not None
        batch.origin["position"] = positions
        first_row = int(batch.origin["row"][0])
        sizes.append(batch.nbytes)
        dropped: Counter[str] = Counter()
        for step, kept in stages:
            try:
                changed = step(batch)
            except ROW_ERRORS as error:
                if len(positions) == 1:
                    error.at(self.locate(first_row))
                raise
            if step.drop_reason and len(changed) < len(batch):
                dropped[step.drop_reason] += len(batch) - len(changed)
            if not len(changed):
                batch = Batch.empty(self.schema)
                break
            batch = changed.select(kept)
            sizes.append(batch.nbytes)
        losses.dropped.update(dropped)
        return batch.select(self.columns)

    @cached_property
    def _stages(self) -> tuple[list[str], list[tuple[Transform, list[str]]]]:
        """The columns to read, and the steps to run, each with the columns to keep after it."""
        wanted, stages = set(self.columns), []
        for step in reversed(fused(self.steps, self.columns)):
            needed = step.needs(wanted)
            if needed is not None:
                stages.append((step, sorted(wanted)))
                wanted = set(needed)
        stored = (*self.base.schema.names, *self.base.hidden.names)
        return [name for name in stored if name in wanted], stages[::-1]
