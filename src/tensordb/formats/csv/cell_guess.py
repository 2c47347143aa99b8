"""The column that a delimited file's cells suggest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tensordb.codecs.text_cells import (
    ABSENT,
    COMMAS,
    INTEGERS,
    LONG_INTEGERS,
    NULL,
    NUMBERS,
    PATTERNS,
    Quoted,
    json_list,
    kind_of,
)
from tensordb.core.inference.survey import ColumnPath
from tensordb.core.inference.widening import UNDECIDED, text_dtype
from tensordb.core.schema import Column
from tensordb.formats.base.json_guess import ValueGuess

_USUAL = {kind: re.compile(PATTERNS[kind]) for kind in ("natural", "point")}
_DTYPES = dict.fromkeys(NUMBERS, "float64") | {
    "natural": "natural",
    "long": "natural",
    "negative": "int64",
    "long_negative": "int64",
    "large": "uint64",
    "bool": "bool",
}


class CellGuess:
    """What all the cells of a column look like."""

    def __init__(self, name: str, quotes_matter: bool) -> None:
        self.name = name
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, tuple[int, str]] = {}
        """The line and the text of the first cell of each kind."""
        self._quotes_matter = quotes_matter
        self._bare: set[str] = set()
        self._blank = False
        self._inexact = False
        self._lists = ValueGuess(name)

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        kinds = self._kinds_of(cells)
        found = set(kinds)
        if "text" in found and not self.counts["text"]:
            self._find_lists(cells, kinds)
            found = set(kinds)
        for kind in found - self.examples.keys():
            at = kinds.index(kind)
            self.examples[kind] = lines[at], cells[at]
        self.counts.update(kinds)
        if found & LONG_INTEGERS and not self._inexact:
            pairs = zip(cells, kinds, strict=True)
            self._inexact = any(float(c) != int(c) for c, kind in pairs if kind in INTEGERS)
        bare: Sequence[str] = cells
        if self._quotes_matter and Quoted in set(map(type, cells)):
            bare = [cell for cell in cells if type(cell) is str]
            found = set(map(kind_of, bare))
        self._bare |= found
        self._blank = self._blank or "" in bare or NULL in bare

    @property
    def kinds(self) -> set[str]:
        """The kinds of the values; ``text`` alone if quotes say so of every one."""
        kinds = self.counts.keys() - ABSENT
        return kinds if "list" in kinds or self._bare - ABSENT else {"text"}

    @property
    def absent(self) -> int:
        return sum(self.counts[kind] for kind in ABSENT)

    @property
    def mostly_numbers(self) -> bool:
        numbers = sum(self.counts[kind] for kind in self.kinds & NUMBERS)
        return numbers > 0 and 2 * numbers >= self.counts.total() - self.absent

    @property
    def has_bare_numbers(self) -> bool:
        """Whether any number is without the quotes that would mark it as text."""
        return bool(self._bare & NUMBERS)

    @property
    def _holds_lists(self) -> bool:
        return self.kinds == {"list"} and not self._lists.misfits

    def column(self, decimal_comma: bool) -> Column:
        if self._holds_lists:
            return self._lists.column(self.counts.total())
        dtype = text_dtype(*(_DTYPES.get(kind, "string") for kind in self.kinds)) or "string"
        if dtype == "float64" and (self._inexact or (self.kinds & COMMAS and not decimal_comma)):
            dtype = "string"
        optional = self._blank if dtype == "string" else bool(self.absent)
        return Column(self.name, UNDECIDED.get(dtype, dtype), (), optional)

    def untyped(self) -> Iterator[ColumnPath]:
        """The column, or its fields, if their dtype is only a default because all was empty."""
        if self._holds_lists:
            yield from self._lists.untyped()
        elif self.absent == self.counts.total():
            yield (self.name,)

    def _kinds_of(self, cells: Sequence[str]) -> list[str]:
        """Most columns go on as they began, which is quicker to confirm than to find out."""
        if 2 * self.counts["text"] > self.counts.total():
            return ["text"] * len(cells)
        kind = kind_of(cells[0])
        if kind in _USUAL and all(map(_USUAL[kind].fullmatch, cells)):
            return [kind] * len(cells)
        return list(map(kind_of, cells))

    def _find_lists(self, cells: Sequence[str], kinds: list[str]) -> None:
        for at, cell in enumerate(cells):
            if kinds[at] == "text":
                if (value := json_list(cell)) is None:
                    return
                self._lists.add(value)
                kinds[at] = "list"
