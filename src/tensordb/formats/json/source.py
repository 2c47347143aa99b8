"""The rows of a JSON document."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError, RecordError, UnsupportedError
from tensordb.core.location import Location
from tensordb.core.schema import KEY
from tensordb.formats.base.json_rows import JsonRows
from tensordb.formats.base.text_tables import Entry
from tensordb.formats.source import ReadOptions
from tensordb.io.json_files import open_json


class JsonSource(JsonRows):
    """An object's members are its columns. Any other value is the column ``label`` of a map, whose
    names are the column ``key``, or the column ``value`` of a list."""

    format = "json"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        if self.is_unordered:
            self._check_names()

    def entries(self) -> Iterator[Entry]:
        with open_json(self.path) as reader:
            if reader.peek() not in ("[", "{"):
                cause = "it is neither a JSON list nor a JSON object"
                raise UnsupportedError(cause, place=self.path, hint="Check the file")
            self.is_unordered = reader.peek() == "{"
            for name in reader.members() if self.is_unordered else reader.elements():
                line, start, value = reader.line, reader.position, reader.value()
                yield Entry(line, reader.position - start, (name, value))

    def object_in(self, content: tuple[str | None, Any]) -> dict[str, Any]:
        name, value = content
        if name is None:
            return value if type(value) is dict else {"value": value}
        members = value if type(value) is dict else {"label": value}
        if members.get(KEY.name, name) != name:
            cause = f"{name!r} has a member {KEY.name!r}, which is the column of the names"
            raise RecordError(cause, hint="Rename that member", kind="unsupported")
        return {KEY.name: name, **members}

    def details(self) -> dict[str, Any]:
        return {"layout": "map" if self.is_unordered else "list"}

    def _check_names(self) -> None:
        lines: dict[str, int] = {}
        for line, _, (name, _) in self.entries():
            if name in lines:
                raise FormatError(
                    f"the name {name!r} is also on line {lines[name]}",
                    place=Location.of(self.path, line=line),
                    hint="Keep one of them",
                )
            lines[name] = line
