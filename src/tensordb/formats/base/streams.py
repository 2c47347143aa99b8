"""Reading by row number from files that are made to be read from front to back."""

from __future__ import annotations

import copy
import os
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from tensordb.core.arrays import Indices, is_run
from tensordb.core.bad_rows import bisect_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, TensorDBError
from tensordb.formats.source import Source, in_row_order
from tensordb.io.spool import Spool

Block = tuple[int, Batch | RecordError]
"""The number of a first row, then a run of good rows or the error that stands for one bad row."""

_Run = TypeVar("_Run", bound=Any)
_KEPT_BYTES = 24 << 20
_REWINDS_BEFORE_SPOOLING = 16


def decode_blocks(
    first: int, run: _Run, decode: Callable[[_Run], Batch], locate: Callable[[int], str]
) -> Iterator[Block]:
    """Decode a run that starts at row `first`, giving each bad row as an error with its place."""
    for row, outcome in bisect_rows(run, decode, first=first):
        if isinstance(outcome, TensorDBError):
            # A copy has no traceback, whose frames would keep the run alive.
            yield row, copy.copy(cast(RecordError, outcome)).at(locate(row))
        else:
            yield row, outcome


def all_good(items: list[Any]) -> list[Any]:
    """Return `items`, unless one is the error of a bad row: then raise the first such error."""
    for item in items:
        if isinstance(item, RecordError):
            raise copy.copy(item)  # Whoever catches it may add to its place.
    return items


@dataclass
class _Cursor:
    """One process's place in a stream, with the blocks that it passed last."""

    pid: int = field(default_factory=os.getpid)
    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: tuple[str, ...] | None = None
    blocks: Iterator[Block] = field(default_factory=lambda: iter(()))
    kept: deque[tuple[int, int, Batch | RecordError]] = field(default_factory=deque)
    kept_bytes: int = 0
    end: int = 0
    rewinds: int = 0
    spool: Spool | None = None


class StreamSource(Source):
    """A source whose format only has to `scan` forward.

    Short steps back are served from the last few blocks. A reader that keeps jumping back, as a
    full shuffle does, is moved to a temporary copy on disk, where any row is one read away.
    """

    sequential = True
    seekable = False
    """Whether `scan` can begin near `start` without reading what comes before."""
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
            cursor.rewinds, cursor.spool = 0, None
            self._restart(cursor, int(rows[0]), columns)
        elif cursor.spool is None and rows[0] < (cursor.kept[0][0] if cursor.kept else cursor.end):
            cursor.rewinds += 1
            if cursor.rewinds > _REWINDS_BEFORE_SPOOLING:
                cursor.spool = self._spool(columns)
            self._restart(cursor, int(rows[0]), columns)
        if cursor.spool is not None:
            return Batch.concat(all_good([cursor.spool[row] for row in rows.tolist()]))
        pieces = []
        while len(rows):
            first, block = self._block_with(cursor, int(rows[0]), columns)
            [batch] = all_good([block])
            cut = int(np.searchsorted(rows, first + len(batch)))
            inside, rows = rows[:cut] - first, rows[cut:]
            picked = slice(inside[0], inside[-1] + 1) if is_run(inside) else inside
            pieces.append(batch.take(picked))
        # Joining copies. A lone piece is copied too, or its new owner could change the kept block.
        return Batch.concat(pieces) if len(pieces) > 1 else pieces[0].take(np.arange(cut))

    def _block_with(self, cursor: _Cursor, row: int, columns: tuple[str, ...]) -> Block:
        is_far = cursor.kept and row - cursor.end > 2 * (cursor.end - cursor.kept[-1][0])
        if self.seekable and is_far:
            self._restart(cursor, row, columns)
        while not cursor.kept or row >= cursor.end:
            self._advance(cursor)
        return next((first, block) for first, _, block in reversed(cursor.kept) if first <= row)

    def _advance(self, cursor: _Cursor) -> None:
        try:
            first, block = next(cursor.blocks)
        except BaseException as error:
            cursor.columns = None  # A generator that has raised is spent.
            if isinstance(error, StopIteration):
                raise FormatError(
                    "it has fewer rows than when it was opened",
                    place=self.path,
                    hint="Run again once nothing is changing it",
                ) from None
            raise
        size = block.nbytes if isinstance(block, Batch) else 0
        cursor.kept.append((first, size + 4096, block))
        cursor.kept_bytes += size + 4096
        cursor.end = first + (len(block) if isinstance(block, Batch) else 1)
        while cursor.kept_bytes > _KEPT_BYTES and len(cursor.kept) > 1:
            cursor.kept_bytes -= cursor.kept.popleft()[1]

    def _restart(self, cursor: _Cursor, start: int, columns: tuple[str, ...]) -> None:
        cursor.columns, cursor.blocks = columns, self.scan(start, columns)
        cursor.kept.clear()
        cursor.kept_bytes, cursor.end = 0, start

    def _spool(self, columns: tuple[str, ...]) -> Spool:
        spool = Spool()
        for _, block in self.scan(0, columns):
            if isinstance(block, RecordError):
                spool.append(block)
            else:
                for row in range(len(block)):
                    spool.append(block.take(slice(row, row + 1)))
        return spool
