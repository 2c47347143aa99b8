"""Views that choose rows by number and leave the records alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, digest
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.core.location import Location
from tensordb.core.text import pluralize
from tensordb.formats.source import Source, View

ENDLESS = 1 << 62
"""The length of a stream that repeats for ever."""


def is_endless(source: Source) -> bool:
    return len(source) > ENDLESS >> 16  # A stride over an endless stream is still endless.


def require_end(source: Source, who: str) -> None:
    if is_endless(source):
        raise UsageError(
            f"{who} needs all the rows, and after repeat() they never end",
            hint="Give repeat a count, or move it to the end and iterate over a Pipeline",
        )


class Stamped(View):
    """A source whose batches say where their rows came from."""

    def __init__(self, source: Source, epoch: int) -> None:
        super().__init__(source)
        self._epoch = epoch

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner[0].read(rows, columns)
        batch.origin = np.zeros(len(rows), ORIGIN)
        batch.origin["row"], batch.origin["epoch"] = rows, self._epoch
        return batch

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self.inner[0].read_row(row, columns)


class Mapped(View):
    """`length` rows of a source, found by a function of their numbers."""

    def __init__(
        self, source: Source, length: int, find: Callable[[Indices], Indices], spelled: str = ""
    ) -> None:
        super().__init__(source)
        self._length, self._find, self._spelled = length, find, spelled

    def cache_key(self) -> Any:
        return [self._spelled, *super().cache_key()]

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self.inner[0].read(self._find(rows), columns)

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self.inner[0].read_row(int(self._find(np.array([row]))[0]), columns)

    def locate(self, row: int) -> Location:
        return self.inner[0].locate(int(self._find(np.array([row]))[0]))


class _Stride:
    def __init__(self, rows: range) -> None:
        self._start, self._step = rows.start, rows.step if len(rows) > 1 else 1

    def __call__(self, rows: Indices) -> Indices:
        return self._start + rows * self._step


def pick(source: Source, rows: slice | Indices) -> Source:
    if not isinstance(rows, slice):
        return Mapped(source, len(rows), rows.take, digest(rows))
    picked = range(len(source))[rows]
    if picked == range(len(source)):
        return source
    return Mapped(source, len(picked), _Stride(picked), repr(picked))


def parse_rows(text: str) -> int | slice:
    """``7`` or ``100:200:2``, as in Python."""
    try:
        bounds = [int(piece) if piece.strip() else None for piece in text.split(":")]
        if len(bounds) == 1 and bounds[0] is not None:
            return bounds[0]
        if 1 < len(bounds) <= 3 and bounds[2:] != [0]:
            return slice(*bounds)
    except ValueError:
        pass
    raise UsageError(
        f"cannot read {text!r}",
        place="--rows",
        hint="Give a row such as 7, or a slice such as 100:200:2",
    )


def rows_text(rows: int | slice | range | str | None) -> str | None:
    if isinstance(rows, slice | range):
        stop = None if isinstance(rows, range) and rows.stop < 0 else rows.stop
        bounds = ("" if bound is None else str(bound) for bound in (rows.start, stop, rows.step))
        return ":".join(bounds).removesuffix(":")
    return None if rows is None else str(rows)


def as_slice(rows: int | slice, source: Source) -> slice:
    if isinstance(rows, slice):
        return rows
    if not -len(source) <= rows < len(source):
        raise UsageError(
            f"there is no row {rows}: it has {pluralize(len(source), 'row')}",
            place=source.path,
            hint="Rows count from 0",
        )
    return slice(rows, rows + 1 or None)
