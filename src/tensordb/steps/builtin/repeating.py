"""Epochs end to end, for a count or for ever."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tensordb.core.arrays import Array, Indices, segment_of
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.location import Location
from tensordb.formats.source import Source, View, read_across
from tensordb.steps.base import Context, Reorder
from tensordb.steps.builtin.order import Upstream
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import ENDLESS, is_endless


@dataclass(frozen=True)
class _Repeat(Reorder):
    count: int | None

    def __call__(self, upstream: Upstream, epoch: int) -> Source:
        first = epoch << 32 if self.count is None else epoch * self.count
        return _Epochs(lambda number: upstream(first + number), self.count)


@row_step
def repeat(context: Context, n: int | None = None) -> Reorder:
    """Give the rows `n` times, or for ever. Each time is a new epoch for the steps before."""
    if n is not None and not 1 <= n <= 1_000_000:
        raise UsageError(f"cannot repeat {n} times", hint="Give 1 to a million, or no count")
    return _Repeat(n)


class _Epochs(View):
    """Epochs end to end. A filter on random values can give each another length."""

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
