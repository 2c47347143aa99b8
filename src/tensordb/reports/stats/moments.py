"""The range, mean and spread of a stream of numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from decimal import Context
from fractions import Fraction
from typing import Any

import numpy as np

from tensordb.core.arrays import Array

# Beyond this power of two, or below its inverse, squares would leave the range of float64.
_SAFE_EXPONENT = 400


@dataclass(frozen=True)
class Spread:
    """Summary statistics of some numbers."""

    count: int = 0
    """How many values there are, including NaN and infinite ones."""
    min: float | None = None
    """The least finite value, or None if there is none."""
    max: float | None = None
    """The greatest finite value, or None if there is none."""
    mean: float | None = None
    """The mean of the finite values, or None if there are none."""
    std: float | None = None
    """The population standard deviation of the finite values, or None if there are none."""
    nan: int = 0
    """How many values are NaN."""
    inf: int = 0
    """How many values are infinite."""


class Moments:
    """Sums each block about its own mean, and adds the blocks up as exact fractions.

    Blocks have a fixed size, so not even the last digit depends on how the numbers arrive.
    """

    def __init__(self, dtype: np.dtype[Any], block: int) -> None:
        self._block = np.empty(block, np.uint8 if dtype.kind == "b" else dtype)
        self._held = self._finite = self._nan = self._inf = 0
        self._min, self._max = math.inf, -math.inf
        self._sum = self._squares = Fraction()

    def add(self, values: Array) -> None:
        """Add the numbers of a one-dimensional array."""
        while len(values):
            taken = values[: len(self._block) - self._held]
            self._block[self._held : self._held + len(taken)] = taken
            self._held += len(taken)
            values = values[len(taken) :]
            if self._held == len(self._block):
                self._flush()

    def spread(self) -> Spread:
        self._flush()
        count = self._finite + self._nan + self._inf
        if not self._finite:
            return Spread(count, nan=self._nan, inf=self._inf)
        mean = self._sum / self._finite
        variance = max(self._squares / self._finite - mean**2, Fraction())
        wide = Context(prec=34)  # The variance may overflow a float although its root does not.
        std = float(wide.sqrt(wide.divide(variance.numerator, variance.denominator)))
        return Spread(count, self._min, self._max, float(mean), std, self._nan, self._inf)

    def _flush(self) -> None:
        values, self._held = self._block[: self._held], 0
        with np.errstate(invalid="ignore", under="ignore"):
            if values.dtype.kind == "f":
                values = self._finite_of(values.astype(np.float64))
            if len(values):
                self._accumulate(values)

    def _finite_of(self, values: Array) -> Array:
        finite = np.isfinite(values)
        if finite.all():
            return values
        nan = int(np.count_nonzero(np.isnan(values)))
        self._nan += nan
        self._inf += len(values) - int(np.count_nonzero(finite)) - nan
        kept: Array = values[finite]
        return kept

    def _accumulate(self, values: Array) -> None:
        low, high = values.min().item(), values.max().item()
        self._min, self._max = min(self._min, low), max(self._max, high)
        deviations, centre, unit = _centred(values, low, high)
        first = Fraction(float(deviations.sum())) * unit
        second = Fraction(float(np.square(deviations, out=deviations).sum())) * unit**2
        self._finite += len(values)
        self._sum += len(values) * centre + first
        self._squares += len(values) * centre**2 + 2 * centre * first + second


def _centred(values: Array, low: Any, high: Any) -> tuple[Array, Fraction, Fraction]:
    """float64 deviations, a centre and a unit, with ``values = centre + unit * deviations``."""
    if values.dtype.kind != "f":
        # float64 would round away the differences between huge integers that lie close together.
        shift = low if values.itemsize == 8 and high - low < 2**53 else 0
        floats = (values - values.dtype.type(shift)).astype(np.float64)
        rounded = round(float(floats.mean()))
        return floats - float(rounded), Fraction(shift + rounded), Fraction(1)
    exponent = math.frexp(max(-low, high))[1]
    unit = Fraction(1)
    if abs(exponent) > _SAFE_EXPONENT:
        values, unit = np.ldexp(values, -exponent), Fraction(2) ** exponent
    mean = float(values.mean())
    return values - mean, Fraction(mean) * unit, unit
