"""Metrics of how closely the result follows the truth, whatever its scale."""

from __future__ import annotations

import math

import numpy as np

from tensordb.core.arrays import Array
from tensordb.evaluation.metrics.aligning import same_shape
from tensordb.evaluation.metrics.base import Mean, Measured, Metric, by_row


def pearson() -> Metric:
    return _Pearson()


def cosine() -> Metric:
    return _Cosine()


def cosines(x: Array, y: Array) -> Array:
    """For each pair of rows: 1 if both are zero, and NaN if only one is."""
    xx, yy = row_products(x, x), row_products(y, y)
    ratios = row_products(x, y) / (np.sqrt(xx) * np.sqrt(yy))
    return np.where((xx == 0) & (yy == 0), 1.0, ratios.clip(-1, 1))


def row_products(x: Array, y: Array) -> Array:
    products: Array = np.einsum("ij,ij->i", x, y)
    return products


def _as_rows(result: Array, truth: Array) -> list[Array]:
    return [by_row(side.astype(np.float64, order="C")) for side in same_shape(result, truth)]


class _Cosine(Mean):
    def measure(self, result: Array, truth: Array) -> Measured:
        figures = cosines(*_as_rows(result, truth))
        return Measured(figures, self.part_of(figures))


class _Pearson(Metric):
    """Over all elements. Sums are taken about the first row's means, so that they do not cancel."""

    row_figure = "error"
    best = 0.0

    def __init__(self) -> None:
        self._origin: Array | None = None
        self._totals = np.zeros((1, 6))

    def measure(self, result: Array, truth: Array) -> Measured:
        x, y = _as_rows(result, truth)
        means = x.mean(axis=1), y.mean(axis=1)
        dx, dy = x - means[0][:, None], y - means[1][:, None]
        spreads = row_products(dx, dx), row_products(dy, dy), row_products(dx, dy)
        part = np.column_stack([np.full(len(x), x.shape[1]), *means, *spreads])
        return Measured(np.abs(x - y).mean(axis=1), part)

    def add(self, part: Array) -> None:
        self._origin = part[0, 1:3] if self._origin is None else self._origin
        n, (x, y), (xx, yy, xy) = part[:, 0], (part[:, 1:3] - self._origin).T, part[:, 3:].T
        sums = np.column_stack([n, n * x, n * y, xx + n * x * x, yy + n * y * y, xy + n * x * y])
        self._totals = np.concatenate([self._totals, sums]).cumsum(axis=0)[-1:]

    def value(self) -> float:
        n, x, y, xx, yy, xy = self._totals[0].tolist()
        spread = (xx - x * x / n) * (yy - y * y / n)
        return max(-1, min((xy - x * y / n) / math.sqrt(spread), 1)) if spread > 0 else math.nan
