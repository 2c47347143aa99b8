"""TIFF: its pages, its orientation, and how its values become 8-bit colours."""

from __future__ import annotations

import re
import struct
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.codecs.pictures.base import (
    Picture,
    check_size,
    from_cmyk,
    image_of,
    unsupported,
    with_palette,
)
from tensordb.codecs.pictures.tiff_samples import (
    LOSSLESS,
    UNCOMPRESSED,
    open_tiff,
    read_samples,
    sample_dtype,
)
from tensordb.codecs.pictures.tiff_tags import Tag, directories
from tensordb.core.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_OTHER_MODES = {_YCBCR: "YCbCr", _LAB: "LAB"}
_COLOUR_CHANNELS = {
    **dict.fromkeys((_MIN_IS_WHITE, _MIN_IS_BLACK, _PALETTE), 1),
    **dict.fromkeys((_RGB, _YCBCR, _LAB), 3),
    _CMYK: 4,
}
_FAX_OR_JPEG = (2, 3, 4, 6, 7, 32771, 32809)
_TURNED = (5, 6, 7, 8)
_PREVIEW_OR_MASK = 0b101
_USE_RAW = 'Use decode("raw") for the stored values'
_IMAGEJ_STACK = re.compile(rb"ImageJ=.*\nimages=(?!1\n)")


class Tiff(Picture):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._tags = tags = next(directories(data))
        self._stored_size = tags.value(Tag.HEIGHT), tags.value(Tag.WIDTH)
        self._bits, self._channels = tags.value(Tag.BITS, 1), tags.value(Tag.CHANNELS, 1)
        self._colour = tags.value(Tag.PHOTOMETRIC)
        self._compression = tags.value(Tag.COMPRESSION, UNCOMPRESSED)
        self._orientation = tags.value(Tag.ORIENTATION)
        self.size = self._stored_size[::-1] if self._orientation in _TURNED else self._stored_size
        self.is_deep, self.has_palette = self._bits > 8, self._colour == _PALETTE
        extra = self._channels - _COLOUR_CHANNELS.get(self._colour, self._channels)
        self.has_extra_bands = extra > 1 or tags.values(Tag.EXTRA_SAMPLES) == (0,)

    @cached_property
    def image(self) -> Any:
        if self._compression not in (*LOSSLESS, *_FAX_OR_JPEG):
            raise unsupported(f"a TIFF with compression {self._compression} is")
        try:
            return open_tiff(self.data, self._stored_size)
        except SyntaxError:
            # Our reader got through the same tags, so this is a layout that Pillow lacks.
            raise unsupported("a TIFF with this compression and layout is") from None

    def has_more_frames(self) -> bool:
        later = islice(directories(self.data), 1, None)
        try:
            paged = any(not tags.value(Tag.SUBFILE_TYPE) & _PREVIEW_OR_MASK for tags in later)
            description = bytes(self._tags.values(Tag.DESCRIPTION))
        except (ValueError, KeyError, OverflowError, struct.error):
            return True  # Damage after the first page does not spoil it.
        # ImageJ writes a stack of over 4 GB with one directory, and counts the frames in words.
        stacked = _IMAGEJ_STACK.match(description) is not None
        return paged or stacked or self._tags.value(Tag.DEPTH) > 1

    def rendered(self) -> Image:
        dtype = sample_dtype(self._tags)
        if dtype not in (np.uint8, np.uint16):
            raise unsupported(f"converting a picture of {dtype} values to uint8 is", _USE_RAW)
        # Only libtiff, to which Pillow passes compressed files, can expand subsampled colour.
        by_libtiff = self._colour == _YCBCR and self._compression != UNCOMPRESSED
        if by_libtiff or self._compression not in LOSSLESS:
            return self.loaded()
        channels = _COLOUR_CHANNELS.get(self._colour)
        if channels is None or (self.is_deep and self._colour in (_PALETTE, _LAB)):
            raise unsupported("converting this kind of TIFF to RGB is", _USE_RAW)
        if channels > self._channels:
            raise ValueError("it has too few channels")
        return self._coloured(self.samples()[..., :channels])

    def _coloured(self, values: Array) -> Image:
        from PIL.Image import frombytes

        if self._colour == _PALETTE:
            colours = np.array(self._tags.values(Tag.COLOUR_MAP)).reshape(3, -1).T
            # Some writers store 8 bits a colour where there should be 16.
            return with_palette(values, colours >> 8 if colours.max() > 255 else colours)
        if self.is_deep and self._colour != _RGB:  # MindSpore rounds only RGB.
            values = values >> (self._bits - 8)
        elif self._bits != 8:
            white = 2**self._bits - 1
            values = (values.astype(np.uint32) * 255 + white // 2) // white
        if self._colour == _CMYK:
            return from_cmyk(values)
        if self._colour in _OTHER_MODES:
            content = values.astype(np.uint8).tobytes()
            return frombytes(_OTHER_MODES[self._colour], self.size[::-1], content)
        return image_of(255 - values if self._colour == _MIN_IS_WHITE else values)

    def samples(self) -> Array:
        if self._compression not in LOSSLESS:
            check_size(*self.size, self._channels)
            values = super().samples()
            if self._colour == _MIN_IS_WHITE:  # Pillow inverted them.
                values = 2**self._bits - 1 - values
            return values
        if self._colour == _YCBCR and self._tags.values(Tag.SUBSAMPLING) != (1, 1):
            raise unsupported("reading the values of a TIFF with subsampled colour is")
        return _upright(read_samples(self._tags), self._orientation)


def _upright(values: Array, orientation: int) -> Array:
    """Apply the orientation tag, as Pillow and MindSpore do for TIFF."""
    if orientation in _TURNED:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
