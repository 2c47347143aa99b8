"""Reading by row number from files that are made to be read from front to back."""

from __future__ import annotations

import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.bad_rows import Failures, naming, sift_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError
from tensordb.core.room import Filling, room_of
from tensordb.core.schema import Schema
from tensordb.formats.base.blocks import RecentRuns, Run, SpooledRuns
from tensordb.formats.source import Source, in_row_order
from tensordb.io.stamp import ReadGuard

Block = tuple[int, Batch | RecordError | Run]
"""The number of a first row, then good rows, the error that stands for one bad row, or a `Run`."""

_Rows = TypeVar("_Rows", bound=Any)
_NO_ROWS = Batch.empty(Schema())
_KEPT_BYTES_OF_ALL = 64 << 20
# A stream is copied once the rows that were passed for nothing would have paid for the copy.
_PASSES_BEFORE_SPOOLING = 2
_PASSED_FOR_EACH_ROW_READ = 4


def decode_block(
    first: int, rows: _Rows, decode: Callable[[_Rows], Batch], locate: Callable[[int], str]
) -> Block:
    """Decode `rows`, which start at row `first`, giving each bad one as an error with its place."""
    batches, failures = sift_rows(rows, decode, (RecordError,))
    for index, error in failures.items():
        error.at(locate(first + index))
    return first, Run(Batch.concat(batches or [_NO_ROWS]), failures)


def all_good(items: list[Any]) -> list[Any]:
    """Return `items`, unless some are the errors of bad rows: then raise, naming those rows."""
    bad: Failures = {
        at: copy(item) for at, item in enumerate(items) if isinstance(item, RecordError)
    }
    if bad:
        raise naming(items, bad)
    return items


@dataclass(eq=False)
class _Cursor:
    """One process's place in a stream, with the rows that it passed last."""

    pid: int = field(default_factory=os.getpid)
    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: tuple[str, ...] | None = None
    runs: Iterator[tuple[int, Run]] = field(default_factory=lambda: iter(()))
    recent: RecentRuns = field(default_factory=RecentRuns)
    end: int = 0
    """The row that `runs` will give next."""
    run_length: int = 0
    waste: int = 0
    """The rows that were passed, less an allowance for those that were read."""
    spooled: SpooledRuns | None = None
    is_finished: bool = False
    was_held: bool = False
    """Whether keeping all rows in memory has been tried."""


class _Allowance:
    """The memory for the recent rows of all streams, of which a job may have thousands."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._charged: dict[weakref.ref[_Cursor], int] = {}
        """The bytes that each could give up, the most recently advanced last."""
        self._total = 0

    def charge(self, cursor: _Cursor) -> None:
        """Count what `cursor` holds, and take rows from others if that is too much."""
        with self._lock:
            self._total += cursor.recent.nbytes - self._charged.pop(weakref.ref(cursor), 0)
            while self._total > _KEPT_BYTES_OF_ALL and self._charged:
                oldest = next(iter(self._charged))
                self._total -= self._charged.pop(oldest)
                if (other := oldest()) is not None and other.lock.acquire(blocking=False):
                    # Streams that are joined take turns, and each goes on in its latest run.
                    other.recent.trim(0, keep_latest=not other.is_finished)
                    other.lock.release()
            self._charged[weakref.ref(cursor)] = cursor.recent.nbytes


_allowances: dict[int, _Allowance] = {}
"""By process, because a fork may happen while a lock is held."""


class StreamSource(Source):
    """A source whose format only has to `scan` forward.

    Short steps back are served from the last few blocks. A reader that keeps jumping back, as a
    shuffle does, is moved to a temporary copy on disk, so that any order takes linear time.
    """

    sequential = checks_room = True
    seekable = False
    """Whether `scan` can begin near `start` without reading what comes before."""
    seek_rows = 0
    """How far before `start` such a scan may have to begin. Shorter jumps read on instead."""
    guard = ReadGuard()
    """For a file whose layout was read on opening, and would not fit another in its place."""
    _cursor: _Cursor | None = None

    @abstractmethod
    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        """Consecutive blocks of a few megabytes at most, from row `start` or any earlier row."""

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        if self._cursor is None or self._cursor.pid != os.getpid():
            self._cursor = _Cursor()
        cursor = self._cursor
        with cursor.lock:
            return in_row_order(rows, lambda rows: self._gather(cursor, rows, tuple(columns)))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cursor": None}

    def _gather(self, cursor: _Cursor, rows: Indices, columns: tuple[str, ...]) -> Batch:
        if cursor.columns != columns:
            cursor.waste, cursor.spooled, cursor.was_held = 0, None, False
            self._restart(cursor, int(rows[0]), columns)
        cursor.waste -= _PASSED_FOR_EACH_ROW_READ * len(rows)
        pieces: list[Batch] = []
        failures: Failures = {}
        done, filling = 0, Filling(len(rows))
        while done < len(rows):
            first, run = self._run_with(cursor, int(rows[done]), columns)
            stop = int(rows.searchsorted(first + len(run)))
            filling.add((stop - done) * run.nbytes // len(run), stop - done)
            piece = run.take(rows[done:stop] - first)
            failures.update((done + at, error) for at, error in piece.failures.items())
            # A view of a few rows would keep all of its run in memory.
            is_few = 2 * len(piece) < len(run) and cursor.spooled is None
            pieces.append(_copy_of(piece.good) if is_few else piece.good)
            done = stop
        if failures:
            raise naming(rows, failures)
        # Joining copies. A lone piece is copied too, or its new owner could change the kept run.
        return Batch.concat(pieces) if len(pieces) > 1 or is_few else _copy_of(pieces[0])

    def _run_with(self, cursor: _Cursor, row: int, columns: tuple[str, ...]) -> tuple[int, Run]:
        """The run that holds `row`, after the number of its first row."""
        found = (cursor.spooled or cursor.recent).find(row)
        if found is not None:
            return found
        if cursor.spooled is not None:
            raise self._shortened()
        is_far = cursor.run_length and row - cursor.end > max(2 * cursor.run_length, self.seek_rows)
        # A run is decoded completely, whatever room the chunk that needs it has.
        with room_of():
            if row < cursor.end and cursor.waste > _PASSES_BEFORE_SPOOLING * len(self):
                self._keep_all(cursor, columns)
                return self._run_with(cursor, row, columns)
            if row < cursor.end or (self.seekable and is_far):
                self._restart(cursor, row, columns)
            while (found := cursor.recent.find(row)) is None:
                self._advance(cursor)
        return found

    def _keep_all(self, cursor: _Cursor, columns: tuple[str, ...]) -> None:
        """Read the whole stream: into memory the first time, if it looks small, or else to disk."""
        is_small = not cursor.was_held and cursor.recent.would_hold(len(self))
        self._restart(cursor, 0, columns)
        cursor.was_held = True
        if not is_small:
            with self.guard:
                cursor.spooled = SpooledRuns(self._runs(0, columns))
            return
        while cursor.end < len(self):
            self._advance(cursor)

    def _advance(self, cursor: _Cursor) -> None:
        try:
            with self.guard:
                first, run = next(cursor.runs)
        except BaseException as error:
            cursor.columns = None  # A generator that has raised is spent.
            if isinstance(error, StopIteration):
                raise self._shortened() from None
            raise
        cursor.recent.add(first, run)
        cursor.end, cursor.run_length = first + len(run), len(run)
        cursor.waste += len(run)
        cursor.is_finished = cursor.end >= len(self)
        if cursor.is_finished:
            cursor.runs = iter(())  # This frees the buffers of the scan.
        _allowances.setdefault(cursor.pid, _Allowance()).charge(cursor)

    def _restart(self, cursor: _Cursor, start: int, columns: tuple[str, ...]) -> None:
        cursor.columns, cursor.runs = columns, self._runs(start, columns)
        cursor.recent = RecentRuns()
        cursor.end, cursor.run_length = start, 0
        cursor.waste += 0 if self.seekable else start

    def _runs(self, start: int, columns: tuple[str, ...]) -> Iterator[tuple[int, Run]]:
        for first, block in self.scan(start, columns):
            if isinstance(block, RecordError):
                yield first, Run(_NO_ROWS, {0: block})
            elif len(block):
                yield first, block if isinstance(block, Run) else Run(block)

    def _shortened(self) -> FormatError:
        return FormatError(
            "it has fewer rows than when it was opened",
            place=self.path,
            hint="Run again once nothing is changing it",
        )


def _copy_of(batch: Batch) -> Batch:
    return batch.take(np.arange(len(batch)))
