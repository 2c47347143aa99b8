"""Metrics of classification and segmentation."""

from __future__ import annotations

from collections import Counter
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import UsageError
from tensordb.evaluation.metrics.aligning import has_scores, mismatch
from tensordb.evaluation.metrics.base import Mean, Measured, Metric, nothing_counted
from tensordb.evaluation.metrics.labels import NO_CLASS, Labels, predicted_classes, scores_for

Ignore = int | list[int] | None

_MOST_CLASSES = 1 << 20


def top1(ignore: Ignore = None) -> Metric:
    return _TopK(1, ignore)


def top5(ignore: Ignore = None) -> Metric:
    return _TopK(5, ignore)


def accuracy(ignore: Ignore = None) -> Metric:
    return _Accuracy(ignore)


def f1(
    average: Literal["binary", "macro", "micro", "weighted"] = "binary", ignore: Ignore = None
) -> Metric:
    return _F1(average, ignore)


def miou(classes: int, ignore: Ignore = None) -> Metric:
    if not 1 <= classes <= _MOST_CLASSES:
        raise UsageError(f"there cannot be {classes} classes", hint="Give their number, such as 19")
    return _MeanIou(classes, ignore)


def dice(pooled: bool = False, ignore: Ignore = None) -> Metric:
    return _Dice(pooled, ignore)


class ClassMetric(Metric):
    """A metric whose truth is class numbers."""

    cuts_scores = True
    """Whether one score a label has to be cut into classes, and so must be a probability."""

    def __init__(self, ignore: Ignore) -> None:
        super().__init__()
        self.ignored = [ignore] if isinstance(ignore, int) else ignore or []

    def classify(self, result: Array, truth: Array) -> tuple[Array, Labels]:
        labels = Labels.of(truth, self.ignored)
        return predicted_classes(result, truth, labels), labels


class _Accuracy(ClassMetric, Mean):
    def measure(self, result: Array, truth: Array) -> Measured:
        predicted, labels = self.classify(result, truth)
        hits, counts = _hits(predicted, labels).sum(axis=1), labels.counted.sum(axis=1)
        return Measured(_ratios(hits, counts), self.part_of(hits, counts))


class _TopK(ClassMetric, Mean):
    row_figure = "rank"

    def __init__(self, k: int, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._k = k

    def warning(self, result: Array, truth: Array) -> str | None:
        if 1 < result.size // truth.size <= self._k:
            return f"with {self._k} classes or fewer, top{self._k} counts every label as right"
        return None

    def measure(self, result: Array, truth: Array) -> Measured:
        labels = Labels.of(truth, self.ignored)
        if has_scores(result, truth):
            ranks = _ranks(scores_for(result, truth, labels), labels)
        elif self._k == 1 and truth[0].size == 1:
            ranks = np.where(predicted_classes(result, truth, labels) == labels.classes, 1, np.inf)
        else:
            raise mismatch(
                f"top{self._k} needs class scores, and the result is no larger than the truth",
                "For class numbers or probabilities, use accuracy",
            )
        counts = labels.counted.sum(axis=1)
        hits = ((ranks <= self._k) & labels.counted).sum(axis=1)
        mean_ranks = _ratios(ranks.sum(axis=1, where=labels.counted), counts)
        return Measured(mean_ranks, self.part_of(hits, counts))


class _F1(ClassMetric):
    row_figure = "accuracy"

    def __init__(self, average: str, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._average = average
        self._hits, self._predicted, self._true = Counter[int](), Counter[int](), Counter[int]()

    def measure(self, result: Array, truth: Array) -> Measured:
        predicted, labels = self.classify(result, truth)
        hits, counted = _hits(predicted, labels), labels.counted
        sides = predicted[hits], predicted[counted], labels.classes[counted]
        found = (np.unique(side, return_counts=True) for side in sides)
        counts = [dict(zip(kinds.tolist(), sizes.tolist(), strict=True)) for kinds, sizes in found]
        return Measured(_ratios(hits.sum(axis=1), counted.sum(axis=1)), counts)

    def add(self, part: list[dict[int, int]]) -> None:
        for total, counts in zip((self._hits, self._predicted, self._true), part, strict=True):
            total.update(counts)

    def value(self) -> float:
        if not self._true:
            raise nothing_counted()
        both = self._predicted + self._true
        del both[NO_CLASS]
        scores = {label: 2 * self._hits[label] / both[label] for label in sorted(both)}
        if self._average == "micro":
            return self._hits.total() / self._true.total()
        if self._average == "macro":
            return sum(scores.values()) / len(scores)
        if self._average == "weighted":
            return sum(s * self._true[label] for label, s in scores.items()) / self._true.total()
        if 1 not in scores or len(scores) > 2:
            found = f"{len(scores):,} classes occur" if 1 in scores else "class 1 does not occur"
            raise UsageError(
                f"f1 is that of class 1 against one other, and {found}",
                hint='Write f1(average="macro"), or "micro" or "weighted"',
            )
        return scores[1]


class _MeanIou(ClassMetric):
    def __init__(self, classes: int, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._classes = classes
        self._areas = np.zeros((2, classes), np.int64)

    def measure(self, result: Array, truth: Array) -> Measured:
        total, rows = np.zeros_like(self._areas), []
        all_predicted, all_labels = self.classify(result, truth)
        for predicted, labels, counted in zip(all_predicted, *all_labels, strict=True):
            areas = self._areas_of(predicted[counted], labels[counted])
            total += areas
            rows.append(_mean_ratio(areas) if counted.any() else self.best)
        return Measured(np.array(rows), total)

    def add(self, part: Array) -> None:
        self._areas += part

    def value(self) -> float:
        if not self._areas.any():
            raise nothing_counted()
        return _mean_ratio(self._areas)

    def _areas_of(self, predicted: Array, labels: Array) -> Array:
        """Each class's intersection and union."""
        hits, predicted = labels[labels == predicted], predicted[predicted != NO_CLASS]
        for side, values in (("truth", labels), ("result", predicted)):
            if (outside := (values < 0) | (values >= self._classes)).any():
                raise mismatch(
                    f"the {side} has class {values[outside][0]}, outside 0 to {self._classes - 1}",
                    "Correct classes=, or name a label to leave out with ignore=",
                )
        shared, ours, theirs = (
            np.bincount(values, minlength=self._classes) for values in (hits, predicted, labels)
        )
        return np.stack([shared, ours + theirs - shared])


class _Dice(ClassMetric, Mean):
    """Class 0 is the background, and all others count together."""

    def __init__(self, pooled: bool, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._pooled = pooled

    def measure(self, result: Array, truth: Array) -> Measured:
        predicted, labels = self.classify(result, truth)
        ours, theirs = ((side != 0) & labels.counted for side in (predicted, labels.classes))
        shared = 2 * ((predicted == labels.classes) & theirs).sum(axis=1)
        areas = ours.sum(axis=1) + theirs.sum(axis=1)
        rows = _ratios(shared, areas)
        return Measured(rows, self.part_of(shared, areas) if self._pooled else self.part_of(rows))

    def value(self) -> float:
        return super().value() if self.count else self.best


def _hits(predicted: Array, labels: Labels) -> Array:
    hits: Array = (predicted == labels.classes) & labels.counted
    return hits


def _ratios(sums: Array, counts: Array) -> Array:
    """A row with nothing to count is perfect."""
    return np.where(counts > 0, sums / counts, 1.0)


def _ranks(scores: Array, labels: Labels) -> Array:
    """Each label's place among its scores, from 1. Of equal scores the first wins, as in argmax."""
    classes = np.where(labels.counted, labels.classes, 0)[..., None]
    own = np.take_along_axis(scores, classes, axis=2)
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[2]) < classes))
    return np.where(np.isnan(scores).any(axis=2), np.nan, ahead.sum(axis=2) + 1)


def _mean_ratio(areas: Array) -> float:
    """Over the classes that occur."""
    shared, union = areas[:, areas[1] > 0]
    return float((shared / union).mean())
