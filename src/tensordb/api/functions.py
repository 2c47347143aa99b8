"""The sources behind `Dataset.map` and `Dataset.filter`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tensordb.api.layers import Derived
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, UsageError
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.engine.flow import Flow
from tensordb.engine.recipe import Recipe
from tensordb.engine.row_counts import as_source
from tensordb.formats.source import Source
from tensordb.steps.row_functions import MapRows, RowFunction, mapped_schema
from tensordb.steps.row_views import WithOrigin, pick
from tensordb.steps.user_code import Returns, parse_row_returns

_SAMPLED_ROWS = 8


class MappedRows(Derived):
    """The rows of a source, each updated by a function as it is read."""

    checks_room = runs_steps = True

    def __init__(
        self, source: Source, function: RowFunction, returns: Returns | None, removed: Sequence[str]
    ) -> None:
        declared = Schema() if returns is None else parse_row_returns(returns)
        gone = frozenset(source.schema.expand(removed))
        schema = mapped_schema(function, source.schema, declared, gone, _samples(source))
        if not len(schema):
            raise UsageError("no column would be left", hint="Keep or return at least one")
        super().__init__(
            source, partial(_run, MapRows(function, source.schema, schema, declared, gone))
        )
        self.schema, self.hidden = schema, Schema()
        self._function, self._digest = function, ""

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": None}

    def cache_key(self) -> Any:
        # Kept, since calling the function may change the values that it refers to.
        self._digest = self._digest or self._function.digest()
        return [self._digest, self.schema.layouts(), self.inner[0].cache_key()]


def _run(step: MapRows, source: Source) -> Source:
    flow = Flow(WithOrigin(source, 0), (step,), step.schema, step.schema.names, source.locate)
    return as_source(flow, None)


def _samples(source: Source) -> Iterator[tuple[Location, Batch]]:
    """Single rows from the first to the last, less any that cannot be read."""
    count = min(len(source), _SAMPLED_ROWS)
    for row in np.linspace(0, len(source) - 1, count, dtype=np.int64):
        with suppress(*ROW_ERRORS):
            batch = WithOrigin(source, 0).read(np.array([row]), source.schema.names)
            yield source.locate(int(row)), batch


def filtered(function: RowFunction, source: Source) -> Source:
    """The rows that `function` accepts. It sees each once and in order, so it may keep state."""
    kept = np.zeros(len(source), bool)
    rows = (row for batch in Recipe(source).flow().batches() for row in batch.to_rows())
    for number, row in enumerate(rows):
        try:
            kept[number] = function.accepts(row, number)
        except ROW_ERRORS as error:
            # Not a row error, which a flow that reads this source would take for its own row's.
            raise UsageError.from_error(error.at(source.locate(number))) from error.__cause__
    return pick(source, np.flatnonzero(kept))
