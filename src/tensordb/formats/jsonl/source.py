"""JSON Lines: one object a line, as `tensordb.codecs.json_values` writes it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensordb.codecs.json_columns import batch_from_json, flat_record, parse_json
from tensordb.codecs.json_values import json_rows, json_text
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, TensorDBError, located
from tensordb.core.location import Location
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.json_guess import RecordGuess
from tensordb.formats.base.text_tables import Entry, TextSink, TextSource
from tensordb.formats.source import ReadOptions
from tensordb.io.probe import Probe
from tensordb.io.text_files import (
    NOT_TEXT_HINT,
    head_text,
    is_binary,
    is_undecoded,
    raw_lines,
    suffix_of,
)

_SHAPE_HINT = 'Write one complete object on each line, as in {"text": "a", "label": 3}'


def detect(probe: Probe) -> bool:
    text = head_text(probe)
    if text is None:
        return False
    first, ending, _ = text.lstrip().replace("\r", "\n").partition("\n")
    if suffix_of(probe.path) in (".jsonl", ".ndjson"):
        return not is_binary(first)
    opens = first.replace(" ", "").startswith('{"')
    return opens and not is_binary(first) and (first.rstrip().endswith("}") or not ending)


class JsonLinesSource(TextSource):
    format = "jsonl"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self._as_text = [c.name for c in options.schema if c.dtype == "string" and not c.shape]
        guess, declared = self._survey(), options.schema
        self._untyped = frozenset(found for found in guess.untyped() if found[0] not in declared)
        with located(path):
            columns = [own for column in guess.schema() for own in self._declared(column, declared)]
        self.schema = Schema(columns) if self._rows else declared

    def entries(self) -> Iterator[Entry]:
        for number, line in enumerate(raw_lines(self.path), 1):
            if not line.isspace():
                yield Entry(number, len(line), line)

    def decode(self, contents: list[str], schema: Schema) -> Batch:
        return batch_from_json(schema, list(map(self._parse, contents)))

    def _declared(self, guessed: Column, declared: Schema) -> Schema:
        """A key that is always null may stand for an object whose members are declared."""
        name = guessed.name
        if (name,) in self._untyped and not guessed.shape and declared.group(name):
            return declared.select(declared.group(name))
        return Schema([declared.get(name) or guessed])

    def _survey(self) -> RecordGuess:
        """Count the rows and guess their types. A bad line counts, and raises when it is read."""
        guess = RecordGuess()
        first_error: RecordError | None = None
        bad = 0
        for entry in self.entries():
            self._rows += 1
            try:
                guess.add(self._parse(entry.content).items())
            except RecordError as error:
                first_error = first_error or error.at(Location.of(self.path, line=entry.line))
                bad += 1
            except TensorDBError as error:
                raise error.at(Location.of(self.path, line=entry.line)) from None
        if first_error and bad == self._rows:
            raise FormatError.from_error(first_error)
        return guess

    def _parse(self, line: str) -> dict[str, Any]:
        if is_undecoded(line):
            raise RecordError(
                "the text is not UTF-8 or UTF-16", hint=NOT_TEXT_HINT, kind="unsupported"
            )
        try:
            # Files that were concatenated each bring their BOM.
            record = parse_json(line.removeprefix("\ufeff"))
        except RecordError as error:
            raise RecordError(error.cause, hint=_SHAPE_HINT, kind=error.kind) from None
        if type(record) is not dict:
            raise RecordError(
                "the line is JSON, but not an object", hint=_SHAPE_HINT, kind="unsupported"
            )
        return self._with_text(flat_record(self._with_text(record)))

    def _with_text(self, record: dict[str, Any]) -> dict[str, Any]:
        """A column that is declared a string takes any other value as its JSON text."""
        for name in self._as_text:
            if not isinstance(record.get(name), str | None):
                record[name] = json_text(record[name])
        return record


class JsonLinesSink(TextSink):
    def records(self, batch: Batch) -> Iterator[str]:
        return map(json_text, json_rows(batch))
