"""Columns as the arguments of a step, and functions of several columns at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.bad_rows import map_rows, place_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import TensorDBError
from tensordb.core.ragged import Ragged
from tensordb.core.room import require_room
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, from_stacked, size_of, stack


@dataclass(frozen=True)
class Operand:
    """A column of the rows, or one that is computed from the columns in `reads`."""

    column: Column
    compute: Callable[[Batch], Values]
    reads: Set[str]


def source_rows(batch: Batch) -> Array:
    assert batch.origin is not None
    return batch.origin["row"].copy()


ROW_NUMBER = Operand(Column("row", "int64"), source_rows, frozenset())
"""The number of the source row that each row came from."""


def is_row_number(name: str | None, schema: Schema) -> bool:
    """Whether `name` stands for `ROW_NUMBER`. A column or a group of that name comes first."""
    return name == ROW_NUMBER.column.name and name not in schema and not schema.group(name)


def combine(
    column: Column, function: Callable[..., Any], operands: Sequence[Operand], by_row: bool = False
) -> Operand:
    """Return the operand that `function` makes of `operands`, whose layout is that of `column`.

    The function takes an array ``[rows, …]`` for each operand, and returns one. With `by_row`, it
    takes and returns one row's values instead. A row in which any operand is missing has no result.
    An error may name the bad rows by the first array (see `core/bad_rows.py`).
    """
    optional = any(operand.column.optional for operand in operands)
    column = column.replace(optional=optional, logical=None)

    def one_row(*cells: Any) -> Any:
        if any(cell is None for cell in cells):
            return None
        pairs = zip(cells, operands, strict=True)
        arrays = [np.asarray(cell, operand.column.numpy) for cell, operand in pairs]
        return function(*arrays) if by_row else function(*(array[None] for array in arrays))[0]

    def compute(batch: Batch) -> Values:
        inputs = [operand.compute(batch) for operand in operands]
        is_ragged = any(isinstance(values, Ragged) and not values.uniform for values in inputs)
        rows: Any = None
        try:
            if by_row or is_ragged or column.optional:
                rows = list(zip(*inputs, strict=True))
                return stack(column, map_rows(lambda cells: one_row(*cells), rows, size_of))
            require_room(len(batch), column.nbytes or 0)
            rows, *others = map(np.asarray, inputs)
            return from_stacked(column, function(rows, *others))
        except TensorDBError as error:
            place_rows(error, rows, batch, column.place)
            raise

    return Operand(column, compute, set().union(*(operand.reads for operand in operands)))
