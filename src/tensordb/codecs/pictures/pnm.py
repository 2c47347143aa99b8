"""PBM, PGM and PPM. Pillow stretches their values to its own range."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from tensordb.codecs.pictures.base import Picture, check_size, image_of, unpack_bits
from tensordb.codecs.pictures.kinds import sniff
from tensordb.core.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_COMMENT = rb"#[^\r\n]*[\r\n]"
_NUMBER = re.compile(rb"(?:\s|%b)*(\d{1,10})(?:\s|%b)" % (_COMMENT, _COMMENT))


class Pnm(Picture):
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        magic, self._start = int(data[1:2]), 2
        self._is_text, self._is_bitmap = magic <= 3, magic in (1, 4)
        width, height = self._next_number(), self._next_number()
        self.size = height, width
        self._shape = (height, width, 3 if magic in (3, 6) else 1)
        self._white = 1 if self._is_bitmap else self._next_number()
        if not 0 < self._white < 1 << 16:
            raise ValueError(f"its largest value is {self._white}")
        self.is_deep = self._white > 255

    def has_more_frames(self) -> bool:
        rest = self.data[self._start + self._raster_bytes() :]
        return not self._is_text and sniff(rest.lstrip()) is not None

    def rendered(self) -> Image:
        values = self.samples()
        if self._is_bitmap:
            return image_of((1 - values) * 255)
        full = 65535 if self.is_deep else 255
        if self._white != full:
            levels = np.rint(np.arange(full + 1) / self._white * full).clip(max=full)
            values = levels.astype(values.dtype)[values]
        return image_of(values >> 8 if self.is_deep else values)

    def samples(self) -> Array:
        check_size(*self._shape)
        dtype = np.dtype(np.uint16 if self.is_deep else np.uint8)
        if self._is_text:
            return self._text_values().astype(dtype).reshape(self._shape)
        raster = np.frombuffer(self.data, np.uint8, self._raster_bytes(), self._start)
        if self._is_bitmap:
            return unpack_bits(raster.reshape(self._shape[0], -1), self._shape[1], 1)
        return raster.view(dtype.newbyteorder(">")).astype(dtype, copy=False).reshape(self._shape)

    def _text_values(self) -> Array:
        count = math.prod(self._shape)
        words = re.sub(_COMMENT, b" ", self.data[self._start :]).split()
        if self._is_bitmap:  # Its digits need no space between them.
            values = np.frombuffer(b"".join(words)[:count], np.uint8) - ord("0")
        else:
            values = np.array([int(word) for word in words[:count]], np.int64)
        if len(values) < count:
            raise ValueError("its values end early")
        if values.min() < 0 or values.max() > self._white:
            raise ValueError(f"it has values outside 0 to {self._white}")
        return values

    def _raster_bytes(self) -> int:
        height, width, channels = self._shape
        if self._is_bitmap:
            return height * -(-width // 8)
        return height * width * channels * (2 if self.is_deep else 1)

    def _next_number(self) -> int:
        found = _NUMBER.match(self.data, self._start)
        if not found:
            raise ValueError("its header is invalid")
        self._start = found.end()
        return int(found[1])
