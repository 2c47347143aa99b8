"""Bringing sources into line with each other, before they are concatenated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import located
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, to_values
from tensordb.formats.registry import formats_of
from tensordb.formats.source import ColumnView, Source
from tensordb.sources.class_matching import leading_source

_MOST_NESTED_KEYS = 500


def adapted(sources: Sequence[Source], declared: Schema) -> Sequence[Source]:
    """Sources that differ in a declared column, made to follow those that agree with it.

    An optional column that a source lacks is missing in all its rows, and numbers are converted,
    provided that none changes.
    """
    if len(sources) < 2:
        return sources
    for format in dict.fromkeys(format for source in sources for format in formats_of(source)):
        format.align([source for source in sources if source.format == format.name])
    followed = []
    for column in declared:
        stored = [source.schema.get(column.name) for source in sources]
        if any(own and own.dtype == column.dtype for own in stored):
            # Missing labels fit any class names, so they must not count as labels without names.
            leader = leading_source(sources, column.name)
            names = None if leader is None else leader.schema[column.name].classes
            followed.append(column.replace(classes=names))
    return [_following(source, followed) for source in sources]


def _following(source: Source, declared: Sequence[Column]) -> Source:
    changed = []
    for column in declared:
        own = source.schema.get(column.name)
        if own is None and column.optional:
            changed.append(column)
        elif own and own.numeric and column.numeric and own.dtype != column.dtype:
            changed.append(own.replace(dtype=column.dtype))
    return _Adapted(source, changed) if changed else source


class _Adapted(ColumnView):
    """Each `changed` column is converted, or is missing in all rows if the source lacks it."""

    def __init__(self, source: Source, changed: Sequence[Column]) -> None:
        super().__init__(source)
        self._changed = changed
        self._lacking = {column.name for column in changed if column.name not in source.schema}
        self.schema = self.schema.with_columns(changed)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner[0].read(rows, [name for name in columns if name not in self._lacking])
        wanted = set(columns)
        changed = ((c, self._values(c, rows, batch)) for c in self._changed if c.name in wanted)
        return batch.with_columns(changed).select(columns)

    def cache_key(self) -> Any:
        """Nested once for each column, which is what the fingerprints of released jobs hold."""
        key = self.inner[0].cache_key()
        for _ in self._changed[:_MOST_NESTED_KEYS]:
            key = [key]
        return key

    def _values(self, column: Column, rows: Indices, batch: Batch) -> Values:
        if column.name in self._lacking:
            return np.full(len(rows), None)
        with located(self.locate(int(rows[0])) if len(rows) == 1 else self.path):
            return to_values(column, batch.columns[column.name])
