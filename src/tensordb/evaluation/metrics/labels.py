"""Reading results and truths as classes. Every class metric does so here, so that they agree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.wording import option
from tensordb.evaluation.metrics.aligning import (
    class_scores,
    has_scores,
    label_blocks,
    mismatch,
    same_shape,
)
from tensordb.evaluation.metrics.base import by_row

WHITE = 255
"""In a mask, either the foreground as pictures store it or the label to ignore."""

NO_CLASS = np.iinfo(np.int64).min
"""What a result of NaN predicts. It equals no label."""

RECODING = {-1: "remap({-1: 0})", WHITE: "threshold(127)"}
"""Labels that often stand for one of two classes, and the steps that make those 0 and 1."""

_ONE_PROBABILITY = "the result is one probability, which tells two classes apart"


class Labels(NamedTuple):
    """The truth as ``[rows, labels]``."""

    classes: Array
    counted: Array
    """False where a label is ignored."""

    @classmethod
    def of(cls, truth: Array, ignored: Sequence[int]) -> Labels:
        values = by_row(truth)
        classes = values.astype(np.int64)
        if values.dtype.kind == "f" and (fractions := classes != values).any():
            raise mismatch(
                f"the truth holds {values[fractions][0]:g}, which is not a class number",
                f"Make it one, as with {option('-s', 'truth |= threshold(0.5)')}, "
                "or use a metric such as mae",
            )
        return cls(classes, ~np.isin(classes, ignored))

    def require_below(self, count: int, reason: str) -> None:
        """Each counted label must be one of `count` classes. `reason` says why."""
        outside = self.classes[((self.classes < 0) | (self.classes >= count)) & self.counted]
        if len(outside):
            label = int(outside[0])
            raise mismatch(f"the label is {label}, and {reason}", _hint_for(label, count))


def _hint_for(label: int, count: int) -> str:
    example = option("--schema", "result=float16")
    otherwise = f"check {option('-b')} and the results' dtype, as in {example}"
    if label < 0 or label == WHITE > count:
        otherwise = f"give each metric ignore={label} to leave such labels out"
    if label == count:
        step = option("-s", "truth |= sub(1)")
        return f"If the labels count from 1, add {step}; if not, {otherwise}"
    if count == 2 and label in RECODING:
        step = option("-s", f"truth |= {RECODING[label]}")
        return f"If it is one of the two classes, add {step}; if not, {otherwise}"
    return otherwise[0].upper() + otherwise[1:]


def scores_for(result: Array, truth: Array, labels: Labels) -> Array:
    """Class scores as ``[rows, labels, classes]``, with a score for every counted label."""
    scores = class_scores(result, truth)
    labels.require_below(scores.shape[2], f"there are {scores.shape[2]:,} scores")
    return scores


def classified(
    result: Array, truth: Array, ignored: Sequence[int]
) -> Iterator[tuple[Array, Labels]]:
    """The `predicted_classes` and the labels, a block of each row's labels at a time."""
    blocks = label_blocks(result, truth)
    for ours, theirs in blocks:
        labels = Labels.of(theirs, ignored)
        yield predicted_classes(ours, theirs, labels), labels
    # A probability in one block rules out a third class in all the others too.
    may_be_probabilities = result.dtype.kind == "f" and not has_scores(result, truth)
    if len(blocks) > 1 and may_be_probabilities and any((x > np.floor(x)).any() for x, _ in blocks):
        for _, theirs in blocks:
            Labels.of(theirs, ignored).require_below(2, _ONE_PROBABILITY)


def predicted_classes(result: Array, truth: Array, labels: Labels) -> Array:
    """``[rows, labels]``, from class scores, class numbers, or probabilities of class 1."""
    if has_scores(result, truth):
        scores = scores_for(result, truth, labels)
        best: Array = scores.argmax(axis=2)
        if scores.dtype.kind == "f" and np.isnan(result.min()):
            best[np.isnan(scores).any(axis=2)] = NO_CLASS
        return best
    values = by_row(same_shape(result, truth)[0])
    classes = values.astype(np.int64)
    if values.dtype.kind != "f":
        return classes
    missing = np.isnan(values)
    if (fractions := (classes != values) & ~missing).any():
        if (outside := fractions & ((values < 0) | (values > 1))).any():
            raise mismatch(
                f"the result holds {values[outside][0]:g}, "
                "which is neither a class number nor a probability",
                f"If the results are logits, add {option('-s', 'result |= threshold(0)')}, "
                "and leave that out for auc. Otherwise check their dtype, "
                f"as in {option('--schema', 'result=float16')}",
            )
        labels.require_below(2, _ONE_PROBABILITY)
        classes[fractions & (values > 0.5)] = 1
    classes[missing] = NO_CLASS
    return classes
