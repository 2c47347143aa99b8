"""Finding the lines that stand above a table's header, and saying how sure that finding is."""

from __future__ import annotations

import re
from collections import Counter
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from tensordb.codecs.text_cells import NUMBERS, kind_of
from tensordb.formats.base.text_tables import Entry
from tensordb.formats.csv.header import (
    data_kind,
    has_cell_of_a_row,
    words_above_data,
    words_above_values,
)

_MOST_TITLES = 20
_ROWS_TO_COMPARE = 20
_WORD = re.compile(r"[\w.-]+")
_COMMENT = re.compile(r"# .+: ")
_USUAL_NAMES = {"id", "name", "label", "path", "file", "filename", "text", "date"}


class Title(Enum):
    CERTAIN = auto()
    """The table's rows would not fit under it, or it is a "# Key: value" comment."""
    CLEAR = auto()
    """It has a cell for each column, but is not written like a header, and a clear one follows."""
    DOUBTFUL = auto()
    """It may as well be the header."""


def find_titles(entries: list[Entry]) -> list[Title]:
    """A verdict for each leading entry that is, or may be, a title."""
    table = _Table(entries)
    titles: list[Title] = []
    for at in range(min(len(entries), _MOST_TITLES)):
        if verdict := table.judge(at):
            titles.append(verdict)
            continue
        # Were this entry data, then what stands above it would be the header after all.
        is_data = not _has_no_number(table.rows[at])
        return titles[:-1] if is_data and titles[-1:] == [Title.CERTAIN] else titles
    return []


def may_head_one_column(entries: list[Entry], titles: int, is_usual_delimiter: bool) -> bool:
    """Whether the titles may be the header and first rows of one column of unquoted text."""
    table = _Table(entries)
    top, (header, *body) = table.rows[0], table.rows[titles:]
    if len(top) != 1 or top[0].startswith("#") or table.is_set_apart(0, titles):
        return False
    if words_above_data(header, body):
        return False
    is_word = _WORD.fullmatch(top[0]) is not None
    return _is_prose(header) or (is_word and (top[0].islower() or not is_usual_delimiter))


def cells_of(entry: Entry) -> list[str]:
    """A line that could not be split has no cells."""
    return entry.content if isinstance(entry.content, list) else []


class _Rival(NamedTuple):
    """The line that is the header if the one in question is a title."""

    cells: list[str]
    is_set_apart: bool
    marks: int
    """How many of its cells are words above a column of data."""
    is_header: bool
    """Whether something sets it apart from the rows below it, and nothing makes it one of them."""
    is_convincing: bool
    """Whether it would be a very odd row."""

    @classmethod
    def of(cls, cells: list[str], body: list[list[str]], is_set_apart: bool) -> _Rival:
        marks = words_above_data(cells, body)
        has_usual_name = any(cell.strip().lower() in _USUAL_NAMES for cell in cells)
        differs = words_above_values(cells, body) > 0 and not has_cell_of_a_row(cells, body)
        is_header = is_set_apart or has_usual_name or differs
        return cls(cells, is_set_apart, marks, is_header, has_usual_name or (differs and marks > 1))


class _Table:
    def __init__(self, entries: list[Entry]) -> None:
        self.rows = list(map(cells_of, entries))
        widths = Counter(map(len, reversed(self.rows)))
        self._width = max(widths, key=widths.__getitem__, default=0)
        self._used = max((_filled(r) for r in self.rows if len(r) == self._width), default=0)
        """The width without the empty columns that spreadsheets leave beside a table."""
        self._gaps = [
            below.line - entry.line - sum(cell.count("\n") for cell in cells_of(entry))
            for entry, below in pairwise(entries[: 2 * _MOST_TITLES])
        ]

    def is_set_apart(self, upper: int, lower: int) -> bool:
        """Whether blank lines are between two entries, beyond those of a double-spaced file."""
        return max(self._gaps[upper:lower], default=0) > min(self._gaps, default=0)

    def judge(self, at: int) -> Title | None:
        cells = self.rows[at]
        if not cells or at + 1 == len(self.rows):
            return None
        filled = _filled(cells)
        fits = len(cells) >= self._used and filled <= self._width
        if not fits and (filled == 1 or cells[0].startswith("#")):
            return Title.CERTAIN
        if filled == 1 and _COMMENT.match(cells[0]):
            return Title.CERTAIN
        below = range(at + 1, min(at + 1 + _MOST_TITLES, len(self.rows)))
        header_at = next((n for n in below if self._is_full(self.rows[n])), None)
        if header_at is None:
            return None
        header, *body = self.rows[header_at : header_at + 1 + _ROWS_TO_COMPARE]
        rival = _Rival.of(header, body, self.is_set_apart(at, header_at))
        if not fits:
            return _judge_misfit(cells, rival)
        if filled == 1 and self._used > 1:
            verdict = _judge_one_cell(cells[0].strip(), rival, self._used)
        else:
            verdict = _judge_several_cells(cells, rival, is_padded=filled < self._used)
        return Title.DOUBTFUL if verdict and not rival.is_header else verdict

    def _is_full(self, cells: list[str]) -> bool:
        return len(cells) == self._width and _filled(cells) == self._used


def _judge_misfit(cells: list[str], rival: _Rival) -> Title | None:
    """Several cells, but fewer or more than the table has."""
    if not rival.is_set_apart:
        return None
    return Title.CERTAIN if rival.marks or _is_unlike_a_header(cells, rival) else Title.DOUBTFUL


def _judge_one_cell(text: str, rival: _Rival, width: int) -> Title | None:
    """A spreadsheet pads a title with empty cells, just like a header with one name."""
    is_phrase = not _WORD.fullmatch(text)
    if not _has_no_number(rival.cells):
        return Title.DOUBTFUL if is_phrase and (rival.is_set_apart or width > 2) else None
    if width == 2 and not (rival.marks or rival.is_set_apart):
        return None
    is_heading = not text.islower() and (rival.is_set_apart or rival.is_convincing)
    return Title.CLEAR if is_phrase or is_heading else Title.DOUBTFUL


def _judge_several_cells(cells: list[str], rival: _Rival, is_padded: bool) -> Title | None:
    stands_out = is_padded or rival.is_set_apart or cells[0].startswith("# ")
    is_unlike_a_header = _is_unlike_a_header(cells, rival)
    is_key = cells[0].strip().endswith(":")
    is_suspect = rival.marks or (is_key and is_unlike_a_header)
    if not (stands_out and is_suspect and _has_no_number(rival.cells)):
        return None
    # Headings over groups of columns leave gaps, as in "Details,,Scores,".
    is_over_groups = "" in cells[: _filled(cells)] and rival.is_convincing
    return Title.CLEAR if is_over_groups or is_unlike_a_header else Title.DOUBTFUL


def _is_unlike_a_header(cells: list[str], rival: _Rival) -> bool:
    """Whether the line is a comment or "Key:,value", or is set apart and not a list of names."""
    first, last = cells[0].strip(), cells[_filled(cells) - 1].strip()
    is_sentence = _is_prose(cells) and not _is_prose(rival.cells)
    if (is_sentence and first.startswith("#")) or (first.endswith(":") and not last.endswith(":")):
        return True
    is_caption = _filled(cells) == 1 and not _WORD.fullmatch(first)
    holds_data = any(map(data_kind, cells))
    return rival.is_set_apart and (is_sentence or is_caption or holds_data or ": " in first)


def _filled(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), len(cells))


def _is_prose(cells: list[str]) -> bool:
    """Whether a space follows each delimiter, as it follows the commas of a sentence."""
    rest = cells[1 : _filled(cells)]
    return bool(rest) and all(cell.startswith(" ") for cell in rest)


def _has_no_number(cells: list[str]) -> bool:
    return not any(kind_of(cell) in NUMBERS for cell in cells)
