"""Steps that join the values of several columns into one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import StepError
from tensordb.core.schema import VARIES, Column
from tensordb.core.text import listed
from tensordb.core.values import to_elements
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import Chain
from tensordb.steps.operands import Operand, combine
from tensordb.steps.registry import value_step


@value_step
def concat(chain: Chain, other: Operand, *more: Operand, axis: int = 0) -> Chain:
    """Join the values of several columns along an axis that they have.

    It may also be written as ``concat(a, b)``. Single values count as arrays of one. The result has
    NumPy's common dtype, and a value that this would change is an error.

    Example: ``both = concat(x, x * 2)``
    """
    return _join([chain.as_operand(), other, *more], chain, axis, new_axis=False)


@value_step
def stack(chain: Chain, other: Operand, *more: Operand, axis: int = 0) -> Chain:
    """Join the values of several columns, which have one shape, along a new axis.

    It may also be written as ``stack(a, b)``. The dtype is as for concat.

    Example: ``twins = stack(pixels, pixels | flip(1))``
    """
    return _join([chain.as_operand(), other, *more], chain, axis, new_axis=True)


def _join(operands: Sequence[Operand], chain: Chain, axis: int, new_axis: bool) -> Chain:
    columns = [operand.column for operand in operands]
    ranks = {len(c.shape) + 1 if new_axis else len(c.shape) or 1 for c in columns}
    layouts = listed(column.layout for column in columns)
    if len(ranks) > 1:
        hint = "Give them the same number of axes, as with x[:, None] or reshape(…)"
        raise StepError(f"cannot join {layouts}", hint=hint)
    [rank] = ranks
    if not -rank <= axis < rank:
        raise StepError(f"the result has no axis {axis}", hint=f"Give 0 to {rank - 1}")
    axis %= rank

    def expanded(shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape if len(shape) == rank else (*shape[:axis], 1, *shape[axis:])

    shape = _joined_shape([expanded(column.shape) for column in columns], axis)
    result = Column(chain.source.name, _common_dtype(columns), shape)

    def apply(*arrays: Array) -> Array:
        shapes = [expanded(array.shape[1:]) for array in arrays]
        _joined_shape(shapes, axis)
        pairs = zip(arrays, shapes, strict=True)
        pieces = [to_elements(result, array).reshape(len(array), *own) for array, own in pairs]
        return np.concatenate(pieces, axis + 1)

    return Chain.starting_from(chain.context, combine(result, apply, operands))


def _common_dtype(columns: Sequence[Column]) -> str:
    if all(column.numeric for column in columns):
        return np.result_type(*(column.numpy for column in columns)).name
    if len({column.dtype for column in columns}) > 1 or columns[0].fields is not None:
        dtypes = listed(column.dtype for column in columns)
        raise StepError(f"cannot join {dtypes}", hint="Give them one dtype with cast(…)")
    return columns[0].dtype


def _joined_shape(shapes: Sequence[tuple[int, ...]], axis: int) -> tuple[int, ...]:
    result = []
    for at, sizes in enumerate(zip(*shapes, strict=True)):
        if at == axis:
            result.append(VARIES if VARIES in sizes else sum(sizes))
        elif len(set(sizes) - {VARIES}) > 1:
            raise StepValueError(
                f"the shapes {listed(map(list, shapes))} differ on axis {at}",
                hint="Give them one size there with pad(…) or resize(…), or choose another axis",
            )
        else:
            result.append(max(sizes))
    return tuple(result)
