"""Arithmetic and comparisons between columns, as in ``w = (a - b) * 2``.

Shapes broadcast and dtypes combine as NumPy 2 has them for one row's values, whichever NumPy is
installed. The difference is that an integer result which does not fit is an error.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array
from tensordb.core.bad_rows import refuse_rows
from tensordb.core.errors import StepError, notify
from tensordb.core.schema import VARIES, Column
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import wrong_input
from tensordb.steps.operands import Operand, combine

Constant = int | float | list[Any]

OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
    ast.Pow: np.power,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_WIDER = 'Cast a column first, as in (a | cast("int64")) - b, or to "float32"'


def calculate(op: ast.AST, sides: Sequence[Operand | Constant], text: str) -> Operand:
    """Return the result of an operator on two sides, of which one may be a constant."""
    function, compares = OPERATORS[type(op)], isinstance(op, ast.cmpop)
    operands = [side for side in sides if isinstance(side, Operand)]
    for operand in operands:
        if not operand.column.numeric:
            raise wrong_input(operand.column, "numbers")
    constants = [None if isinstance(side, Operand) else _as_array(side) for side in sides]
    shapes = [operand.column.shape for operand in operands]
    shape = _broadcast(*shapes, *(c.shape for c in constants if c is not None))
    dtype = _common_dtype(sides, divides=isinstance(op, ast.Div))
    notify_once = cache(notify)

    def flag(*_: object) -> None:
        notify_once(f"{text} turned finite values into inf or NaN in {dtype}")

    def apply(*stacked: Array) -> Array:
        columns = iter(stacked)
        a, b = (_with_rank(next(columns) if c is None else c[None], len(shape)) for c in constants)
        if VARIES in shape or any(VARIES in each for each in shapes):
            limits.ELEMENTS.check(int(np.prod(_broadcast(a.shape[1:], b.shape[1:]), dtype=float)))
        if dtype.kind != "f" and not compares:
            return _on_integers(function, a, b, dtype, stacked[0])
        with np.errstate(all="call", under="ignore", call=flag):
            result: Array = function(a.astype(dtype, copy=False), b.astype(dtype, copy=False))
        return result

    return combine(Column(text, "bool" if compares else dtype.name, shape), apply, operands)


def _as_array(constant: Constant) -> Array:
    try:
        array = np.array(constant)
    except ValueError:
        raise StepError("the lists differ in length", hint="Give each the same length") from None
    if array.dtype.kind not in "biuf":
        raise StepError(
            f"arithmetic takes numbers of up to 64 bits, not {constant!r:.40}",
            hint="Write a column's name without quotes",
        )
    return array


def _common_dtype(sides: Sequence[Operand | Constant], divides: bool) -> np.dtype[Any]:
    """A single number takes the dtype of the column, unless that cannot hold its kind."""
    typed = [s.column.numpy for s in sides if isinstance(s, Operand)]
    typed += [_as_array(side).dtype for side in sides if isinstance(side, list)]
    dtype = np.result_type(*typed)
    numbers = [side for side in sides if isinstance(side, int | float)]
    if dtype.kind == "f":
        return dtype
    if divides or any(isinstance(number, float) for number in numbers):
        return np.dtype(np.float64)
    if dtype.kind == "b":
        dtype = np.dtype(np.int64)
    bounds = np.iinfo(dtype)
    too_large = [np.asarray(n).dtype for n in numbers if not bounds.min <= n <= bounds.max]
    return np.result_type(dtype, *too_large)


def _broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = set(sizes) - {1, VARIES}
        if len(fixed) > 1:
            raise StepValueError(
                f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast",
                hint="Shapes are matched from their last axes. Add an axis with x[:, None]",
            )
        result.append(fixed.pop() if fixed else min(sizes))
    return tuple(reversed(result))


def _with_rank(stacked: Array, rank: int) -> Array:
    """Insert axes after that of the rows, so that the rows do not take part in broadcasting."""
    return stacked.reshape(len(stacked), *[1] * (rank + 1 - stacked.ndim), *stacked.shape[1:])


def _on_integers(
    function: Callable[..., Array], a: Array, b: Array, dtype: np.dtype[Any], rows: Array
) -> Array:
    """`rows` is the operand by which an error names the bad rows."""

    def refuse(wrong: Array, cause: str, hint: str) -> None:
        each_row = np.broadcast_to(wrong, (len(rows), *wrong.shape[1:]))  # `b` may be a constant.
        refuse_rows(rows, each_row, lambda _: StepValueError(cause, hint=hint))

    if function in (np.floor_divide, np.remainder) and not b.all():
        refuse(b == 0, "this divides by zero", "Leave such rows out with where(…)")
    if function is np.power:
        refuse(b < 0, "an integer has no negative powers", 'Cast it to "float32"')
    with np.errstate(all="ignore"):
        result = function(a.astype(dtype), b.astype(dtype))
        if function is np.remainder:
            return result
        # Wrapping around moves a result by at least the dtype's range, which no rounding does.
        estimate = function(a.astype(np.float64), b.astype(np.float64))
        wrapped = ~(np.abs(estimate - result) < 2.0 ** (8 * dtype.itemsize - 1))

    def overflow(row: int) -> StepValueError:
        value = estimate[row][wrapped[row]][0] if estimate.ndim > 1 else estimate[row]
        return StepValueError(f"{value:.0f} would overflow {dtype}", hint=_WIDER)

    refuse_rows(rows, wrapped, overflow)
    return result
