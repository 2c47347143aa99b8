"""Steps that interleave several sources, or concatenate several epochs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array, Indices, segment_of
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.core.location import Location
from tensordb.core.schema import Column
from tensordb.core.text import pluralize
from tensordb.formats.source import Source, View, read_across
from tensordb.steps.base import Context, Reorder, SetColumn, Transform, Upstream
from tensordb.steps.builtin.order import read_spans
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import ENDLESS, is_endless, pick, require_end


@row_step
def mix(
    context: Context, weights: list[float] | None = None, until: Literal["all", "first"] = "all"
) -> Reorder:
    """Interleave the rows of several sources at random.

    `weights` has one number per source, and sets how often it is drawn from. By default they are
    equal. The rows end when all the sources have run out or, with ``until="first"``, when the first
    one has.

    Example: ``mix``
    """
    sources = len(context.source_starts)
    shares = np.array([1.0] * sources if weights is None else weights, dtype=np.float64)
    if len(shares) != sources or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise UsageError(
            f"cannot mix {pluralize(sources, 'source')} by the weights {weights}",
            hint="Give one weight per source, none negative and not all 0",
        )
    randomness = context.next_randomness()

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        require_end(source, "mix")
        ids = np.empty(len(source), np.int32)
        for span, batch in read_spans(source, []):
            ids[span] = _source_ids(context, batch)
        # Each source's rows arrive as a Poisson process at its own rate, and are taken as they do.
        times, ends = np.full(len(source), np.inf), []
        for number in np.flatnonzero(shares).tolist():
            own = np.flatnonzero(ids == number)
            origin = np.zeros(1, ORIGIN)
            origin["row"], origin["epoch"] = number, epoch
            gaps = -np.log1p(-randomness.uniform(origin, len(own))[0])
            times[own] = np.cumsum(gaps) / shares[number]
            ends += times[own[-1:]].tolist()
        end = (min if until == "first" else max)(ends, default=0)
        return pick(source, np.argsort(times, kind="stable")[: int((times <= end).sum())])

    return reorder


@row_step
def source_id(context: Context) -> Transform:
    """Add the int32 column `source_id`, which tells which source each row came from.

    Sources are numbered from 0, in the order in which they were given.

    Example: ``source_id``
    """
    return SetColumn(context.schema, Column("source_id", "int32"), partial(_source_ids, context))


def _source_ids(context: Context, batch: Batch) -> Array:
    assert batch.origin is not None
    after = np.searchsorted(context.source_starts, batch.origin["row"], side="right")
    ids: Array = (after - 1).astype(np.int32)
    return ids


@row_step
def repeat(context: Context, n: int | None = None) -> Reorder:
    """Repeat the rows `n` times, or endlessly if `n` is left out.

    Each repetition is a new epoch for the earlier steps, so they shuffle and draw random numbers
    afresh.

    Example: ``repeat(3)``
    """
    if n is not None and not 1 <= n <= 1_000_000:
        raise UsageError(f"cannot repeat {n} times", hint="Give 1 to a million, or no count")

    def reorder(upstream: Upstream, epoch: int) -> Source:
        first = epoch << 32 if n is None else epoch * n
        return _Epochs(lambda number: upstream(first + number), n)

    return reorder


class _Epochs(View):
    """The rows of several epochs, concatenated. After a random filter, their lengths may differ."""

    checks_room = True

    def __init__(self, epoch: Upstream, count: int | None) -> None:
        self._epoch = lru_cache(maxsize=4)(epoch)
        super().__init__(self._epoch(0))
        first = self.inner[0]
        self._starts = np.array([0, len(first)])
        if is_endless(first) or not len(first):
            self._length = len(first)
        elif count is None:
            self._length = ENDLESS
        else:
            self._starts = np.cumsum([0, *(len(self._epoch(number)) for number in range(count))])
            self._length = int(self._starts[-1])

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return read_across(self._starts_past(int(rows.max())), self._epoch, rows, columns)

    def locate(self, row: int) -> Location:
        number, inner = segment_of(self._starts_past(row), row)
        return self._epoch(number).locate(inner)

    def _starts_past(self, row: int) -> Array:
        starts = self._starts
        if starts[-1] <= row:
            grown = starts.tolist()
            while grown[-1] <= row:
                grown.append(grown[-1] + len(self._epoch(len(grown) - 1)))
            starts = self._starts = np.array(grown)
        return starts
