"""Metrics of how closely the result follows the truth, whatever its scale."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensordb.core.arrays import Array
from tensordb.evaluation.metrics.aligning import paired_blocks
from tensordb.evaluation.metrics.base import Mean, Measured, Metric
from tensordb.evaluation.metrics.distances import error_sums


def pearson() -> Metric:
    return _Pearson()


def cosine() -> Metric:
    return _Cosine()


def cosines(xx: Array, yy: Array, xy: Array) -> Array:
    """From the `products` of pairs of rows: 1 if both are zero, and NaN if only one is."""
    ratios = xy / (np.sqrt(xx) * np.sqrt(yy))
    return np.where((xx == 0) & (yy == 0), 1.0, ratios.clip(-1, 1))


def products(x: Array, y: Array) -> Array:
    """``[3, rows]``: each row's dot products of x and x, y and y, and x and y."""
    return np.stack([row_products(x, x), row_products(y, y), row_products(x, y)])


def row_products(x: Array, y: Array) -> Array:
    dots: Array = np.einsum("ij,ij->i", x, y)
    return dots


def _float_blocks(result: Array, truth: Array) -> Iterator[tuple[Array, Array]]:
    for x, y in paired_blocks(result, truth):
        yield x.astype(np.float64, order="C"), y.astype(np.float64, order="C")


class _Cosine(Mean):
    def measure(self, result: Array, truth: Array) -> Measured:
        figures = cosines(*np.sum([products(*b) for b in _float_blocks(result, truth)], axis=0))
        return Measured(figures, self.part_of(figures))


class _Pearson(Metric):
    """Over all elements. Sums are taken about the first row's means, so that they do not cancel."""

    row_figure = "error"
    best = 0.0

    def __init__(self) -> None:
        self._origin: Array | None = None
        self._totals = np.zeros((1, 6))

    def measure(self, result: Array, truth: Array) -> Measured:
        count = truth[0].size
        sums = [(x.sum(axis=1), y.sum(axis=1)) for x, y in _float_blocks(result, truth)]
        means = np.sum(sums, axis=0) / count
        spreads = [
            products(x - means[0, :, None], y - means[1, :, None])
            for x, y in _float_blocks(result, truth)
        ]
        part = np.column_stack([np.full(len(truth), count), *means, *np.sum(spreads, axis=0)])
        return Measured(error_sums(result, truth, np.abs) / count, part)

    def add(self, part: Array) -> None:
        self._origin = part[0, 1:3] if self._origin is None else self._origin
        n, (x, y), (xx, yy, xy) = part[:, 0], (part[:, 1:3] - self._origin).T, part[:, 3:].T
        sums = np.column_stack([n, n * x, n * y, xx + n * x * x, yy + n * y * y, xy + n * x * y])
        self._totals = np.concatenate([self._totals, sums]).cumsum(axis=0)[-1:]

    def value(self) -> float:
        n, x, y, xx, yy, xy = self._totals[0].tolist()
        spread = (xx - x * x / n) * (yy - y * y / n)
        return max(-1, min((xy - x * y / n) / math.sqrt(spread), 1)) if spread > 0 else math.nan
