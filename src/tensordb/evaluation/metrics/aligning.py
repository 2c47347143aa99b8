"""Reshaping stacked results and truths so that they can be compared."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tensordb.codecs.raw import likely_cause
from tensordb.core.arrays import Array, blocks_of
from tensordb.core.errors import RecordError
from tensordb.core.schema import Column
from tensordb.core.wording import option

Shape = tuple[int, ...]
Stacks = Sequence[tuple[Array, Array]]
"""Results and truths, in groups of rows that have one shape."""


def mismatch(cause: str, hint: str) -> RecordError:
    """The error for a result and a truth that may be valid, but cannot be compared as they are."""
    return RecordError(cause, hint=hint, kind="usage")


def same_shape(result: Array, truth: Array) -> tuple[Array, Array]:
    """Give both one shape, without axes of length 1. A flat side takes the other's shape."""
    ours, theirs = row_shape(result), row_shape(truth)
    if math.prod(ours) != math.prod(theirs):
        raise _other_size(result, truth)
    if not _fits(ours, theirs):
        raise mismatch(
            f"the result has shape {list(ours)} and the truth {list(theirs)}",
            "Bring one to the other's shape with a step such as 'result |= hwc'",
        )
    shape = max(theirs, ours, key=len)
    return result.reshape(-1, *shape), truth.reshape(-1, *shape)


def paired_blocks(result: Array, truth: Array) -> Iterator[tuple[Array, Array]]:
    """Both sides as ``[rows, elements]``, a block of each row's elements at a time."""
    x, y = (side.reshape(len(side), -1) for side in same_shape(result, truth))
    return ((x[:, block], y[:, block]) for block in blocks_of(x.shape[1]))


def label_blocks(result: Array, truth: Array) -> list[tuple[Array, Array]]:
    """Both sides, a block of each row's labels at a time. Small rows stay as they are."""
    blocks = blocks_of(truth[0].size, result.size // truth.size)
    if len(blocks) == 1:
        return [(result, truth)]
    if not has_scores(result, truth):
        return list(paired_blocks(result, truth))
    scores, labels = class_scores(result, truth), truth.reshape(len(truth), -1)
    return [(scores[:, block], labels[:, block]) for block in blocks]


def has_scores(result: Array, truth: Array) -> bool:
    return bool(result.size != truth.size)


def class_scores(result: Array, truth: Array) -> Array:
    """The result as ``[rows, labels, classes]``.

    Where its shape does not tell, classes come last for a list of labels and first for a map.
    """
    ours, theirs = row_shape(result), row_shape(truth)
    classes, rest = divmod(math.prod(ours), math.prod(theirs))
    if rest or not classes:
        raise _other_size(result, truth)
    flat = len(ours) == 1
    first = flat or (ours[0] == classes and _fits(ours[1:], theirs))
    last = flat or (ours[-1] == classes and _fits(ours[:-1], theirs))
    if first and (len(theirs) > 1 or not last):
        return result.reshape(len(result), classes, -1).transpose(0, 2, 1)
    if last:
        return result.reshape(len(result), -1, classes)
    raise mismatch(
        f"a result of shape {list(ours)} cannot be class scores for {list(theirs)} labels",
        "Put the classes on the first or the last axis, with transpose(…)",
    )


def row_shape(values: Array) -> Shape:
    """The shape of one row, without axes of length 1."""
    return tuple(size for size in values.shape[1:] if size != 1) or (1,)


def _fits(ours: Shape, theirs: Shape) -> bool:
    """Whether two shapes of one size arrange their elements alike, as far as they tell."""
    return ours == theirs or min(len(ours), len(theirs)) == 1


def _other_size(result: Array, truth: Array) -> RecordError:
    ours, theirs = result[0].size, truth[0].size
    column = Column("result", result.dtype.name)
    guess = likely_cause(ours * result.itemsize, theirs * result.itemsize, column)
    return mismatch(
        f"the result has {ours:,} {result.dtype} values ({result[0].nbytes:,} bytes) "
        f"where the truth has {theirs:,}{guess}",
        f"Declare the result with {option('--schema', 'result=DTYPE[SHAPE]')}, "
        f"check {option('-b')}, or match the two with {option('--step', keyword='steps')}",
    )
