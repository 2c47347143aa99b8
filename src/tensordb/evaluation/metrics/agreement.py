"""Whether a sample of results can be right for its truths, and how well the two agree."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tensordb.core.arrays import Array
from tensordb.evaluation.metrics.aligning import Stacks, class_scores, has_scores, same_shape
from tensordb.evaluation.metrics.base import Metric
from tensordb.evaluation.metrics.classes import ClassMetric
from tensordb.evaluation.metrics.labels import NO_CLASS
from tensordb.evaluation.metrics.ranking import binary_labels, binary_scores, margins
from tensordb.evaluation.metrics.warnings import LabelProblem, class_number_problem, one_hot_problem

SMALL_GAIN = 0.1
_LARGE_GAIN = 0.25
_NEARLY_PERFECT = 0.999
_MOST_ELEMENTS = 1 << 16
_HUGE_ROW = 1 << 21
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
    problem: LabelProblem | None = None

    @property
    def ranges_are_offset(self) -> bool:
        """Whether both ends differ. A model that is merely biased shares one with the labels."""
        return self.predicted.start != self.true.start and self.predicted.stop != self.true.stop

    @property
    def skill_to_beat(self) -> float:
        """The skill from which another way to read the same results counts as far better."""
        if self.one_label_a_row and self.skill < SMALL_GAIN:
            return self.skill + SMALL_GAIN  # Unlike pixels, rows are independent evidence.
        if self.true or self.skill > _NEARLY_PERFECT:
            return self.skill + _LARGE_GAIN
        # Scrambled pictures keep their brightness, so what counts is how much error is left.
        return min(self.skill + _LARGE_GAIN, 1 - (1 - self.skill) / 4)


def agreement(stacks: Stacks, metrics: Iterable[Metric]) -> Agreement:
    """Measure the agreement. Raises a `RecordError` if the metrics cannot take the results."""
    if not stacks:
        return Agreement()
    by_class = [metric for metric in metrics if isinstance(metric, ClassMetric)]
    if not by_class:
        return _of_values([_thinned(*same_shape(*stack)) for stack in stacks])
    one_hot = one_hot_problem(stacks, by_class)
    thinned = [_thinned(*stack) for stack in stacks]
    found = [
        (_classified if metric.cuts_scores else _ranked)(thinned, metric)
        for metric in {(m.cuts_scores, *m.ignored): m for m in by_class}.values()
    ]
    return replace(
        min(found, key=lambda each: each.skill),
        one_label_a_row=all(truth.size == len(truth) for _, truth in stacks),
        problem=next((each.problem for each in found if each.problem), one_hot),
    )


def _thinned(result: Array, truth: Array) -> tuple[Array, Array]:
    """Of huge rows, only some elements of the truth, each with its result or its class scores."""
    if truth[0].size <= _HUGE_ROW:
        return result, truth
    places = np.random.default_rng(0).integers(truth[0].size, size=_MOST_ELEMENTS)
    if has_scores(result, truth):
        return class_scores(result, truth)[:, places], _elements_at(truth, places)
    return _elements_at(same_shape(result, truth)[0], places), _elements_at(truth, places)


def _elements_at(rows: Array, places: Array) -> Array:
    return np.stack([row.flat[places] for row in rows])


def _classified(stacks: Stacks, metric: ClassMetric) -> Agreement:
    """Compare the predicted and the true class of each counted label."""
    pairs = [pair for stack in stacks for pair in metric.classify(*stack)]
    predicted = np.concatenate([ours[labels.counted] for ours, labels in pairs])
    true = np.concatenate([labels.classes[labels.counted] for _, labels in pairs])
    predicted, true = _subsample(predicted, true)
    found = _of_classes(predicted, true)
    if has_scores(*stacks[0]):
        return found
    ours, theirs = (set(np.unique(side).tolist()) - {NO_CLASS} for side in (predicted, true))
    return replace(found, problem=class_number_problem(ours, theirs))


def _ranked(stacks: Stacks, metric: ClassMetric) -> Agreement:
    """As `_classified`, taking as many of the highest scores for class 1 as the truth has."""
    scores, positive = [], []
    for result, truth in stacks:
        ranked = margins(binary_scores(result, truth))
        labels = binary_labels(truth, metric.ignored)
        scores.append(ranked[labels.counted])
        positive.append(labels.classes[labels.counted] == 1)
    ours, true = _subsample(np.concatenate(scores), np.concatenate(positive))
    negatives = len(ours) - true.sum()
    predicted = ours > np.sort(ours)[negatives - 1] if negatives else true
    return _of_classes(predicted.astype(np.int64), true.astype(np.int64))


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
    sides = (np.concatenate([pair[side].ravel() for pair in stacks]) for side in (0, 1))
    ours, theirs = _subsample(*sides)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if finite.sum() < 2:
        return Agreement()
    ours, theirs = ours[finite].astype(np.float64), theirs[finite].astype(np.float64)
    explained = 1 - np.square(ours - theirs).mean() / theirs.var()
    correlation, closeness = np.nan_to_num([np.corrcoef(ours, theirs)[0, 1], explained]).clip(0, 1)
    significant = correlation * math.sqrt(len(ours)) > _STANDARD_ERRORS
    return Agreement(float(correlation + closeness) / 2, bool(significant))


def _subsample(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Subsample both at random, since every third element would be one channel of a picture."""
    if len(ours) <= _MOST_ELEMENTS:
        return ours, theirs
    places = np.random.default_rng(0).integers(len(ours), size=_MOST_ELEMENTS)
    return ours[places], theirs[places]
