"""Resizing pictures with NumPy, OpenCV or Pillow, whichever gives the requested result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from tensordb.core import extras
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, StepError
from tensordb.core.schema import Column
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.builtin.images import interpolation, opencv
from tensordb.steps.builtin.images.interpolation import FULL_WINDOW, Sides, Window
from tensordb.steps.builtin.images.sizes import check_size
from tensordb.steps.chain import wrong_input

Like = Literal["mindspore", "pillow"]
Method = Literal["linear", "nearest", "cubic", "area", "lanczos"]
Resampler = Callable[[Array, Sides, Window], Array]

_BLENDABLE = ("uint8", "uint16", "int16", "float32", "float64")
_PILLOW_FILTERS = {"linear": "BILINEAR", "cubic": "BICUBIC", "area": "BOX"}


@dataclass(frozen=True)
class Resize:
    """Resizes stacked HW or HWC pictures. A step that keeps only a part sets `window`."""

    resample: Resampler
    sides: Callable[[Sequence[int], Batch], Sides]
    window: Callable[[Sequence[int]], Window] | None = None

    def __call__(self, pictures: Array, rows: Batch) -> Array:
        if not pictures.size:
            cause = f"cannot resize the shape {list(pictures.shape[1:])}"
            raise StepValueError(cause, hint=FILTER_FIRST)
        sides = self.sides(pictures.shape[1:3], rows)
        check_size((*sides, *pictures.shape[3:]))
        window = self.window(sides) if self.window else FULL_WINDOW
        if pictures.ndim == 3:
            return self.resample(pictures[..., None], sides, window)[..., 0]
        return self.resample(pictures, sides, window)


def resampler(column: Column, method: Method, like: Like) -> Resampler:
    """Return the function that resizes this column's pictures by `method`."""
    if like == "pillow":
        if column.dtype not in ("uint8", "float32"):
            raise wrong_input(column, "uint8 or float32", "Put cast(…) first")
        return partial(_by_pillow, _PILLOW_FILTERS.get(method, method.upper()))
    if method == "nearest":
        return interpolation.nearest
    if method == "lanczos":
        raise StepError("MindSpore has no lanczos", hint='Add like="pillow"')
    if column.dtype not in _BLENDABLE:
        hint = 'Put cast("float32") first, or for labels use method="nearest"'
        raise wrong_input(column, ", ".join(_BLENDABLE), hint)
    if method == "linear":
        return _linear_uint8 if column.dtype == "uint8" else interpolation.linear
    cv2 = extras.require("cv2", extra="opencv", purpose=f'method="{method}"')
    return partial(_by_opencv, cv2, getattr(cv2, f"INTER_{method.upper()}"))


def _linear_uint8(pictures: Array, sides: Sides, window: Window) -> Array:
    cv2 = exact_opencv()
    if cv2 is None or pictures.shape[3] > 4:
        return interpolation.linear(pictures, sides, window)
    return _by_opencv(cv2, cv2.INTER_LINEAR, pictures, sides, window)


@cache
def exact_opencv() -> Any:
    """Return cv2 if it matches our linear resize, or else None. Builds differ in their rounding."""
    cv2 = opencv.installed()
    agrees = cv2 is not None and all(
        np.array_equal(
            _by_opencv(cv2, cv2.INTER_LINEAR, probe, sides, FULL_WINDOW),
            interpolation.linear(probe, sides, FULL_WINDOW),
        )
        for probe in (opencv.probe_picture(channels)[None] for channels in (1, 3, 4))
        for sides in ((23, 41), (67, 70), (19, 27))
    )
    return cv2 if agrees else None


def _by_opencv(cv2: Any, flag: int, pictures: Array, sides: Sides, window: Window) -> Array:
    result = np.empty((len(pictures), *sides, pictures.shape[3]), pictures.dtype)
    with opencv.reproducible(cv2):
        for picture, resized in zip(np.ascontiguousarray(pictures), result, strict=True):
            try:
                cv2.resize(picture, sides[::-1], dst=resized, interpolation=flag)
            except cv2.error as error:
                raise RecordError(
                    f"OpenCV cannot resize the shape {list(picture.shape)} ({error.err})",
                    hint='Use method="linear"',
                    kind="unsupported",
                ) from None
    return result[:, window[0], window[1]]


def _by_pillow(name: str, pictures: Array, sides: Sides, window: Window) -> Array:
    from PIL import Image

    def resized(picture: Array) -> Array:
        if picture.ndim == 3 and (picture.dtype != np.uint8 or not 2 <= picture.shape[2] <= 4):
            return np.stack([resized(plane) for plane in np.moveaxis(picture, 2, 0)], axis=2)
        return np.asarray(Image.fromarray(picture).resize(sides[::-1], Image.Resampling[name]))

    return np.stack([resized(picture)[window] for picture in pictures])
