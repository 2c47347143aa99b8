"""BMP. Pillow knows only some bit masks, and loses the indices of a grey palette."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np

from tensordb.codecs.pictures.base import (
    Picture,
    check_size,
    image_of,
    open_image,
    unpack_bits,
    unsupported,
    with_palette,
)
from tensordb.core.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_FILE_HEADER_BYTES, _CORE_HEADER_BYTES, _OS2_HEADER_BYTES = 14, 12, 64
_MASKS_START = 54
_PLAIN, _RLE8, _RLE4, _BIT_FIELDS, _JPEG, _PNG, _ALPHA_BIT_FIELDS = range(7)
_USUAL_MASKS = {16: (0x7C00, 0x3E0, 0x1F), 32: (0xFF0000, 0xFF00, 0xFF)}


class Bmp(Picture):
    plugin = "Bmp"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._start, self._header_bytes = struct.unpack_from("<II", data, 10)
        if self._header_bytes == _CORE_HEADER_BYTES:
            fields = (*struct.unpack_from("<HH2xH", data, 18), _PLAIN, 0)
        else:
            fields = struct.unpack_from("<ii2xHI12xI", data, 18)
        width, self._signed_height, self._bits, self._compression, colours = fields
        self.size = abs(self._signed_height), width
        self.has_palette = 0 < self._bits <= 8
        self._colours = colours or 1 << self._bits
        self._palette_start: int = _FILE_HEADER_BYTES + self._header_bytes
        self._entry_bytes = 3 if self._header_bytes == _CORE_HEADER_BYTES else 4
        self._masks = self._read_masks()
        self.is_deep = any(mask.bit_count() > 8 for mask in self._masks)

    def rendered(self) -> Image:
        self._require_supported()
        if self._bits == 24:
            return self.loaded()
        values = self.samples()
        if self.has_palette:
            return with_palette(values, self._palette())
        # As in MindSpore, a value is shifted to 8 bits and not stretched: 5 bits end at 248.
        widths = np.array([mask.bit_count() for mask in self._masks[:3]])
        up, down = (8 - widths).clip(0), (widths - 8).clip(0)
        return image_of(values[..., :3] << up.astype(np.uint8) >> down.astype(np.uint8))

    def samples(self) -> Array:
        self._require_supported()
        if self._bits == 24:
            return super().samples()
        check_size(*self.size, len(self._masks) or 1)
        if self._compression in (_RLE8, _RLE4):
            return self._run_length_indices()
        height, width = self.size
        stride = (width * self._bits + 31) // 32 * 4
        start = self._start
        if self.has_palette and start in (0, self._palette_start):  # Some writers forget it.
            start = self._palette_start + self._colours * self._entry_bytes
        content = self.data[start : start + height * stride]
        if len(content) < (height - 1) * stride + (width * self._bits + 7) // 8:
            raise ValueError("its pixels end early")
        rows = np.frombuffer(content.ljust(height * stride), np.uint8).reshape(height, stride)
        if self._signed_height > 0:
            rows = rows[::-1]
        if self.has_palette:
            return unpack_bits(rows, width, self._bits)
        pixels = rows.view(f"<u{self._bits // 8}")[:, :width]
        dtype = np.min_scalar_type(max(mask // _lowest_bit(mask) for mask in self._masks))
        fields = [((pixels & mask) // _lowest_bit(mask)).astype(dtype) for mask in self._masks]
        return np.stack(fields, axis=2)

    def _run_length_indices(self) -> Array:
        """Pillow keeps them only if the palette has a colour, so it is given one."""
        start = self._palette_start
        coloured = self.data[:start] + b"\1\2\3" + self.data[start + 3 :]
        return np.asarray(open_image(self.plugin, coloured))

    def _read_masks(self) -> tuple[int, ...]:
        """The bits of red, green, blue and perhaps alpha in a pixel of 16 or 32 bits."""
        if self._bits not in _USUAL_MASKS:
            return ()
        if self._compression not in (_BIT_FIELDS, _ALPHA_BIT_FIELDS):
            return _USUAL_MASKS[self._bits]
        with_alpha = self._header_bytes >= 56 or self._compression == _ALPHA_BIT_FIELDS
        masks = struct.unpack_from("<4I" if with_alpha else "<3I", self.data, _MASKS_START)
        if not any(masks):
            return _USUAL_MASKS[self._bits]
        return masks if masks[-1] else masks[:3]

    def _require_supported(self) -> None:
        os2_compression = self._header_bytes == _OS2_HEADER_BYTES and self._compression > _RLE4
        if self._compression in (_JPEG, _PNG) or os2_compression:
            raise unsupported("a BMP with this compression is")
        if self._bits == 64 or not all(self._masks):
            raise unsupported("a BMP with this layout of bits is")
        if self._bits not in (1, 2, 4, 8, 16, 24, 32) or self._compression > _ALPHA_BIT_FIELDS:
            raise ValueError("its header is invalid")

    def _palette(self) -> Array:
        """RGB for each of 256 indices. Those that the file does not define are black."""
        stored = self.data[self._palette_start :][: min(self._colours, 256) * self._entry_bytes]
        entries = np.frombuffer(stored.ljust(256 * self._entry_bytes, b"\0"), np.uint8)
        return entries.reshape(256, self._entry_bytes)[:, 2::-1]


def _lowest_bit(mask: int) -> int:
    return mask & -mask
