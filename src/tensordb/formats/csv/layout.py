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

from tensordb.codecs.text_cells import NUMBERS, Quoted, kind_of, needs_quotes, read_text
from tensordb.core.errors import FormatError, RecordError, UnsupportedError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.formats.csv.records import Syntax, split_records
from tensordb.formats.text_files import raw_lines, suffix_of
from tensordb.formats.text_tables import Entry

DELIMITERS = {"comma": ",", "tsv": "\t", "semicolon": ";", "pipe": "|"}

_READ_DELIMITERS = {**DELIMITERS, "space": " "}
# Commas also turn up in numbers, names and prose, so they lose a tie with the first two.
_BY_RANK = "\t;,|"
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 20
_MOST_TITLES = 20
_FILE_ENDING = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")
_SEPARATOR_HINT = re.compile(r'sep=([^\w"])\s*')


@dataclass(frozen=True)
class Dialect:
    """What the user said, as in ``--from csv:semicolon,no-header,cp1252``."""

    delimiter: str | None = None
    header: bool | None = None
    encoding: str | None = None
    quotes: bool = True
    skipped_lines: int = 0

    @classmethod
    def parse(cls, text: str | None) -> Dialect:
        given: dict[str, Any] = {}
        for word in re.split("[,:]", text) if text else ():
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
                    place="--from",
                    cure=f"Use {', '.join(_READ_DELIMITERS)}, header, no-header, no-quotes, "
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


def is_blank(cells: list[str], quotes_matter: bool) -> bool:
    return not any(
        (quotes_matter or cell) if type(cell) is Quoted else cell.strip() for cell in cells
    )


def find_layout(path: Path, dialect: Dialect, declared: Schema) -> Layout:
    lines = _first_lines(islice(raw_lines(path, dialect.encoding), dialect.skipped_lines, None))
    delimiter, first_line = dialect.delimiter, dialect.skipped_lines + 1
    if lines and (hint := _SEPARATOR_HINT.fullmatch(lines[0])):
        delimiter, first_line, lines = delimiter or hint[1], first_line + 1, lines[1:]
    usual = Syntax("\t" if suffix_of(path) == ".tsv" else ",", dialect.quotes)
    syntax = usual._replace(delimiter=delimiter) if delimiter else find_syntax(lines, usual)
    entries = sample_entries(lines, syntax, first_line)
    if not entries:
        raise UnsupportedError(
            "the file is empty", place=path, cure="A table needs at least a header"
        )
    titles = count_titles(entries)
    (line, _, cells), *rows = entries[titles:]
    for entry in entries[: titles + 1]:
        if isinstance(error := entry.content, RecordError):
            raise FormatError(
                error.cause, place=Location.of(path, line=entry.line), cure=error.cure
            )
    body = [row.content for row in rows if isinstance(row.content, list)]
    names = [read_text(cell if type(cell) is Quoted else cell.strip()) for cell in cells]
    has_header = dialect.header
    if has_header is None and titles == 1 and _may_head_one_column(entries):
        raise UnsupportedError(
            f"{entries[0].content[0]!r} may be a title, or the header of one column of text",
            place=Location.of(path, line=entries[0].line),
            cure="Add --from csv:header if it is a title, or --from csv:tsv to read whole lines",
        )
    if has_header is None:
        if delimiter is None and len(cells) == 1 and _are_numbers(cells[0].split()):
            raise UnsupportedError(
                "these look like numbers that are separated by spaces",
                place=Location.of(path, line=line),
                cure="Read them with --from csv:space,no-header",
            )
        has_header = _is_header(cells, names, body, declared, Location.of(path, line=line))
        if has_header and _starts_with_header(body):
            notify(
                f"{path}: line {rows[0].line} looks like a header too. If what is above it is a "
                f"title, add --from csv:skip={rows[0].line - 1}"
            )
    if not has_header:
        names = list(declared.names) if len(declared) == len(cells) else [""] * len(cells)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise FormatError(
            f"the header names the column {repeated[0]!r} twice",
            place=Location.of(path, line=line),
            cure="Rename one, or add --from csv:no-header if this line is data",
        )
    padded = any(type(cell) is str and cell[:1] == " " for cell in cells[1:])
    return Layout(
        syntax, tuple(names), line, has_header, titles, padded, _quotes_matter(cells, body)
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
        table = entries[count_titles(entries) :]
        if not table or (width := _width(table[0])) < 2:
            return 0, syntax == usual
        share = sum(_width(entry) == width for entry in table) / len(entries)
        cuts_quotes = any(type(cell) is str and '"' in cell for cell in table[0].content)
        return share, not cuts_quotes, -_BY_RANK.index(syntax.delimiter)

    return max((usual._replace(delimiter=mark) for mark in DELIMITERS.values()), key=merit)


def count_titles(entries: list[Entry]) -> int:
    """How many entries stand above the header. They are narrower than the table, or set apart."""
    widths = Counter(_width(entry) for entry in reversed(entries))
    width = max(widths, key=widths.__getitem__, default=0)
    for count, entry in enumerate(entries[:_MOST_TITLES]):
        if not _is_title(entry, entries[count + 1 :], width):
            # Were this entry data, then what stands above it would be the header after all.
            return count if _all_names(entry) else max(count - 1, 0)
    return 0


def _is_title(entry: Entry, below: list[Entry], width: int) -> bool:
    if not below or isinstance(entry.content, RecordError):
        return False
    cells = entry.content
    filled = max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=len(cells))
    set_apart = below[0].line > entry.line + 1
    if len(cells) != width and (filled == 1 or set_apart or cells[0][:1] == "#"):
        return True
    # As wide as the table, it is a title only if a better header follows.
    header = next((at for at, e in enumerate(below[:_MOST_TITLES]) if _is_full(e, width)), None)
    if header is None or not _all_names(below[header]):
        return False
    names, *rows = (e.content for e in below[header : header + 3] if _width(e) == width)
    if filled < width:
        return (filled == 1 and width > 2) or any(kind_of(c) in NUMBERS for r in rows for c in r)
    return (set_apart or cells[0][:2] == "# ") and any(
        kind_of(name) == "text" and any(map(_is_number, cells))
        for name, *cells in (zip(names, *rows, strict=True) if rows else ())
    )


def _is_header(
    cells: list[str], names: list[str], body: list[list[str]], declared: Schema, place: str
) -> bool:
    columns = ([row[at] for row in body if at < len(row)] for at in range(len(cells)))
    doubts = [doubt for doubt in map(_like_data, cells, columns) if doubt]
    # pandas leaves the corner empty above its index, and may number the columns.
    if not doubts or not names[0] or not body or any(name in declared for name in names):
        return True
    if len(declared) == len(cells):
        return False
    raise UnsupportedError(
        f"this line may be a header or data, since it holds {doubts[0]}",
        place=place,
        cure="Say which with --from csv:header or --from csv:no-header",
    )


def _starts_with_header(rows: list[list[str]]) -> bool:
    """Whether the first row is all names, above columns of numbers or of file names."""
    if len(rows) < 3 or not all(kind_of(cell) == "text" for cell in rows[0]):
        return False
    return any(
        _like_data(first, rest) and _like_data(rest[-1], rest) and not _like_data(name, rest)
        for name, first, *rest in zip(*rows, strict=False)
    )


def _are_numbers(words: list[str]) -> bool:
    return len(words) > 1 and all(map(_is_number, words))


def _like_data(cell: str, below: list[str]) -> str:
    """What makes a cell of the first line look like the cells below it, if anything does."""
    if _is_number(cell):
        return f"the number {cell.strip()}"
    ending = _FILE_ENDING.search(cell)
    if ending and all(other.lower().endswith(ending[0].lower()) for other in below):
        return f"the file name {cell.strip()!r}"
    return ""


def _may_head_one_column(entries: list[Entry]) -> bool:
    """One word right above lines that have the delimiter as prose has its commas."""
    top, *rest = entries
    rows = [entry.content for entry in rest if isinstance(entry.content, list)]
    is_word = _width(top) == 1 and top.content[0].isidentifier() and rest[0].line == top.line + 1
    return is_word and all(c[:1] == " " and not _is_number(c) for row in rows for c in row[1:])


def _quotes_matter(header: list[str], body: list[list[str]]) -> bool:
    cells = [cell for row in body for cell in row]
    habit = any(
        type(cell) is Quoted and not (needs_quotes(cell) or cell.startswith("["))
        for cell in header + cells
    )
    return not habit or any(type(cell) is str and cell for cell in cells)


def _width(entry: Entry) -> int:
    return len(entry.content) if isinstance(entry.content, list) else 0


def _is_full(entry: Entry, width: int) -> bool:
    return _width(entry) == width > 0 and bool(entry.content[-1].strip())


def _is_number(cell: str) -> bool:
    return type(cell) is str and kind_of(cell) in NUMBERS and not cell.strip().isalpha()


def _all_names(entry: Entry) -> bool:
    cells = entry.content if isinstance(entry.content, list) else []
    return not any(kind_of(cell) in NUMBERS for cell in cells)


def _first_lines(lines: Iterable[str]) -> list[str]:
    """Enough to judge by, not ending inside a quoted cell, whose lines would pass for rows."""
    sample = []
    size = quotes = whole = 0
    for line in lines:
        sample.append(line)
        size += len(line)
        quotes += line.count('"')
        if quotes % 2 == 0:
            whole = len(sample)
        if whole >= _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(sample) > 2):
            return sample[:whole] or sample
    return sample


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(b"\0" * 4), name, "replace").read()
    except (LookupError, ValueError):
        return False
    return True
