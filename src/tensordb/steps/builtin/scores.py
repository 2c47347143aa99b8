"""Steps that turn a model's outputs into probabilities, or summarise the values along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import StepError
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.builtin.casting import integer_range
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step

Axes = int | list[int] | None


@value_step
def softmax(chain: Chain, axis: int = -1) -> Chain:
    """Turn scores into probabilities that sum to 1 along `axis`.

    It is computed in float64. Floats keep their dtype, and integers become float32.

    Example: ``p = x | softmax``
    """
    dtype, axis = _float_dtype(chain), chain.axis(axis) + 1

    def apply(values: Array, _: object) -> Array:
        wide = values.astype(np.float64, order="C")
        powers = np.exp(wide - wide.max(axis, keepdims=True, initial=-math.inf))
        result: Array = (powers / powers.sum(axis, keepdims=True)).astype(dtype)
        return result

    return chain.then(apply, dtype=dtype)


@value_step
def sigmoid(chain: Chain) -> Chain:
    """Compute ``1 / (1 + exp(-x))``, which turns a logit into a probability.

    It is computed in float64. Floats keep their dtype, and integers become float32.

    Example: ``p = x | sigmoid``
    """
    dtype = _float_dtype(chain)

    def apply(values: Array) -> Array:
        small = np.exp(-np.abs(values.astype(np.float64, order="C")))  # This never overflows.
        result: Array = (np.where(values < 0, small, 1) / (1 + small)).astype(dtype)
        return result

    return chain.elementwise(apply, dtype)


@value_step
def exp(chain: Chain) -> Chain:
    """Raise e to the power of each element.

    It is computed in float64. Floats keep their dtype, and integers become float32.

    Example: ``grown = x | exp``
    """
    dtype = _float_dtype(chain)
    return chain.elementwise(lambda x: np.exp(x.astype(np.float64, order="C")).astype(dtype), dtype)


@value_step
def minmax(chain: Chain, lo: float = 0, hi: float = 1, axis: Axes = None) -> Chain:
    """Scale each row's value so that its smallest element becomes `lo` and its largest `hi`.

    With `axis`, the extremes are those along it. Where all elements are equal they become `lo`.
    Floats keep their dtype, and integers become float32.

    Example: ``pixels |= minmax``
    """
    dtype, axes = _float_dtype(chain), _axes(chain, axis)
    if not -math.inf < lo < hi < math.inf:
        raise StepError(f"{lo} to {hi} is not a range", hint="Give the lower end first")

    def apply(values: Array, _: object) -> Array:
        wide = values.astype(np.promote_types(values.dtype, np.float32), order="C")
        least = wide.min(axes, keepdims=True, initial=math.inf)
        span = wide.max(axes, keepdims=True, initial=-math.inf) - least
        scaled: Array = (wide - least) / np.where(span == 0, np.ones_like(span), span)
        return (scaled if (lo, hi) == (0, 1) else scaled * (hi - lo) + lo).astype(dtype)

    return chain.then(apply, dtype=dtype)


@value_step
def abs_(chain: Chain) -> Chain:
    """Take the absolute value, keeping the dtype.

    Example: ``x |= abs``
    """
    column = chain.require_numbers()

    def apply(values: Array) -> Array:
        result: Array = np.abs(values)
        if column.is_integer and (result < 0).any():
            cause = f"{-integer_range(column.numpy)[0]} would overflow {column.dtype}"
            raise StepValueError(cause, hint="Put a cast(…) to a wider dtype first")
        return result

    return chain.elementwise(apply)


@value_step
def sum_(chain: Chain, axis: Axes = None) -> Chain:
    """Add up the elements along one or more axes, or all of them, as float64 or int64.

    Example: ``total = x | sum``
    """
    if chain.require_numbers().is_float:
        return _reduce(chain, lambda x, axes: x.sum(axes, np.float64), axis, "float64")

    def exactly(values: Array, axes: tuple[int, ...]) -> Array:
        total: Array = values.sum(axes, np.int64)
        if values.itemsize == 8 and (np.abs(values.sum(axes, np.float64) - total) > 2.0**63).any():
            raise StepValueError("the sum would overflow int64", hint='Put cast("float64") first')
        return total

    return _reduce(chain, exactly, axis, "int64")


@value_step
def mean(chain: Chain, axis: Axes = None) -> Chain:
    """Average the elements along one or more axes, or all of them.

    It is computed in float64. Floats keep their dtype, and integers become float32.

    Example: ``grey = pixels | mean(2)``
    """
    dtype = _float_dtype(chain)
    return _reduce(chain, lambda x, axes: _filled(x, axes).mean(axes, np.float64), axis, dtype)


@value_step
def max_(chain: Chain, axis: Axes = None) -> Chain:
    """Give the largest element along one or more axes, or of all.

    Example: ``best = x | max``
    """
    dtype = chain.require_numbers().dtype
    return _reduce(chain, lambda x, axes: _filled(x, axes).max(axes), axis, dtype)


@value_step
def min_(chain: Chain, axis: Axes = None) -> Chain:
    """Give the smallest element along one or more axes, or of all.

    Example: ``least = x | min``
    """
    dtype = chain.require_numbers().dtype
    return _reduce(chain, lambda x, axes: _filled(x, axes).min(axes), axis, dtype)


def _float_dtype(chain: Chain) -> str:
    return chain.column.dtype if chain.require_numbers().is_float else "float32"


def _axes(chain: Chain, axis: Axes) -> tuple[int, ...]:
    """Return the axes as those of stacked rows."""
    chain.axis(0)
    every = range(len(chain.column.shape))
    given = every if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple(sorted({chain.axis(each) + 1 for each in given}))


def _filled(values: Array, axes: tuple[int, ...]) -> Array:
    if any(not values.shape[axis] for axis in axes):
        raise StepValueError("an empty axis has no such value", hint=FILTER_FIRST)
    return values


def _reduce(
    chain: Chain, function: Callable[[Array, tuple[int, ...]], Array], axis: Axes, dtype: str
) -> Chain:
    axes = _axes(chain, axis)
    return chain.then(
        # The order of a sum follows that of the memory, which must not depend on earlier steps.
        lambda values, _: function(np.ascontiguousarray(values), axes).astype(dtype),
        dtype=dtype,
        shape=[size for at, size in enumerate(chain.column.shape, 1) if at not in axes],
    )
