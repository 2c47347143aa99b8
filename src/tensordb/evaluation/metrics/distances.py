"""Metrics of the difference between result and truth, worked out in float64."""

from __future__ import annotations

import math

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.schema import Schema
from tensordb.evaluation.metrics.aligning import paired_blocks
from tensordb.evaluation.metrics.base import Mean, Measured, Metric, RowMetric


def psnr(peak: float = 1) -> Metric:
    return _Psnr(checked_peak(peak))


def mae() -> Metric:
    return _Mae()


def rmse() -> Metric:
    return _Rmse()


def mean() -> Metric:
    return _MeanResult()


def checked_peak(peak: float) -> float:
    if not 1e-30 < peak < 1e30:
        raise UsageError(f"the peak cannot be {peak}", hint="Give the range of values, such as 255")
    return float(peak)


def peak_warning(peak: float, truth: Array) -> str | None:
    if peak == 1 and truth.max() > 2:
        return (
            f"psnr and ssim take the range of values to be 1, and the truth reaches "
            f"{truth.max():.4g}. Give the range, as in 'psnr(peak=255)'"
        )
    if peak >= 255 and truth.dtype.kind == "f" and 0 < truth.max() <= 1:
        return (
            f"psnr and ssim take the range of values to be {peak:g}, and the truth stays within 1, "
            "which flatters the results. Leave out peak="
        )
    return None


def error_sums(result: Array, truth: Array, size: np.ufunc) -> Array:
    """For each row, the sum of ``size(result - truth)``."""
    sums = np.zeros(len(truth))
    for x, y in paired_blocks(result, truth):
        errors = np.subtract(x, y, dtype=np.float64, order="C")
        sums += size(errors, out=errors).sum(axis=1)
    return sums


class _Psnr(Mean):
    best = 100.0  # As in LLNet's script: one perfect row must not make the mean infinite.

    def __init__(self, peak: float) -> None:
        super().__init__()
        self._peak = peak

    def warning(self, result: Array, truth: Array) -> str | None:
        return peak_warning(self._peak, truth)

    def measure(self, result: Array, truth: Array) -> Measured:
        ratios = self._peak**2 / (error_sums(result, truth, np.square) / truth[0].size)
        decibels = np.minimum(10 * np.log10(ratios), self.best)
        return Measured(decibels, self.part_of(decibels))


class _MeanResult(RowMetric, Mean):
    """For a figure that the steps have computed for each row. The truth plays no part."""

    has_row_figure = False

    def columns(self, available: Schema) -> list[str]:
        if not available["result"].numeric or available["result"].optional:
            raise UsageError(
                f"mean takes numbers, not {available['result'].layout}", hint="Check the steps"
            )
        return []

    def measure_rows(self, batch: Batch) -> Measured:
        rows = batch.columns["result"]
        sums = np.array([np.ascontiguousarray(row).sum(dtype=np.float64) for row in rows])
        return Measured(
            np.full(len(sums), self.best), self.part_of(sums, np.array([row.size for row in rows]))
        )


class _Mae(Mean):
    best = 0.0

    def measure(self, result: Array, truth: Array) -> Measured:
        sums, count = error_sums(result, truth, np.abs), truth[0].size
        return Measured(sums / count, self.part_of(sums, count))


class _Rmse(Mean):
    best = 0.0

    def measure(self, result: Array, truth: Array) -> Measured:
        sums, count = error_sums(result, truth, np.square), truth[0].size
        return Measured(np.sqrt(sums / count), self.part_of(sums, count))

    def value(self) -> float:
        return math.sqrt(super().value())
