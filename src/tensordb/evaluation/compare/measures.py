"""How far a device's output is from the golden one, by the formulas of Ascend's msprobe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from tensordb.core.arrays import Array, blocks_of
from tensordb.evaluation.metrics.correlation import cosines, products, row_products

MEASURES = ("cosine", "relative_error", "kl", "max_error")
TOP_CLASS = "top_class"
MINIMUM = {"cosine": 0.99}
MAXIMUM = {"relative_error": 0.05, "kl": 0.005}
"""These and `MINIMUM` are msprobe's marks."""

_SMALLEST_SHARE = float(np.finfo(np.float32).eps)

Blocks = Callable[[], Iterable[Array]]
"""Starts a pass over blocks of both sides."""


def measure(ours: Array, golden: Array) -> Array:
    """Return ``[files, MEASURES]`` for two arrays ``[files, values]``."""
    if not golden.shape[1]:
        return np.tile([1.0, 0.0, 0.0, 0.0], (len(golden), 1))
    are_small = len(blocks_of(golden.shape[1])) == 1

    def repeatable(blocks: Blocks) -> Blocks:
        """One block is kept for the next pass, and several are made again."""
        return list(blocks()).copy if are_small else blocks

    with np.errstate(all="ignore"):
        pairs = repeatable(partial(_float_blocks, ours, golden))
        sums, lows, highs = zip(*map(_survey, pairs()), strict=True)
        (xx, yy, xy, squares), low = np.sum(sums, axis=0), np.min(lows, axis=0)
        largest, *high = np.max(highs, axis=0)
        relative = np.where(squares == 0, 0, np.sqrt(squares) / np.sqrt(yy))
        divergences = _divergences(repeatable(partial(_shares, pairs, low, high - low)))
        return np.column_stack([cosines(xx, yy, xy), relative, np.maximum(divergences, 0), largest])


def _float_blocks(ours: Array, golden: Array) -> Iterator[Array]:
    """Both sides as float64 ``[2, files, values]``, a block of each file's values at a time."""
    for block in blocks_of(golden.shape[1]):
        x, y = pair = np.array([ours[:, block], golden[:, block]], np.float64)
        if not np.isfinite(y.sum()):
            # Models mask scores out with -inf, on both sides alike.
            pair[:, np.isinf(y) & (x == y)] = 0
        yield pair


def _survey(pair: Array) -> tuple[list[Array], Array, list[Array]]:
    """The figures of one block that are to be summed, and those of which the extremes count."""
    errors = pair[0] - pair[1]
    sums = [*products(*pair), row_products(errors, errors)]
    return sums, pair.min(axis=2), [np.abs(errors, out=errors).max(axis=1), *pair.max(axis=2)]


def _shares(pairs: Blocks, low: Array, spans: Array) -> Iterator[Array]:
    """Scale each side of each file to run from 0 to 1. This overwrites the blocks."""
    for pair in pairs():
        pair -= low[..., None]
        pair *= 1 / np.where(spans == 0, 1, spans)[..., None]
        yield np.maximum(pair, _SMALLEST_SHARE, out=pair)


def _divergences(shares: Blocks) -> Array:
    """Of each file's sides, once they are scaled to sum to 1. This overwrites the blocks."""
    totals = np.sum([pair.sum(axis=2, keepdims=True) for pair in shares()], axis=0)
    divergences = np.zeros(totals.shape[1])
    for pair in shares():
        p, q = np.multiply(pair, 1 / totals, out=pair)
        divergences += row_products(p, np.log(np.divide(p, q, out=q), out=q))
    return divergences


def badness(figures: Array) -> Array:
    """For ranking files: how many times its mark the worst measure of each is. NaN is the worst."""
    cosine, relative, divergence, _ = figures.T
    shares = (
        (1 - cosine) / (1 - MINIMUM["cosine"]),
        relative / MAXIMUM["relative_error"],
        divergence / MAXIMUM["kl"],
    )
    worst: Array = np.nan_to_num(np.max(shares, axis=0), nan=np.inf, posinf=np.inf)
    return np.where(relative == 0, 0, worst)


def same_top_class(ours: Array, golden: Array, classes: int) -> Array:
    """Whether both sides choose the same class, for each run of `classes` scores."""
    x, y = ours.reshape(-1, classes), golden.reshape(-1, classes)
    same = np.empty(len(x), bool)
    for block in blocks_of(len(x), classes):
        best = x[block].argmax(axis=1)
        top = x[block][np.arange(len(best)), best]
        same[block] = (best == y[block].argmax(axis=1)) & (top == top)  # Not NaN.
    return same
