"""Steps that convert RGB pictures to other colour spaces."""

from __future__ import annotations

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.schema import VARIES
from tensordb.steps.base import StepValueError
from tensordb.steps.builtin.images.sizes import picture_shape
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step


@value_step
def luma(chain: Chain) -> Chain:
    """Convert an RGB picture to its brightness: the Y channel of YCbCr (BT.601).

    It takes uint8, or floats from 0 to 1. The result has the same dtype and no channel axis.

    Example: ``y = pixels | luma``
    """
    shape, dtype = picture_shape(chain.column), chain.column.numpy
    if shape[2:] not in ((3,), (VARIES,)) or (dtype != np.uint8 and not chain.column.is_float):
        raise chain.refuse("RGB pictures, as HWC uint8 or floats")

    def apply(values: Array, _: object) -> Array:
        _check_channels("luma", values)
        full = 255 if dtype == np.uint8 else 1
        red, green, blue = np.moveaxis(values, 3, 0).astype(np.float64, order="C") / full
        y = 16 + 65.481 * red + 128.553 * green + 24.966 * blue
        result: Array = (np.rint(y) if dtype == np.uint8 else y / 255).astype(dtype)
        return result

    return chain.then(apply, shape=shape[:2])


@value_step
def nv12(chain: Chain) -> Chain:
    """Convert an RGB picture to NV12, which a model compiled with AIPP calls YUV420SP_U8.

    It takes uint8 pictures whose sides are even. The result is the Y plane and then U, V pairs, as
    uint8 of shape ``[1.5 * height, width]``. It follows the formulas of Ascend's img2bin.

    Example: ``pixels |= center_crop(4) | nv12``
    """
    shape = picture_shape(chain.column)
    if shape[2:] not in ((3,), (VARIES,)) or chain.column.dtype != "uint8":
        raise chain.refuse("RGB pictures, as HWC uint8")
    _check_even(shape[:2])

    def apply(values: Array, _: object) -> Array:
        _check_channels("nv12", values)
        _check_even(values.shape[1:3])
        planes = np.moveaxis(values, 3, 0).astype(np.int32, order="C")
        red, green, blue = planes
        y = (77 * red + 150 * green + 29 * blue) >> 8
        red, green, blue = planes[:, :, ::2, ::2]
        u = ((-44 * red - 87 * green + 131 * blue) >> 8) + 128
        v = ((131 * red - 110 * green - 21 * blue) >> 8) + 128
        pairs = np.stack([u, v], axis=3).reshape(*u.shape[:2], y.shape[2])
        # As in img2bin, the purest reds and blues wrap around rather than being clipped.
        return np.concatenate([y, pairs], axis=1).astype(np.uint8)

    height = VARIES if shape[0] == VARIES else shape[0] * 3 // 2
    return chain.then(apply, shape=(height, shape[1]))


def _check_channels(step: str, pictures: Array) -> None:
    if pictures.shape[3] != 3:
        hint = "Pick them first: take([0, 1, 2], axis=2)"
        raise StepValueError(f"{step} takes 3 channels, not {pictures.shape[3]}", hint=hint)


def _check_even(sides: tuple[int, ...]) -> None:
    if any(side != VARIES and side % 2 for side in sides):
        hint = "Put resize(…) or center_crop(…) first"
        raise StepValueError(f"NV12 needs even sides, not {list(sides)}", hint=hint)
