"""What the readers of all picture formats share, and the two that need little more than Pillow."""

from __future__ import annotations

import importlib
import io
import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError

if TYPE_CHECKING:
    from PIL.Image import Image


class Picture:
    """The first frame of a picture file, as Pillow reads it.

    Subclasses take over where Pillow changes the stored values or refuses a valid file. They may
    raise any exception for damage.
    """

    plugin: str
    is_deep = False
    """Whether values have more than 8 bits."""
    has_palette = False
    has_extra_bands = False
    """Whether there are channels besides colour and alpha."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def image(self) -> Any:
        return open_image(self.plugin, self.data)

    @cached_property
    def size(self) -> tuple[int, int]:
        """Height and width. A subclass that reads the header itself assigns this."""
        return self.image.height, self.image.width

    def has_more_frames(self) -> bool:
        return False

    def loaded(self) -> Image:
        image: Image = self.image
        check_size(*self.size, len(image.getbands()))
        image.load()
        return image

    def rendered(self) -> Image:
        """The picture with 8 bits a value, in any mode that Pillow converts to RGB."""
        return self.loaded()

    def samples(self) -> Array:
        """The stored values, as HW or HWC."""
        return array_of(self.loaded())


class Gif(Picture):
    plugin = "Gif"
    has_palette = True

    def has_more_frames(self) -> bool:
        try:
            return bool(open_image(self.plugin, self.data).is_animated)
        except Exception:  # Damage after the first frame does not spoil it.
            return True

    def samples(self) -> Array:
        if self.image.mode not in ("P", "L"):
            raise unsupported("reading indices with this LOADING_STRATEGY of Pillow is")
        return super().samples()


class WebP(Picture):
    plugin = "WebP"

    def has_more_frames(self) -> bool:
        return bool(getattr(self.image, "is_animated", False))


def open_image(plugin: str, data: bytes) -> Any:
    """Unlike Image.open, this loads one plugin only and leaves the size limit to us."""
    module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
    return getattr(module, f"{plugin}ImageFile")(io.BytesIO(data))


def array_of(image: Image) -> Array:
    """Pillow's values, with 0 and 1 for a picture of one bit."""
    values = np.asarray(image)
    return values.view(np.uint8).clip(max=1) if image.mode == "1" else values


def image_of(pixels: Array) -> Image:
    """An image from HW or HWC values of at most 8 bits."""
    from PIL.Image import fromarray

    pixels = pixels.astype(np.uint8, copy=False)
    return fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def with_palette(indices: Array, colours: Array) -> Image:
    image = image_of(indices)
    image.putpalette(colours.astype(np.uint8).tobytes())
    return image


def from_cmyk(inks: Array) -> Image:
    """Rounded down, as by MindSpore. Pillow rounds to the nearest."""
    light = 255 - inks.astype(np.uint16)
    return image_of(light[..., :3] * light[..., 3:] // 255)


def check_size(*shape: int) -> None:
    if min(shape) < 1:
        raise ValueError("it has no pixels")
    limits.ELEMENTS.check(math.prod(shape))


def unpack_bits(rows: Array, count: int, bits: int) -> Array:
    """The first `count` values of 1 to 16 bits in each row of bytes, high bits first."""
    if bits == 8:
        return rows[:, :count]
    digits = np.unpackbits(rows, axis=1, count=count * bits).reshape(len(rows), count, bits)
    values = np.zeros((len(rows), count), np.uint8 if bits < 8 else np.uint16)
    for position in range(bits):
        values <<= 1
        values |= digits[..., position]
    return values


def unsupported(subject: str, hint: str = "Convert it to PNG with another tool") -> RecordError:
    """The error for a valid picture that cannot be read. `subject` ends in "is" or "are"."""
    return RecordError(f"{subject} not supported", hint=hint, kind="unsupported", or_skip=True)
