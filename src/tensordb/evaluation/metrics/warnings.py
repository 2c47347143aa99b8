"""Signs that results and truth write their classes differently, although they can be compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError
from tensordb.core.wording import option
from tensordb.evaluation.metrics.aligning import Stacks, mismatch, row_shape
from tensordb.evaluation.metrics.classes import ClassMetric
from tensordb.evaluation.metrics.labels import RECODING, WHITE

_MOST_MASK_CLASSES = 200


class LabelProblem(NamedTuple):
    cause: str
    hint: str
    step: str | None = None
    """The step that the hint asks for, if it does."""
    is_error: bool = True
    """False where valid data often looks the same, so that a note has to do."""


def _fixed_by_step(step: str, cause: str, opening: str = "Add") -> LabelProblem:
    return LabelProblem(cause, f"{opening} {option('-s', step)}", step)


def class_number_problem(predicted: set[int], true: set[int]) -> LabelProblem | None:
    """Check that results which are class numbers use the same numbers as the truth."""
    if not predicted or not true:
        return None
    for side, ours, theirs in (("truth", true, predicted), ("result", predicted, true)):
        for odd, usual, other in ((WHITE, 1, 0), (-1, 0, 1)):
            if ours - {other} == {odd} and theirs - {other} == {usual}:
                cause = f"the {side} has {odd} for the class that the other side calls {usual}"
                return _fixed_by_step(f"{side} |= {RECODING[odd]}", cause)
    if true <= {-1, 0, 1} and min(predicted) < -1:
        cause = f"the result holds {min(predicted)}, which is neither a class nor a probability"
        return _fixed_by_step("result |= threshold(0)", cause, "If the results are logits, add")
    if true == {0, 1} and WHITE // 2 < max(predicted) <= WHITE:
        return _fixed_by_step(
            f"result |= {RECODING[WHITE]}",
            f"the results reach {max(predicted)}, and the truth has only the classes 0 and 1",
            "If they are probabilities times 255, add",
        )
    for label in sorted(true - predicted):
        far_from_the_rest = label == WHITE and max(true - {WHITE}, default=0) < _MOST_MASK_CLASSES
        if (label < 0 or far_from_the_rest) and len(true) > 2:
            return LabelProblem(
                f"the truth has the label {label}, which no result has",
                f"To leave such labels out, give each metric ignore={label}",
            )
    return None


def one_hot_problem(stacks: Stacks, metrics: Sequence[ClassMetric]) -> LabelProblem | None:
    """Check for a one-hot truth, whose zeros make any model look good element by element.

    A multi-label truth or a thin mask can look the same, so the results have to settle it. Raises
    if they cannot be compared element by element at all.
    """
    result, truth = stacks[0]
    axis = _one_hot_axis([truth for _, truth in stacks])
    if axis is None:
        return None
    step = "truth |= argmax" if axis == truth.ndim - 1 else f"truth |= argmax({axis - 1})"
    problem = _fixed_by_step(step, "the truth is one-hot, and the metrics take class numbers")
    try:
        for metric in metrics:
            metric.measure(result, truth)
    except RecordError:
        raise mismatch(problem.cause, problem.hint) from None
    if not any(metric.cuts_scores for metric in metrics):
        return None  # Ranking the scores of all classes together is the usual micro average.
    are_probabilities = result.size == truth.size and (result % 1).any()
    if are_probabilities and _sums_to_one(result.reshape(truth.shape), axis):
        return problem
    cause = "the truth looks one-hot, and is compared element by element"
    return _fixed_by_step(step, cause, "To compare classes, add")._replace(is_error=False)


def _one_hot_axis(truths: Sequence[Array]) -> int | None:
    axes = [axis for axis, size in enumerate(truths[0].shape) if axis and size > 1]
    for axis in dict.fromkeys(axes[-1:] + axes[:1]):
        if all(_sums_to_one(t, axis) for t in truths) and not _are_straight_lines(truths, axis):
            return axis
    return None


def _sums_to_one(values: Array, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis=axis), 1, atol=0.01))


def _are_straight_lines(truths: Sequence[Array], axis: int) -> bool:
    """Whether these are maps that would each have a single class."""
    places = (truth.argmax(axis=axis).reshape(len(truth), -1) for truth in truths)
    return len(row_shape(truths[0])) > 1 and all((each == each[:, :1]).all() for each in places)
