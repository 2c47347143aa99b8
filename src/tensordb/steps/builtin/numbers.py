"""Arithmetic steps. Each rounds exactly as MindSpore's version does, or else as NumPy does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import StepError
from tensordb.core.schema import VARIES
from tensordb.core.text import pluralize
from tensordb.steps.base import StepValueError
from tensordb.steps.builtin.casting import as_element, integer_range
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step

_TO_FLOAT = 'Put cast("float32") first'
_TO_WIDER = "Put a cast(…) to a wider dtype first"


@value_step
def round_(chain: Chain) -> Chain:
    """Round to the nearest whole number, keeping the dtype.

    A half goes to the even neighbour, so 2.5 becomes 2.

    Example: ``x |= round``
    """
    return chain.elementwise(np.rint) if chain.require_numbers().is_float else chain


@value_step
def trunc(chain: Chain) -> Chain:
    """Round towards zero, keeping the dtype.

    Example: ``x |= trunc``
    """
    return chain.elementwise(np.trunc) if chain.require_numbers().is_float else chain


@value_step
def clip(chain: Chain, lo: float | None = None, hi: float | None = None) -> Chain:
    """Limit values to the range from `lo` to `hi`. Either bound may be left out.

    Example: ``x |= clip(0, 1)``
    """
    dtype = chain.require_numbers().numpy
    if lo is None and hi is None:
        raise StepError("clip needs a bound", hint="Write clip(0, 255), clip(0) or clip(hi=1)")
    lo, hi = -math.inf if lo is None else lo, math.inf if hi is None else hi
    if not lo <= hi:
        raise StepError(f"no value lies between {lo} and {hi}", hint="Give the lower bound first")
    if chain.column.is_float:
        with np.errstate(over="ignore"):
            low, high = dtype.type(float(lo)), dtype.type(float(hi))
        if low == math.inf or high == -math.inf:
            raise StepError(f"no finite {dtype} lies between {lo} and {hi}", hint=_TO_WIDER)
    else:
        least, most = integer_range(dtype)
        low = as_element(chain.column, max(lo, least))
        high = as_element(chain.column, min(hi, most))
    return chain.elementwise(lambda values: np.clip(values, low, high))


@value_step
def rescale(chain: Chain, scale: float, shift: float = 0) -> Chain:
    """Compute ``x * scale + shift``, and give the result as float32.

    The result is rounded only once, and equals that of MindSpore's Rescale.

    Example: ``pixels |= rescale(1/255)``
    """
    dtype = chain.require_numbers().numpy
    factor, offset = _float32([scale, shift]).tolist()

    def apply(values: Array) -> Array:
        if dtype != np.float64:
            values = values.astype(np.float32)
        # float64 holds the product of two float32s exactly, as a fused multiply-add does.
        exact: Array = values.astype(np.float64) * factor + offset
        return exact.astype(np.float32)

    if dtype != np.uint8:
        return chain.elementwise(apply, "float32")
    if offset == 0 and factor > 0:
        return chain.elementwise(lambda x: np.multiply(x, factor, dtype=np.float32), "float32")
    with np.errstate(over="ignore"):
        table = apply(np.arange(256))
    # Looking up an overflow would hide it from the chain, which gives a note.
    return chain.elementwise(table.take if np.isfinite(table).all() else apply, "float32")


@value_step
def normalize(
    chain: Chain, mean: float | list[float], std: float | list[float], axis: int = -1
) -> Chain:
    """Compute ``(x - mean) / std`` in float32.

    `mean` and `std` are single numbers, or lists with one number for each entry of `axis`. The
    result equals that of MindSpore's Normalize.

    Example: ``pixels |= normalize([124, 116, 104], [58, 57, 57])``
    """
    shape = list(chain.require_numbers().shape)
    means, stds = _float32(mean), _float32(std)
    channels = max(len(means), len(stds))
    if not {len(means), len(stds)} <= {1, channels} or not channels:
        raise StepError(f"mean has {pluralize(len(means), 'value')}, but std has {len(stds)}")
    if not (stds > 0).all():
        raise StepError("std must be above zero")
    if channels == 1:
        return chain.elementwise(lambda x: (x.astype(np.float32) - means) / stds, "float32")
    axis = chain.axis(axis)
    mismatch = f"mean and std have {channels} values, but axis {axis} has"
    if shape[axis] not in (VARIES, channels):
        hint = f"Add axis={shape.index(channels)}" if channels in shape else "Give one per channel"
        raise StepError(f"{mismatch} {shape[axis]} in {chain.column.layout}", hint=hint)
    shape[axis] = channels

    def apply(values: Array, _: object) -> Array:
        if values.shape[axis + 1] != channels:
            raise StepValueError(
                f"{mismatch} {values.shape[axis + 1]}", hint="Give one per channel"
            )
        # Channels first makes long loops instead of loops of three, and a later chw is then free.
        planes = np.moveaxis(values, axis + 1, 1).astype(np.float32, order="C")
        along = (-1, *[1] * (planes.ndim - 2))
        planes -= means.reshape(along)
        planes /= stds.reshape(along)
        return np.moveaxis(planes, 1, axis + 1)

    return chain.then(apply, dtype="float32", shape=shape)


def _float32(numbers: float | list[float]) -> Array:
    with np.errstate(over="ignore"):
        narrowed = np.array(numbers, dtype=np.float64, ndmin=1).astype(np.float32)
    if not np.isfinite(narrowed).all():
        raise StepError(f"{numbers} is not finite as float32")
    return narrowed


@value_step
def add(chain: Chain, constant: float) -> Chain:
    """Add a constant, keeping the dtype. Integer overflow is an error.

    Example: ``label |= add(1)``
    """
    return _with_constant(chain, operator.add, "+", constant)


@value_step
def sub(chain: Chain, constant: float) -> Chain:
    """Subtract a constant, keeping the dtype. Integer overflow is an error.

    Example: ``label |= sub(1)``
    """
    return _with_constant(chain, operator.sub, "-", constant)


@value_step
def mul(chain: Chain, constant: float) -> Chain:
    """Multiply by a constant, keeping the dtype. Integer overflow is an error.

    Example: ``x |= mul(255)``
    """
    return _with_constant(chain, operator.mul, "*", constant)


@value_step
def div(chain: Chain, constant: float) -> Chain:
    """Divide floats by a constant, keeping the dtype.

    Example: ``pixels |= cast("float32") | div(255)``
    """
    if not chain.require_numbers().is_float:
        raise chain.refuse("floats", f"{_TO_FLOAT}: dividing integers would drop the fraction")
    if as_element(chain.column, float(constant)) == 0:
        raise StepError("this divides by zero")
    return _with_constant(chain, operator.truediv, "/", constant)


def _with_constant(
    chain: Chain, operation: Callable[[Any, Any], Any], sign: str, constant: float
) -> Chain:
    dtype = chain.require_numbers().numpy
    if chain.column.is_float:
        operand = as_element(chain.column, float(constant))
        if constant and not operand and operation is operator.mul:
            raise StepError(f"{constant} is 0 as {dtype}, so every result would be", hint=_TO_WIDER)
        return chain.elementwise(lambda values: operation(values, operand))
    if not chain.column.is_integer or not float(constant).is_integer():
        raise StepError(f"{dtype} cannot hold x {sign} {constant}", hint=_TO_FLOAT)
    integer, (low, high) = int(constant), integer_range(dtype)
    # Wrapping arithmetic is exact wherever the true result fits, which is checked first.
    wrapped = np.array([integer % 2**64], np.uint64).astype(dtype)

    def apply(values: Array) -> Array:
        extremes = (int(values.min()), int(values.max())) if values.size else ()
        for extreme in extremes:
            if not low <= operation(extreme, integer) <= high:
                cause = f"{extreme} {sign} {integer} would overflow {dtype}"
                raise StepValueError(cause, hint=_TO_WIDER)
        result: Array = operation(values, wrapped)
        return result

    return chain.elementwise(apply)


@value_step
def log(chain: Chain) -> Chain:
    """Take the natural logarithm. Floats keep their dtype, and integers become float32.

    Example: ``x |= add(1) | log``
    """
    if chain.require_numbers().is_float:
        return chain.elementwise(lambda values: np.log(np.ascontiguousarray(values)))
    return chain.elementwise(lambda x: np.log(x.astype(np.float64)).astype(np.float32), "float32")


@value_step
def threshold(chain: Chain, t: float) -> Chain:
    """Give 1 where a value is greater than `t`, and 0 elsewhere, as uint8.

    Example: ``mask = x | threshold(0.5)``
    """
    dtype = chain.require_numbers().numpy
    if chain.column.is_float:
        level = as_element(chain.column, float(t))
    elif not math.isfinite(t):
        raise StepError(f"{t} is not a threshold for {dtype}")
    elif t < integer_range(dtype)[0]:
        return chain.elementwise(lambda values: np.ones(values.shape, np.uint8), "uint8")
    else:
        level = dtype.type(min(math.floor(t), integer_range(dtype)[1]))
    return chain.elementwise(lambda values: (values > level).view(np.uint8), "uint8")


@value_step
def argmax(chain: Chain, axis: int = -1) -> Chain:
    """Give the index of the largest value along `axis`, as int64. The first one wins a tie.

    Example: ``best = x | argmax``
    """
    shape, axis = chain.require_numbers().shape, chain.axis(axis)

    def apply(values: Array, _: object) -> Array:
        if not values.shape[axis + 1]:
            raise StepValueError("an empty axis has no largest value", hint="Put pad(…) first")
        positions: Array = values.argmax(axis + 1).astype(np.int64, copy=False)
        return positions

    return chain.then(apply, dtype="int64", shape=shape[:axis] + shape[axis + 1 :])
