"""COCO's average precision for boxes, which faster-coco-eval computes."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensordb.core import extras
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, UsageError, notify
from tensordb.core.schema import Schema
from tensordb.core.wording import option
from tensordb.evaluation.metrics.aligning import mismatch
from tensordb.evaluation.metrics.base import Measured, Metric, RowMetric, steps_option

_BOXES, _AREAS, _IMAGE_ID = "boxes", "areas", "image_id"
_IGNORED = ("crowd", "difficult")
_THRESHOLDS = {"": slice(None), "50": slice(0, 1), "75": slice(5, 6)}
"""Which of the overlaps 0.5, 0.55, … 0.95 each figure averages over."""
_MATCH = 0.5
_PICTURES_TRIED = 256


def map_() -> Metric:
    return _AveragePrecision()


class _Picture(NamedTuple):
    order: int
    """COCO settles equal scores by the pictures' ids."""
    found: Array
    boxes: Array
    classes: Array
    ignored: Array
    areas: Array


class _AveragePrecision(RowMetric):
    """Exact, and so its memory grows: it keeps every detection."""

    row_figure = "found"
    more_figures = ("50", "75")

    def __init__(self) -> None:
        self._library = extras.require("faster_coco_eval", extra="coco", purpose="map")
        self._pictures: list[_Picture] = []
        self._class_count: int | None = None

    def columns(self, available: Schema) -> list[str]:
        if _BOXES not in available or not available["truth"].numeric:
            raise SchemaError(
                f"map needs the true boxes in a column {_BOXES!r}, and their classes as the truth",
                hint=f"Give a COCO or VOC dataset, or an export of one, as {option('--truth')}",
            )
        result = available["result"]
        if not result.numeric or result.shape[1:] not in ((6,), (-1,)):
            raise SchemaError(
                f"map takes detections as [boxes, 6], and the result is {result.layout}",
                hint="Make each box's corners, score and class with detections(…) or concat(…), "
                f"or declare them with {option('--schema', 'result=float32[-1,6]')}",
            )
        self._class_count = len(available["truth"].classes or ()) or None
        return [name for name in (_BOXES, _AREAS, _IMAGE_ID, *_IGNORED) if name in available]

    def measure_rows(self, batch: Batch) -> Measured:
        assert batch.origin is not None
        rows = zip(batch, batch.origin["row"].tolist(), strict=True)
        pictures = [_picture(row, number) for row, number in rows]
        return Measured(np.array(list(map(_share_found, pictures))), pictures)

    def add(self, part: list[_Picture]) -> None:
        self._pictures += part

    def value(self) -> float:
        return self.figure("")

    def figure(self, suffix: str) -> float:
        return float(np.mean([each[_THRESHOLDS[suffix]] for each in self._precisions.values()]))

    def by_class(self) -> dict[int, float]:
        return {label: float(each.mean()) for label, each in self._precisions.items()}

    @cached_property
    def _precisions(self) -> dict[int, Array]:
        """For each class that has true boxes, the precision at each overlap and each recall."""
        pictures = sorted(self._pictures, key=lambda picture: picture.order)
        found = np.concatenate([picture.found for picture in pictures])
        labels = np.unique(np.concatenate([p.classes[~p.ignored] for p in pictures])).tolist()
        if not labels:
            raise UsageError("the truth has no boxes, so map has no value", hint="Score more rows")
        self._check(found, np.concatenate([picture.boxes for picture in pictures]))
        common = {
            "images": [{"id": number} for number in range(len(pictures))],
            "categories": [{"id": label} for label in labels],
        }
        truth = [(p.boxes, p.classes, p.areas, "iscrowd", p.ignored.astype(int)) for p in pictures]
        ours = [(f[:, :4], f[:, 5], _areas(f), "score", f[:, 4]) for _, f, *_ in pictures]
        sides = (self._library.COCO(common | {"annotations": _entries(s)}) for s in (truth, ours))
        evaluation = self._library.COCOeval_faster(*sides, "bbox", print_function=lambda *_: None)
        evaluation.evaluate()
        evaluation.accumulate()
        # The last two axes are the range of areas, of which the first is all, and the most boxes.
        precisions = evaluation.eval["precision"][:, :, :, 0, -1]
        return {label: precisions[:, :, at].clip(0) for at, label in enumerate(labels)}

    def _check(self, found: Array, true: Array) -> None:
        """Refuse detections that cannot be in the truth's terms, rather than give them 0."""
        if not len(found):
            notify("there is no detection at all. Check the steps, such as min_score")
        elif (found[:, 2:4] < found[:, :2]).any(axis=1).mean() > 0.25:
            hint = "If they are not corners, add " + steps_option('result |= box_format("xywh")')
            raise UsageError("many detections end before they start", hint=hint)
        elif np.median(found[:, 2:4]) <= 1 < np.median(true[:, 2:]) / 2:
            hint = "Add " + steps_option("result |= undo_resize(1, height, width)")
            raise UsageError(
                "the detections run from 0 to 1, and the truth is in pixels", hint=hint
            )
        elif self._class_count is not None and found[:, 5].max() >= self._class_count:
            notify(
                f"the results have the class {found[:, 5].max():.0f}, and the truth has 0 to "
                f"{self._class_count - 1}. If they are COCO's ids, use "
                + option("--column", "category_ids")
            )
        else:
            _mention_shifted_classes(self._pictures[:_PICTURES_TRIED])


def _mention_shifted_classes(pictures: list[_Picture]) -> None:
    def found_with(shift: int) -> float:
        shifted = (p._replace(classes=p.classes - shift) for p in pictures if (~p.ignored).any())
        return sum(map(_share_found, shifted))

    for shift, step in ((1, "truth |= sub(1)"), (-1, "truth |= add(1)")):
        if found_with(shift) > 2 * found_with(0):
            notify(
                "far more boxes are found if the classes are shifted by one. Check "
                f"{option('--column')}, or add {steps_option(step)}"
            )


def _picture(row: Any, number: int) -> _Picture:
    given = {name: np.asarray(value) for name, value in row.items()}
    if any(given[name].dtype == object for name in ("result", "truth", _BOXES)):
        raise mismatch("the result or the truth is missing", "Leave the row out with where(…)")
    found, classes = given["result"].astype(np.float64), given["truth"].reshape(-1)
    if found.shape[1] != 6 or not np.isfinite(found).all() or (found[:, 5] % 1).any():
        raise RecordError(
            "the result is not finite corners, a score and a whole class number for each box",
            hint="Check the steps, and the results' dtype",
        )
    lengths = {given[name].size for name in (_AREAS, *_IGNORED) if name in given}
    if given[_BOXES].size != 4 * len(classes) or lengths - {len(classes)}:
        cause = (
            f"the truth has {len(classes)} classes for boxes of shape {list(given[_BOXES].shape)}"
        )
        raise mismatch(cause, f"Name the column of the boxes' classes with {option('--column')}")
    boxes = given[_BOXES].reshape(-1, 4).astype(np.float64)
    ignored = np.any([np.zeros(len(classes)), *(given[n] for n in _IGNORED if n in given)], axis=0)
    image_id = given.get(_IMAGE_ID, np.array(""))
    order = image_id.item() if image_id.dtype.kind in "iu" else number
    return _Picture(order, found, boxes, classes, ignored, given.get(_AREAS, _areas(boxes)))


def _areas(boxes: Array) -> Array:
    areas: Array = (boxes[..., 2:4] - boxes[..., :2]).prod(axis=-1)
    return areas


def _share_found(picture: _Picture) -> float:
    """The share of the true boxes that a detection of their class overlaps by half."""
    true, found = picture.boxes[~picture.ignored, None], picture.found
    sides = np.minimum(true[..., 2:], found[:, 2:4]) - np.maximum(true[..., :2], found[:, :2])
    shared = sides.clip(0).prod(axis=2)
    overlaps = shared >= _MATCH * (_areas(true) + _areas(found) - shared)
    hits = overlaps & (picture.classes[~picture.ignored, None] == found[:, 5])
    return float(hits.any(axis=1).mean()) if len(true) else 1.0


def _entries(pictures: list[tuple[Array, Array, Array, str, Array]]) -> list[dict[str, Any]]:
    """COCO's annotations, from each picture's boxes, classes, areas, and one more member."""
    entries: list[dict[str, Any]] = []
    for number, (boxes, classes, areas, member, values) in enumerate(pictures):
        sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        for box, label, area, value in zip(
            sized.tolist(), classes.tolist(), areas.tolist(), values.tolist(), strict=True
        ):
            entry = {"image_id": number, "category_id": int(label), "bbox": box, "area": area}
            entries.append({"id": len(entries) + 1, "iscrowd": 0, **entry, member: value})
    return entries
