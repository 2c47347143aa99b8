"""Guessing how a value is a picture, and which numbers are its black and white."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError

TILE = 128
"""The longest side of a picture on the sheet."""

_CHANNELS = (3, 4)
_SMALLEST_FLAT_SIDE = 4
_NOT_FINITE = (255, 0, 255)


@dataclass(frozen=True)
class Picture:
    pixels: Array
    """HWC with one or three channels, in the value's own dtype, and not much above tile size."""
    layout: str
    sides: tuple[int, int]
    """The height and width of the value itself."""


def as_picture(value: Any) -> Picture | None:
    """None for what does not look like one. A picture that does not decode is a `RecordError`."""
    if isinstance(value, bytes):
        return _decoded(value) if pictures.sniff(value) else None
    if not isinstance(value, np.ndarray) or value.dtype == object or not value.size:
        return None
    arranged = _arranged(value)
    if arranged is None:
        return None
    pixels, layout = arranged
    stride = -(-max(pixels.shape[:2]) // (2 * TILE))
    return Picture(
        pixels[::stride, ::stride, :3].copy(), layout, (pixels.shape[0], pixels.shape[1])
    )


def _decoded(data: bytes) -> Picture:
    from PIL import Image

    image = Image.fromarray(pictures.decode(data))
    sides = image.height, image.width
    image.thumbnail((TILE, TILE))
    return Picture(np.asarray(image), "encoded", sides)


def _arranged(value: Array) -> tuple[Array, str] | None:
    array = value.squeeze()
    if array.ndim == 3 and array.shape[2] in _CHANNELS:
        return array, "HWC"
    if array.ndim == 3 and array.shape[0] in _CHANNELS:
        return np.moveaxis(array, 0, 2), "CHW"
    if array.ndim == 2:
        return array[:, :, None], "grey"
    if array.ndim == 1 and (array.dtype.kind == "f" or array.dtype == np.uint8 or array.size > 255):
        for channels, kind in ((1, "grey"), (3, "CHW")):
            side = math.isqrt(array.size // channels)
            if channels * side**2 == array.size and side >= _SMALLEST_FLAT_SIDE:
                planes = array.reshape(channels, side, side)
                return np.moveaxis(planes, 0, 2), f"flat {side}x{side} {kind}"
    return None


def misfit(value: Any) -> RecordError:
    """Say why a value in a column of pictures is not one."""
    if isinstance(value, np.ndarray):
        return RecordError(f"shape {list(value.shape)} is not a picture")
    return RecordError("it is not a picture" if len(value) else "it is empty")


def assumed_range(shown: Sequence[Picture]) -> tuple[float, float]:
    """One range for a whole column, so that a dark picture looks dark beside a bright one."""
    if not shown or shown[0].pixels.dtype == np.uint8:
        return 0, 255
    with np.errstate(invalid="ignore"):
        finite = [picture.pixels[np.isfinite(picture.pixels)] for picture in shown]
    finite = [values for values in finite if len(values)]
    if not finite:
        return 0, 1
    low, high = min(float(v.min()) for v in finite), max(float(v.max()) for v in finite)
    inside = sum(np.count_nonzero((v >= 0) & (v <= 1)) for v in finite) / sum(map(len, finite))
    if low >= -0.5 and high <= 1.5 and inside >= 0.75:  # Noise carries some values over the ends.
        return 0, 1
    if low >= -1 and high <= 1:
        return -1, 1
    if low >= 0 and 32 < high <= 255:
        return 0, 255
    return (low, high) if low < high else (min(low, 0), max(high, 0))


def to_rgb(picture: Picture, black: float, white: float) -> Array:
    with np.errstate(all="ignore"):
        values = picture.pixels.astype(np.float64)
        # In halves, as the whole range may be more than a float holds.
        levels = np.nan_to_num((values / 2 - black / 2) / (white / 2 - black / 2)).clip(0, 1)
    rgb = np.empty((*values.shape[:2], 3), np.uint8)
    rgb[:] = np.rint(levels * 255)
    rgb[~np.isfinite(values).all(axis=2)] = _NOT_FINITE
    return rgb
