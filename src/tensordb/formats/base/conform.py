"""Giving a source's columns the layouts that the user declared with ``--schema``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.codecs import raw
from tensordb.core.arrays import Indices
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ColumnError, RecordError, located, notify
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import Values, from_stacked, stack, to_cell
from tensordb.core.wording import option
from tensordb.formats.base.labels import named
from tensordb.formats.source import ColumnView, Source


def conform(source: Source, declared: Schema) -> Source:
    """`source` with the declared layouts; a declared column that it lacks is skipped.

    A column keeps its own class names, and takes the declared ones only if it has none.
    """
    changed = []
    for column in declared:
        own = source.schema.get(column.name)
        if own is None:
            continue
        if column.classes and own.classes not in (None, column.classes):
            notify(f"{own.place} keeps its own class names, which differ from those of the schema")
        if own != column:
            logical = own.logical if own.dtype == column.dtype else None
            fields = own.fields if own.fields == column.fields else column.fields
            classes = own.classes or column.classes
            changed.append(column.replace(classes=classes, logical=logical, fields=fields))
        elif column.classes and not own.classes:
            source = named(source, column)
    return _Conformed(source, changed) if changed else source


class _Conformed(ColumnView):
    def __init__(self, source: Source, changed: Sequence[Column]) -> None:
        super().__init__(source)
        self._changed = changed
        for column in changed:
            with located(source.path):
                _check(source.schema[column.name], column)
        self.schema = self.schema.with_columns(changed)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner[0].read(rows, columns)
        read = (wanted for wanted in self._changed if wanted.name in batch.columns)
        return batch.with_columns((wanted, self._convert(rows, batch, wanted)) for wanted in read)

    def _convert(self, rows: Indices, batch: Batch, wanted: Column) -> Values:
        have, values = batch.schema[wanted.name], batch.columns[wanted.name]
        stackable = not have.optional and (not isinstance(values, Ragged) or values.uniform)
        together = stackable and have.dtype == wanted.dtype
        if together:  # Rows of one shape all go the way that the first does.
            cell = self._cell(have, wanted, int(rows[0]), values[0])
            shape = cell.shape if wanted.shape else ()
            return from_stacked(wanted, np.asarray(values).reshape(len(rows), *shape))
        value_of = dict(zip(rows.tolist(), values, strict=True))
        return stack(wanted, map_rows(lambda r: self._cell(have, wanted, r, value_of[r]), rows))

    def _cell(self, have: Column, wanted: Column, row: int, value: Any) -> Any:
        try:
            return _convert_cell(have, wanted, value)
        except RecordError as error:
            raise error.at(self.locate(row)) from None


def _check(have: Column, wanted: Column) -> None:
    stored = f"{have.place} is stored as {have.layout}"
    reinterprets = have.dtype == "bytes" and not have.shape and (wanted.numeric or not wanted.shape)
    if have.dtype != wanted.dtype and not reinterprets:
        step = f'{have.in_steps} |= cast("{wanted.dtype}")'
        raise ColumnError(
            f"{stored}, and {option('--schema')} cannot make it {wanted.dtype}",
            hint=f"Convert it with a step: {option('-s', step)}",
        ).about(have.name)
    if have.dtype == wanted.dtype and not have.varies and not wanted.admits(have.shape):
        try:
            _fit(wanted, have.shape)
        except RecordError:
            raise ColumnError(
                f"{stored}, which does not fit {wanted.layout}",
                hint=f"Correct {option('--schema')}, "
                "or change the shape with a step such as reshape or pad",
            ).about(have.name) from None


def _convert_cell(have: Column, wanted: Column, value: Any) -> Any:
    if value is None or wanted.fields is not None:
        return to_cell(wanted, value)
    if have.dtype != wanted.dtype:
        return raw.decode_value(wanted, bytearray(value))
    array = np.asarray(value, dtype=have.numpy)
    return array.reshape(_fit(wanted, array.shape))[()]


def _fit(wanted: Column, shape: tuple[int, ...]) -> tuple[int, ...]:
    if wanted.admits(shape):
        return shape
    # Between two shapes of one rank, a reshape would scramble what was meant as a transpose.
    if len(shape) == len(wanted.shape) or wanted.shape.count(VARIES) > 1:
        raise RecordError(
            f"the value has shape {list(shape)}, not {list(wanted.shape)}",
            place=wanted.place,
            hint=f"Correct {option('--schema')}, "
            "or give all rows one shape with a step such as pad",
            kind="usage",
        )
    return raw.fit_shape(wanted, wanted.shape, math.prod(shape))
