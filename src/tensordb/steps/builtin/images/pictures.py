"""Steps that decode, resize and encode pictures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, located, notify
from tensordb.core.schema import NUMERIC_DTYPES, VARIES
from tensordb.steps.base import StepValueError
from tensordb.steps.builtin.images import opencv
from tensordb.steps.builtin.images.interpolation import Sides
from tensordb.steps.builtin.images.resizing import Like, Method, Resize, resampler
from tensordb.steps.builtin.images.sizes import (
    Rounding,
    Size,
    Sizes,
    new_sides,
    pair,
    picture_shape,
)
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
    background: int | None = None,
) -> Chain:
    """Decode the bytes of a picture file, such as a JPEG or a PNG, into pixels.

    "rgb" and "bgr" give uint8 arrays of height, width and 3 channels (HWC). "gray" gives height and
    width (HW). Transparency is dropped or, with ``background=255``, drawn over that grey level.

    "raw" gives the values as they are stored, including palette indices, 16 bits, floats and alpha,
    as HW for one channel and otherwise HWC. Its `dtype` and `channels` default to those of the
    first picture, and ``channels=-1`` allows any number.

    Example: ``image |= decode``
    """
    column = chain.column
    if (column.dtype, len(column.shape)) not in (("bytes", 0), ("uint8", 1)):
        hint = "These are pixels already: leave decode out" if len(column.shape) > 1 else None
        raise chain.refuse("encoded pictures, as bytes or a uint8 vector", hint)
    if background is not None and (mode == "raw" or not 0 <= background <= 255):
        raise StepError("a background is a grey level from 0 to 255, and raw values have none")
    if mode == "raw":
        return _decode_raw(chain, dtype, channels)
    if dtype is not None or channels is not None:
        raise StepError(
            f'dtype and channels belong to decode("raw"), and {mode} is always uint8',
            hint="Leave them out, and add cast(…) for another dtype",
        )

    def apply(values: Array, _: object) -> Array:
        return opencv.decode(bytes(values[0]), mode, background)[None]

    shape = (VARIES, VARIES) if mode == "gray" else (VARIES, VARIES, 3)
    return chain.then(apply, dtype="uint8", shape=shape, by_row=True)


@value_step
def encode(chain: Chain, format: str = "png") -> Chain:
    """Encode uint8 pixels as the bytes of a png, jpg, bmp, webp, tif, pgm or ppm file.

    A picture with one channel may also be uint16 for png and tif, or int32 or float32 for tif.

    Example: ``pixels |= encode("jpg")``
    """
    channels = picture_shape(chain.column)[2:]
    # One pixel lets the codec refuse the format, dtype or channels now.
    pictures.encode(np.zeros((1, 1, *map(abs, channels)), chain.column.numpy), format)
    return chain.then(
        lambda values, _: objects(pictures.encode(picture, format) for picture in values),
        dtype="bytes",
        shape=(),
    )


@value_step
def resize(
    chain: Chain,
    size: Size | list[Size] | None = None,
    method: Method = "linear",
    like: Rounding = "mindspore",
    factor: float | None = None,
    longest: int | None = None,
) -> Chain:
    """Resize a picture to ``[height, width]``, or so that its shorter side is `size`.

    A size may be computed from other columns. `factor` scales both sides instead, rounding down.
    `longest` is the most that the longer side may become, or by itself what it becomes.

    The result is identical to that of MindSpore's Resize on an array or, with ``like="pillow"``, to
    that of Pillow's resize. "mindspore-1.0" rounds the longer side to the nearest pixel, and
    "transformers" is Pillow with that library's rounding for `longest`. The methods "area" and
    "cubic" need either the opencv extra or Pillow, and "lanczos" needs Pillow.

    Example: ``image |= decode | resize(256)``
    """
    shape = picture_shape(chain.column)
    sizes = Sizes([] if size is None else size if isinstance(size, list) else [size])
    _check_resize(sizes, factor, longest)
    if 0 in shape:
        raise StepError(f"cannot resize {chain.column.layout}, which is empty")

    def sides(old: Sequence[int], rows: Batch | None = None) -> Sides:
        given: list[Any] = sizes.known if rows is None else sizes.of(rows)
        return new_sides(old, given, factor, longest, like)

    known = not sizes.reads and (len(sizes.known) == 2 or VARIES not in shape[:2])
    library: Like = "pillow" if like in ("pillow", "transformers") else "mindspore"
    return chain.then(
        Resize(resampler(chain.column, method, library), sides),
        shape=(*(sides(shape[:2]) if known else (VARIES, VARIES)), *shape[2:]),
        reads=sizes.reads,
        classes=chain.column.classes if method == "nearest" else None,
    )


def _check_resize(sizes: Sizes, factor: float | None, longest: int | None) -> None:
    if sizes.known:
        given = [1 if size is None else size for size in sizes.known]
        pair(given[0] if len(given) == 1 else given)
    if (factor is None) == (not sizes.known and longest is None):
        hint = "Write resize(256), resize([224, 224]), resize(factor=0.5) or resize(longest=512)"
        raise StepError("resize needs either a size or a factor", hint=hint)
    if factor is not None and not 0 < factor < math.inf:
        raise StepError(f"{factor} is not a factor", hint="Give a positive number")
    if longest is not None and (longest < 1 or len(sizes.known) == 2):
        hint = "Give a positive number, with one size for the shorter side or with none"
        raise StepError(f"the longer side cannot be limited to {longest} here", hint=hint)


@value_step
def to_tensor(chain: Chain) -> Chain:
    """Scale pixels from 0-255 to float32 from 0 to 1, and move the channels first (CHW).

    A picture without a channel axis gets one of length 1. The result equals that of MindSpore's
    ToTensor on an array, which multiplies by float32(1/255). On a Pillow picture it divides, as
    torchvision's does, which is ``cast("float32") | div(255) | chw``.

    Example: ``image |= decode | to_tensor``
    """
    shape = picture_shape(chain.column)
    if len(shape) == 2:
        return rescale(chain.then(lambda values, _: values[:, None], shape=(1, *shape)), 1 / 255)
    return rescale(chw(chain), 1 / 255)


def _decode_raw(chain: Chain, dtype: str | None, channels: int | None) -> Chain:
    """Decode stored values. The dtype and channels default to those of the first picture."""
    if dtype is not None and dtype not in NUMERIC_DTYPES:
        hint = f"Use one of {', '.join(NUMERIC_DTYPES)}"
        raise StepError(f"{dtype!r} is not a numeric dtype", hint=hint)
    if channels is not None and channels < 1 and channels != VARIES:
        hint = "Give a positive number, or -1 to allow any"
        raise StepError(f"a picture cannot have {channels} channels", hint=hint)
    if dtype is None or channels is None:
        first = _first_picture(chain)
        dtype, channels = dtype or first.dtype.name, channels or first.shape[2]

    def apply(values: Array, _: object) -> Array:
        samples = np.atleast_3d(pictures.decode_raw(bytes(values[0]), notify))
        if channels not in (VARIES, samples.shape[2]):
            raise StepValueError(
                f"the picture's number of channels is {samples.shape[2]}, "
                f"but the column's is {channels}",
                hint='Allow any number with decode("raw", channels=-1)',
                or_skip=True,
            )
        samples = _exactly_as(samples, dtype)
        return samples[None, ..., 0] if channels == 1 else samples[None]

    shape = (VARIES, VARIES) if channels == 1 else (VARIES, VARIES, channels)
    return chain.then(apply, dtype=dtype, shape=shape, by_row=True)


def _first_picture(chain: Chain) -> Array:
    """Return the first row's picture as HWC, or an empty one if there are no rows."""
    row = chain.context.first_row()
    if not len(row):
        return np.zeros((0, 0, 1), np.uint8)
    data = chain.run(row)[0]
    if data is None:
        raise StepError(
            "the first row has no picture from which to take the dtype and channels",
            hint='Give both, as in decode("raw", dtype="uint8", channels=1)',
        )
    with located(chain.source.place):
        return np.atleast_3d(pictures.decode_raw(bytes(data)))


def _exactly_as(samples: Array, dtype: str) -> Array:
    if samples.dtype == dtype:
        return samples
    converted = samples.astype(dtype)
    # Converting back alone would miss a wrap-around, which changes the sign.
    same_signs = np.array_equal(converted < 0, samples < 0)
    if same_signs and np.array_equal(converted.astype(samples.dtype), samples, equal_nan=True):
        return converted
    wider = np.promote_types(samples.dtype, dtype)
    raise StepValueError(
        f"the picture has {samples.dtype} values that the column's {dtype} cannot hold",
        hint=f'Use decode("raw", dtype="{wider}")',
    )
