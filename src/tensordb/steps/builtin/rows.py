"""Steps that filter rows, unpack them, or change which columns they have."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects, repeated
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import StepError
from tensordb.core.inference import infer_column
from tensordb.core.ragged import Ragged
from tensordb.core.randomness import subdivide
from tensordb.core.room import require_room_for
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, to_cell
from tensordb.steps.base import Context, SetColumn, StepValueError, Transform
from tensordb.steps.language.formulas import CONDITION, Formula
from tensordb.steps.operands import ROW_NUMBER
from tensordb.steps.registry import row_step

_RESHAPE_FIRST = "Put the samples on the first axis of each, as in 'ids |= reshape(-1, 39)'"


def column_names(schema: Schema, *given: str | list[str]) -> tuple[str, ...]:
    """Check column names given singly, in lists or as ``"a,b"``, and expand any groups."""
    names = [name for item in given for name in ([item] if isinstance(item, str) else item)]
    parts = [part for name in names for part in ([name] if name in schema else name.split(","))]
    return schema.expand(part if part in schema else part.strip() for part in parts)


@row_step
def where(context: Context, condition: Formula) -> Transform:
    """Keep only the rows that meet a condition.

    A condition uses columns that have one value per row, with comparisons, in, is None, and, or,
    not and + - * / // %. `row` is the number of the source's row, unless a column has that name,
    so where(row not in [3, 17, 42]) leaves out those three.

    Example: ``where(label < 5 and label not in [0, 2])``
    """
    if condition.kind != CONDITION:
        hint = "Compare it: label != 0" if condition.columns else "Leave out the quotes around it"
        raise StepError(f"{condition.source} is {condition.kind}, not a condition", hint=hint)
    return _Where(context.schema, condition)


class _Where(Transform):
    drops_rows = True

    def __init__(self, schema: Schema, condition: Formula) -> None:
        self.schema, self._condition = schema, condition

    def needs(self, wanted: Set[str]) -> Set[str]:
        return wanted | self._condition.columns

    def __call__(self, batch: Batch) -> Batch:
        kept = self._condition(batch)
        return batch if kept.all() else batch.take(np.flatnonzero(kept))


@row_step
def rename(context: Context, names: dict[str, str]) -> Transform:
    """Rename columns, given a dict from old names to new names.

    Example: ``rename({"label": "target"})``
    """
    schema = context.schema
    new_names = {name: name for name in schema.names}
    for old, new in names.items():
        new_names.update({name: new + name[len(old) :] for name in schema.expand([old])})
    return _RenameColumns(schema, new_names)


@row_step
def drop(context: Context, columns: str | list[str], *more: str) -> Transform:
    """Remove one or more columns.

    Example: ``drop(name, tokens)``
    """
    kept = context.schema.without(column_names(context.schema, columns, *more)).names
    if not kept:
        raise StepError("no column would be left", hint="Keep at least one")
    return _RenameColumns(context.schema, {name: name for name in kept})


class _RenameColumns(Transform):
    """Keeps only the columns in `names`, each under the name that it maps to."""

    def __init__(self, schema: Schema, names: dict[str, str]) -> None:
        self._names = names
        self.schema = Schema(schema[old].replace(name=new) for old, new in names.items())

    def needs(self, wanted: Set[str]) -> Set[str]:
        return {old for old, new in self._names.items() if new in wanted}

    def __call__(self, batch: Batch) -> Batch:
        columns = {new: batch[old] for old, new in self._names.items() if old in batch.columns}
        return batch.recast(self.schema.select(columns), columns)


@row_step
def constant(context: Context, name: str, value: Any, dtype: str | None = None) -> Transform:
    """Add a column that has the same value in every row.

    If `dtype` includes a shape, a single value is repeated to fill that shape.

    Example: ``constant("mask", 1, "int32[128]")``
    """
    if value is None or isinstance(value, dict):
        raise StepError("a constant is a number, text, bytes or a list of those")
    column = infer_column(name, [value])
    if column.fields is not None:
        raise StepError("a constant cannot be a list of records")
    if dtype is not None:
        declared = Column.parse(f"{name}={dtype}")
        if declared.varies or declared.optional:
            raise StepError("a constant has one fixed shape", hint="Give every axis its size")
        column = declared.replace(name=name, shape=declared.shape or column.shape)
    cell = to_cell(column if isinstance(value, list) else column.replace(shape=()), value)
    cells = objects([cell]) if isinstance(cell, str | bytes) else np.asarray(cell)[None]
    row = np.broadcast_to(cells, (1, *column.shape))
    return SetColumn(context.schema, column, lambda batch: repeated(row, len(batch)))


@row_step
def row_number(context: Context, name: str = "row_number") -> Transform:
    """Add an int64 column with the number of the source's row, which other steps see as `row`.

    It is the number that dump shows: counted from 0 through all the sources, before any rows are
    chosen, filtered or shuffled. Conditions, arithmetic and lookup(…, on=row) need no such column.

    Example: ``row_number``
    """
    return SetColumn(context.schema, ROW_NUMBER.column.replace(name=name), ROW_NUMBER.compute)


@row_step
def unbatch(context: Context, columns: str | list[str] | None = None, *more: str) -> Transform:
    """Split each row into several rows, one for each entry along the first axis.

    It splits the named columns, or by default every column that has an axis. The other columns are
    repeated.

    Example: ``unbatch(tokens)``
    """
    schema = context.schema
    if columns is None:
        packed = [column for column in schema if column.shape]
    else:
        packed = list(schema.select(column_names(schema, columns, *more)))
    if not packed:
        raise StepError(f"no column has an axis to cut: {schema}")
    for column in packed:
        if not column.shape or column.optional:
            raise StepError(f"cannot cut {column}", hint="Name the columns that pack the samples")
    if len({column.shape[0] for column in packed if column.shape[0] >= 0}) > 1:
        raise StepError(f"the first axes differ: {Schema(packed)}", hint=_RESHAPE_FIRST)
    return _Unbatch(schema, packed)


class _Unbatch(Transform):
    drops_rows = adds_rows = True

    def __init__(self, schema: Schema, packed: list[Column]) -> None:
        self._packed = [column.name for column in packed]
        self.schema = schema.with_columns(c.replace(shape=c.shape[1:]) for c in packed)

    def needs(self, wanted: Set[str]) -> Set[str]:
        # All of them, so that columns which disagree are an error whichever are kept.
        return wanted | set(self._packed)

    def __call__(self, batch: Batch) -> Batch:
        first, *others = self._packed
        counts = _lengths(batch[first])
        for name in others:
            lengths = _lengths(batch[name])
            if (lengths != counts).any():
                row = np.argmax(lengths != counts)
                raise StepValueError(
                    f"{first!r} packs {counts[row]} samples, but {name!r} packs {lengths[row]}",
                    hint=_RESHAPE_FIRST,
                )
        pieces = repeat_rows(batch, counts, without=self._packed)
        columns = self.schema.select(self._packed)
        return pieces.with_columns((c, _unpack(c, batch[c.name], counts)) for c in columns)


def repeat_rows(batch: Batch, counts: Array, without: list[str]) -> Batch:
    """Repeat each row `counts` times with new origins, leaving out the columns in `without`."""
    assert batch.origin is not None
    rest = batch.select(batch.schema.without(without).names)
    require_room_for(counts * (rest.nbytes // len(batch) + ORIGIN.itemsize))
    pieces = rest.take(np.arange(len(batch)).repeat(counts))
    pieces.origin = subdivide(batch.origin, counts)
    return pieces


def _lengths(values: Values) -> Array:
    if isinstance(values, Ragged):
        return values.shapes[:, 0]
    return np.full(len(values), values.shape[1])


def _unpack(column: Column, values: Values, counts: Array) -> Values:
    if isinstance(values, Ragged) and column.varies:
        return Ragged(values.values, values.shapes[:, 1:].repeat(counts, axis=0))
    elements = values.values if isinstance(values, Ragged) else values
    return elements.reshape(int(counts.sum()), *column.shape)
