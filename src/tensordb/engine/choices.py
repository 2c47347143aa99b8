"""The pass in which a `Choose` step looks at every row, and the view of the rows that it chose."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from tensordb.core.arrays import Array, Indices, row_numbers
from tensordb.engine.flow import Flow, RowLosses
from tensordb.engine.skipping import SkippedRow
from tensordb.formats.source import Source
from tensordb.io.phases import phase
from tensordb.steps.base import Choose, Step, Transform
from tensordb.steps.row_views import Mapped, require_end


@dataclass(frozen=True)
class Choice:
    """The rows that a step keeps, in their new order."""

    rows: Array
    losses: RowLosses

    def of(self, source: Source) -> Source:
        return Mapped(source, len(self.rows), self._find, self.rows)

    def _find(self, rows: Indices) -> Indices:
        return self.rows[rows].astype(np.int64)


def make_choice(step: Choose, flow: Flow, threads: int) -> Choice:
    """Show `step` the rows of `flow`, which has no steps. Rows that are skipped are not chosen."""
    require_end(flow.base, step.name)
    if step.prepare is not None:
        flow = replace(flow, steps=(step.prepare,), available=step.prepare.schema)
    losses = RowLosses()
    with phase(f"reading for {step.name}") as progress:
        rows = step.choose(flow.selecting(step.columns).batches(threads, losses, progress))
    if skipped := [row.position for row in losses.skipped if isinstance(row, SkippedRow)]:
        rows = np.delete(row_numbers(len(flow.base)), skipped)[rows]
    if step.drop_reason and (dropped := len(flow.base) - len(skipped) - len(rows)):
        losses.dropped[step.drop_reason] = dropped
    return Choice(rows, losses)


def differs_by_epoch(steps: Sequence[Step], streams: Sequence[int], columns: Set[str]) -> bool:
    """Whether a random step can change these columns, or which rows there are, or their order.

    `streams` has the number of random steps before each of `steps`, and then after the last.
    """
    for at, step in reversed(list(enumerate(steps))):
        if isinstance(step, Choose):
            columns = columns | step.reads
        elif not isinstance(step, Transform):
            return streams[at + 1] > 0
        elif (needed := step.needs(columns)) is not None:
            if streams[at + 1] > streams[at]:
                return True
            columns = needed
    return streams[0] > 0
