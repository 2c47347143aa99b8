"""Telling a table from other text."""

from __future__ import annotations

import io
import re

from tensordb.codecs import pictures
from tensordb.codecs.text_cells import NUMBERS, kind_of
from tensordb.formats.csv.records import Syntax
from tensordb.formats.csv.table_finder import find_syntax, sample_entries
from tensordb.formats.csv.titles import find_titles
from tensordb.io.probe import HEAD_BYTES, Probe
from tensordb.io.text_files import head_text, is_binary, is_undecoded, suffix_of

_COLUMN_NAME = re.compile(r" *(?:[^\W\d][-\w./%()\[\]]*(?: [-\w./%()\[\]]+){0,3})? *")
_PICTURE = re.compile(rf"\.(?:{'|'.join(pictures.EXTENSIONS)})\b", re.IGNORECASE)


def detect(probe: Probe) -> bool:
    text = head_text(probe)
    if text is None:
        return False
    lines = io.StringIO(text, newline="").readlines()
    if suffix_of(probe.path) in (".csv", ".tsv"):
        outside_quotes = "".join(lines[:1]).split('"')[::2]
        return not is_binary("".join(outside_quotes))
    if len(probe.unzipped_head) == HEAD_BYTES:
        lines.pop()
    sample = "".join(lines[:100])
    return not (is_binary(sample) or is_undecoded(sample)) and _is_table(lines[:100])


def _is_table(lines: list[str]) -> bool:
    """Without a name that says so, it takes a header of plain names over rows of equal width."""
    entries = sample_entries(lines, find_syntax(lines, Syntax(",")))
    rows = [entry.content for entry in entries[len(find_titles(entries)) :]]
    if len(rows) < 2 or not isinstance(header := rows[0], list):
        return False
    body = [cells for cells in rows[1:] if isinstance(cells, list) and len(cells) == len(header)]
    # Prose and code have a space after each comma, and no column of numbers.
    has_numbers = any(
        all(kind_of(cell) in NUMBERS for cell in cells) for cells in zip(*body, strict=True)
    )
    return (
        sum(map(bool, header)) > 1
        and len(body) >= 0.9 * (len(rows) - 1)
        and all(_COLUMN_NAME.fullmatch(cell) and not _PICTURE.search(cell) for cell in header)
        and (has_numbers or not any(cell.startswith(" ") for cell in header))
    )
