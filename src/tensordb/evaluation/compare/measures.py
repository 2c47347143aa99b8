"""How far a device's output is from the golden one, by the formulas of Ascend's msprobe."""

from __future__ import annotations

import numpy as np

from tensordb.core.arrays import Array
from tensordb.evaluation.metrics.correlation import cosines, row_products

MEASURES = ("cosine", "relative_error", "kl", "max_error")
TOP_CLASS = "top_class"
MINIMUM = {"cosine": 0.99}
MAXIMUM = {"relative_error": 0.05, "kl": 0.005}
"""These and `MINIMUM` are msprobe's marks."""

_SMALLEST_SHARE = float(np.finfo(np.float32).eps)


def measure(ours: Array, golden: Array) -> Array:
    """Return ``[files, MEASURES]`` for two arrays ``[files, values]``."""
    if not golden.shape[1]:
        return np.tile([1.0, 0.0, 0.0, 0.0], (len(golden), 1))
    x, y = ours.astype(np.float64), golden.astype(np.float64)
    with np.errstate(all="ignore"):
        if not np.isfinite(y.sum()):
            # Models mask scores out with -inf, on both sides alike.
            masked = np.isinf(y) & (x == y)
            x[masked] = y[masked] = 0
        errors = x - y
        distances = np.sqrt(row_products(errors, errors))
        relative = np.where(distances == 0, 0, distances / np.sqrt(row_products(y, y)))
        largest, angles = np.abs(errors, out=errors).max(axis=1), cosines(x, y)
        p, q = _as_distributions(x), _as_distributions(y)
        divergences = row_products(p, np.log(np.divide(p, q, out=q), out=q))
    return np.column_stack([angles, relative, np.maximum(divergences, 0), largest])


def _as_distributions(values: Array) -> Array:
    """Scale each row to run from 0 to 1, and then to sum to 1. This overwrites `values`."""
    values -= values.min(axis=1, keepdims=True)
    spans = values.max(axis=1, keepdims=True)
    values *= 1 / np.where(spans == 0, 1, spans)
    np.maximum(values, _SMALLEST_SHARE, out=values)
    values *= 1 / values.sum(axis=1, keepdims=True)
    return values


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
    best, rows = x.argmax(axis=1), np.arange(len(x))
    same: Array = (best == y.argmax(axis=1)) & (x[rows, best] == x[rows, best])  # Not NaN.
    return same
