"""Filling in missing values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensordb.core.bad_rows import map_rows, rename_rows, taken_from
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, RecordError, StepError, notify
from tensordb.core.room import require_room
from tensordb.core.schema import Column
from tensordb.core.values import Values, size_of, stack
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import Chain
from tensordb.steps.fitting import Fit
from tensordb.steps.operands import Operand
from tensordb.steps.registry import value_step

_Fill = Callable[[Batch], list[Any]]
"""Returns a value for each of the rows that have none."""


@value_step
def fill_null(chain: Chain, value: Operand | float | bool | str | bytes | list[Any]) -> Chain:
    """Replace missing values with a constant, or with the values of another column.

    The column keeps its dtype and class names, and is no longer optional. A label may be given by
    its class name. A constant is repeated to fill a fixed shape; for a shape that varies, give a
    list, such as []. NaN is not a missing value: replace it with remap({nan: 0}).

    Example: ``label |= fill_null(0)``
    """
    own, column = chain.as_operand(), chain.column.replace(optional=False)
    if isinstance(value, Operand):
        fill, reads = _from_column(column, value), {*own.reads, *value.reads}
    else:
        fill, reads = _from_constant(column, value), {*own.reads}
    if not own.column.optional:
        if column.is_float:
            notify(
                f"{column.place} has no missing values, so fill_null changes nothing. "
                "To replace NaN, use remap({nan: 0})"
            )
        return chain

    def compute(batch: Batch) -> Values:
        cells = list(own.compute(batch))
        missing = np.flatnonzero([cell is None for cell in cells])
        if len(missing):
            rows = batch.take(missing)
            with taken_from(batch, missing, rows):
                for at, cell in zip(missing.tolist(), fill(rows), strict=True):
                    cells[at] = cell
        return stack(column, cells)

    return Chain.starting_from(chain.context, Operand(column, compute, reads))


def _from_constant(column: Column, value: Any) -> _Fill:
    if column.varies and not isinstance(value, list):
        hint = "Give a complete value as a list, or [] for an empty one"
        raise StepError(f"a single value cannot fill {column.layout}, which varies", hint=hint)
    # As in NumPy, a value with fewer axes is matched with the last ones.
    rank = len(column.shape) if column.varies else np.array(value, object).ndim
    try:
        cell = Fit(column.replace(shape=column.shape[-rank:] if rank else ()))(value)
    except RecordError as error:
        hint = "Give a value that it can hold, or cast(…) first"
        raise StepError(error.cause, hint=error.hint if column.classes else hint) from None
    if column.shape and not column.varies:
        cell = np.broadcast_to(np.asarray(cell, column.numpy), column.shape)

    def fill(rows: Batch) -> list[Any]:
        require_room(len(rows), size_of(cell))
        return [cell] * len(rows)

    return fill


def _from_column(column: Column, other: Operand) -> _Fill:
    given = other.column
    are_class_names = column.classes and given.dtype == "string"
    if not (given.dtype == column.dtype or (given.numeric and column.numeric) or are_class_names):
        raise StepError(f"{given} cannot fill {column.layout}", hint="Put cast(…) on one of them")
    fit = Fit(column, given)

    def fitted(cell: Any) -> Any:
        if cell is None:
            raise StepValueError(
                f"it is missing, and so is {given.name}",
                place=column.place,
                hint=f"Fill that too, as in fill_null({given.in_steps} | fill_null(…))",
            )
        return fit(cell)

    def fill(rows: Batch) -> list[Any]:
        cells = list(other.compute(rows))
        try:
            return map_rows(fitted, cells, size_of)
        except ROW_ERRORS as error:
            rename_rows(error, cells, rows)
            raise

    return fill
