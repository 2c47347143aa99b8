"""Guessing how many rows make the next chunk.

A guess decides only the speed. Memory is bounded by `core/room.py`, which refuses a chunk that
turns out far too large.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

# A chunk should be done soon enough to share work evenly, show progress and save checkpoints.
_CHUNK_SECONDS = 0.25
# Fewer rows do not help where the time goes on the chunk itself, as with thousands of columns. So a
# chunk may always take a few times as long as one row does.
_TIMES_ONE_ROW = 4
_GROWTH = 8
_GROWTH_AFTER_A_REFUSAL = 2


class Pace:
    """Cuts `positions` into spans. The first is one row, and later ones grow to a full load.

    With an `earlier` pace of the same work, it starts from what that one had learnt.
    """

    def __init__(self, positions: range, earlier: Pace | None = None) -> None:
        self.left = positions
        """The positions whose chunks have not come back."""
        self._under_way: deque[range] = deque()
        self._rows: int = 1
        self._growth = _GROWTH
        self._one_row_seconds: float = math.inf
        if earlier is not None:
            self._rows, self._one_row_seconds = earlier._rows, earlier._one_row_seconds

    def spans(self) -> Iterator[range]:
        """Yield the spans of what is `left`. A runner may take several before it finishes one."""
        self._under_way.clear()
        waiting = self.left
        while waiting:
            span, waiting = waiting[: self._rows], waiting[self._rows :]
            self._under_way.append(span)
            yield span

    def finished(self, load: float, seconds: float) -> None:
        """Learn from the oldest span, whose size was `load` times what a chunk should have."""
        workers = len(self._under_way)
        rows = len(self._under_way.popleft())
        self.left = self.left[rows:]
        seconds = max(seconds, 1e-9)
        self._one_row_seconds = seconds if rows == 1 else min(seconds, self._one_row_seconds)
        worth_a_chunk = rows * _TIMES_ONE_ROW * self._one_row_seconds / seconds
        fair_share = (len(self.left) - sum(map(len, self._under_way))) / workers
        in_time = max(rows * _CHUNK_SECONDS / seconds, min(worth_a_chunk, math.ceil(fair_share)))
        self._rows = max(int(min(rows / max(load, 1 / self._growth), in_time)), 1)

    def refused(self, share: float) -> None:
        """Learn that only about the first `share` of the oldest span fits in memory."""
        self._rows = max(int(len(self._under_way[0]) * min(share, 0.5)), 1)
        self._growth = _GROWTH_AFTER_A_REFUSAL
