"""The source in which `lookup` looks, and fitting its values to the columns that they replace."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from tensordb.core.arrays import runs_of
from tensordb.core.errors import RecordError, StepError, notify, without_notes
from tensordb.core.location import Location
from tensordb.core.schema import Column
from tensordb.formats.base.text_tables import TextSource
from tensordb.formats.registry import formats_of
from tensordb.formats.source import stored_sources
from tensordb.sources.opening import Sources
from tensordb.steps.fitting import Fit, Labels


class Table:
    """Another source. A CSV's guessed types could change a cell, so some columns are read as text.

    `as_text` chooses those, from the guessed columns. With `blanks`, they are all optional.
    """

    def __init__(self, path: str, as_text: Callable[[Column], bool], blanks: bool) -> None:
        sources = Sources((path,), by_name=True)
        with without_notes() as notes:
            self.source = sources.open().source
        self.has_cells = all("delimiter" in each.details() for each in stored_sources(self.source))
        self.is_text = all(format.is_text for format in formats_of(self.source))
        texts = [column for column in self.source.schema if self.has_cells and as_text(column)]
        declared = [Column(c.name, "string", optional=c.optional or blanks) for c in texts]
        if declared and (notes or declared != texts):
            self.source = replace(sources, schema=tuple(map(str, declared))).open().source
        else:
            for note in notes:
                notify(note)

    def locate(self, row: int) -> Location:
        """The place of a row, with its line if the file is text. This reads up to that line."""
        place = self.source.locate(row)
        for each in stored_sources(self.source):
            if isinstance(each, TextSource) and Location.of(each.path).path == place.path:
                return Location.of(
                    each.path, line=next(islice(each.entries(), place.row, None)).line
                )
        return place


class Replacement:
    """Turns the values of the table's column `given` into those of `column`."""

    def __init__(self, table: Table, given: Column, column: Column, labels: Labels | None) -> None:
        self._table, self._given, self.column = table, given, column
        self._fit = Fit(column, given, table.has_cells, labels or "either")
        self._fit_scalar = lru_cache(4096, typed=True)(self._fit)

    def cells(self, values: Any) -> list[Any]:
        """Each row's value, with None for an empty cell."""
        if (numbers := self._fit.at_once(values)) is not None:
            return list(numbers)
        if self._given.shape or self._given.fields is not None:
            return [None if value is None else self._fit(value) for value in values]
        return [self._scalar(value) for value in values.tolist()]

    def constant(self, value: Any) -> Any:
        """A value from the text of the step, which need not be like those of the table."""
        return replace(self._fit, given=None, from_text=False)(value)

    def _scalar(self, value: Any) -> Any:
        if value is None or (
            self._given.optional and self._table.has_cells and not str(value).strip()
        ):
            return None
        return self._fit_scalar(value) if value else self._fit(value)  # The cache has -0.0 == 0.0.

    def check(self) -> None:
        """Raise `StepError` for the first value of the table that does not fit."""
        if self._fit.changes_nothing:
            return
        given, column, source = self._given, self.column, self._table.source
        for rows in runs_of(len(source), 32 if given.shape or given.fields else 4096):
            values = source.read(rows, [given.name]).columns[given.name]
            with suppress(RecordError):
                self.cells(values)
                continue
            for at, row in enumerate(rows.tolist()):
                try:
                    self.cells(values[at : at + 1])
                except RecordError as error:
                    own_hint = error.hint if column.classes else None
                    raise StepError(
                        error.cause,
                        place=column.place.within(self._table.locate(row)),
                        hint=own_hint or "Correct the value, or cast(…) the column first",
                    ) from None
