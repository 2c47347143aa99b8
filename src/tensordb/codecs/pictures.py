"""Encoded pictures to arrays and back, through Pillow.

Decoding gives what MindSpore's ``Decode`` gives: EXIF orientation is ignored, alpha is dropped
rather than blended, and 16-bit samples keep their high byte.
"""

from __future__ import annotations

import importlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, Buffer
from tensordb.core.errors import LimitError, RecordError, TensorDBError, UsageError

if TYPE_CHECKING:
    from PIL.Image import Image

MODES = ("rgb", "bgr", "gray")

EXTENSIONS = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif"), "jpg"),
    **dict.fromkeys(("tif", "tiff"), "tif"),
    **{name: name for name in ("png", "bmp", "gif", "webp", "pbm", "pgm", "ppm")},
    "pnm": "ppm",
}
"""Each extension that pictures have, with the one that `sniff` gives for that kind."""

_SIGNATURES = re.compile(
    rb"""(?P<jpg> \xff\xd8\xff )
       | (?P<png> \x89PNG\r\n\x1a\n )
       | (?P<bmp> BM .{12} [\x0c\x28\x34\x38\x40\x6c\x7c] \0\0\0 )
       | (?P<gif> GIF8[79]a )
       | (?P<webp> RIFF .{4} WEBP )
       | (?P<tif> II[*+]\0 | MM\0[*+] )
       | (?P<pbm> P[14] \s+ (?: \# | \d+\s+\d+\s ) )
       | (?P<pgm> P[25] \s+ (?: \# | \d+\s+\d+\s ) )
       | (?P<ppm> P[36] \s+ (?: \# | \d+\s+\d+\s ) )""",
    re.VERBOSE | re.DOTALL,
)
_PLUGINS = {
    "jpg": "Jpeg",
    "png": "Png",
    "bmp": "Bmp",
    "gif": "Gif",
    "webp": "WebP",
    "tif": "Tiff",
    **dict.fromkeys(("pbm", "pgm", "ppm"), "Ppm"),
}
_SAVING: dict[str, dict[str, Any]] = {
    "jpg": {"quality": 95},
    "png": {"compress_level": 3},
    "webp": {"lossless": True, "exact": True},
}
# The channels that each kind stores and gives back. GIF and PBM would change the colours.
_CHANNELS = {
    "png": (1, 2, 3, 4),
    "jpg": (1, 3),
    "bmp": (1, 3),
    "webp": (1, 3, 4),
    "tif": (1, 2, 3, 4),
    "pgm": (1,),
    "ppm": (1, 3),
}
WRITABLE = tuple(_CHANNELS)


def sniff(data: Buffer) -> str | None:
    """The usual extension, without its dot, of the picture that `data` begins; else None."""
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


def dimensions(data: Buffer) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with _opened(data) as image:
        return image.height, image.width


def decode(data: Buffer, mode: str = "rgb") -> Array:
    """A read-only uint8 array: HWC for ``rgb`` and ``bgr``, HW for ``gray``."""
    if mode not in MODES:
        raise UsageError(f"there is no mode {mode!r}", cure=f"Use one of {', '.join(MODES)}")
    wanted, packing, channels = ("L", "L", ()) if mode == "gray" else ("RGB", mode.upper(), (3,))
    with _opened(data) as image:
        limits.ELEMENTS.check(image.height * image.width * 3)
        image.load()
        image = _eight_bits(image)
        if image.mode != wanted:
            image.info.pop("transparency", None)
            image = image.convert(wanted)
        pixels = np.frombuffer(image.tobytes("raw", packing), dtype=np.uint8)
        return pixels.reshape(image.height, image.width, *channels)


def encode(array: Array, format: str) -> bytes:
    """A uint8 HW or HWC array as a file's bytes. Only JPEG, at quality 95, loses anything."""
    from PIL import Image

    kind = EXTENSIONS.get(format.lower().lstrip("."))
    if kind is None or kind not in _CHANNELS:
        raise UsageError(
            f"cannot write pictures as {format!r}", cure=f"Use one of {', '.join(WRITABLE)}"
        )
    if array.dtype != np.uint8:
        raise RecordError(
            f"a picture is uint8, not {array.dtype}",
            cure='Bring it to 0..255, then add round | clip(0, 255) | cast("uint8")',
        )
    channels = 1 if array.ndim == 2 else array.shape[2] if array.ndim == 3 else 0
    if not array.size or channels not in _CHANNELS[kind]:
        raise RecordError(
            f"an array of shape {list(array.shape)} cannot be a {kind} picture",
            cure=f"Give it the shape HW, or HWC with C one of {list(_CHANNELS[kind])}",
        )
    image = Image.fromarray(array.reshape(array.shape[:2]) if channels == 1 else array)
    file = io.BytesIO()
    try:
        image.save(file, _PLUGINS[kind].upper(), **_SAVING.get(kind, {}))
    except (OSError, ValueError) as error:
        raise RecordError(
            f"an array of shape {list(array.shape)} cannot be a {kind} picture ({error})",
            cure="Write it as png",
        ) from None
    return file.getvalue()


@contextmanager
def _opened(data: Buffer) -> Iterator[Image]:
    """The picture with its header read. Whatever goes wrong in the block is a `RecordError`."""
    kind = sniff(data)
    if kind is None:
        raise RecordError(
            f"it is not a picture: it begins {bytes(data[:12])!r}" if len(data) else "it is empty",
            cure="Replace it",
            or_skip=True,
        )
    # Unlike Image.open, this loads one plugin only and leaves the size limit to us.
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    try:
        yield getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(io.BytesIO(data))
    except LimitError as error:
        raise RecordError(
            f"the picture is too large: {error.cause}", cure=error.cure, kind=error.kind
        ) from None
    except TensorDBError:
        raise
    except Exception as error:  # Pillow's parsers let a dozen kinds of exception through.
        raise RecordError(
            f"the {kind} picture is damaged or truncated ({error})",
            cure="Replace it",
            or_skip=True,
        ) from None


def _eight_bits(image: Image) -> Image:
    """Pillow narrows 16-bit colour to the high byte itself, but would saturate 16-bit grey."""
    if not image.mode.startswith(("I", "F")):
        return image
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise RecordError(
            "the picture has float, signed or 32-bit samples, which uint8 cannot hold",
            cure="Save it as .npy, or read it in a plugin step",
        )
    from PIL.Image import fromarray

    return fromarray((np.asarray(image) >> 8).astype(np.uint8))
