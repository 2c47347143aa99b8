"""SSIM, for many rows at once. Only windows that lie completely inside a row count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensordb.core.arrays import BLOCK_ELEMENTS, Array
from tensordb.evaluation.metrics.aligning import mismatch, same_shape
from tensordb.evaluation.metrics.base import Mean, Measured, Metric, by_row
from tensordb.evaluation.metrics.distances import checked_peak, peak_warning

_UNIFORM_WIDTH = 7
_GAUSSIAN = np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)
_GAUSSIAN /= _GAUSSIAN.sum()
_MOST_CHANNELS = 4
# Some forty passes go over each block, which should therefore stay in the processor's cache.
_CACHED_ELEMENTS = 1 << 15


def ssim(
    window: Literal["uniform", "gaussian"] = "uniform",
    peak: float = 1,
    sample_covariance: bool | None = None,
) -> Metric:
    """By default only the uniform window divides by N - 1, as scikit-image and Wang et al. do."""
    gaussian = window == "gaussian"
    of_sample = not gaussian if sample_covariance is None else sample_covariance
    return _Ssim(gaussian, checked_peak(peak), of_sample)


class _Ssim(Mean):
    def __init__(self, gaussian: bool, peak: float, of_sample: bool) -> None:
        super().__init__()
        self._gaussian, self._peak, self._of_sample = gaussian, peak, of_sample
        self._width = len(_GAUSSIAN) if gaussian else _UNIFORM_WIDTH
        self._c1, self._c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2

    def warning(self, result: Array, truth: Array) -> str | None:
        return peak_warning(self._peak, truth)

    def measure(self, result: Array, truth: Array) -> Measured:
        result, truth = same_shape(result, truth)
        axes = [axis for axis in range(1, truth.ndim) if truth.shape[axis] > _MOST_CHANNELS]
        if min((truth.shape[axis] for axis in axes), default=0) < self._width:
            raise mismatch(
                f"a window of {self._width} does not fit in the shape {list(truth.shape[1:])}",
                "Score larger values, or use another metric",
            )
        step = max(_CACHED_ELEMENTS // truth[0].size, 1)
        blocks = (slice(at, at + step) for at in range(0, len(truth), step))
        means = np.concatenate([self._means(result[rows], truth[rows], axes) for rows in blocks])
        return Measured(means, self.part_of(means))

    def _means(self, result: Array, truth: Array, axes: Sequence[int]) -> Array:
        """Each row's mean over its windows, from two overlapping halves if the row is large."""
        axis = max(axes, key=lambda axis: truth.shape[axis])
        windows = truth.shape[axis] - self._width + 1
        if truth.size <= BLOCK_ELEMENTS or windows < self._width:
            return self._means_at_once(result, truth, axes)
        half, before = windows // 2, (slice(None),) * axis
        halves = (*before, slice(half + self._width - 1)), (*before, slice(half, None))
        first, second = (self._means(result[part], truth[part], axes) for part in halves)
        means: Array = (half * first + (windows - half) * second) / windows
        return means

    def _means_at_once(self, result: Array, truth: Array, axes: Sequence[int]) -> Array:
        x, y = result.astype(np.float64, order="C"), truth.astype(np.float64, order="C")
        # The two variances only appear as their sum, which saves one of the usual five windows.
        mean_x, mean_y, squares, products = (
            self._window_means(values, axes) for values in (x, y, x * x + y * y, x * y)
        )
        crossed, squared = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        samples = self._width ** len(axes)
        unbiased = samples / (samples - 1) if self._of_sample else 1
        above = (2 * crossed + self._c1) * (2 * unbiased * (products - crossed) + self._c2)
        below = (squared + self._c1) * (unbiased * (squares - squared) + self._c2)
        inside = (slice(1 - self._width) if axis in axes else slice(None) for axis in range(x.ndim))
        similarity = np.resize(above / below, x.shape)[tuple(inside)]
        means: Array = by_row(np.ascontiguousarray(similarity)).mean(axis=1)
        return means

    def _window_means(self, values: Array, axes: Sequence[int]) -> Array:
        """Flat, since NumPy is far quicker on one long run than on many short ones.

        A window's mean lands at its first corner. Those that run over an edge are nonsense.
        """
        flat = values.reshape(-1)
        for axis in axes:
            stride = int(np.prod(values.shape[axis + 1 :]))
            flat = _gaussian_sums(flat, stride) if self._gaussian else _sums_of_seven(flat, stride)
        return flat if self._gaussian else flat * self._width ** -len(axes)


def _sums_of_seven(flat: Array, stride: int) -> Array:
    twos = flat[:-stride] + flat[stride:]
    sums: Array = twos[: -5 * stride] + twos[2 * stride : -3 * stride]
    sums += twos[4 * stride : -stride]
    sums += flat[6 * stride :]
    return sums


def _gaussian_sums(flat: Array, stride: int) -> Array:
    count = len(flat) - (len(_GAUSSIAN) - 1) * stride
    sums = np.zeros(count)
    for tap, weight in enumerate(_GAUSSIAN):
        sums += weight * flat[tap * stride :][:count]
    return sums
