"""Cutting a region out of a picture by an affine map, as pose and CenterNet models expect."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensordb.core import extras
from tensordb.core.arrays import Array
from tensordb.core.errors import StepError
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.builtin.images import opencv
from tensordb.steps.builtin.images.sizes import pair, picture_shape
from tensordb.steps.chain import Chain, wrong_input
from tensordb.steps.operands import Operand, combine
from tensordb.steps.registry import value_step

_LONGEST_SIDE = 32766
"""OpenCV holds positions in 16 bits."""


@value_step
def warp(
    chain: Chain, size: int | list[int], center: Operand | None = None, width: Operand | None = None
) -> Chain:
    """Scale the region that is `width` pixels wide around `center` to fill a frame of `size`.

    `center` is a column of ``[x, y]``, and `width` a column of numbers. Without them, the whole
    picture is fitted into the middle of the frame. What lies outside the picture is 0. The result
    is that of the installed OpenCV's linear warpAffine, so it needs the opencv extra.

    Example: ``pixels |= warp(512)``
    """
    shape, frame = picture_shape(chain.column), pair(size)
    if chain.column.dtype not in ("uint8", "float32"):
        raise wrong_input(chain.column, "uint8 or float32", "Put cast(…) first")
    if (center is None) != (width is None):
        raise StepError("a region needs both center and width", hint="Give both, or neither")
    region = [part for part in (center, width) if part is not None]
    for part, count, wanted in zip(region, (2, 1), ("[x, y]", "one width"), strict=False):
        if not part.column.numeric or part.column.varies or math.prod(part.column.shape) != count:
            raise wrong_input(part.column, wanted, "Make it with stack(…), an index or reshape(…)")
    cv2 = extras.require("cv2", extra="opencv", purpose="warp")

    def warped(picture: Array, *given: Array) -> Array:
        down, across = picture.shape[:2]
        if not picture.size or max(down, across, *frame) > _LONGEST_SIDE:
            raise StepValueError(f"cannot warp the shape {list(picture.shape)}", hint=FILTER_FIRST)
        whole = [across / 2, down / 2], max(across, down * frame[1] / frame[0])
        old, new = _triangle(*(given or whole)), _triangle([frame[1] / 2, frame[0] / 2], frame[1])
        with opencv.single_threaded(cv2):
            pixels = cv2.warpAffine(picture, cv2.getAffineTransform(old, new), frame[::-1])
        return np.reshape(pixels, (*frame, *picture.shape[2:]))

    column = chain.column.replace(shape=(*frame, *shape[2:]), classes=None)
    result = combine(column, warped, [chain.as_operand(), *region], by_row=True)
    return Chain.starting_from(chain.context, result)


def _triangle(center: Any, width: Any) -> Array:
    """Three points that fix a region. Their rounding to float32 is part of the models' recipe."""
    points = np.empty((3, 2), np.float32)
    with np.errstate(all="ignore"):
        points[:] = np.reshape(center, 2)
        points[1:, 1] = float(points[0, 1]) - float(np.reshape(width, ())) / 2
        reach = points[0, 1] - points[1, 1]
        points[2, 0] -= reach
    if not (np.isfinite(points).all() and reach > 0):
        cause = f"there is no region of width {width} around {np.asarray(center).tolist()}"
        raise StepValueError(cause, hint=FILTER_FIRST)
    return points
