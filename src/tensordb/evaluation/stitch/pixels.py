"""From the means of patches to the pixels of a PNG, with notes on what that loses."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import notify
from tensordb.core.wording import option

_OVERSHOOT = 0.1
"""A model may go this far below black, or further in this share of the pixels."""


def scale_to_pixels(means: Array, peak: float) -> None:
    """Make whole numbers from 0 to 255 of `means`, in place."""
    means *= 255 / peak
    if np.isnan(means.min()):
        as_npy = option("--to", "npy", keyword="to")
        notify(f"some patches hold NaN, which is written as black. {as_npy} keeps it")
        means[np.isnan(means)] = 0
    np.rint(means, out=means).clip(0, 255, out=means)


@dataclass
class Clipping:
    """How much of a picture lies outside black and `peak`, as a wrong scale would cause."""

    peak: float
    values: int = 0
    too_bright: int = 0
    too_dark: int = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, means: Array) -> None:
        self.values += means.size
        self.too_bright += int(np.count_nonzero(means > self.peak))
        self.too_dark += int(np.count_nonzero(means < -_OVERSHOOT * self.peak))
        self.low = np.fmin.reduce(means, axis=None, initial=self.low)
        self.high = np.fmax.reduce(means, axis=None, initial=self.high)

    def mention(self, name: str) -> None:
        if 2 * self.too_bright > self.values:
            notify(
                f"most of picture {name} is clipped to white: its values reach "
                f"{self.high:.4g}, and white is {self.peak:g}. "
                f"Give the value of white with {option('--peak')}"
            )
        elif self.too_dark > _OVERSHOOT * self.values:
            notify(
                f"much of picture {name} is clipped to black: its values go down to "
                f"{self.low:.4g}. Bring them between 0 and white with a step, "
                "such as rescale(0.5, 0.5) for values from -1 to 1"
            )
