"""``--classes``: a list of class names that fixes how labels are numbered."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tensordb.core.errors import UsageError, notify, reading
from tensordb.core.location import Location
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.labels import Names, named, renumbered
from tensordb.formats.source import Source
from tensordb.io import storage, text_files
from tensordb.io.globs import as_path
from tensordb.io.probe import Probe
from tensordb.sources.class_matching import with_room_for
from tensordb.sources.discovery import detect_format

LABEL = "label"

_HEADING = re.compile(
    r"((class|label|category)[ _]?)?names?|class(es)?|labels?|category|# .*|sep=.|```.*",
    re.IGNORECASE,
)
_ONE_A_LINE = "Write one name on each line; the first line is class 0"


@dataclass(frozen=True)
class ClassList:
    names: Names
    origin: str
    """The file or dataset that the names come from."""

    @classmethod
    def load(cls, origin: str, open_dataset: Callable[[str], Source]) -> ClassList:
        """Read a text file of names, or take them from a dataset."""
        path = as_path(origin)
        with reading(path):
            if storage.is_file(path) and _is_text(Probe(path)):
                return cls(_read_names(path), origin)
        column = label_column(open_dataset(origin).schema)
        if column is None or column.classes is None:
            raise UsageError(
                "this dataset has no column of labels with class names",
                place=path,
                hint="Give a folder of classes, a dataset made from one, or a text file",
            )
        return cls(column.classes, origin)

    def apply(self, source: Source) -> Source:
        """`source` with its labels numbered by this list, if it has labels."""
        column = label_column(source.schema)
        if column is None:
            return source
        if column.classes is not None:
            return renumbered(source, with_room_for(column, self.names))
        notify(
            f"{source.path} stores no class names, so its labels keep their numbers and are taken "
            f"to count the classes of {self.origin}"
        )
        return named(source, column.replace(classes=self.names), fingerprinted=True)

    def is_used_by(self, schema: Schema) -> bool:
        return any(column.classes == self.names for column in schema)


def label_column(schema: Schema) -> Column | None:
    """The only column with class names, or else the one called ``label``."""
    having = [column for column in schema if column.classes]
    if len(having) == 1:
        return having[0]
    label = schema.get(LABEL)
    return label if label and (label.classes or label.is_integer or label.dtype == "bool") else None


def _is_text(probe: Probe) -> bool:
    """A list of names is detected as a text format, or as no format at all."""
    format = detect_format(probe)
    return format is None or format.is_text


def _read_names(path: Path) -> Names:
    lines = [line.strip() for line in text_files.read_lines(path)]
    if text_files.suffix_of(path) == ".csv":
        lines = [_only_cell(line, Location.of(path, line=n)) for n, line in enumerate(lines, 1)]
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise UsageError("it lists no classes", place=path, hint=_ONE_A_LINE)
    if lines[0][:1] in ("[", "{") and lines[-1][-1] in "]}":
        raise UsageError("it looks like JSON, not a list of lines", place=path, hint=_ONE_A_LINE)
    first_seen: dict[str, int] = {}
    for number, name in enumerate(lines, 1):
        place = Location.of(path, line=number)
        if not name:
            raise UsageError(
                "the line is blank, so the numbers of the classes after it are not clear",
                place=place,
                hint="Remove the line, or write a name on it",
            )
        if first_seen.setdefault(name, number) != number:
            raise UsageError(
                f"{name!r} is also on line {first_seen[name]}",
                place=place,
                hint="Give each class a name of its own",
            )
    if _looks_like_a_heading(lines):
        notify(f"{path}: {lines[0]!r} is taken as class 0. If it is a heading, remove that line")
    return tuple(lines)


def _only_cell(line: str, place: Location) -> str:
    """A line as a spreadsheet saves it: perhaps quoted, and followed by empty cells."""
    try:
        first, *others = next(csv.reader([line])) or [""]
    except csv.Error as error:
        raise UsageError(f"cannot read the line ({error})", place=place, hint=_ONE_A_LINE) from None
    if any(others):
        raise UsageError("the line has several columns", place=place, hint=_ONE_A_LINE)
    return first.strip()


def _looks_like_a_heading(lines: list[str]) -> bool:
    """A column's name, a comment, or several words above a list of mostly single ones."""
    phrases = sum(" " in line for line in lines[1:])
    is_title = len(lines[0].split()) > 2 and 2 * phrases < len(lines) - 1
    return is_title or _HEADING.fullmatch(lines[0]) is not None
