"""Random numbers that are a pure function of (seed, epoch, step, source row, piece).

NumPy's generators carry state and may change between releases. These draws are SplitMix64 hashes
of a counter instead, so workers, batching and resuming cannot move them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensordb.core.arrays import Array, Indices, spread

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 8


def _scramble(state: Array) -> Array:
    mixed: Array = state ^ (state >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def fold(*parts: int | Array) -> Array:
    """Hash integers, or arrays of them that broadcast together, into uint64s."""
    state = np.zeros(1, dtype=np.uint64)
    for part in parts:
        word = np.array([part % 2**64], np.uint64) if isinstance(part, int) else part
        state = _scramble((state + _GOLDEN) ^ word.astype(np.uint64))
    return state


def to_unit(bits: Array) -> Array:
    """uint64s as float64s that are uniform on [0, 1)."""
    unit: Array = (bits >> np.uint64(11)) * 2.0**-53
    return unit


def subdivide(origin: Array, counts: Array) -> Array:
    """The origins of the pieces, where each row is cut into its entry of `counts`."""
    pieces = np.repeat(origin, counts)
    pieces["piece"] = fold(pieces["piece"], spread(np.zeros_like(counts), counts))
    return pieces


@dataclass(frozen=True)
class Randomness:
    """One random step's stream. A `lane` keeps its different quantities independent."""

    seed: int
    step: int

    def uniform(self, origin: Array, count: int, lane: int = 0) -> Array:
        """``[rows, count]`` float64s on [0, 1)."""
        keys = fold(self.seed, origin["epoch"], self.step, origin["row"], origin["piece"], lane)
        counters = np.arange(1, count + 1, dtype=np.uint64) * _GOLDEN
        return to_unit(_scramble(keys[:, None] + counters))

    def normal(self, origin: Array, count: int, lane: int = 0) -> Array:
        """``[rows, count]`` standard normal float64s, by the Box-Muller transform."""
        unit = self.uniform(origin, count + count % 2, lane)
        radius = np.sqrt(-2 * np.log1p(-unit[:, 0::2]))
        angle = 2 * np.pi * unit[:, 1::2]
        unit[:, 0::2], unit[:, 1::2] = radius * np.cos(angle), radius * np.sin(angle)
        return unit[:, :count]

    def permute(self, positions: Indices, size: int, epoch: int, window: Array) -> Indices:
        """Where `positions` go in a shuffle of ``range(size)``, without building the shuffle.

        A Feistel network permutes the enclosing power of four; a position that lands outside the
        range goes through again. Each position's `window` picks an independent shuffle.
        """
        half = np.uint64(max((size - 1).bit_length() + 1, 6) // 2)
        mask = (np.uint64(1) << half) - np.uint64(1)
        keys = np.broadcast_to(fold(self.seed, epoch, self.step, window), positions.shape)
        rounds = np.arange(1, _FEISTEL_ROUNDS + 1, dtype=np.uint64) * _GOLDEN
        result = positions.astype(np.uint64)
        walking = np.arange(len(result))
        while len(walking):
            left, right, key = result[walking] >> half, result[walking] & mask, keys[walking]
            for constant in rounds:
                left, right = right, left ^ (_scramble((key + constant) ^ right) & mask)
            result[walking] = (left << half) | right
            walking = walking[result[walking] >= size]
        return result.astype(np.int64)
