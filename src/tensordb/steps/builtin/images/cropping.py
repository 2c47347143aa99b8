"""Steps that crop a picture, or fit it into a frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.core.schema import VARIES
from tensordb.steps.base import StepValueError
from tensordb.steps.builtin.casting import as_element
from tensordb.steps.builtin.images.resizing import Like, Method, Resize, resampler
from tensordb.steps.builtin.images.sizes import Sizes, fitted_sides, pair, picture_shape
from tensordb.steps.chain import Chain
from tensordb.steps.language.formulas import Formula
from tensordb.steps.registry import value_step

_Extent = int | float | Formula


@value_step
def crop(chain: Chain, top: _Extent, left: _Extent, height: _Extent, width: _Extent) -> Chain:
    """Cut a rectangle out of a picture.

    Whole numbers are pixels, and floats are fractions of the picture's height or width. A number of
    pixels may be another column. A rectangle that reaches outside the picture is an error.

    Example: ``pixels |= crop(0, 0, 0.5, 0.5)``
    """
    shape, sizes = list(picture_shape(chain.column)), Sizes([top, left, height, width])
    for given in sizes.known:
        if given is not None and not (0 <= given <= 1 if isinstance(given, float) else given >= 0):
            hint = "Give pixels as whole numbers from 0, or a fraction from 0.0 to 1.0"
            raise StepError(f"{given} is not a position or size in a picture", hint=hint)
    for axis in (0, 1):
        start, length = sizes.known[axis::2]
        if length is not None and shape[axis] != VARIES:
            span = _span(start or 0, length, shape[axis], axis)
            shape[axis] = span.stop - span.start
        else:
            shape[axis] = length if isinstance(length, int) else VARIES

    def apply(values: Array, rows: Batch) -> Array:
        top, left, height, width = sizes.of(rows)
        down = _span(top, height, values.shape[1], 0)
        across = _span(left, width, values.shape[2], 1)
        return values[:, down, across]

    return chain.then(apply, shape=shape, reads=sizes.reads, classes=chain.column.classes)


def _span(start: float, length: float, side: int, axis: int) -> slice:
    first, count = _pixels(start, side), _pixels(length, side)
    if first + count > side:
        raise StepValueError(
            f"a crop of {count} pixels from {first} does not fit a {('height', 'width')[axis]} "
            f"of {side}",
            hint="Crop less, or put resize(…) or pad(…) first",
        )
    return slice(first, first + count)


def _pixels(extent: float, side: int) -> int:
    if isinstance(extent, int):
        return extent
    # As the fraction that was meant: in floats, 0.29 of 100 would be 28.
    return int(Fraction(extent).limit_denominator(10**6) * side)


@value_step
def center_crop(chain: Chain, size: int | list[int], like: Like = "mindspore") -> Chain:
    """Cut out the middle of a picture, as a square or as ``[height, width]``.

    A picture that is too small is padded with zeros. `like` chooses whose rounding is used when the
    margins cannot be equal.

    Example: ``pixels |= center_crop(224)``
    """
    shape, frame = picture_shape(chain.column), pair(size)

    def window(sides: Sequence[int]) -> tuple[slice, slice]:
        starts = [max(_start(sides[axis], frame[axis], like), 0) for axis in (0, 1)]
        return slice(starts[0], starts[0] + frame[0]), slice(starts[1], starts[1] + frame[1])

    def apply(values: Array, _: object) -> Array:
        kept = values[(slice(None), *window(values.shape[1:]))]
        if kept.shape[1:3] == frame:
            return kept
        corner = [-_start(kept.shape[axis + 1], frame[axis], like) for axis in (0, 1)]
        return _framed(kept, frame, corner, 0)

    if chain.operations and isinstance(resize := chain.operations[-1].apply, Resize):
        # The resize then computes only the pixels that are kept.
        narrowed = replace(chain.operations[-1], apply=replace(resize, window=window))
        chain = replace(chain, operations=(*chain.operations[:-1], narrowed))
    return chain.then(apply, shape=(*frame, *shape[2:]), classes=chain.column.classes)


def _start(side: int, wanted: int, like: Like) -> int:
    """Return where a centred crop starts. It is negative if the picture is too small."""
    return (side - wanted) // 2 if like == "mindspore" else round((side - wanted) / 2)


@value_step
def letterbox(
    chain: Chain,
    size: int | list[int],
    value: float = 0,
    align: Literal["center", "corner"] = "center",
    method: Method = "linear",
    like: Like = "mindspore",
) -> Chain:
    """Resize a picture to fit a frame, keeping its proportions, and fill the rest with `value`.

    `size` is the side of a square frame, or ``[height, width]``. The picture is centred or, with
    ``align="corner"``, put at the top left. `method` and `like` are as for resize.

    Example: ``pixels |= letterbox(416, value=128)``
    """
    shape, frame = picture_shape(chain.column), pair(size)
    resample, fill = resampler(chain.column, method, like), as_element(chain.column, value)

    resize = Resize(resample, lambda sides, _: fitted_sides(sides, frame))

    def apply(values: Array, rows: Batch) -> Array:
        inner = resize(values, rows)
        spare = [frame[axis] - inner.shape[axis + 1] for axis in (0, 1)]
        return _framed(inner, frame, [s // 2 if align == "center" else 0 for s in spare], fill)

    classes = chain.column.classes if method == "nearest" else None
    return chain.then(apply, shape=(*frame, *shape[2:]), classes=classes)


def _framed(pictures: Array, frame: tuple[int, int], corner: Sequence[int], fill: Any) -> Array:
    (count, height, width, *channels), (top, left) = pictures.shape, corner
    result = np.full((count, *frame, *channels), fill, pictures.dtype)
    result[:, top : top + height, left : left + width] = pictures
    return result
