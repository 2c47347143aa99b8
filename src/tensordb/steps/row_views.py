"""Views that select a source's rows by number without reading them, and lists of rows as text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence, Set
from functools import partial
from itertools import chain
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
_THOUSANDS = re.compile(r"\b[1-9]\d{0,2},0\d\d\b")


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
        self._length, self.find, self._description = length, find, description

    def mapping_key(self) -> str:
        described = self._description
        return described if isinstance(described, str) else digest(described)

    def cache_key(self) -> Any:
        return [self.mapping_key(), *super().cache_key()]

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return read_as(rows, self.inner[0], self.find(rows), columns)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return self.inner[0].row_bytes(self.find(rows), columns)

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self.inner[0].read_row(int(self.find(np.array([row]))[0]), columns)

    def locate(self, row: int) -> Location:
        return self.inner[0].locate(int(self.find(np.array([row]))[0]))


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


def chosen_rows(text: str | None, source: Source) -> slice | Indices:
    """Return the rows of `source` that `text` names. Unlike a slice, a single row must exist."""
    items = [slice(None)] if text is None else _parse_rows(text)
    rows = range(len(source))
    for item in items:
        if isinstance(item, int) and not -len(rows) <= item < len(rows):
            raise UsageError(
                f"there is no row {item}: it has {pluralize(len(rows), 'row')}",
                place=source.path,
                hint="Rows count from 0",
            )
    if len(items) == 1:
        [only] = items
        return only if isinstance(only, slice) else slice(only, only + 1 or None)
    runs = (rows[item] if isinstance(item, slice) else [rows[item]] for item in items)
    return np.fromiter(chain.from_iterable(runs), np.int64)


def _parse_rows(text: str) -> list[int | slice]:
    """Parse row numbers and slices, such as ``7``, ``100:200:2`` or ``[0:10, 50, -1]``."""
    bare = text.strip()
    is_bracketed = bare[:1] + bare[-1:] in ("[]", "()", "{}")
    bare = ":".join(part.strip() for part in (bare[1:-1] if is_bracketed else bare).split(":"))
    if number := _THOUSANDS.search(bare):
        hint = "Commas separate rows, so write a number without them"
        raise UsageError(f"cannot read {number[0]!r}", place=option("--rows"), hint=hint)
    items = re.findall(r"[^\s,;]+", bare)
    # An empty text is more likely an unset shell variable than a wish for no rows.
    return [_parse_item(item) for item in (items if items or is_bracketed else [text])]


def _parse_item(text: str) -> int | slice:
    try:
        if ":" not in text:
            return int(text)
        bounds = [int(piece) if piece else None for piece in text.split(":")]
        if len(bounds) <= 3 and bounds[2:] != [0]:
            return slice(*bounds)
    except ValueError:
        pass
    hint = "Give a row such as 7, a slice such as 100:200:2, or a list such as 3,17,42"
    raise UsageError(f"cannot read {text!r:.60}", place=option("--rows"), hint=hint)


def rows_text(rows: Any) -> str | None:
    """Format a row number, a slice, or a list or array of them as text for `chosen_rows`."""
    if isinstance(rows, slice | range):
        stop = None if isinstance(rows, range) and rows.stop < 0 else rows.stop
        bounds = ("" if bound is None else str(bound) for bound in (rows.start, stop, rows.step))
        return ":".join(bounds).removesuffix(":")
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        return None if rows is None else str(rows)
    items = [rows_text(item) for item in (sorted(rows) if isinstance(rows, Set) else rows)]
    if items[:1] in (["True"], ["False"]):
        hint = "For a mask, give np.flatnonzero(mask)"
        raise UsageError("it takes row numbers", place=option("--rows"), hint=hint)
    return f"[{', '.join(map(str, items))}]"
