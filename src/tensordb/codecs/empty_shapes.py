"""The shapes that nested lists cannot tell: ``[]`` may be an array of 0x3 as well as of 0x5.

A file that has such a value gets one more column. For each row it holds null, or a JSON object
from a column's name to the shapes of all its empty arrays in that row.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column

COLUMN = "__tensordb_empty_shapes__"


def note_shapes(batch: Batch) -> list[str | None]:
    """A note for each row that needs one."""
    notes: dict[int, dict[str, Any]] = {}
    for column in filter(_may_hide, batch.schema):
        for row in range(len(batch)):
            found = list(_empty_arrays(column, batch.columns[column.name], row))
            shapes = [values[index].shape for _, values, index in found]
            if any(map(_is_hidden, (owner for owner, _, _ in found), shapes)):
                notes.setdefault(row, {})[column.name] = shapes
    texts: list[str | None] = [None] * len(batch)
    for row, note in notes.items():
        texts[row] = json.dumps(note)
    return texts


def restore_shapes(batch: Batch, notes: list[str | None]) -> None:
    for row, note in enumerate(notes):
        if note is None:
            continue
        try:
            for name, shapes in json.loads(note).items():
                if name in batch.schema:
                    _restore(batch.schema[name], batch.columns[name], row, shapes)
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise RecordError(
                f"the column {COLUMN} does not match the row", hint="Write the file again"
            ) from None


def _restore(column: Column, held: Any, row: int, shapes: list[list[int]]) -> None:
    found = list(_empty_arrays(column, held, row))
    for (owner, values, index), shape in zip(found, shapes, strict=True):
        empty = np.empty(0, owner.numpy).reshape(shape)
        if not owner.admits(shape):
            raise ValueError(shape)
        if isinstance(values, Ragged):
            values.shapes[index] = empty.shape
        else:
            values[index] = empty


def _empty_arrays(column: Column, values: Any, row: int) -> Iterator[tuple[Column, Any, int]]:
    """Each empty array in a row, records included: its column, what holds it, and where."""
    value = values[row]
    if value is None:
        return
    if column.fields is None:
        if not value.size:
            yield column, values, row
        return
    for field in filter(_may_hide, column.fields):
        for index in range(len(value)):
            yield from _empty_arrays(field, value.columns[field.name], index)


def _may_hide(column: Column) -> bool:
    if column.fields is not None:
        return any(map(_may_hide, column.fields))
    return VARIES in column.shape[1:]


def _is_hidden(column: Column, shape: tuple[int, ...]) -> bool:
    behind = range(shape.index(0) + 1, len(shape))
    return any(column.shape[axis] == VARIES and shape[axis] for axis in behind)
