"""JPEG: CMYK as MindSpore converts it, and files that lack only their end marker."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tensordb.codecs.pictures.base import Picture, from_cmyk, open_image, unsupported

if TYPE_CHECKING:
    from PIL.Image import Image

_MARKER = re.compile(rb"\xff([^\0\x01\xd0-\xd8\xff])")
_END, _SCAN = 0xD9, 0xDA
_END_MARKER = b"\xff\xd9"
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_LS = 0xF7
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE = 0xC2
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
# Arbitrary coded data that begins with different codes, longer than any group of blocks can be.
_FILLERS = [bytes([first, 0x6D, 0x93, 0x2E]) * 1024 for first in (0x25, 0x5A, 0xB5, 0xD3)]


class Jpeg(Picture):
    plugin = "Jpeg"

    @cached_property
    def size(self) -> tuple[int, int]:
        try:
            return super().size
        except (SyntaxError, OSError):
            self._require_supported()
            raise

    def loaded(self) -> Image:
        try:
            return super().loaded()
        except (SyntaxError, OSError):
            self._require_supported()
            image = self._load_without_end_marker()
            if image is None:
                raise
            return image

    def rendered(self) -> Image:
        image = self.loaded()
        return from_cmyk(np.asarray(image)) if image.mode == "CMYK" else image

    def _require_supported(self) -> None:
        for marker, content in self._segments():
            if marker in _FRAMES or marker == _JPEG_LS:
                if len(content) < 6 or len(content) != 6 + 3 * content[5]:
                    return
                if marker not in _HUFFMAN_FRAMES:
                    raise unsupported("this lossless, hierarchical or arithmetic-coded JPEG is")
                if content[0] == 12:
                    raise unsupported("12-bit JPEG is")
                if content[5] not in (1, 3, 4):
                    raise unsupported(f"JPEG with {content[5]} channels is")
                return

    def _load_without_end_marker(self) -> Image | None:
        """The picture, if all of its coded data is there.

        Given an end marker, libjpeg makes up whatever is missing. So the file is decoded with
        several endings, which agree only if none was needed.
        """
        data = self.data.removesuffix(b"\xff")
        # An interrupted download can leave zeros, which would decode as data.
        if data.endswith(bytes(8)) or not self._lacks_only_end_marker():
            return None
        # Where the decoder expects a restart marker, it takes data only after the right one.
        restarts = len(_RESTART.findall(data, data.rfind(b"\xff\xda")))
        restart = bytes([0xFF, 0xD0 + restarts % 8])
        image = open_image(self.plugin, data + _END_MARKER)
        endings = (filler + restart + filler + _END_MARKER for filler in _FILLERS)
        try:
            pixels = image.tobytes()
            agree = all(open_image(self.plugin, data + end).tobytes() == pixels for end in endings)
        except OSError:
            return None
        return image if agree else None

    def _lacks_only_end_marker(self) -> bool:
        """Whether every coefficient of every channel has begun its last scan."""
        missing: set[tuple[int, int]] = set()
        progressive = scanned = False
        for marker, content in self._segments():
            if marker == _END:
                return False
            if marker in _HUFFMAN_FRAMES:
                progressive = marker == _PROGRESSIVE
                missing = {(channel, n) for channel in content[6::3] for n in range(64)}
            elif marker == _SCAN and len(content) >= 6:
                first, last, low_bits = content[-3:] if progressive else (0, 63, 0)
                if low_bits & 0xF == 0:
                    channels, scanned = content[1:-3:2], True
                    missing -= {(c, n) for c in channels for n in range(first, last + 1)}
        return scanned and not missing

    def _segments(self) -> Iterator[tuple[int, bytes]]:
        """Each marker with its content. Coded data and restart markers are skipped."""
        position = 0
        while found := _MARKER.search(self.data, position):
            start = found.end()
            position = start + int.from_bytes(self.data[start : start + 2], "big")
            yield found[1][0], self.data[start + 2 : position]
