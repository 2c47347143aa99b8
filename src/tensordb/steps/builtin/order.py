"""Steps that choose or order rows. They map row numbers, and hold no data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source
from tensordb.steps.base import Context, Reorder
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import Mapped, pick, require_end

Upstream = Callable[[int], Source]


@dataclass(frozen=True)
class WithinEpoch(Reorder):
    """A step that sees one epoch at a time."""

    reorder: Callable[[Source, int], Source]

    def __call__(self, upstream: Upstream, epoch: int) -> Source:
        return self.reorder(upstream(epoch), epoch)


@row_step
def shuffle(context: Context, buffer: int | Literal["all"] | None = None) -> Reorder:
    """Mix the rows within windows of `buffer`, or all of them with "all", anew in each epoch."""
    if buffer is None or (buffer != "all" and buffer < 1):
        raise UsageError(
            "buffer must be set, to the number of rows to mix",
            hint='Write shuffle(buffer=1000), or shuffle(buffer="all") for a full shuffle',
        )
    randomness = context.next_randomness()

    def reorder(source: Source, epoch: int) -> Source:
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

    return WithinEpoch(reorder)


@row_step
def slice_(
    context: Context, start: int | None = None, stop: int | None = None, step: int | None = None
) -> Reorder:
    """Keep the rows ``[start:stop:step]`` of those that reach this step."""
    if step == 0:
        raise UsageError("step cannot be 0", hint="Leave it out to keep every row")

    def reorder(source: Source, epoch: int) -> Source:
        if min(start or 0, stop or 0, step or 0) < 0:
            require_end(source, "counting from the end")
        return pick(source, slice(start, stop, step))

    return WithinEpoch(reorder)


@row_step
def shard(context: Context, index: int, count: int) -> Reorder:
    """Keep every `count`-th row, from row `index`: the share of one data-parallel rank."""
    if not 0 <= index < count:
        raise UsageError(f"there is no shard {index} of {count}", hint="Shards count from 0")
    return WithinEpoch(lambda source, _: pick(source, slice(index, None, count)))


def spans_of(source: Source, columns: Sequence[str]) -> Iterator[tuple[slice, Batch]]:
    """All rows of small columns, each batch with the rows that it covers."""
    start = 0
    for batch in read_in_runs(source, columns):
        yield slice(start, start + len(batch)), batch
        start += len(batch)
