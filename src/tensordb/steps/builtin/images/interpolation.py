"""MindSpore's linear and nearest resizing in NumPy, bit for bit.

Pictures are stacked as ``[rows, height, width, channels]``. Only a window of the result is
computed, since each of its pixels depends on at most four others.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from tensordb.core.arrays import Array

Sides = tuple[int, int]
Window = tuple[slice, slice]
FULL_WINDOW = (slice(None), slice(None))

_ONE = 2048
"""A weight of 1 in the fixed-point arithmetic that uint8 pictures get."""
_STRIP_ELEMENTS = 1 << 15
"""The result is made a strip at a time, so that the wide intermediates stay in the cache."""


def nearest(pictures: Array, sides: Sides, window: Window) -> Array:
    for axis, (new, span) in enumerate(zip(sides, window, strict=True), start=1):
        old = pictures.shape[axis]
        sources = np.floor(np.arange(new)[span] * (1 / (new / old))).astype(np.intp)
        pictures = pictures.take(sources.clip(max=old - 1), axis)
    return pictures


def linear(pictures: Array, sides: Sides, window: Window) -> Array:
    count, height, width, channels = pictures.shape
    if (height, width) == sides:
        return pictures[:, window[0], window[1]]
    if (height, width) == (2 * sides[0], 2 * sides[1]):
        return _halve(pictures)[:, window[0], window[1]]
    fixed = pictures.dtype == np.uint8
    lines, down = _lines(height, sides[0], window[0].indices(sides[0]), fixed)
    left, right, across = _columns(width, sides[1], window[1].indices(sides[1]), channels, fixed)
    source = pictures.reshape(count, height, -1)
    blend = _blend_fixed if fixed else _blend_float
    result = np.empty((count, lines.shape[1], len(left)), pictures.dtype)
    step = max(_STRIP_ELEMENTS // (count * len(left)), 1)
    for start in range(0, lines.shape[1], step):
        strip = slice(start, start + step)
        used = lines[:, strip]
        first, last = used[0, 0], used[1, -1]
        result[:, strip] = blend(
            source[:, first : last + 1], (left, right), across, used - first, down[:, strip, None]
        )
    return result.reshape(count, lines.shape[1], -1, channels)


def _blend_fixed(
    source: Array, columns: tuple[Array, Array], across: Array, lines: Array, down: Array
) -> Array:
    wide = source.take(columns[0], 2, mode="wrap").astype(np.int32)
    wide *= across[0]
    other = source.take(columns[1], 2, mode="wrap").astype(np.int32)
    other *= across[1]
    wide += other
    wide >>= 4
    upper: Array = wide.take(lines[0], 1)
    lower: Array = wide.take(lines[1], 1)
    for part, weights in zip((upper, lower), down, strict=True):
        part *= weights
        part >>= 16
    upper += lower
    upper += 2
    upper >>= 2
    return upper


def _blend_float(
    source: Array, columns: tuple[Array, Array], across: Array, lines: Array, down: Array
) -> Array:
    wide = source.take(columns[0], 2) * across[0] + source.take(columns[1], 2) * across[1]
    return _narrow(wide.take(lines[0], 1) * down[0] + wide.take(lines[1], 1) * down[1], source)


def _narrow(result: Array, like: Array) -> Array:
    if like.dtype.kind != "f":
        result = np.rint(result).clip(np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)
    return result.astype(like.dtype, copy=False)


def _taps(old: int, new: int, span: tuple[int, int, int]) -> tuple[Array, Array]:
    """Return the source pixel before each new pixel, and the fraction of the way to the next."""
    position = ((np.arange(*span) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    before = np.floor(position)
    return before.astype(np.intp), position - before


def _weights(fraction: Array, fixed: bool) -> Array:
    weights = np.stack([1 - fraction, fraction])
    return np.rint(weights * _ONE).astype(np.int32) if fixed else weights


@lru_cache(maxsize=256)
def _lines(old: int, new: int, span: tuple[int, int, int], fixed: bool) -> tuple[Array, Array]:
    before, fraction = _taps(old, new, span)
    return np.stack([before, before + 1]).clip(0, old - 1), _weights(fraction, fixed)


@lru_cache(maxsize=256)
def _columns(
    old: int, new: int, span: tuple[int, int, int], channels: int, fixed: bool
) -> tuple[Array, Array, Array]:
    """As `_lines`, but for each element of a line, and with no blending at the two ends."""
    before, fraction = _taps(old, new, span)
    fraction[(before < 0) | (before >= old - 1)] = 0
    pixels = np.stack([before, before + 1]).clip(0, old - 1)
    left, right = (pixels[..., None] * channels + np.arange(channels)).reshape(2, -1)
    return left, right, _weights(fraction, fixed).repeat(channels, axis=1)


def _halve(pictures: Array) -> Array:
    """Halve both sides by averaging each 2x2 block, summed in the order of OpenCV's loops."""
    width, channels = pictures.shape[2] // 2, pictures.shape[3]
    wide = pictures if pictures.dtype.kind == "f" else pictures.astype(np.int32)
    a, b, c, d = (wide[:, y::2, x::2] for y in (0, 1) for x in (0, 1))
    total = a + b + c + d
    if pictures.dtype.kind != "f" and channels in (1, 3, 4):
        rounded: Array = ((total + 2) >> 2).astype(pictures.dtype)
        return rounded
    if pictures.dtype == np.float32 and channels in (1, 4):
        vectorised = width - width % 4 if channels == 1 else width
        total[:, :, :vectorised] = ((a + b) + (c + d))[:, :, :vectorised]
    return _narrow(total * 0.25, pictures)
