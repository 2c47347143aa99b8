"""Bringing stacked results and truths into line, or saying why they cannot be."""

from __future__ import annotations

import math

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError
from tensordb.core.schema import Column
from tensordb.formats.bin.sizes import likely_cause
from tensordb.reports.metrics.base import by_row

WHITE = 255
"""In a mask, either the foreground as pictures store it or the label to ignore."""

_DECLARE = "Declare the result with --schema 'result=DTYPE[SHAPE]'"


def alike(result: Array, truth: Array) -> tuple[Array, Array]:
    """Both in one shape, without axes of length 1. A flat side takes the other's shape."""
    ours, theirs = _shape(result), _shape(truth)
    if math.prod(ours) != math.prod(theirs):
        raise _other_size(result, truth)
    if ours != theirs and min(len(ours), len(theirs)) > 1:
        raise RecordError(
            f"the result has shape {list(ours)} and the truth {list(theirs)}",
            cure="Bring one to the other's shape with a step such as 'result |= hwc'",
        )
    shape = max(theirs, ours, key=len)
    return result.reshape(-1, *shape), truth.reshape(-1, *shape)


def has_scores(result: Array, truth: Array) -> bool:
    return bool(result.size != truth.size)


def class_scores(result: Array, truth: Array) -> Array:
    """The result as ``[rows, labels, classes]``.

    Where its shape does not tell, classes come last for a list of labels and first for a map.
    """
    ours, theirs = _shape(result), _shape(truth)
    classes, rest = divmod(math.prod(ours), math.prod(theirs))
    if rest or not classes:
        raise _other_size(result, truth)
    if len(ours) > 1 and classes not in (ours[0], ours[-1]):
        raise RecordError(
            f"a result of shape {list(ours)} is no set of class scores for {list(theirs)} labels",
            cure="Put the classes on the first or the last axis, with transpose(…)",
        )
    first = len(theirs) > 1 if ours[0] == ours[-1] else ours[0] == classes
    if first:
        return result.reshape(len(result), classes, -1).transpose(0, 2, 1)
    return result.reshape(len(result), -1, classes)


def true_classes(truth: Array) -> Array:
    return _whole(
        by_row(truth), "truth", "Make it class numbers, as with 'truth |= threshold(0.5)'"
    )


def predicted_classes(result: Array, truth: Array) -> Array:
    """``[rows, labels]``, from class scores, class numbers, or probabilities of class 1."""
    if has_scores(result, truth):
        best: Array = class_scores(result, truth).argmax(axis=2)
        return best
    result, truth = map(by_row, alike(result, truth))
    if result.dtype.kind == "f":
        probability = (result > 0) & (result < 1) & ((truth <= 1) | (truth == WHITE))
        result = np.where(probability, result > 0.5, result)
    return _whole(result, "result", f"{_DECLARE}, or cut logits with 'result |= threshold(0)'")


def one_hot_doubt(result: Array, truth: Array) -> str | None:
    labels, scores = by_row(truth), by_row(result)
    if (
        scores.shape == labels.shape
        and labels.shape[1] > 1
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(axis=1) == 1).all()
        and not np.isin(scores, (0, 1)).all()
    ):
        return (
            "the truth looks one-hot, and is compared element by element. "
            "To compare classes, add -s 'truth |= argmax'"
        )
    return None


def _whole(values: Array, side: str, cure: str) -> Array:
    numbers = values.astype(np.int64)
    if values.dtype.kind == "f" and (odd := numbers != values).any():
        raise RecordError(f"the {side} holds {values[odd][0]:g}, which is no class", cure=cure)
    return numbers


def _shape(values: Array) -> tuple[int, ...]:
    return tuple(size for size in values.shape[1:] if size != 1) or (1,)


def _other_size(result: Array, truth: Array) -> RecordError:
    ours, theirs = result[0].size, truth[0].size
    column = Column("result", result.dtype.name)
    guess = likely_cause(ours * result.itemsize, theirs * result.itemsize, column)
    return RecordError(
        f"the result has {ours:,} {result.dtype} values ({result[0].nbytes:,} bytes) "
        f"where the truth has {theirs:,}{guess}",
        cure=f"{_DECLARE}, check -b, or match the two with --step",
    )
