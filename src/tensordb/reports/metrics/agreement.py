"""Whether a sample of results can be right for its truths, and how well the two agree."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensordb.core.arrays import Array
from tensordb.reports.metrics.aligning import alike, mismatch
from tensordb.reports.metrics.base import Metric
from tensordb.reports.metrics.classes import ClassMetric
from tensordb.reports.metrics.labels import (
    NO_CLASS,
    RECODING,
    WHITE,
    Labels,
    neither_class_nor_probability,
)
from tensordb.reports.metrics.ranking import binary_scores, margins

Stacks = Sequence[tuple[Array, Array]]
"""Results and truths, in groups of rows that have one shape."""

SMALL_GAIN = 0.1
_LARGE_GAIN = 0.25
_NEARLY_PERFECT = 0.999
_MOST_ELEMENTS = 1 << 16
_MOST_MASK_CLASSES = 200
_STANDARD_ERRORS = 3.4
"""Chance goes this far about once in three thousand tries."""


@dataclass(frozen=True)
class Agreement:
    skill: float = 0.0
    """0 for results that are no better than chance, and 1 for perfect ones."""
    significant: bool = False
    """Whether this is more than luck: the sample is large enough, or it has no mistake at all."""
    predicted: range = range(0)
    true: range = range(0)
    """From the least to the greatest class on each side, if there are classes."""
    one_label_a_row: bool = False

    @property
    def bar(self) -> float:
        """The skill at which another reading of the same results is far better than this one."""
        if self.one_label_a_row and self.skill < SMALL_GAIN:
            return self.skill + SMALL_GAIN  # Unlike pixels, rows are independent evidence.
        if self.true or self.skill > _NEARLY_PERFECT:
            return self.skill + _LARGE_GAIN
        # Scrambled pictures keep their brightness, so what counts is how much error is left.
        return min(self.skill + _LARGE_GAIN, 1 - (1 - self.skill) / 4)


def agreement(stacks: Stacks, metrics: Iterable[Metric]) -> Agreement:
    """Raises a `RecordError` if the results cannot be right as the metrics read them."""
    by_class = [metric for metric in metrics if isinstance(metric, ClassMetric)]
    if not by_class:
        return _of_values(stacks)
    _refuse_one_hot([truth for _, truth in stacks])
    found = [
        _of_classes(*(_classified if metric.cuts_scores else _ranked)(stacks, metric))
        for metric in {(m.cuts_scores, *m.ignored): m for m in by_class}.values()
    ]
    least = min(found, key=lambda each: each.skill)
    return replace(least, one_label_a_row=all(truth.size == len(truth) for _, truth in stacks))


def _refuse_one_hot(truths: Sequence[Array]) -> None:
    """Compared element by element, the zeros would make any model look good."""
    axes = [axis for axis, size in enumerate(truths[0].shape[1:]) if size > 1]
    for axis in dict.fromkeys(axes[-1:] + axes[:1]):
        if all(t.min() >= 0 and np.allclose(t.sum(axis=axis + 1), 1, atol=0.01) for t in truths):
            step = "argmax" if axis == truths[0].ndim - 2 else f"argmax({axis})"
            raise mismatch(
                "the truth is one-hot, and the metrics take class numbers",
                f"Add -s 'truth |= {step}'",
            )


def _classified(stacks: Stacks, metric: ClassMetric) -> tuple[Array, Array]:
    """The predicted and the true class of each counted label."""
    pairs = [metric.classify(result, truth) for result, truth in stacks]
    predicted = np.concatenate([ours[labels.counted] for ours, labels in pairs])
    true = np.concatenate([labels.classes[labels.counted] for _, labels in pairs])
    predicted, true = _thinned(predicted, true)
    _check_codes(set(np.unique(predicted).tolist()) - {NO_CLASS}, set(np.unique(true).tolist()))
    return predicted, true


def _check_codes(predicted: set[int], true: set[int]) -> None:
    """Both sides must use the same numbers for the same classes."""
    if not predicted or not true:
        return
    for side, ours, theirs in (("truth", true, predicted), ("result", predicted, true)):
        for odd, usual, other in ((WHITE, 1, 0), (-1, 0, 1)):
            if ours - {other} == {odd} and theirs - {other} == {usual}:
                raise mismatch(
                    f"the {side} has {odd} for the class that the other side calls {usual}",
                    f"Add -s '{side} |= {RECODING[odd]}'",
                )
    if true <= {-1, 0, 1} and min(predicted) < -1:
        raise neither_class_nor_probability(min(predicted))
    if true == {0, 1} and WHITE // 2 < max(predicted) <= WHITE:
        raise mismatch(
            f"the results reach {max(predicted)}, and the truth has only the classes 0 and 1",
            f"If they are probabilities times 255, add -s 'result |= {RECODING[WHITE]}'",
        )
    for label in sorted(true - predicted):
        far_from_the_rest = label == WHITE and max(true - {WHITE}, default=0) < _MOST_MASK_CLASSES
        if (label < 0 or far_from_the_rest) and len(true) > 2:
            raise mismatch(
                f"the truth has the label {label}, which no result has",
                f"To leave such labels out, give each metric ignore={label}",
            )


def _ranked(stacks: Stacks, metric: ClassMetric) -> tuple[Array, Array]:
    """As `_classified`, taking as many of the highest scores for class 1 as the truth has."""
    scores, positive = [], []
    for result, truth in stacks:
        labels = Labels.of(truth, metric.ignored)
        scores.append(margins(binary_scores(result, truth))[labels.counted])
        positive.append(labels.classes[labels.counted] == 1)
    ours, true = _thinned(np.concatenate(scores), np.concatenate(positive))
    highest_of_the_rest = np.sort(ours)[: len(ours) - true.sum()][-1:]
    predicted = ours > highest_of_the_rest if len(highest_of_the_rest) else true
    return predicted.astype(np.int64), true.astype(np.int64)


def _of_classes(predicted: Array, true: Array) -> Agreement:
    """Cohen's kappa, by which a model that always names the commonest class has no skill."""
    known = predicted[predicted != NO_CLASS]
    if not len(known):
        return Agreement()
    (ours, our_counts), (theirs, their_counts) = (
        np.unique(side, return_counts=True) for side in (known, true)
    )
    _, in_ours, in_theirs = np.intersect1d(ours, theirs, return_indices=True)
    chance = float(our_counts[in_ours] @ their_counts[in_theirs]) / len(true) ** 2
    above = float((predicted == true).mean()) - chance
    spans = range(ours[0], ours[-1] + 1), range(theirs[0], theirs[-1] + 1)
    if above <= 0:
        return Agreement(0.0, False, *spans)
    # Kappa's standard error where the two sides are independent, after Fleiss, Cohen and Everitt.
    p, q = our_counts[in_ours] / len(true), their_counts[in_theirs] / len(true)
    error = math.sqrt(max(chance + chance**2 - float(p * q @ (p + q)), 0) / len(true))
    flawless = len(true) > 2 and bool((predicted == true).all())
    return Agreement(above / (1 - chance), flawless or above > _STANDARD_ERRORS * error, *spans)


def _of_values(stacks: Stacks) -> Agreement:
    """Half for correlation and half for closeness, so order and scale each show on their own."""
    pairs = [alike(result, truth) for result, truth in stacks]
    sides = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    ours, theirs = _thinned(*sides)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if finite.sum() < 2:
        return Agreement()
    ours, theirs = ours[finite].astype(np.float64), theirs[finite].astype(np.float64)
    explained = 1 - np.square(ours - theirs).mean() / theirs.var()
    correlation, closeness = np.nan_to_num([np.corrcoef(ours, theirs)[0, 1], explained]).clip(0, 1)
    significant = correlation * math.sqrt(len(ours)) > _STANDARD_ERRORS
    return Agreement(float(correlation + closeness) / 2, bool(significant))


def _thinned(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """At random places, since every third element would be one channel of a picture."""
    if len(ours) <= _MOST_ELEMENTS:
        return ours, theirs
    places = np.random.default_rng(0).integers(len(ours), size=_MOST_ELEMENTS)
    return ours[places], theirs[places]
