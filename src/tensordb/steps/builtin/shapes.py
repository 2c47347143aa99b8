"""Steps that rearrange a value's axes, or pad them. Axes are those of one row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES
from tensordb.core.text import pluralize
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.builtin.casting import as_element
from tensordb.steps.builtin.images.sizes import Shape, Size, Sizes, check_size
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step


def _flatten(arguments: Sequence[Any]) -> list[Any]:
    """Unpack list arguments, so that ``f(1, 2)`` and ``f([1, 2])`` mean the same."""
    return [part for item in arguments for part in (item if isinstance(item, list) else [item])]


@value_step
def reshape(chain: Chain, shape: Size | list[Size], *more: Size) -> Chain:
    """Give each value a new shape with the same elements, in C order.

    One size may be -1, and is then computed from the others. ``[]`` makes a scalar. A size may be
    another column.

    Example: ``x |= reshape(-1, 2)``
    """
    sizes, old = Sizes(_flatten([shape, *more])), chain.column
    if old.dtype == "bytes" and not old.shape:
        raise chain.refuse("arrays")
    declared = tuple(VARIES if size is None else size for size in sizes.known)
    if sizes.known.count(-1) > 1 or min(declared, default=0) < -1:
        raise StepError("this is not a shape", hint="Give sizes, of which at most one is -1")
    if not (old.varies or sizes.reads):
        declared = _resolve_shape(old.shape, declared)

    def apply(values: Array, rows: Batch) -> Array:
        return values.reshape(len(values), *_resolve_shape(values.shape[1:], sizes.of(rows)))

    return chain.then(apply, shape=declared, reads=sizes.reads, classes=old.classes)


def _resolve_shape(old: Shape, new: Sequence[int]) -> Shape:
    count, given = math.prod(old), math.prod(size for size in new if size != -1)
    shape = tuple(count // max(given, 1) if size == -1 else size for size in new)
    if math.prod(shape) != count:
        raise StepValueError(
            f"{pluralize(count, 'element')} of shape {list(old)} cannot take the shape {list(new)}",
            hint="Give sizes that multiply to that number",
        )
    return shape


@value_step
def transpose(chain: Chain, *axes: int | list[int]) -> Chain:
    """Put the axes in the given order, or reverse them if no order is given.

    Example: ``pixels |= transpose(1, 0, 2)``
    """
    shape, every = chain.column.shape, range(len(chain.column.shape))
    order = [chain.axis(axis) for axis in _flatten(axes)] or list(reversed(every))
    if sorted(order) != list(every):
        hint = f"Name each of the axes {list(every)} once"
        raise StepError(f"{order} is not an order for {chain.column.layout}", hint=hint)
    stacked = (0, *(axis + 1 for axis in order))
    return chain.then(
        lambda values, _: values.transpose(stacked),
        shape=[shape[a] for a in order],
        classes=chain.column.classes,
    )


@value_step
def chw(chain: Chain) -> Chain:
    """Move a picture's channels first: from height, width, channels (HWC) to CHW.

    An array with only two axes is left unchanged.

    Example: ``pixels |= chw``
    """
    return _move_channels(chain, [2, 0, 1])


@value_step
def hwc(chain: Chain) -> Chain:
    """Move a picture's channels last: from channels, height, width (CHW) to HWC.

    An array with only two axes is left unchanged.

    Example: ``pixels |= chw | hwc``
    """
    return _move_channels(chain, [1, 2, 0])


def _move_channels(chain: Chain, order: list[int]) -> Chain:
    if len(chain.column.shape) not in (2, 3):
        raise chain.refuse("arrays of two or three axes")
    return transpose(chain, order) if len(chain.column.shape) == 3 else chain


@value_step
def flip(chain: Chain, axis: int) -> Chain:
    """Reverse the order of the entries along an axis.

    For a picture with its channels last, axis 0 turns it upside down, 1 mirrors it, and 2 swaps RGB
    with BGR.

    Example: ``pixels |= flip(1)``
    """
    axis = chain.axis(axis)
    return chain.then(lambda values, _: np.flip(values, axis + 1), classes=chain.column.classes)


@value_step
def take(chain: Chain, index: Size | list[int], axis: int = 0) -> Chain:
    """Select one entry along an axis, or a list of entries.

    A single index removes the axis, and a list keeps it. -1 is the last entry. A single index may
    be another column.

    Example: ``red = pixels | take(0, axis=2)``
    """
    axis, shape, sizes = chain.axis(axis), list(chain.column.shape), Sizes([index])

    def checked(wanted: int | list[int], length: int) -> Any:
        for entry in _flatten([wanted]):
            if not -length <= entry < length:
                cause = f"there is no entry {entry} on axis {axis}, which has {length}"
                raise StepValueError(cause, hint="Entries count from 0")
        return np.array(wanted, dtype=np.int64)

    def apply(values: Array, rows: Batch) -> Array:
        [wanted] = sizes.of(rows)
        taken: Array = values.take(checked(wanted, values.shape[axis + 1]), axis + 1)
        return taken

    if shape[axis] != VARIES and isinstance(index, int | list):
        checked(index, shape[axis])
    shape[axis : axis + 1] = [len(index)] if isinstance(index, list) else []
    return chain.then(apply, shape=shape, reads=sizes.reads, classes=chain.column.classes)


@value_step
def size(chain: Chain, axis: int = 0) -> Chain:
    """Give the length of an axis, or of a text or bytes value, as int64.

    Example: ``length = tokens | size``
    """
    if not (chain.column.numeric or chain.column.shape or axis):
        return chain.then(
            lambda values, _: np.fromiter(map(len, values), np.int64, len(values)), dtype="int64"
        )
    axis = chain.axis(axis)
    return chain.then(
        lambda values, _: np.full(len(values), values.shape[axis + 1], np.int64),
        on_ragged=lambda ragged: ragged.shapes[:, axis].copy(),
        dtype="int64",
        shape=(),
    )


@value_step
def pad(
    chain: Chain,
    shape: Size | list[Size],
    value: float | str | bytes | bool = 0,
    mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
    align: Literal["corner", "center"] = "corner",
) -> Chain:
    """Append `value` along the first axes until they have the sizes in `shape`.

    A size of -1 leaves its axis unchanged. A value that is already larger is an error, because
    nothing is ever cut off.

    The mode "edge" repeats the last entry instead, "reflect" mirrors the entries before it, and
    "symmetric" mirrors them with it, as in NumPy. ``align="center"`` pads both ends, the far one by
    one more where they cannot be equal.

    Example: ``tokens |= pad(128)``
    """
    sizes, old = Sizes(_flatten([shape])), chain.column
    chain.axis(0)
    if len(sizes.known) > len(old.shape) or any(s is not None and s < -1 for s in sizes.known):
        hint = "Give a size, or -1, for each leading axis"
        raise StepError(f"this is not a shape to pad {old.layout} to", hint=hint)
    if mode != "constant" and value != 0:
        raise StepError(f'mode="{mode}" takes no value', hint="Leave one of them out")
    blank = {"string": "", "bytes": b""}.get(old.dtype, 0)
    fill = as_element(old, blank if value == 0 and not old.numeric else value)
    declared = list(
        _padded_shape(old.shape, [-1 if size is None else size for size in sizes.known])
    )
    for axis, known in enumerate(sizes.known):
        declared[axis] = VARIES if known is None else declared[axis]

    def apply(values: Array, rows: Batch) -> Array:
        target = _padded_shape(values.shape[1:], sizes.of(rows))
        if VARIES in declared:
            check_size(target)
        extra = np.subtract((len(values), *target), values.shape)
        before = extra // 2 if align == "center" else np.zeros_like(extra)
        if mode == "constant":
            result = np.full((len(values), *target), fill, values.dtype)
            result[tuple(map(slice, before, before + values.shape))] = values
            return result
        if not values.size:
            raise StepValueError("an empty value has nothing to repeat", hint=FILTER_FIRST)
        return np.pad(values, np.column_stack([before, extra - before]), mode)

    def pad_sequences(ragged: Ragged) -> Array:
        _padded_shape((int(ragged.sizes.max()),), declared)
        result = np.full((len(ragged), *declared), fill, ragged.dtype)
        result[np.arange(declared[0]) < ragged.shapes] = ragged.values
        return result

    is_plain = (mode, align, len(declared)) == ("constant", "corner", 1)
    at_once = pad_sequences if is_plain and VARIES not in declared else None
    return chain.then(
        apply, shape=declared, on_ragged=at_once, reads=sizes.reads, classes=old.classes
    )


def _padded_shape(old: Shape, wanted: Sequence[int]) -> Shape:
    new = tuple(a if b == -1 else b for a, b in zip(old, wanted, strict=False)) + old[len(wanted) :]
    if any(a > b for a, b in zip(old, new, strict=True)):
        raise StepValueError(
            f"the shape {list(old)} is larger than {list(new)}, and pad never cuts",
            hint="Pad to a larger shape, or shrink or leave out such rows first",
        )
    return new
