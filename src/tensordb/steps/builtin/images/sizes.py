"""Size arguments, which may come from another column, and checks on the shapes of pictures."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from tensordb.core import limits
from tensordb.core.batch import Batch
from tensordb.core.errors import LimitError, RecordError, StepError
from tensordb.core.schema import Column
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.chain import wrong_input
from tensordb.steps.language.formulas import INTEGER, Formula

Size = int | Formula
Shape = tuple[int, ...]
Rounding = Literal["mindspore", "pillow", "mindspore-1.0", "transformers"]


class Sizes:
    """A step's size arguments, each of which is a number or a formula."""

    def __init__(self, given: Iterable[Any]) -> None:
        self._given = list(given)
        formulas = [size for size in self._given if isinstance(size, Formula)]
        for formula in formulas:
            if formula.kind != INTEGER:
                raise StepError(
                    f"{formula.source} is {formula.kind}, and a size is a whole number",
                    hint='Divide with //, or put cast("int64") on the column first',
                )
        self.reads = {name for formula in formulas for name in formula.columns}
        self.known = [None if isinstance(size, Formula) else size for size in self._given]
        """The arguments, with None in place of each formula."""

    def of(self, rows: Batch) -> list[Any]:
        """Return the arguments for `rows`, which must be a single row if any is a formula."""
        return [_compute_size(s, rows) if isinstance(s, Formula) else s for s in self._given]


def _compute_size(formula: Formula, rows: Batch) -> int:
    [size] = formula(rows)
    if size is None or size < 0:
        raise StepValueError(f"{formula.source} is {size}, which is not a size", hint=FILTER_FIRST)
    return int(size)


def pair(size: int | Sequence[int], name: str = "size") -> tuple[int, int]:
    """Return a height and a width, given one number or two."""
    sides = [size, size] if isinstance(size, int) else list(size)
    if len(sides) != 2 or min(sides) < 1:
        raise StepError(
            f"{size} is not a {name}", hint="Give a positive number, or [height, width]"
        )
    return sides[0], sides[1]


def fitted_sides(sides: Sequence[int], frame: Sequence[int]) -> tuple[int, int]:
    """Return the largest sides of the same proportions that fit in `frame`."""
    scale = min(Fraction(frame[0], sides[0]), Fraction(frame[1], sides[1]))
    return max(round(sides[0] * scale), 1), max(round(sides[1] * scale), 1)


def new_sides(
    old: Sequence[int],
    size: Sequence[int],
    factor: float | None,
    longest: int | None,
    like: Rounding,
) -> tuple[int, int]:
    """Return the height and width that `resize` gives a picture."""
    if factor is not None:
        # As the fraction that was meant: in floats, a third of 9 could be 2.
        exact = Fraction(factor).limit_denominator(10**6)
        size = [int(side * exact) for side in old]
    if len(size) == 2:
        height, width = size
    else:
        short, long = _scaled(min(old), max(old), size[0] if size else None, longest, like)
        height, width = (short, long) if old[0] <= old[1] else (long, short)
    if min(height, width) < 1:
        cause = f"a picture of {list(old)} would become {[height, width]}, which is empty"
        raise StepValueError(cause, hint=FILTER_FIRST)
    return height, width


def _scaled(
    short: int, long: int, size: int | None, longest: int | None, like: Rounding
) -> tuple[int, int]:
    """Return the new shorter and longer side, rounded exactly as the named library does."""
    if size is None:
        assert longest is not None
        return max(int(short * longest / long + 0.5), 1), longest
    if like == "transformers" and longest is not None:
        wanted = longest * short / long if long / short * size > longest else size
        return (
            (short, long) if short == round(wanted) else (round(wanted), int(wanted * long / short))
        )
    if like == "mindspore":
        scaled = int(np.float32(long) / np.float32(short) * np.float32(size))
    elif like == "mindspore-1.0":
        scaled = int(float(np.float32(long) / np.float32(short) * np.float32(size)) + 0.5)
    else:
        scaled = int(size * long / short)
    if longest is None or scaled <= longest:
        return size, scaled
    if like == "pillow":  # As torchvision's max_size.
        return int(longest * size / scaled), longest
    return _scaled(short, long, None, longest, like)


def picture_shape(column: Column) -> Shape:
    """Return the shape of a column, or raise `StepError` unless it holds HW or HWC arrays."""
    shape = column.shape
    if not column.numeric or len(shape) not in (2, 3):
        hint = "Give it that shape with reshape(…)" if column.numeric else None
        raise wrong_input(column, "pictures as HW or HWC arrays", hint)
    if len(shape) == 3 and shape[0] in (1, 3) and not 1 <= shape[2] <= 4:
        raise wrong_input(
            column, "pictures as HW or HWC arrays", "This looks like CHW: put hwc first"
        )
    return shape


def check_size(shape: Sequence[int]) -> None:
    """Raise `RecordError` for a shape that depends on the data and is over the limit."""
    try:
        limits.ELEMENTS.check(math.prod(shape))
    except LimitError as error:
        raise RecordError(error.cause, hint=error.hint, kind=error.kind) from None
