"""Cutting lines into cells.

The standard `csv` module does not say which cells were quoted, and after an unclosed quote it
takes the rest of the file for one cell, where one bad row is wanted.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensordb.codecs.text_cells import Quoted
from tensordb.core import limits
from tensordb.core.errors import RecordError
from tensordb.core.wording import option
from tensordb.formats.base.text_tables import Entry
from tensordb.io.text_files import NOT_TEXT_HINT, is_undecoded

_QUOTE_RUN = re.compile('"+')
_OPENING = re.compile(' *"')
# What a held line is charged beyond its length, so that an unclosed quote cannot fill the memory.
_LINE_COST = 1024


class Syntax(NamedTuple):
    delimiter: str
    quotes: bool = True
    """Whether a quote may enclose a cell, or is a character like any other."""


def dialect_option(dialect: str) -> str:
    """The option that reads a file in this dialect, for a message."""
    return option("--from", f"csv:{dialect}")


def split_records(lines: Iterable[str], syntax: Syntax, first_line: int = 1) -> Iterator[Entry]:
    """A list of cells for each record, blank ones too, from lines that have their endings."""
    delimiter, quotes = syntax
    splitter = _Splitter(delimiter)
    most = limits.DECOMPRESSED_BYTES.value // 4
    held: list[str] = []
    start = cost = 0
    for number, line in enumerate(lines, first_line):
        if held:
            cost += len(line) + _LINE_COST
            if cost < most and splitter.feed(line):
                held.append(line)
                if not splitter.is_open:
                    yield _entry(start, "".join(held), splitter.cells)
                    held = []
                continue
            yield from _one_by_one(held, start, delimiter)
            held = []
        if '"' not in line or not quotes:
            yield _entry(number, line, line.rstrip("\r\n").split(delimiter))
            continue
        splitter.begin(line)
        if splitter.is_open:
            held, start, cost = [line], number, 0
        else:
            yield _entry(number, line, splitter.cells)
    yield from _one_by_one(held, start, delimiter)


def _one_by_one(lines: list[str], start: int, delimiter: str) -> Iterator[Entry]:
    """The lines that an unclosed quote drew together, as a record each."""
    splitter = _Splitter(delimiter)
    for number, line in enumerate(lines, start):
        splitter.begin(line)
        if splitter.is_open:
            hint = "Close it, or quote the whole cell and double the quotes inside"
            yield Entry(number, len(line), RecordError("a quote is never closed", hint=hint))
        else:
            yield _entry(number, line, splitter.cells)


def _entry(number: int, text: str, cells: list[str]) -> Entry:
    if is_undecoded(text):
        hint = f"{NOT_TEXT_HINT}, or name its encoding, as in {dialect_option('cp1252')}"
        error = RecordError("the text is not UTF-8 or UTF-16", hint=hint, kind="unsupported")
        return Entry(number, len(text), error)
    return Entry(number, len(text), cells)


class _Splitter:
    """The cells of one record, which goes on over further lines while a quote is open."""

    def __init__(self, delimiter: str) -> None:
        self.cells: list[str] = []
        self._delimiter = delimiter
        self._cell_end = re.compile(rf" *(?:({re.escape(delimiter)})|[\r\n]*\Z)")
        self._open: list[str] = []

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def begin(self, line: str) -> None:
        self.cells, self._open = [], []
        self._split(line, 0)

    def feed(self, line: str) -> bool:
        """Continue an open cell. False if the line shows that its quote is never closed."""
        closing = _closing_quote(line, 0)
        if closing is None:
            self._open.append(line)
            return True
        if not (end := self._cell_end.match(line, closing + 1)):
            return False
        self.cells.append(_unquoted("".join(self._open) + line[:closing]))
        self._open = []
        if end[1]:
            self._split(line, end.end())
        return True

    def _split(self, line: str, at: int) -> None:
        while True:
            if opening := _OPENING.match(line, at):
                closing = _closing_quote(line, opening.end())
                if closing is None:
                    self._open = [line[opening.end() :]]
                    return
                # With more text after them, as in `"Hi" she said`, the quotes are just text.
                if end := self._cell_end.match(line, closing + 1):
                    self.cells.append(_unquoted(line[opening.end() : closing]))
                    if not end[1]:
                        return
                    at = end.end()
                    continue
            stop = line.find(self._delimiter, at)
            if stop < 0:
                self.cells.append(line[at:].rstrip("\r\n"))
                return
            self.cells.append(line[at:stop])
            at = stop + 1


def _closing_quote(line: str, at: int) -> int | None:
    """Quotes inside a cell come in pairs, so the first odd run of them ends it."""
    runs = _QUOTE_RUN.finditer(line, at)
    return next((run.end() - 1 for run in runs if len(run[0]) % 2), None)


def _unquoted(inside: str) -> Quoted:
    return Quoted(inside.replace('""', '"'))
