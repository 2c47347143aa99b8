"""Counting the rows of a flow, and presenting it as a source whose rows have numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensordb.core.arrays import Array, Indices
from tensordb.core.bad_rows import rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, RecordError, UsageError
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.engine.flow import Flow, RowLosses
from tensordb.formats.base.streams import Block, StreamSource
from tensordb.formats.source import Source, View
from tensordb.io.phases import phase
from tensordb.steps.row_views import require_end


@dataclass(frozen=True)
class RowCounts:
    """How many rows each position of a flow gives."""

    ends: Array
    """The cumulative number of rows, up to and including each position."""
    losses: RowLosses

    @property
    def total(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def positions_of(self, rows: Indices) -> Indices:
        return self.ends.searchsorted(rows.astype(self.ends.dtype), side="right")


def count_rows(flow: Flow, threads: int) -> RowCounts:
    """Run `flow` once. Only its columns, and the steps that can change the count, cost time."""
    require_end(flow.base, "a step after a filter")
    counts, losses = np.zeros(len(flow.base), np.uint32), RowLosses()
    with phase("counting rows") as progress:
        for chunk in flow.chunks(range(len(counts)), flow.in_threads(threads)):
            losses.add(chunk.losses)
            start, stop = chunk.span.start, chunk.span.stop
            if chunk.rows:
                offsets = chunk.payload.origin["position"] - start
                counts[start:stop] = np.bincount(offsets, minlength=stop - start)
            progress(stop, len(counts))
    fits = counts.sum(dtype=np.int64) < 2**32
    return RowCounts(np.cumsum(counts, dtype=np.uint32 if fits else np.int64), losses)


def as_source(flow: Flow, counts: RowCounts | None) -> Source:
    """Present `flow` as a source. `counts` is needed if the flow drops or adds rows."""
    if counts is None and not flow.steps:
        return flow.base
    if counts is not None and any(step.adds_rows for step in flow.steps):
        return _ExpandingFlowSource(flow, counts)
    return _FlowSource(flow, counts)


class _FlowSource(View):
    """A flow in which each position gives at most one row."""

    checks_room = True

    def __init__(self, flow: Flow, counts: RowCounts | None) -> None:
        super().__init__(flow.base)
        self.schema = flow.steps[-1].schema if flow.steps else flow.base.schema
        self.hidden = Schema() if flow.steps else flow.base.hidden
        # Rows that were bad when counted are gone; any other is the outer flow's to skip.
        self._flow, self._counts = replace(flow, skipping=False), counts
        self._flows: dict[tuple[str, ...], Flow] = {}

    def __len__(self) -> int:
        return len(self._flow.base) if self._counts is None else self._counts.total

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        positions = self._positions(rows)
        try:
            return self._run(positions, columns, len(rows))
        except ROW_ERRORS as error:
            rename_rows(error, positions, rows)
            raise

    def locate(self, row: int) -> Location:
        return self._flow.base.locate(int(self._positions(np.array([row]))[0]))

    def _positions(self, rows: Indices) -> Indices:
        return rows if self._counts is None else self._counts.positions_of(rows)

    def _run(self, positions: Indices, columns: Sequence[str], expected: int) -> Batch:
        names = tuple(columns)
        if names not in self._flows:
            self._flows[names] = self._flow.selecting(names)
        batch = self._flows[names].read(positions)
        if len(batch) != expected:
            raise UsageError(
                f"the steps gave {len(batch)} rows here, and {expected} when they were counted",
                place=self._flow.base.locate(int(positions[0])),
                hint="A plugin must give the same rows for the same input every time",
            )
        return batch


class _ExpandingFlowSource(StreamSource, _FlowSource):
    """A flow in which a position may give many rows, which are kept while they are being read."""

    seekable = True

    def __init__(self, flow: Flow, counts: RowCounts) -> None:
        _FlowSource.__init__(self, flow, counts)
        self.sequential = True

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        counts = self._counts
        assert counts is not None
        [position] = counts.positions_of(np.array([start]))
        first = int(counts.ends[position - 1]) if position else 0
        while first < counts.total:
            positions = counts.positions_of(np.array([first]))
            count = int(counts.ends[positions[0]]) - first
            try:
                yield first, self._run(positions, columns, count)
            except ROW_ERRORS as error:
                bad = RecordError.from_error(error)
                yield from ((row, bad) for row in range(first, first + count))
            first += count
