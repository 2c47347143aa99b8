"""Telling a header from a first row of data. A line of words is always a header."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from tensordb.codecs import pictures
from tensordb.codecs.text_cells import NUMBERS, Quoted, json_list, kind_of, needs_quotes

Rows = Sequence[Sequence[str]]

_FILE_ENDING = re.compile(r"\.([A-Za-z][A-Za-z0-9]{1,3})$")
_DATA_FILES = {*pictures.EXTENSIONS, "bin", "npy", "npz", "txt", "wav", "flac", "mp3", "mp4", "dcm"}
_PLACEHOLDERS = {"unknown", "none", "na", "n/a", "n.a.", "tbd", "-", "?"}
_DIGITS = re.compile(r"[0-9][0-9.,]*")
_HEX = re.compile(r"[-0-9a-fA-F]{8,}")
_ADDRESS = re.compile(r"\w+://\S+|\S+@\S+\.\w+")


def is_number(cell: str) -> bool:
    """``nan`` and ``inf`` are words here."""
    return kind_of(cell) in NUMBERS and not cell.strip().isalpha()


def data_kind(cell: str) -> str | None:
    """What a cell looks like, if that is not a word that could name a column."""
    text = cell.strip()
    if is_number(text):
        return "number"
    if kind_of(text) == "bool":
        return "boolean"
    if json_list(text) is not None:
        return "list"
    if _ADDRESS.fullmatch(text):
        return "address"
    if (ending := _FILE_ENDING.search(text)) and ending[1].lower() in _DATA_FILES:
        return "file name"
    digits = sum(map(str.isdigit, text))
    if digits > 2 or (digits and not any(map(str.isalpha, text))):
        return "value"  # A date, a time, an amount or an identifier.
    return None


def words_above_data(cells: Sequence[str], body: Rows) -> int:
    """How many cells are words above numbers or file names, which is the mark of a header."""
    return _count_words_above(cells, body, lambda cell: data_kind(cell) in ("number", "file name"))


def words_above_values(cells: Sequence[str], body: Rows) -> int:
    """As `words_above_data`, counting weaker marks too: dates, identifiers and the like."""
    return _count_words_above(cells, body, lambda cell: data_kind(cell) is not None)


def has_cell_of_a_row(cells: Sequence[str], body: Rows) -> bool:
    """Whether a cell stands for a missing value, or comes again in its own column."""
    return any(
        cell.strip().lower() in _PLACEHOLDERS or cell in below
        for cell, below in _columns(cells, body)
    )


def find_doubt(cells: list[str], body: Rows) -> str | None:
    """The first cell that makes a line look like data, in words for a message."""
    has_header_marks = words_above_data(cells, body) > 0
    # pandas and spreadsheets leave the corner above the names of the rows empty.
    if not cells[0].strip() and (has_header_marks or all(row[0].strip() for row in body)):
        return None
    words = [cell for cell in cells if not data_kind(cell)]
    quotes_freely = _has_needless_quotes([words, *body])
    has_bare_cell = _has_bare_cell([cells, *body])
    for cell, below in _columns(cells, body):
        kind, is_quoted = data_kind(cell), type(cell) is Quoted
        is_alike = _most([_looks_alike(kind, cell, other) for other in below])
        if is_quoted and below and Quoted not in map(type, below):
            continue
        # Where quotes are used only as needed, as in our files, a quoted "7" is a name. A file of
        # nothing but quoted numbers may be either, and we write no name as a list.
        may_be_either = kind == "list" or (kind == "number" and is_alike and not has_bare_cell)
        if is_quoted and not quotes_freely and not may_be_either:
            continue
        if kind == "number" and not is_quoted:
            return f"the number {cell.strip()}"
        if (kind == "file name" and is_alike) or _shares_ending(cell, below):
            return f"the file name {cell.strip()!r}"
        if kind and not has_header_marks and (is_alike or kind == "number"):
            return f"the {kind} {cell.strip()!r:.40}"
    return None


def looks_like_second_header(rows: Rows) -> bool:
    """Whether the first row is all words, above columns of bare numbers or of file names."""
    if len(rows) < 3 or not all(kind_of(cell) == "text" for cell in rows[0]):
        return False
    return any(
        not data_kind(name)
        and len(below) > 1
        and Quoted not in map(type, below)
        and set(map(data_kind, below)) in ({"number"}, {"file name"})
        for name, below in _columns(rows[0], rows[1:])
    )


def quotes_matter(header: list[str], body: Rows) -> bool:
    """Whether quotes mark text, which they do not in a file that quotes everything."""
    return not _has_needless_quotes([header, *body]) or _has_bare_cell(body)


def _count_words_above(cells: Sequence[str], body: Rows, is_data: Callable[[str], bool]) -> int:
    return sum(
        kind_of(cell) == "text" and not data_kind(cell) and _most(list(map(is_data, below)))
        for cell, below in _columns(cells, body)
    )


def _has_needless_quotes(rows: Rows) -> bool:
    return any(
        type(cell) is Quoted and not (needs_quotes(cell) or cell.startswith("["))
        for row in rows
        for cell in row
    )


def _has_bare_cell(rows: Rows) -> bool:
    return any(type(cell) is str and cell for row in rows for cell in row)


def _looks_alike(kind: str | None, cell: str, other: str) -> bool:
    if kind == "file name":
        return _FILE_ENDING.search(other.strip()) is not None
    if kind == "value":
        # A date above numbers is a name, but 007 above them is one of them.
        is_comparable = cell.strip().isdigit() or not is_number(other)
        return is_comparable and _pattern(cell) == _pattern(other)
    return kind is not None and data_kind(other) == kind


def _pattern(cell: str) -> str:
    """What identifiers or dates of one series have in common: all but their numbers."""
    text = cell.strip()
    if _HEX.fullmatch(text) or text[:1].isdigit():
        return "0"
    return _DIGITS.sub("0", text)


def _shares_ending(cell: str, below: list[str]) -> bool:
    ending = _FILE_ENDING.search(cell)
    return bool(ending and below and all(c.lower().endswith(ending[0].lower()) for c in below))


def _columns(cells: Sequence[str], body: Rows) -> Iterator[tuple[str, list[str]]]:
    """Each cell, with the cells below it that are not empty."""
    for at, cell in enumerate(cells):
        yield cell, [row[at] for row in body if at < len(row) and row[at].strip()]


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) >= len(flags) > 0
