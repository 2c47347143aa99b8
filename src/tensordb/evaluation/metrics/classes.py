"""Metrics of classification and segmentation."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import UsageError
from tensordb.evaluation.metrics.aligning import has_scores, label_blocks, mismatch
from tensordb.evaluation.metrics.base import Mean, Measured, Metric, nothing_counted
from tensordb.evaluation.metrics.labels import (
    NO_CLASS,
    Labels,
    classified,
    predicted_classes,
    scores_for,
)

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


def mcc(ignore: Ignore = None) -> Metric:
    return _Matthews(ignore)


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

    def classify(self, result: Array, truth: Array) -> Iterator[tuple[Array, Labels]]:
        return classified(result, truth, self.ignored)


class _Counts:
    """For each class: how often it was predicted rightly, predicted at all, and true."""

    def __init__(self, *sides: Array) -> None:
        self.hits, self.predicted, self.true = [Counter(_occurrences(side)) for side in sides] or [
            Counter[int]() for _ in range(3)
        ]

    def add(self, other: _Counts) -> None:
        for name, counts in vars(other).items():
            vars(self)[name].update(counts)

    def recalls(self) -> dict[int, float]:
        return {label: self.hits[label] / self.true[label] for label in sorted(self.true)}


def _occurrences(labels: Array) -> dict[int, int]:
    if len(labels) and 0 <= labels.min() <= labels.max() < len(labels):
        counts = np.bincount(labels)  # For the pixels of masks, this is far quicker than sorting.
        found = np.flatnonzero(counts)
        counts = counts[found]
    else:
        found, counts = np.unique(labels, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


class _Counting(ClassMetric):
    """A metric that follows from `_Counts`."""

    row_figure: str | None = "accuracy"

    def __init__(self, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._counts = _Counts()

    def measure(self, result: Array, truth: Array) -> Measured:
        counts, sums = _Counts(), np.zeros((2, len(truth)), np.int64)
        for predicted, labels in self.classify(result, truth):
            hits, counted = _hits(predicted, labels), labels.counted
            counts.add(_Counts(predicted[hits], predicted[counted], labels.classes[counted]))
            sums += hits.sum(axis=1), counted.sum(axis=1)
        return Measured(_ratios(*sums), counts)

    def add(self, part: _Counts) -> None:
        self._counts.add(part)

    @property
    def counts(self) -> _Counts:
        if not self._counts.true:
            raise nothing_counted()
        return self._counts


class _Accuracy(_Counting):
    row_figure: str | None = None

    def value(self) -> float:
        return self.counts.hits.total() / self.counts.true.total()

    def by_class(self) -> dict[int, float]:
        return self.counts.recalls()


class _TopK(_Accuracy):
    row_figure = "rank"

    def __init__(self, k: int, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._k = k

    def warning(self, result: Array, truth: Array) -> str | None:
        if 1 < result.size // truth.size <= self._k:
            return f"with {self._k} classes or fewer, top{self._k} counts every label as right"
        return None

    def measure(self, result: Array, truth: Array) -> Measured:
        counts, sums = _Counts(), np.zeros((2, len(truth)))
        for ours, theirs in label_blocks(result, truth):
            labels = Labels.of(theirs, self.ignored)
            ranks, counted = self._ranks_of(ours, theirs, labels), labels.counted
            hits = labels.classes[(ranks <= self._k) & counted]
            counts.add(_Counts(hits, hits, labels.classes[counted]))
            sums += ranks.sum(axis=1, where=counted), counted.sum(axis=1)
        return Measured(_ratios(*sums), counts)

    def _ranks_of(self, result: Array, truth: Array, labels: Labels) -> Array:
        if has_scores(result, truth):
            return _ranks(scores_for(result, truth, labels), labels)
        if self._k == 1 and truth[0].size == 1:
            return np.where(predicted_classes(result, truth, labels) == labels.classes, 1, np.inf)
        raise mismatch(
            f"top{self._k} needs class scores, and the result is no larger than the truth",
            "For class numbers or probabilities, use accuracy",
        )


class _F1(_Counting):
    def __init__(self, average: str, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._average = average

    def by_class(self) -> dict[int, float]:
        both = self.counts.predicted + self.counts.true
        del both[NO_CLASS]
        return {label: 2 * self.counts.hits[label] / both[label] for label in sorted(both)}

    def value(self) -> float:
        scores, true = self.by_class(), self.counts.true
        if self._average == "micro":
            return self.counts.hits.total() / true.total()
        if self._average == "macro":
            return sum(scores.values()) / len(scores)
        if self._average == "weighted":
            return sum(score * true[label] for label, score in scores.items()) / true.total()
        if 1 not in scores or len(scores) > 2:
            found = f"{len(scores):,} classes occur" if 1 in scores else "class 1 does not occur"
            raise UsageError(
                f"f1 is that of class 1 against one other, and {found}",
                hint='Write f1(average="macro"), or "micro" or "weighted"',
            )
        return scores[1]


class _Matthews(_Counting):
    """Matthews' correlation coefficient, for any number of classes. It is 0 if a side has one."""

    def value(self) -> float:
        predicted, true, total = self.counts.predicted, self.counts.true, self.counts.true.total()
        above = self.counts.hits.total() * total - sum(predicted[c] * n for c, n in true.items())
        spreads = (total**2 - sum(n * n for n in side.values()) for side in (predicted, true))
        below = math.sqrt(math.prod(spreads))
        return above / below if below else 0.0


class _MeanIou(ClassMetric):
    def __init__(self, classes: int, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._classes = classes
        self._areas = np.zeros((2, classes), np.int64)

    def measure(self, result: Array, truth: Array) -> Measured:
        total, rows = np.zeros_like(self._areas), []
        for areas in self._areas_by_row(result, truth):
            total += areas
            rows.append(_mean_ratio(areas) if areas.any() else self.best)
        return Measured(np.array(rows), total)

    def add(self, part: Array) -> None:
        self._areas += part

    def value(self) -> float:
        if not self._areas.any():
            raise nothing_counted()
        return _mean_ratio(self._areas)

    def by_class(self) -> dict[int, float]:
        areas = enumerate(self._areas.T.tolist())
        return {label: shared / union for label, (shared, union) in areas if union}

    def _areas_by_row(self, result: Array, truth: Array) -> Iterator[Array]:
        rows: Iterator[Array] | None = None
        for predicted, labels in self.classify(result, truth):
            sides = zip(predicted, *labels, strict=True)
            areas = (self._areas_of(ours[counted], true[counted]) for ours, true, counted in sides)
            # One block is left lazy, as it may be of many rows with a million classes each.
            rows = areas if rows is None else iter(list(map(np.add, rows, areas)))
        return rows or iter(())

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
        shared, areas = np.zeros((2, len(truth)), np.int64)
        for predicted, labels in self.classify(result, truth):
            ours, theirs = ((side != 0) & labels.counted for side in (predicted, labels.classes))
            shared += 2 * ((predicted == labels.classes) & theirs).sum(axis=1)
            areas += ours.sum(axis=1) + theirs.sum(axis=1)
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
