"""The memory that one chunk of rows may take.

The engine guesses how many rows make a chunk. Code that is about to read or build rows says here
how large they are, and if the guess was far too high, the engine starts again with fewer rows.
Outside a chunk, as when a program asks for a batch by its row numbers, nothing is refused.

The largest row is not counted, so that one large row among small ones costs no second attempt.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tensordb.core.arrays import Array


class NoRoom(BaseException):
    """Only about the first `share` of a chunk's rows fit.

    It is not an `Exception`, so that no handler on the way can mistake it for a bad row.
    """

    def __init__(self, share: float) -> None:
        super().__init__(share)
        self.share = share


@dataclass
class Room:
    limit: float
    peak: int = 0
    """The most bytes that were asked for at once."""


_room: ContextVar[Room | None] = ContextVar("room", default=None)


@contextmanager
def room_of(limit: float = math.inf) -> Iterator[Room]:
    """Let each stage of the work in this block take `limit` bytes."""
    room = Room(limit)
    token = _room.set(room)
    try:
        yield room
    finally:
        _room.reset(token)


def is_room_limited() -> bool:
    room = _room.get()
    return room is not None and room.limit < math.inf


def require_room(rows: int, row_bytes: int) -> None:
    """Raise `NoRoom` unless this many rows of one size fit."""
    if (room := _room.get()) is not None:
        if (rows - 1) * row_bytes > room.limit:
            raise NoRoom(room.limit / (rows * row_bytes))
        room.peak = max(room.peak, rows * row_bytes)


def require_room_for(sizes: Array) -> None:
    """Raise `NoRoom` unless rows of these sizes fit."""
    if (room := _room.get()) is not None and len(sizes):
        total = int(sizes.sum(dtype=float))
        if total - int(sizes.max()) > room.limit:
            raise NoRoom(int((sizes.cumsum(dtype=float) <= room.limit).sum()) / len(sizes))
        room.peak = max(room.peak, total)


class Filling:
    """Adds up `rows` rows as they are made, where their sizes are not known before."""

    def __init__(self, rows: int) -> None:
        room = _room.get()
        self._limit = math.inf if room is None else room.limit
        self._rows = rows
        self._done = self._total = self._largest = 0

    def add(self, size: int, rows: int = 1) -> None:
        """Count a piece of `size` bytes, and raise `NoRoom` if it is one too many."""
        self._total += size
        if size > self._largest:
            self._largest = size
        if self._total - self._largest > self._limit:
            raise NoRoom(self._done / self._rows)
        self._done += rows
