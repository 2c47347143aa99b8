"""OpenCV as an accelerator: optional, single-threaded, and used only where it changes no bit."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from tensordb.codecs import pictures
from tensordb.core import limits
from tensordb.core.arrays import Array
from tensordb.core.errors import notify

# A baseline frame of 8 bits and three components, sampled as 4:4:4, 4:2:2 or 4:2:0.
_PLAIN_FRAME = re.compile(rb"\xff\xc0\0\x11\x08.{4}\x03\x01[\x11\x21\x22].\x02\x11.\x03\x11", re.S)
_TABLES_AND_NOTES = frozenset([0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)])
_SCAN_OF_THREE = b"\xff\xda\0\x0c\x03"
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7]")
_END_OF_PICTURE = b"\xff\xd9"


@cache
def installed() -> Any:
    """Return the cv2 module, or None if it is not installed."""
    try:
        return importlib.import_module("cv2")
    except ImportError:
        return None


@contextmanager
def single_threaded(cv2: Any) -> Iterator[None]:
    """Turn off threads, which do not survive a fork."""
    if (threads := cv2.getNumThreads()) > 1:
        cv2.setNumThreads(0)
    try:
        yield
    finally:
        if threads > 1:
            cv2.setNumThreads(threads)


@contextmanager
def reproducible(cv2: Any) -> Iterator[None]:
    """Turn off threads, and IPP, which rounds differently from MindSpore's build."""
    ipp = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        with single_threaded(cv2):
            yield
    finally:
        cv2.ipp.setUseIPP(ipp)


def probe_picture(channels: int) -> Array:
    """Return a noisy picture, on which OpenCV must match our result before it is used."""
    return (np.arange(38 * 54 * channels) ** 2 % 251).astype(np.uint8).reshape(38, 54, channels)


def decode(data: bytes, mode: str, background: int | None = None) -> Array:
    """Decode as `pictures.decode` does, but faster for a complete baseline colour JPEG."""
    if mode != "gray" and _is_plain_jpeg(data) and (cv2 := jpeg_decoder()):
        small = math.prod(pictures.dimensions(data)) * 3 <= limits.ELEMENTS.value
        if small and (pixels := _decode(cv2, data, mode)) is not None:
            return pixels
    return pictures.decode(data, mode, notify, background)


@cache
def jpeg_decoder() -> Any:
    """Return cv2 if its libjpeg gives the same pixels as Pillow's, or else None."""
    cv2 = installed()
    if cv2 is None:
        return None
    data = pictures.encode(probe_picture(3), "jpg")
    pixels = _decode(cv2, data, "rgb")
    return cv2 if pixels is not None and np.array_equal(pixels, pictures.decode(data)) else None


def _is_plain_jpeg(data: bytes) -> bool:
    """Whether the JPEG has one frame, and one scan that runs to the end.

    Others go to Pillow, because OpenCV overlooks damage that Pillow reports.
    """
    if pictures.sniff(data) != "jpg" or not data.endswith(_END_OF_PICTURE):
        return False
    at, framed = 2, False
    while at + 4 < len(data) and data[at] == 0xFF:
        if not framed and _PLAIN_FRAME.match(data, at):
            framed = True
        elif data[at + 1] not in _TABLES_AND_NOTES:
            break
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    if not (framed and data.startswith(_SCAN_OF_THREE, at)):
        return False
    end = _MARKER.search(data, at + 2)
    return end is not None and end.end() == len(data)


def _decode(cv2: Any, data: bytes, mode: str) -> Array | None:
    """Decode with OpenCV, or return None if it fails, so that Pillow decides."""
    directly = mode == "rgb" and hasattr(cv2, "IMREAD_COLOR_RGB")
    flags = (cv2.IMREAD_COLOR_RGB if directly else cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None
    if pixels is not None and mode == "rgb" and not directly:
        with reproducible(cv2):
            cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)
    return pixels
