"""Views that select a source's rows by number without reading them, and row ranges as text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, digest
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.core.location import Location
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.formats.source import Source, View, read_as, read_in_room

ENDLESS = 1 << 62
"""The length of a stream that repeats endlessly."""


def is_endless(source: Source) -> bool:
    return len(source) > ENDLESS >> 16  # A stride over an endless stream is still endless.


def require_end(source: Source, who: str) -> None:
    """Raise `UsageError` if `source` is endless. `who` names what needs all the rows."""
    if is_endless(source):
        raise UsageError(
            f"{who} needs all the rows, and after repeat() they never end",
            hint="Give repeat a count, or move it to the end and iterate over a Pipeline",
        )


class WithOrigin(View):
    """A source whose batches have `origin`: each row's number in this source, and the epoch.

    Every flow reads through this view, so it is here that the size of a read is checked.
    """

    checks_room = True

    def __init__(self, source: Source, epoch: int) -> None:
        super().__init__(source)
        self._epoch = epoch

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = read_in_room(self.inner[0], rows, columns)
        batch.origin = np.zeros(len(rows), ORIGIN)
        batch.origin["row"], batch.origin["epoch"] = rows, self._epoch
        return batch

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self.inner[0].read_row(row, columns)


class Mapped(View):
    """A view of `length` rows. `find` maps their numbers to row numbers of `source`.

    `description` identifies that mapping in the job's fingerprint: a text, or the row numbers.
    """

    def __init__(
        self,
        source: Source,
        length: int,
        find: Callable[[Indices], Indices],
        description: str | Indices = "",
    ) -> None:
        super().__init__(source)
        self._length, self._find, self._description = length, find, description

    def cache_key(self) -> Any:
        described = self._description
        return [
            described if isinstance(described, str) else digest(described),
            *super().cache_key(),
        ]

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return read_as(rows, self.inner[0], self._find(rows), columns)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return self.inner[0].row_bytes(self._find(rows), columns)

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self.inner[0].read_row(int(self._find(np.array([row]))[0]), columns)

    def locate(self, row: int) -> Location:
        return self.inner[0].locate(int(self._find(np.array([row]))[0]))


def _stride(start: int, step: int, rows: Indices) -> Indices:
    return start + rows * step


def pick(source: Source, rows: slice | Indices) -> Source:
    """Return a view of the given rows. It can be pickled if `source` can."""
    if not isinstance(rows, slice):
        return Mapped(source, len(rows), rows.take, rows)
    selected = range(len(source))[rows]
    if selected == range(len(source)):
        return source
    find = partial(_stride, selected.start, selected.step if len(selected) > 1 else 1)
    return Mapped(source, len(selected), find, repr(selected))


def parse_rows(text: str) -> int | slice:
    """Parse a row number or a slice, such as ``7`` or ``100:200:2``."""
    try:
        bounds = [int(piece) if piece.strip() else None for piece in text.split(":")]
        if len(bounds) == 1 and bounds[0] is not None:
            return bounds[0]
        if 1 < len(bounds) <= 3 and bounds[2:] != [0]:
            return slice(*bounds)
    except ValueError:
        pass
    hint = "Give a row such as 7, or a slice such as 100:200:2"
    raise UsageError(f"cannot read {text!r}", place=option("--rows"), hint=hint)


def rows_text(rows: int | slice | range | str | None) -> str | None:
    """Format a row number or a slice as the text that `parse_rows` reads."""
    if isinstance(rows, slice | range):
        stop = None if isinstance(rows, range) and rows.stop < 0 else rows.stop
        bounds = ("" if bound is None else str(bound) for bound in (rows.start, stop, rows.step))
        return ":".join(bounds).removesuffix(":")
    return None if rows is None else str(rows)


def as_slice(rows: int | slice, source: Source) -> slice:
    """Return `rows` as a slice. A single row must exist in `source`."""
    if isinstance(rows, slice):
        return rows
    if not -len(source) <= rows < len(source):
        raise UsageError(
            f"there is no row {rows}: it has {pluralize(len(source), 'row')}",
            place=source.path,
            hint="Rows count from 0",
        )
    return slice(rows, rows + 1 or None)
