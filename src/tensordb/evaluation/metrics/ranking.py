"""The area under the ROC curve."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import UsageError
from tensordb.core.wording import option
from tensordb.evaluation.metrics.aligning import (
    class_scores,
    has_scores,
    label_blocks,
    mismatch,
    same_shape,
)
from tensordb.evaluation.metrics.base import Measured, Metric, by_row, steps_option
from tensordb.evaluation.metrics.classes import ClassMetric, Ignore
from tensordb.evaluation.metrics.labels import Labels

_ROUNDING = 0.01
"""How far from 1 two probabilities may sum, even in half precision."""


def auc(ignore: Ignore = None) -> Metric:
    return _Auc(ignore)


def binary_scores(result: Array, truth: Array) -> Array:
    """``[rows, labels, 1 or 2]``: the score of class 1, after that of class 0 if there is one."""
    if not has_scores(result, truth):
        return by_row(same_shape(result, truth)[0])[..., None]
    scores = class_scores(result, truth)
    if scores.shape[2] != 2:
        raise mismatch(
            f"auc takes one or two scores a label, and there are {scores.shape[2]:,}",
            f"Check {option('-b')} and the results' dtype, or judge one class against the rest, "
            "as in " + steps_option("result |= take(1)", "truth |= remap({1: 1}, default=0)"),
        )
    return scores


def binary_labels(truth: Array, ignored: Sequence[int]) -> Labels:
    """Class 1 is the positive one, and the other is 0 or -1."""
    labels = Labels.of(truth, ignored)
    outside = labels.classes[(np.abs(labels.classes) > 1) & labels.counted]
    if len(outside):
        label = outside.max()
        hint = f"To leave such labels out, give each metric ignore={label}"
        if label > 0:
            step = f"truth |= remap({{{label}: 1}}, default=0)"
            hint = f"If that is the positive class, add {option('-s', step)}. {hint}"
        raise mismatch(f"auc takes the labels 0 and 1, not {label}", hint)
    return labels


def margins(scores: Array) -> Array:
    """The score of class 1, less that of class 0 if there is one, since logits are relative."""
    if scores.shape[-1] == 1:
        return scores[..., 0]
    differences: Array = np.subtract(scores[..., 1], scores[..., 0], dtype=np.float64)
    return differences


class _Auc(ClassMetric):
    """Exact, and so the one metric whose memory grows: it keeps every score."""

    row_figure = "error"
    best = 0.0
    cuts_scores = False

    def __init__(self, ignore: Ignore) -> None:
        super().__init__(ignore)
        self._negative: list[Array] = []
        self._positive: list[Array] = []
        self._negative_labels: set[int] = set()

    def warning(self, result: Array, truth: Array) -> str | None:
        are_whole = result.dtype.kind != "f" and result.size == truth.size
        if are_whole and 0 <= result.min() <= result.max() <= 1:
            return "auc is computed from class numbers. For the usual figure, give it uncut scores"
        return None

    def measure(self, result: Array, truth: Array) -> Measured:
        errors, parts = np.zeros(len(truth)), []
        for ours, theirs in label_blocks(result, truth):
            scores = binary_scores(ours, theirs)
            labels, counted = binary_labels(theirs, self.ignored)
            positive, negative = (labels == 1) & counted, (labels != 1) & counted
            distances = np.abs(scores[..., -1].astype(np.float64) - positive)
            errors += np.where(counted, distances, 0).sum(axis=1)
            parts.append((scores[negative], scores[positive], np.unique(labels[negative]).tolist()))
        return Measured(errors / truth[0].size, parts)

    def add(self, part: list[tuple[Array, Array, list[int]]]) -> None:
        for negative, positive, negative_labels in part:
            self._negative.append(negative)
            self._positive.append(positive)
            self._negative_labels.update(negative_labels)

    def value(self) -> float:
        negatives, positives = sum(map(len, self._negative)), sum(map(len, self._positive))
        if not (negatives and positives):
            raise UsageError(
                f"auc needs both classes, and every label is {min(self._negative_labels or {1})}",
                hint="Score more rows",
            )
        if len(self._negative_labels) > 1:
            raise UsageError(
                "auc takes two classes, and the labels -1, 0 and 1 occur",
                hint="To leave such labels out, give each metric ignore=-1",
            )
        parts = (*self._negative, *self._positive)
        if any(np.isnan(scores).any() for scores in parts):
            return float("nan")
        # Subtracting probabilities would round the smallest ones into ties.
        rank_by = _last if all(map(_sum_to_one, parts)) else margins
        negative = np.concatenate([rank_by(scores) for scores in self._negative])
        negative.sort()
        # A positive beats the negatives below it, and half of those that equal it.
        halves = sum(
            int(negative.searchsorted(scores, "left").sum())
            + int(negative.searchsorted(scores, "right").sum())
            for scores in map(np.sort, map(rank_by, self._positive))
        )
        return halves / (2 * negatives * positives)


def _last(scores: Array) -> Array:
    return scores[:, -1]


def _sum_to_one(scores: Array) -> bool:
    return bool((np.abs(scores.sum(axis=1, dtype=np.float64) - 1) <= _ROUNDING).all())
