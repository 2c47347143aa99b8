"""Steps that select or reorder rows. They map row numbers, and hold no data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source
from tensordb.steps.base import Context, Reorder, Upstream
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import Mapped, pick, require_end


@row_step
def shuffle(context: Context, buffer: int | Literal["all"] | None = None) -> Reorder:
    """Shuffle the rows, in a different order in each epoch.

    `buffer` is required. A number shuffles within consecutive blocks of that many rows, and "all"
    shuffles the entire dataset. The order is fixed by the seed.

    Example: ``shuffle(buffer=1000)``
    """
    if buffer is None or (buffer != "all" and buffer < 1):
        raise UsageError(
            "buffer must be set, to the number of rows to mix",
            hint='Write shuffle(buffer=1000), or shuffle(buffer="all") for a full shuffle',
        )
    randomness = context.next_randomness()

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        if buffer == "all":
            require_end(source, "a full shuffle")
        size = max(len(source) if buffer == "all" else min(buffer, len(source)), 1)

        def find(rows: Indices) -> Indices:
            windows, places = np.divmod(rows, size)
            last = windows == len(source) // size
            for chosen, span in ((~last, size), (last, len(source) % size)):
                places[chosen] = randomness.permute(places[chosen], span, epoch, windows[chosen])
            found: Indices = windows * size + places
            return found

        return Mapped(source, len(source), find)

    return reorder


@row_step
def slice_(
    context: Context, start: int | None = None, stop: int | None = None, step: int | None = None
) -> Reorder:
    """Keep the rows ``[start:stop:step]``, as a Python slice does.

    Rows are counted as they reach this step, after any earlier filter or shuffle.

    Example: ``slice(0, 100)``
    """
    if step == 0:
        raise UsageError("step cannot be 0", hint="Leave it out to keep every row")
    return Slice(slice(start, stop, step))


@dataclass(frozen=True)
class Slice:
    rows: slice

    def __call__(self, upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        if min(self.rows.start or 0, self.rows.stop or 0, self.rows.step or 0) < 0:
            require_end(source, "counting from the end")
        return pick(source, self.rows)


def read_spans(source: Source, columns: Sequence[str]) -> Iterator[tuple[slice, Batch]]:
    """Read all rows of small columns, and yield each batch with the slice that it covers."""
    start = 0
    for batch in read_in_runs(source, columns):
        yield slice(start, start + len(batch)), batch
        start += len(batch)
