"""Size arguments, which may come from another column, and what picture steps expect of a shape."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from tensordb.core import limits
from tensordb.core.batch import Batch
from tensordb.core.errors import LimitError, RecordError, StepError
from tensordb.core.schema import Column
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import refusal
from tensordb.steps.language.formulas import WHOLE, Formula

Size = int | Formula
Shape = tuple[int, ...]


class Sizes:
    """Arguments of which any may be a formula."""

    def __init__(self, given: Iterable[Any]) -> None:
        self._given = list(given)
        formulas = [size for size in self._given if isinstance(size, Formula)]
        for formula in formulas:
            if formula.kind != WHOLE:
                raise StepError(
                    f"{formula.spelling} is {formula.kind}, and a size is a whole number",
                    hint='Divide with //, or put cast("int64") on the column first',
                )
        self.reads = {name for formula in formulas for name in formula.columns}
        self.known = [None if isinstance(size, Formula) else size for size in self._given]
        """What is known before any row is seen."""

    def of(self, rows: Batch) -> list[Any]:
        """The arguments for these rows. Where there is a formula, there is only one row."""
        return [_worked_out(s, rows) if isinstance(s, Formula) else s for s in self._given]


def _worked_out(formula: Formula, rows: Batch) -> int:
    [size] = formula(rows)
    if size is None or size < 0:
        raise StepValueError(
            f"{formula.spelling} is {size}, which is no size",
            hint="Leave such rows out first, with where(…)",
        )
    return int(size)


def pair(size: int | Sequence[int], name: str = "size") -> tuple[int, int]:
    """Height and width, from one number or two."""
    sides = [size, size] if isinstance(size, int) else list(size)
    if len(sides) != 2 or min(sides) < 1:
        raise StepError(f"{size} is no {name}", hint="Give a positive number, or [height, width]")
    return sides[0], sides[1]


def picture_shape(column: Column) -> Shape:
    """The shape of a column of HW or HWC arrays."""
    shape = column.shape
    if not column.numeric or len(shape) not in (2, 3):
        hint = "Give it that shape with reshape(…)" if column.numeric else None
        raise refusal(column, "pictures as HW or HWC arrays", hint)
    if len(shape) == 3 and shape[0] in (1, 3) and not 1 <= shape[2] <= 4:
        raise refusal(column, "pictures as HW or HWC arrays", "This looks like CHW: put hwc first")
    return shape


def check_size(shape: Sequence[int]) -> None:
    """Refuse to make a row beyond the limit, where its size depends on the data."""
    try:
        limits.ELEMENTS.check(math.prod(shape))
    except LimitError as error:
        raise RecordError(error.cause, hint=error.hint, kind=error.kind) from None
