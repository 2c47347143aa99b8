"""Reading lines of text, and lines such as ``ILSVRC2012_val_00000001 65``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, UsageError
from tensordb.core.schema import KEY, Schema
from tensordb.core.wording import option
from tensordb.formats.base.json_rows import JsonRows
from tensordb.formats.base.naming import has_file_type
from tensordb.formats.base.text_tables import Entry, TextSource
from tensordb.formats.source import ReadOptions, Source
from tensordb.io.probe import Probe
from tensordb.io.text_files import head_text, raw_lines, require_decoded

_DIALECTS = ("text", "labels")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_NUMBER = re.compile(r"[-+]?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,3})?")
_SEPARATORS = " \t:,;"
_WORD = re.compile(f"[^{_SEPARATORS}]+")
_LINES_LOOKED_AT = 20


def open_lines(path: Path, options: ReadOptions) -> Source:
    if options.dialect not in (None, *_DIALECTS):
        hint = f"Use {' or '.join(f'lines:{dialect}' for dialect in _DIALECTS)}"
        raise UsageError(f"lines has no dialect {options.dialect!r}", hint=hint)
    wants_labels = options.by_name and options.dialect is None and holds_labels(Probe(path))
    return _Labels(path, options) if wants_labels or options.dialect == "labels" else _Text(path)


def holds_labels(probe: Probe) -> bool:
    """Whether each of the first lines is a name and a label, or else each is one number."""
    lines = filter(None, map(str.strip, (head_text(probe) or "").splitlines()))
    pairs = [_split(line) for line in islice(lines, _LINES_LOOKED_AT)]
    if all(_NUMBER.fullmatch(label) for _, label in pairs):
        return len({bool(name) for name, _ in pairs}) == 1
    return all(name and len(name.split()) == 1 for name, _ in pairs)


def _split(line: str) -> tuple[str, str]:
    """The label is the last word, and the name is all before it."""
    cut = max(map(line.rfind, _SEPARATORS))
    return line[: max(cut, 0)].rstrip(_SEPARATORS).strip('"'), line[cut + 1 :]


class _Text(TextSource):
    """A blank line is a row too, so that rows and lines agree, except at the end of the file."""

    format = "lines"

    def __init__(self, path: Path) -> None:
        self.path, self.schema = path, Schema(["text=string"])
        numbered = enumerate(raw_lines(path), 1)
        self._rows = max((number for number, line in numbered if not line.isspace()), default=0)

    def entries(self) -> Iterator[Entry]:
        for number, line in enumerate(islice(raw_lines(self.path), self._rows), 1):
            yield Entry(number, len(line), line.rstrip("\r\n"))

    def decode(self, contents: list[str], schema: Schema) -> Batch:
        columns = {name: objects(map(require_decoded, contents)) for name in schema.names}
        return Batch.of(schema, columns, len(contents))

    def details(self) -> dict[str, Any]:
        return {"dialect": "text"}


class _Labels(JsonRows):
    """The first line says whether the lines have names, and whether their labels are numbers."""

    format = "lines"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        name, label = _split(next((entry.content for entry in self.entries()), ""))
        self.is_unordered, self._are_numbers = bool(name), bool(_NUMBER.fullmatch(label))
        super().__init__(path, options)

    def entries(self) -> Iterator[Entry]:
        for number, line in enumerate(raw_lines(self.path), 1):
            if not line.isspace():
                yield Entry(number, len(line), line.strip())

    def object_in(self, content: str) -> dict[str, Any]:
        name, label = _split(require_decoded(content))
        if bool(name) != self.is_unordered or (self._are_numbers and not _NUMBER.fullmatch(label)):
            wanted = "a name and a label" if self.is_unordered else "a number"
            raise RecordError(f"cannot read {content!r:.60} as {wanted}", hint="Correct the line")
        if any(map(has_file_type, _WORD.findall(name)[:-1])) and not has_file_type(name):
            hint = f"Read it as a table, as with {option('--from', 'csv:space,no-header')}"
            raise RecordError(f"{content!r:.60} has several values after the name", hint=hint)
        value: Any = label
        if self._are_numbers:
            value = int(label) if _INTEGER.fullmatch(label) else float(label)
        return {KEY.name: name, "label": value} if name else {"label": value}

    def details(self) -> dict[str, Any]:
        return {"dialect": "labels"}
