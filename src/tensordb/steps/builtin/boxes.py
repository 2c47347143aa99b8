"""Steps for object detection.

A row's boxes are an array ``[boxes, 4]`` of corners: left, top, right, bottom. Its *detections* are
``[boxes, 6]``: the corners, the score and the class. The steps compute in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.core.schema import VARIES, Column
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.builtin.images.sizes import Size, Sizes, fitted_sides
from tensordb.steps.chain import Chain, wrong_input
from tensordb.steps.operands import Operand, combine
from tensordb.steps.registry import value_step

BoxFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]

_SCORE, _CLASS = 4, 5


@value_step
def box_format(chain: Chain, old: BoxFormat, new: BoxFormat = "xyxy") -> Chain:
    """Convert boxes from one way of writing them to another, by default to corners.

    "xyxy" is left, top, right, bottom, and "yxyx" is top, left, bottom, right. "xywh" is left, top,
    width, height, and "cxcywh" starts with the centre instead. Entries after the first four stay.

    Example: ``boxes |= box_format("cxcywh")``
    """

    def convert(boxes: Array, _: Batch) -> Array:
        first, second = boxes[..., :2], boxes[..., 2:]
        low, high = {
            "xyxy": (first, second),
            "yxyx": (first[..., ::-1], second[..., ::-1]),
            "xywh": (first, first + second),
            "cxcywh": (first - second / 2, first + second / 2),
        }[old]
        halves = {
            "xyxy": (low, high),
            "yxyx": (low[..., ::-1], high[..., ::-1]),
            "xywh": (low, high - low),
            "cxcywh": ((low + high) / 2, high - low),
        }[new]
        return np.concatenate(halves, axis=-1)

    return _on_corners(chain, convert)


@value_step
def undo_resize(
    chain: Chain, size: Size | list[Size], height: Size, width: Size, clip: bool = False
) -> Chain:
    """Map boxes from a resized picture back to the original, which was `height` by `width`.

    `size` is the side of the square that the model saw, or ``[height, width]``. For boxes that run
    from 0 to 1, it is 1. With `clip`, boxes are cut off at the picture's edges.

    Example: ``boxes |= undo_resize(1, 480, 640)``
    """
    return _undo(chain, size, height, width, clip, None)


@value_step
def undo_letterbox(
    chain: Chain,
    size: Size | list[Size],
    height: Size,
    width: Size,
    align: Literal["center", "corner"] = "center",
    clip: bool = False,
) -> Chain:
    """Map boxes from the frame of ``letterbox(size)`` back to the original picture.

    The arguments are those of letterbox and undo_resize.

    Example: ``boxes |= undo_letterbox(416, 480, 640)``
    """
    return _undo(chain, size, height, width, clip, align)


def _undo(
    chain: Chain, size: Size | list[Size], height: Size, width: Size, clip: bool, align: str | None
) -> Chain:
    sizes = Sizes([*(size if isinstance(size, list) else [size, size]), height, width])
    if len(sizes.known) != 4 or any(side is not None and side < 1 for side in sizes.known):
        raise StepError("these are not sizes", hint="Give positive numbers, or [height, width]")

    def convert(boxes: Array, rows: Batch) -> Array:
        sides = sizes.of(rows)
        if 0 in sides:
            raise StepValueError(f"the sizes {sides} include 0", hint=FILTER_FIRST)
        frame, original = sides[:2], sides[2:]
        inner = frame if align is None else fitted_sides(original, frame)
        margins = np.subtract(frame, inner) // 2 if align == "center" else (0, 0)
        mapped: Array = (boxes - _as_corners(margins)) * _as_corners(original) / _as_corners(inner)
        return mapped.clip(0, _as_corners(original)) if clip else mapped

    return _on_corners(chain, convert, sizes.reads)


def _as_corners(sides: Sequence[int] | Array) -> Array:
    height, width = sides
    return np.array([width, height, width, height], np.float64)


def _on_corners(
    chain: Chain, convert: Callable[[Array, Batch], Array], reads: set[str] | None = None
) -> Chain:
    """Add an operation on the first four entries of the last axis."""
    shape = chain.require_numbers().shape
    if not shape or 0 <= shape[-1] < 4:
        raise chain.refuse("boxes, as [boxes, 4]", "Give them that shape with reshape(-1, 4)")

    def apply(values: Array, rows: Batch) -> Array:
        if values.shape[-1] < 4:
            raise StepValueError(f"a box cannot have {values.shape[-1]} numbers", hint=FILTER_FIRST)
        result = values.astype(np.float64)
        result[..., :4] = convert(result[..., :4], rows)
        return result

    return chain.then(apply, dtype="float64", reads=reads or ())


@value_step
def detections(
    chain: Chain,
    scores: Operand,
    min_score: float = 0,
    every_class: bool = False,
    first_class: int = 0,
) -> Chain:
    """Make detections, as ``[boxes, 6]``, from boxes and their class scores ``[boxes, classes]``.

    A detection is a box's corners, its score and its class. Each box gets its best class or, with
    `every_class`, is repeated for all of them. Only scores above `min_score` are kept.
    `first_class` is the class of the first score, for when a background class has been cut off.

    Example: ``found = detections(boxes, boxes | softmax, min_score=0.1)``
    """
    _require_table(chain.column, "boxes, as [boxes, 4]", 4)
    _require_table(scores.column, "class scores, as [boxes, classes]", None)

    def of_one_row(boxes: Array, scores: Array) -> Array:
        if boxes.shape != (len(scores), 4) or not scores.shape[1]:
            cause = f"boxes of shape {list(boxes.shape)} cannot have scores {list(scores.shape)}"
            raise StepValueError(cause, hint="Give each box four numbers, and a score a class")
        kept = ~(scores <= min_score)  # NaN stays, so that it cannot pass for an empty picture.
        if not every_class:
            kept &= scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        box, label = np.nonzero(kept)
        return np.column_stack([boxes[box], scores[box, label], label + first_class]).astype(float)

    column = Column(chain.source.name, "float64", (VARIES, 6))
    found = combine(column, of_one_row, [chain.as_operand(), scores], by_row=True)
    return Chain.starting_from(chain.context, found)


@value_step
def nms(
    chain: Chain,
    iou: float = 0.5,
    limit: int | None = None,
    per_class: bool = True,
    inclusive: bool = False,
) -> Chain:
    """Remove each detection that overlaps a better one by more than `iou`, and sort by score.

    This is non-maximum suppression. It takes ``[boxes, 6]``, or ``[boxes, 5]`` without classes.
    Only boxes of the same class remove each other, unless `per_class` is False. `limit` keeps the
    best so many, so ``nms(1, limit=100)`` does only that. `inclusive` adds 1 to each side in the
    overlap, as code that descends from Faster R-CNN does.

    Example: ``found = detections(boxes, boxes) | nms(0.45, limit=100)``
    """
    shape = chain.column.shape
    _require_table(chain.column, "detections, as [boxes, 6]", 5 if shape[1:] == (5,) else 6)
    if not 0 <= iou <= 1 or (limit is not None and limit < 1):
        raise StepError("iou runs from 0 to 1, and a limit is 1 or more")

    def apply(values: Array, _: object) -> Array:
        if values.shape[2] not in (5, 6) or np.isnan(values).any():
            cause = "a detection holds NaN, or is not corners, a score and a class"
            raise StepValueError(cause, hint="Check the model's results and their dtype")
        found = values[0][np.argsort(-values[0][:, _SCORE].astype(np.float64), kind="stable")]
        classes = found[:, _CLASS:].sum(axis=1) if per_class else np.zeros(len(found))
        kept = np.zeros(len(found), bool)
        for label in np.unique(classes):
            members = np.flatnonzero(classes == label)
            corners = found[members, :4].astype(np.float64)
            corners[:, 2:] += inclusive
            kept[members[_survivors(corners, iou, limit)]] = True
        result: Array = found[kept][None, :limit]
        return result

    return chain.then(apply, shape=(VARIES, shape[1]), by_row=True)


def _survivors(corners: Array, iou: float, limit: int | None) -> list[int]:
    """Return the boxes that no earlier survivor overlaps by more than `iou`."""
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    waiting, kept = np.arange(len(corners)), list[int]()
    while len(waiting) and len(kept) != limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        low = np.maximum(corners[best, :2], corners[waiting, :2])
        high = np.minimum(corners[best, 2:], corners[waiting, 2:])
        shared = (high - low).clip(0).prod(axis=1)
        with np.errstate(all="ignore"):  # Two empty boxes give NaN, and both stay.
            waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > iou)]
    return kept


def _require_table(column: Column, wanted: str, width: int | None) -> None:
    is_table = column.numeric and len(column.shape) == 2
    if not is_table or (width and column.shape[1] not in (width, VARIES)):
        raise wrong_input(column, wanted, "Give it that shape with reshape(…), or a slice")
