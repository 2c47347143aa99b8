"""The cells of a delimited file, to columns and back.

A cell has no type, so its form carries what would otherwise be lost: text that looks like
something else is quoted, and text that a spreadsheet would run gets a leading apostrophe. Arrays
and records are JSON.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tensordb.codecs.json_columns import parse_json, shown, text_misfit, values_from_json
from tensordb.codecs.json_pieces import COMPACT, PIECE_BYTES, text_pieces
from tensordb.codecs.json_values import NON_FINITE, json_text, json_values
from tensordb.core.errors import RecordError
from tensordb.core.schema import Column
from tensordb.core.values import Values, size_of


class Quoted(str):
    """A cell that stood between quotes."""

    __slots__ = ()


NULL = "\\N"
"""A missing value where an empty cell will not do: a row of those would be a blank row."""

_INTEGER = "(?:0|[1-9][0-9]*)"
_EXPONENT = "(?:[eE][-+]?[0-9]{1,3})"
# The first pattern that fits gives a cell's kind. "007" and "+4930123456" fit none, so are text.
PATTERNS = {
    "natural": r"0|[1-9][0-9]{0,14}|\+(?:0|[1-9][0-9]{0,5})",
    "negative": "-(?:0|[1-9][0-9]{0,14})",
    "long": "-?[1-9][0-9]{15,19}",
    "point_or_thousands": r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}",
    "point": rf"[-+]?(?:{_INTEGER}\.[0-9]*|\.[0-9]+){_EXPONENT}?",
    "comma_or_thousands": "[-+]?[1-9][0-9]{0,2},[0-9]{3}",
    "comma": f"[-+]?{_INTEGER},[0-9]+{_EXPONENT}?",
    "float": f"[-+]?(?:{_INTEGER}{_EXPONENT}|(?i:nan|inf|infinity))",
    "bool": "(?i:true|false)",
    "missing": "|NA|N/A|n/a|#N/A|<NA>|null|NULL|None",
    "null": re.escape(NULL),
}
_KIND = re.compile(
    " *(?:{}) *".format("|".join(f"(?P<{k}>{pattern})" for k, pattern in PATTERNS.items())),
    re.ASCII,
)
POINTS = frozenset({"point", "point_or_thousands"})
COMMAS = frozenset({"comma", "comma_or_thousands"})
LONG_INTEGERS = frozenset({"long", "long_negative", "large"})
INTEGERS = LONG_INTEGERS | {"natural", "negative"}
NUMBERS = INTEGERS | POINTS | COMMAS | {"float"}
ABSENT = frozenset({"missing", "null"})

_DECLARED_NUMBER = re.compile(r"[-+]?(?:[0-9]+|(?=\.?[0-9])([0-9]*\.?[0-9]*(?:[eE][-+]?[0-9]+)?))")
_PLAIN_INTEGERS = re.compile(r"[-0-9 ]*")
_PLAIN_FLOATS = re.compile(r"[-+.eE0-9 ]*")
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-=+@])")
_NEEDS_QUOTES = re.compile(r'[",;|\x00-\x1f\ufeff]|^[\s#]|\s$')


def kind_of(cell: str) -> str:
    """What a cell looks like: a key of `PATTERNS`, a wider integer, or ``text``."""
    match = _KIND.fullmatch(cell) if len(cell) < 400 else None
    kind = (match and match.lastgroup) or "text"
    if kind == "long":
        number = int(cell)
        if not -(2**63) <= number < 2**64:
            return "text"
        return "long_negative" if number < 0 else kind if number < 2**63 else "large"
    return kind


def quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""'))


def needs_quotes(text: str) -> bool:
    return _NEEDS_QUOTES.search(text) is not None or kind_of(text) != "text"


def write_text(text: str) -> str:
    """The cell that reads back as exactly this text."""
    if _needs_apostrophe(text):
        text = f"'{text}"
    return quoted(text) if needs_quotes(text) else text


def read_text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _needs_apostrophe(cell) else str(cell)


def _needs_apostrophe(text: str) -> bool:
    return _FORMULA.match(text) is not None or json_list(text.lstrip("'")) is not None


def json_list(cell: str) -> Any:
    if cell[:1] == "[":
        with suppress(RecordError):
            return parse_json(cell)
    return None


def write_cells(column: Column, values: Values) -> list[str]:
    """One column's cells, ready to be joined by a delimiter. A missing value is empty."""
    items = json_values(column, values)
    if column.shape or column.fields is not None:
        return ["" if item is None else quoted(json_text(item)) for item in items]
    write = _write_bool if column.dtype == "bool" else str if column.numeric else write_text
    return ["" if item is None else write(item) for item in items]


def cell_pieces(column: Column, values: Values) -> Iterator[str]:
    """As `write_cells` for one row, in pieces if its value is large."""
    value: Any = values[0]
    if size_of(value) <= PIECE_BYTES:
        yield from write_cells(column, values)
    elif isinstance(value, bytes):
        # Long base64 needs no quotes, and only its start can look like a formula.
        pieces = text_pieces(value)
        yield write_text(next(pieces))
        yield from pieces
    elif isinstance(value, str):
        yield from text_pieces(write_text(value))
    else:
        yield '"'
        yield from (piece.replace('"', '""') for piece in COMPACT.value(column, value))
        yield '"'


def _write_bool(value: bool) -> str:
    return "true" if value else "false"


def read_cells(column: Column, cells: Sequence[str], *, quotes_matter: bool, mark: str) -> Values:
    """One column's values, where `mark` is the decimal mark that its numbers are known to use."""
    values: list[Any]
    if column.shape or column.fields is not None:
        values = [None if kind_of(cell) in ABSENT else _read_list(column, cell) for cell in cells]
    elif column.numeric:
        values = _plain_numbers(column, cells) or [_read_number(column, c, mark) for c in cells]
    else:
        values = list(map(read_text, cells))
        if column.optional:
            for at, cell in enumerate(cells):
                if cell in ("", NULL) and not (quotes_matter and type(cell) is Quoted):
                    values[at] = None
    return values_from_json(column, values)


def _read_list(column: Column, cell: str) -> Any:
    if (value := json_list(cell.strip())) is None:
        raise text_misfit(column, f"{shown(cell)}, which is not a JSON list")
    return value


def _plain_numbers(column: Column, cells: Sequence[str]) -> list[Any] | None:
    """The usual case, at the speed of `int` and `float`, whose laxer forms are kept out."""
    with suppress(ValueError):
        if not column.is_float:
            return list(map(int, cells)) if _PLAIN_INTEGERS.fullmatch("".join(cells)) else None
        if _PLAIN_FLOATS.fullmatch("".join(cells)):
            numbers = list(map(float, cells))
            # Further out, an integer may have been rounded or a float have overflowed.
            return numbers if max(map(abs, numbers)) < 2**53 else None
    return None


def _read_number(column: Column, cell: str, mark: str) -> Any:
    kind, text = kind_of(cell), cell.strip()
    if kind in ABSENT:
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind == "float" and text[-1].isalpha():
        number = float(text)
        word = "-Infinity" if number < 0 else "Infinity"
        return number if math.isnan(number) else NON_FINITE[word]
    if kind == "comma" or mark == ",":
        text = text.replace(",", ".")
    if len(text) < 400 and (match := _DECLARED_NUMBER.fullmatch(text)):
        number = float(text)
        if match[1] is None and number:
            return int(text)
        # Beyond 2**53 a float is no longer the integer that its digits give.
        if abs(number) < (math.inf if column.is_float else 2**53):
            return number if number or column.dtype != "bool" else 0
    raise text_misfit(column, shown(cell))
