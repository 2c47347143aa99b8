"""What a job is doing now and how far that has come, for whoever is watching."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple


class Count(NamedTuple):
    done: int
    total: int
    time: float


@dataclass(eq=False)
class Phase:
    name: str
    unit: str
    counts: tuple[Count, Count] | None = None
    """The first and the latest, as one value so that another thread can read them."""

    def reach(self, done: int, total: int) -> None:
        now = Count(done, total, monotonic())
        first, latest = self.counts or (now, None)
        if latest is not None and (done < latest.done or total != latest.total):
            self.counts = now, now  # Another pass has begun.
        elif latest is None or done > latest.done:
            self.counts = first, now


_watched: ContextVar[list[Phase] | None] = ContextVar("watched_phases", default=None)


@contextmanager
def watching_phases() -> Iterator[list[Phase]]:
    """Give a list that always holds this thread's unfinished phases, the innermost last."""
    phases: list[Phase] = []
    token = _watched.set(phases)
    try:
        yield phases
    finally:
        _watched.reset(token)


@contextmanager
def phase(name: str = "", unit: str = "row") -> Iterator[Callable[[int, int], None]]:
    """Mark work that may take long, and give a function of (done, total) for it to call."""
    phases = _watched.get()
    phases = [] if phases is None else phases
    phases.append(own := Phase(name, unit))
    try:
        yield own.reach
    finally:
        phases.remove(own)
