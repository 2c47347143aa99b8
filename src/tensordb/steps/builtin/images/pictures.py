"""Steps that decode, resize and encode pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensordb.codecs import pictures as codec
from tensordb.core.arrays import Array, objects
from tensordb.core.errors import StepError
from tensordb.core.schema import VARIES
from tensordb.steps.base import StepValueError
from tensordb.steps.builtin.images import opencv
from tensordb.steps.builtin.images.raw_pictures import decode_raw
from tensordb.steps.builtin.images.resizing import Like, Method, Resize, resampler
from tensordb.steps.builtin.images.sizes import pair, picture_shape
from tensordb.steps.builtin.numbers import rescale
from tensordb.steps.builtin.shapes import chw
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step


@value_step
def decode(
    chain: Chain,
    mode: Literal["rgb", "bgr", "gray", "raw"] = "rgb",
    dtype: str | None = None,
    channels: int | None = None,
) -> Chain:
    """Turn an encoded picture into uint8 pixels (HWC, or HW for gray), or its stored values (raw).

    raw keeps palette indices, 16 bits, floats and alpha, as HW for one channel and else HWC. Its
    `dtype` and `channels` are the first picture's unless given; ``channels=-1`` allows any number.
    """
    column = chain.column
    if (column.dtype, len(column.shape)) not in (("bytes", 0), ("uint8", 1)):
        hint = "These are pixels already: leave decode out" if len(column.shape) > 1 else None
        raise chain.refuse("encoded pictures, as bytes or a uint8 vector", hint)
    if mode == "raw":
        return decode_raw(chain, dtype, channels)
    if dtype is not None or channels is not None:
        raise StepError(
            f'dtype and channels belong to decode("raw"), and {mode} is always uint8',
            hint="Leave them out, and add cast(…) for another dtype",
        )

    def apply(values: Array, _: object) -> Array:
        return opencv.decode(bytes(values[0]), mode)[None]

    shape = (VARIES, VARIES) if mode == "gray" else (VARIES, VARIES, 3)
    return chain.then(apply, dtype="uint8", shape=shape, by_row=True)


@value_step
def encode(chain: Chain, format: str = "png") -> Chain:
    """Turn uint8 pixels into the bytes of a png, jpg, bmp, webp, tif, pgm or ppm file.

    One channel may also be uint16 for png and tif, or int32 or float32 for tif.
    """
    channels = picture_shape(chain.column)[2:]
    # One pixel lets the codec refuse the format, dtype or channels now.
    codec.encode(np.zeros((1, 1, *map(abs, channels)), chain.column.numpy), format)
    return chain.then(
        lambda values, _: objects(codec.encode(picture, format) for picture in values),
        dtype="bytes",
        shape=(),
    )


@value_step
def resize(
    chain: Chain, size: int | list[int], method: Method = "linear", like: Like = "mindspore"
) -> Chain:
    """Resize to ``[height, width]``, or so that the short side is `size`.

    The result is bit for bit that of MindSpore's Resize on an array, or of Pillow's resize.
    Like MindSpore, area and cubic need the opencv extra; lanczos is only Pillow's.
    """
    shape = picture_shape(chain.column)
    if isinstance(size, list) and len(size) == 1:
        [size] = size
    target = pair(size)

    def sides(old: Sequence[int]) -> tuple[int, int]:
        if isinstance(size, list):
            return target
        short, long = sorted(old)
        if like == "pillow":
            scaled = int(size * long / short)
        else:
            scaled = int(np.float32(long) / np.float32(short) * np.float32(size))
        return (size, scaled) if old[0] <= old[1] else (scaled, size)

    if 0 in shape:
        raise StepError(f"cannot resize {chain.column.layout}, which is empty")
    known = isinstance(size, list) or VARIES not in shape[:2]
    return chain.then(
        Resize(resampler(chain.column, method, like), sides),
        shape=(*(sides(shape[:2]) if known else (VARIES, VARIES)), *shape[2:]),
        classes=chain.column.classes if method == "nearest" else None,
    )


@value_step
def to_tensor(chain: Chain) -> Chain:
    """Multiply by float32(1/255) and move to CHW, as MindSpore's ToTensor. HW becomes 1HW."""
    shape = picture_shape(chain.column)
    if len(shape) == 2:
        return rescale(chain.then(lambda values, _: values[:, None], shape=(1, *shape)), 1 / 255)
    return rescale(chw(chain), 1 / 255)


@value_step
def luma(chain: Chain) -> Chain:
    """The Y of YCbCr (BT.601) for RGB, as HW: of floats from 0 to 1, or of uint8, rounded."""
    shape, dtype = picture_shape(chain.column), chain.column.numpy
    if shape[2:] not in ((3,), (VARIES,)) or (dtype != np.uint8 and dtype.kind != "f"):
        raise chain.refuse("RGB pictures, as HWC uint8 or floats")

    def apply(values: Array, _: object) -> Array:
        if values.shape[3] != 3:
            hint = "Pick them first: take([0, 1, 2], axis=2)"
            raise StepValueError(f"luma takes 3 channels, not {values.shape[3]}", hint=hint)
        full = 255 if dtype == np.uint8 else 1
        red, green, blue = np.moveaxis(values, 3, 0).astype(np.float64, order="C") / full
        y = 16 + 65.481 * red + 128.553 * green + 24.966 * blue
        result: Array = (np.rint(y) if dtype == np.uint8 else y / 255).astype(dtype)
        return result

    return chain.then(apply, shape=shape[:2])
