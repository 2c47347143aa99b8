"""What JSON Lines and JSON documents share: rows that are objects, with types that are guessed."""

from __future__ import annotations

from abc import abstractmethod
from pathlib import Path
from typing import Any

from tensordb.codecs.json_columns import batch_from_json, flat_record
from tensordb.codecs.json_values import json_text
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, TensorDBError, located
from tensordb.core.location import Location
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.json_guess import RecordGuess
from tensordb.formats.base.text_tables import TextSource
from tensordb.formats.source import ReadOptions


class JsonRows(TextSource):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self._as_text = {c.name for c in options.schema if c.dtype == "string" and not c.shape}
        guess, declared = self._survey(), options.schema
        self._untyped = frozenset(found for found in guess.untyped() if found[0] not in declared)
        with located(path):
            columns = [own for column in guess.schema() for own in self._declared(column, declared)]
        self.schema = Schema(columns) if self._rows else declared

    @abstractmethod
    def object_in(self, content: Any) -> dict[str, Any]:
        """The row that an entry's content stands for, or a `RecordError` if it is bad."""

    def decode(self, contents: list[Any], schema: Schema) -> Batch:
        return batch_from_json(schema, map_rows(self._parse, contents))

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

    def _parse(self, content: Any) -> dict[str, Any]:
        record = self.object_in(content)
        if not self._as_text:
            return flat_record(record)
        return self._with_text(flat_record(self._with_text(record)))

    def _with_text(self, record: dict[str, Any]) -> dict[str, Any]:
        """A column that is declared a string takes any other value as its JSON text."""
        for name in record.keys() & self._as_text:
            if not isinstance(record[name], str | None):
                record[name] = json_text(record[name])
        return record
