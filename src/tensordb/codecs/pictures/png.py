"""PNG: every bit depth exactly, whatever its metadata."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.codecs.pictures.base import Picture, check_size, image_of, open_image
from tensordb.core.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_SIGNATURE_BYTES = 8
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT")


class Png(Picture):
    plugin = "Png"

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        name, width, height, self._bits, self._colour = struct.unpack_from(">4sIIBB", data, 12)
        if name != b"IHDR":
            raise ValueError("it has no header")
        self.size = height, width
        self.is_deep, self.has_palette = self._bits == 16, self._colour == _PALETTE

    @cached_property
    def image(self) -> Any:
        return open_image(self.plugin, self._stripped)

    def has_more_frames(self) -> bool:
        """An APNG's still picture is a frame too, unless it is the first of the animation."""
        frames = 0
        for name, chunk in self._chunks():
            if name == b"acTL":
                frames += int.from_bytes(chunk[8:12], "big")
            elif name == b"fcTL":
                frames -= 1
            elif name == b"IDAT":
                break
        return frames > 0

    def rendered(self) -> Image:
        # Pillow keeps the high byte of 16-bit colour itself, but would saturate 16-bit grey.
        if self.is_deep and self._colour == _GREY:
            return image_of(self.samples() >> 8)
        return self.loaded()

    def samples(self) -> Array:
        if self.is_deep and self._colour != _GREY:
            return self._deep_colour()
        values = super().samples()
        if self.is_deep:
            return values.astype(np.uint16)
        if self._colour == _GREY and self._bits in (2, 4):
            values = values >> (8 - self._bits)  # Pillow stretched them to 0..255.
        return values

    def _deep_colour(self) -> Array:
        """Pillow has no 16-bit colour, but can be told which bytes of a pixel to keep."""
        check_size(*self.size, {_GREY_ALPHA: 2, _RGB: 3, _RGBA: 4}[self._colour])
        if self._colour == _GREY_ALPHA:
            return self._unpacked_as("RGBA").view(">u2").astype(np.uint16)
        mode = self.image.mode
        high, low = self._unpacked_as(f"{mode};16B"), self._unpacked_as(f"{mode};16L")
        values: Array = high.astype(np.uint16) << 8 | low
        return values

    def _unpacked_as(self, raw_mode: str) -> Array:
        image = open_image(self.plugin, self._stripped)
        [tile] = image.tile
        # A tile is a plain tuple or a named one, by the version of Pillow.
        image.tile = [tuple.__new__(type(tile), (*tile[:3], raw_mode))]
        image.load()
        return np.asarray(image)

    @cached_property
    def _stripped(self) -> bytes:
        """The file with only the chunks that decide its pixels, each checked against its CRC.

        Pillow refuses large colour profiles and texts, and does not check the CRC of pixel data.
        """
        kept = [memoryview(self.data)[:_SIGNATURE_BYTES]]
        for name, chunk in self._chunks():
            if name in _PIXEL_CHUNKS:
                complete = len(chunk) == 12 + int.from_bytes(chunk[:4], "big")
                if complete and zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:], "big"):
                    raise ValueError(f"the checksum of its {name.decode()} chunk is wrong")
                kept.append(chunk)
        return b"".join(kept)

    def _chunks(self) -> Iterator[tuple[bytes, memoryview]]:
        """Each chunk's name, and all its bytes: length, name, content and CRC."""
        start, view = _SIGNATURE_BYTES, memoryview(self.data)
        while start + 8 <= len(view):
            length, name = struct.unpack_from(">I4s", view, start)
            if name == b"IEND" or not name.isalpha():
                return
            yield name, view[start : start + length + 12]
            start += length + 12
