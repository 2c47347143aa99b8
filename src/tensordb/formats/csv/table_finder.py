"""Finding the table in a file: its delimiter, its header, and whatever stands above that."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from tensordb.codecs.text_cells import Quoted, read_text
from tensordb.core.errors import FormatError, RecordError, UnsupportedError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.wording import option
from tensordb.formats.base.text_tables import Entry
from tensordb.formats.csv.header import (
    find_doubt,
    is_number,
    looks_like_second_header,
    quotes_matter,
)
from tensordb.formats.csv.records import Syntax, dialect_option, split_records
from tensordb.formats.csv.titles import Title, cells_of, find_titles, may_head_one_column
from tensordb.io.text_files import raw_lines, suffix_of

DELIMITERS = {"comma": ",", "tsv": "\t", "semicolon": ";", "pipe": "|"}

_READ_DELIMITERS = {**DELIMITERS, "space": " "}
# Commas also turn up in numbers, names and prose, so they lose a tie with the first two.
_BY_RANK = "\t;,|"
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 20
_SEPARATOR_HINT = re.compile(r'sep=([^\w"])\s*')


@dataclass(frozen=True)
class Dialect:
    """What the user said, as in ``--from csv:semicolon,no-header,cp1252``."""

    delimiter: str | None = None
    header: bool | None = None
    encoding: str | None = None
    quotes: bool = True
    skipped_lines: int | None = None

    @classmethod
    def parse(cls, text: str | None) -> Dialect:
        given: dict[str, Any] = {}
        words = re.split("[,:]", text) if text else []
        for word in words:
            if word in _READ_DELIMITERS:
                given["delimiter"] = _READ_DELIMITERS[word]
            elif word in ("header", "no-header"):
                given["header"] = word == "header"
            elif word == "no-quotes":
                given["quotes"] = False
            elif skip := re.fullmatch("skip=([0-9]{1,9})", word):
                given["skipped_lines"] = int(skip[1])
            elif _is_encoding(word):
                given["encoding"] = word
            else:
                raise UsageError(
                    f"csv has no dialect {word!r}",
                    place=option("--from"),
                    hint=f"Use {', '.join(_READ_DELIMITERS)}, header, no-header, no-quotes, "
                    "skip=N or an encoding",
                )
        return cls(**given)


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    names: tuple[str, ...]
    """One for each cell of a row; empty where the header has none."""
    first_line: int
    """Where the header starts, or the rows where there is none."""
    has_header: bool
    titles: int
    padded: bool
    """Whether cells are set off by spaces, as in ``a, b, c``."""
    quotes_matter: bool
    """Whether quotes mark text, which they do not in a file that quotes everything."""


def is_blank(cells: list[str], keep_quoted: bool) -> bool:
    return not any(
        (keep_quoted or cell) if type(cell) is Quoted else cell.strip() for cell in cells
    )


def find_layout(path: Path, dialect: Dialect, declared: Schema) -> Layout:
    delimiter, first_line = dialect.delimiter, (dialect.skipped_lines or 0) + 1
    lines = _first_lines(islice(raw_lines(path, dialect.encoding), first_line - 1, None))
    if lines and (hint := _SEPARATOR_HINT.fullmatch(lines[0])):
        delimiter, first_line, lines = delimiter or hint[1], first_line + 1, lines[1:]
    usual = Syntax(_usual_delimiter(path), dialect.quotes)
    syntax = usual._replace(delimiter=delimiter) if delimiter else find_syntax(lines, usual)
    entries = sample_entries(lines, syntax, first_line)
    if not entries:
        raise UnsupportedError(
            "the file is empty", place=path, hint="A table needs at least a header"
        )
    titles = _count_titles(path, entries, dialect, syntax.delimiter)
    (line, _, cells), *rows = entries[titles:]
    for entry in entries[: titles + 1]:
        if isinstance(error := entry.content, RecordError):
            raise FormatError.from_error(error).at(Location.of(path, line=entry.line))
    body = [row.content for row in rows if isinstance(row.content, list)]
    names = list(map(_name, cells))
    has_header = dialect.header
    if has_header is None:
        if delimiter is None and len(cells) == 1 and _are_numbers(cells[0].split()):
            raise UnsupportedError(
                "these look like numbers that are separated by spaces",
                place=Location.of(path, line=line),
                hint=f"Read them with {dialect_option('space,no-header')}",
            )
        has_header = _has_header(cells, body, declared, Location.of(path, line=line))
        if has_header and looks_like_second_header(body):
            skip = dialect_option(f"skip={rows[0].line - 1}")
            notify(
                f"{path}: line {rows[0].line} looks like a header too. If what is above it is a "
                f"title, add {skip}"
            )
    if not has_header:
        names = list(declared.names) if len(declared) == len(cells) else [""] * len(cells)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UnsupportedError(
            f"the header names the column {repeated[0]!r} twice",
            place=Location.of(path, line=line),
            hint=f"Rename one, or add {dialect_option('no-header')} if this line is data",
        )
    padded = any(type(cell) is str and cell[:1] == " " for cell in cells[1:])
    return Layout(
        syntax, tuple(names), line, has_header, titles, padded, quotes_matter(cells, body)
    )


def sample_entries(lines: list[str], syntax: Syntax, first_line: int = 1) -> list[Entry]:
    return [
        entry
        for entry in split_records(lines, syntax, first_line)
        if isinstance(entry.content, RecordError) or not is_blank(entry.content, False)
    ]


def find_syntax(lines: list[str], usual: Syntax) -> Syntax:
    """The delimiter that cuts the most lines, the header too, into the same number of cells."""

    def merit(syntax: Syntax) -> tuple[float, ...]:
        entries = sample_entries(lines, syntax)
        table = entries[len(find_titles(entries)) :]
        if not table or (width := len(cells_of(table[0]))) < 2:
            return 0, syntax == usual
        share = sum(len(cells_of(entry)) == width for entry in table) / len(entries)
        cuts_quotes = any(type(cell) is str and '"' in cell for cell in table[0].content)
        return share, not cuts_quotes, -_BY_RANK.index(syntax.delimiter)

    return max((usual._replace(delimiter=mark) for mark in DELIMITERS.values()), key=merit)


def _count_titles(path: Path, entries: list[Entry], dialect: Dialect, delimiter: str) -> int:
    """How many entries to skip. Where the user has not said and the file does not show, ask."""
    titles = [] if dialect.skipped_lines == 0 else find_titles(entries)
    has_answered = dialect.header is not None or dialect.skipped_lines is not None
    for at, title in enumerate(titles):
        may_be_a_row = title is Title.CLEAR and dialect.header is False
        if title is not Title.DOUBTFUL and not may_be_a_row:
            continue
        if dialect.skipped_lines is not None or (has_answered and not may_be_a_row):
            return at
        line, skip = entries[at].line, f"skip={entries[len(titles)].line - 1}"
        if may_be_a_row:
            other = "the first row"
            answers = f"{skip},no-header", f"skip={line - 1},no-header"
        else:
            other, answers = "the header", (skip, "header")
        raise _title_question(Location.of(path, line=line), other, *answers)
    is_usual = delimiter == _usual_delimiter(path)
    if titles and not has_answered and may_head_one_column(entries, len(titles), is_usual):
        text = delimiter.join(cell for entry in entries for cell in cells_of(entry))
        unused = next((word for word, mark in DELIMITERS.items() if mark not in text), "tsv")
        place, skipped = Location.of(path, line=entries[0].line), entries[len(titles)].line - 1
        raise _title_question(place, "the header of one column of text", f"skip={skipped}", unused)
    return len(titles)


def _title_question(place: Location, other: str, if_title: str, if_other: str) -> UnsupportedError:
    return UnsupportedError(
        f"this line may be a title, or {other}",
        place=place,
        hint=f"Add {dialect_option(if_title)} if it is a title, "
        f"or {dialect_option(if_other)} if it is not",
    )


def _has_header(cells: list[str], body: list[list[str]], declared: Schema, place: Location) -> bool:
    if any(_name(cell) in declared for cell in cells):
        return True
    doubt = find_doubt(cells, body)
    if doubt and len(declared) != len(cells):
        raise UnsupportedError(
            f"this line may be a header or data, since it holds {doubt}",
            place=place,
            hint=f"Say which with {dialect_option('header')} or {dialect_option('no-header')}",
        )
    return not doubt


def _name(cell: str) -> str:
    return read_text(cell if type(cell) is Quoted else cell.strip())


def _usual_delimiter(path: Path) -> str:
    return "\t" if suffix_of(path) == ".tsv" else ","


def _are_numbers(words: list[str]) -> bool:
    return len(words) > 1 and all(map(is_number, words))


def _first_lines(lines: Iterable[str]) -> list[str]:
    """Enough to judge by, not ending inside a quoted cell, whose lines would pass for rows."""
    sample = []
    size = quotes = complete = 0
    for line in lines:
        sample.append(line)
        size += len(line)
        quotes += line.count('"')
        if quotes % 2 == 0:
            complete = len(sample)
        if complete >= _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(sample) > 2):
            return sample[:complete] or sample
    return sample


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(b"\0" * 4), name, "replace").read()
    except (LookupError, ValueError):
        return False
    return True
