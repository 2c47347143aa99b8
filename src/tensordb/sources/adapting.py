"""Bringing sources into line with each other, before they are concatenated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import located
from tensordb.core.schema import Column, Schema
from tensordb.core.values import to_values
from tensordb.formats.registry import formats_of
from tensordb.formats.source import ColumnView, Source
from tensordb.sources.class_matching import leading_source


def adapted(sources: Sequence[Source], declared: Schema) -> Sequence[Source]:
    """Sources that differ in a declared column, made to follow those that agree with it.

    An optional column that a source lacks is missing in all its rows, and numbers are converted,
    provided that none changes.
    """
    if len(sources) < 2:
        return sources
    for format in dict.fromkeys(format for source in sources for format in formats_of(source)):
        format.align([source for source in sources if source.format == format.name])
    for column in declared:
        stored = [source.schema.get(column.name) for source in sources]
        if any(own and own.dtype == column.dtype for own in stored):
            # Missing labels fit any class names, so they must not count as labels without names.
            leader = leading_source(sources, column.name)
            names = None if leader is None else leader.schema[column.name].classes
            sources = [_following(source, column.replace(classes=names)) for source in sources]
    return sources


def _following(source: Source, declared: Column) -> Source:
    own = source.schema.get(declared.name)
    if own is None:
        return _WithNulls(source, declared) if declared.optional else source
    if own.numeric and declared.numeric and own.dtype != declared.dtype:
        return _Converted(source, own.replace(dtype=declared.dtype))
    return source


class _WithColumn(ColumnView):
    def __init__(self, source: Source, column: Column) -> None:
        super().__init__(source)
        self._column = column
        self.schema = self.schema.with_column(column)


class _WithNulls(_WithColumn):
    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner[0].read(rows, [name for name in columns if name != self._column.name])
        return batch.with_column(self._column, np.full(len(rows), None)).select(columns)


class _Converted(_WithColumn):
    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch, column = self.inner[0].read(rows, columns), self._column
        if column.name not in columns:
            return batch
        with located(self.locate(int(rows[0])) if len(rows) == 1 else self.path):
            return batch.with_column(column, to_values(column, batch.columns[column.name]))
