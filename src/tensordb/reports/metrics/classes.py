"""Metrics of classification and segmentation."""

from __future__ import annotations

from collections import Counter
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError, UsageError
from tensordb.reports.metrics.aligning import (
    WHITE,
    alike,
    class_scores,
    has_scores,
    one_hot_doubt,
    predicted_classes,
    true_classes,
)
from tensordb.reports.metrics.base import Mean, Measured, Metric, by_row

_MOST_CLASSES = 1 << 20


def top1() -> Metric:
    return _TopK(1)


def top5() -> Metric:
    return _TopK(5)


def accuracy() -> Metric:
    return _Accuracy()


def f1(average: Literal["binary", "macro", "micro", "weighted"] = "binary") -> Metric:
    return _F1(average)


def auc() -> Metric:
    return _Auc()


def miou(classes: int, ignore: int | list[int] | None = None) -> Metric:
    if not 1 <= classes <= _MOST_CLASSES:
        raise UsageError(f"there cannot be {classes} classes", cure="Give their number, such as 19")
    return _MeanIou(classes, [ignore] if isinstance(ignore, int) else ignore or [])


def dice(pooled: bool = False) -> Metric:
    return _Dice(pooled)


class _TopK(Mean):
    row_figure = "rank"

    def __init__(self, k: int) -> None:
        super().__init__()
        self._k = k

    def measure(self, result: Array, truth: Array) -> Measured:
        if self._k == 1 and result[0].size == truth[0].size == 1:
            right = (predicted_classes(result, truth) == true_classes(truth))[:, 0]
            return Measured(np.where(right, 1, np.inf), self.part_of(right))
        if not has_scores(result, truth):
            raise RecordError(
                f"top{self._k} needs class scores, and the result is no larger than the truth",
                cure="For class numbers use accuracy; for a one-hot truth add -s 'truth |= argmax'",
            )
        scores, labels = class_scores(result, truth), true_classes(truth)[..., None]
        classes = scores.shape[2]
        if (outside := (labels < 0) | (labels >= classes)).any():
            raise RecordError(
                f"the label is {labels[outside][0]}, and there are {classes:,} scores",
                cure="Check -b, and declare other results than float32: --schema result=float16",
            )
        own = np.take_along_axis(scores, labels, axis=2)
        # Of equal scores the first wins, as in argmax.
        ahead = (scores > own) | ((scores == own) & (np.arange(classes) < labels))
        ranks = np.where(np.isnan(scores).any(axis=2), np.nan, ahead.sum(axis=2) + 1)
        hits = (ranks <= self._k).sum(axis=1)
        return Measured(ranks.mean(axis=1), self.part_of(hits, ranks.shape[1]))


class _Accuracy(Mean):
    def doubt(self, result: Array, truth: Array) -> str | None:
        return one_hot_doubt(result, truth)

    def measure(self, result: Array, truth: Array) -> Measured:
        if has_scores(result, truth):
            equal = predicted_classes(result, truth) == true_classes(truth)
        else:
            equal = by_row(np.equal(*alike(result, truth)))
        return Measured(equal.mean(axis=1), self.part_of(equal.sum(axis=1), equal.shape[1]))


class _F1(Metric):
    row_figure = "accuracy"

    def __init__(self, average: str) -> None:
        self._average = average
        self._hits, self._predicted, self._true = Counter[int](), Counter[int](), Counter[int]()

    def doubt(self, result: Array, truth: Array) -> str | None:
        return one_hot_doubt(result, truth)

    def measure(self, result: Array, truth: Array) -> Measured:
        predicted, labels = predicted_classes(result, truth), true_classes(truth)
        equal = predicted == labels
        found = (np.unique(side, return_counts=True) for side in (labels[equal], predicted, labels))
        counts = [dict(zip(kinds.tolist(), sizes.tolist(), strict=True)) for kinds, sizes in found]
        return Measured(equal.mean(axis=1), counts)

    def add(self, part: list[dict[int, int]]) -> None:
        for total, counts in zip((self._hits, self._predicted, self._true), part, strict=True):
            total.update(counts)

    def value(self) -> float:
        both = self._predicted + self._true
        scores = {label: 2 * self._hits[label] / both[label] for label in sorted(both)}
        if self._average == "micro":
            return self._hits.total() / self._true.total()
        if self._average == "macro":
            return sum(scores.values()) / len(scores)
        if self._average == "weighted":
            return sum(s * self._true[label] for label, s in scores.items()) / self._true.total()
        if len(scores.keys() - {1}) > 1:
            raise UsageError(
                f"f1 is that of class 1 against one other, and {len(scores):,} classes occur",
                cure='Write f1(average="macro"), or "micro" or "weighted"',
            )
        return scores.get(1, 0.0)


class _Auc(Metric):
    """Exact, and so the one metric whose memory grows: it keeps every score."""

    row_figure = "error"
    best = 0.0

    def __init__(self) -> None:
        self._negative: list[Array] = []
        self._positive: list[Array] = []

    def measure(self, result: Array, truth: Array) -> Measured:
        if result.size == 2 * truth.size:
            scores = class_scores(result, truth)[..., 1]
        else:
            scores = by_row(alike(result, truth)[0])
        labels = true_classes(truth)
        if (outside := np.abs(labels) > 1).any():
            raise RecordError(
                f"auc takes the labels 0 and 1, not {labels[outside][0]}",
                cure="Choose the positive class, as in -s 'truth |= remap({3: 1}, default=0)'",
            )
        positive = labels == 1
        errors = np.abs(scores.astype(np.float64) - positive).mean(axis=1)
        return Measured(errors, (scores[~positive], scores[positive]))

    def add(self, part: tuple[Array, Array]) -> None:
        self._negative.append(part[0])
        self._positive.append(part[1])

    def value(self) -> float:
        negative, positives = np.concatenate(self._negative), sum(map(len, self._positive))
        if not (len(negative) and positives):
            raise UsageError(
                f"auc needs both classes, and every label is {int(bool(positives))}",
                cure="Score more rows",
            )
        if any(np.isnan(scores).any() for scores in (negative, *self._positive)):
            return float("nan")
        negative.sort()
        # A positive beats the negatives below it, and half of those that equal it.
        halves = sum(
            int(negative.searchsorted(scores, "left").sum())
            + int(negative.searchsorted(scores, "right").sum())
            for scores in map(np.sort, self._positive)
        )
        return halves / (2 * len(negative) * positives)


class _MeanIou(Metric):
    def __init__(self, classes: int, ignored: list[int]) -> None:
        self._classes, self._ignored = classes, ignored
        self._areas = np.zeros((2, classes), np.int64)

    def measure(self, result: Array, truth: Array) -> Measured:
        total, rows = np.zeros_like(self._areas), []
        for predicted, labels in zip(
            predicted_classes(result, truth), true_classes(truth), strict=True
        ):
            counted = ~np.isin(labels, self._ignored)
            areas = self._areas_of(predicted[counted], labels[counted])
            total += areas
            rows.append(_mean_ratio(areas) if counted.any() else self.best)
        return Measured(np.array(rows), total)

    def add(self, part: Array) -> None:
        self._areas += part

    def value(self) -> float:
        return _mean_ratio(self._areas)

    def _areas_of(self, predicted: Array, labels: Array) -> Array:
        """Each class's intersection and union."""
        for side, values in (("truth", labels), ("result", predicted)):
            if (outside := (values < 0) | (values >= self._classes)).any():
                raise RecordError(
                    f"the {side} has class {values[outside][0]}, outside 0 to {self._classes - 1}",
                    cure="Correct classes=, or name a label to leave out with ignore=",
                )
        shared, ours, theirs = (
            np.bincount(values, minlength=self._classes)
            for values in (labels[labels == predicted], predicted, labels)
        )
        return np.stack([shared, ours + theirs - shared])


def _mean_ratio(areas: Array) -> float:
    """Over the classes that occur."""
    shared, union = areas[:, areas[1] > 0]
    return float((shared / union).mean()) if len(union) else float("nan")


class _Dice(Mean):
    """Class 0 is the background, and all others count together."""

    def __init__(self, pooled: bool) -> None:
        super().__init__()
        self._pooled = pooled

    def measure(self, result: Array, truth: Array) -> Measured:
        predicted, labels = predicted_classes(result, truth), true_classes(truth)
        for side, mask, other in (("truth", labels, predicted), ("result", predicted, labels)):
            if (mask == WHITE).any() and (other == 1).any() and not (mask == 1).any():
                raise RecordError(
                    f"the {side} marks the foreground with {WHITE}, and the other side with 1",
                    cure=f"Add -s '{side} |= threshold(127)'",
                )
        shared = 2 * ((predicted == labels) & (labels != 0)).sum(axis=1)
        areas = (predicted != 0).sum(axis=1) + (labels != 0).sum(axis=1)
        rows = np.where(areas > 0, shared / areas, self.best)
        return Measured(rows, self.part_of(shared, areas) if self._pooled else self.part_of(rows))
