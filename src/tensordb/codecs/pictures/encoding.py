"""Arrays to picture files, through Pillow."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

from tensordb.codecs.pictures.kinds import EXTENSIONS
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError, UsageError


class _Writer(NamedTuple):
    format: str
    channels: tuple[int, ...]
    """The numbers of uint8 channels that it stores and gives back."""
    grey_dtypes: tuple[str, ...]
    """The other dtypes that it stores exactly, in one channel."""
    options: dict[str, Any]


# GIF and PBM would change the colours.
_WRITERS = {
    "png": _Writer("PNG", (1, 2, 3, 4), ("uint16",), {"compress_level": 3}),
    "jpg": _Writer("JPEG", (1, 3), (), {"quality": 95}),
    "bmp": _Writer("BMP", (1, 3), (), {}),
    "webp": _Writer("WEBP", (1, 3, 4), (), {"lossless": True, "exact": True}),
    "tif": _Writer("TIFF", (1, 2, 3, 4), ("uint16", "int32", "float32"), {}),
    "pgm": _Writer("PPM", (1,), (), {}),
    "ppm": _Writer("PPM", (1, 3), (), {}),
}
WRITABLE = tuple(_WRITERS)


def encode(array: Array, format: str) -> bytes:
    """An HW or HWC array as a file's bytes. Only JPEG, at quality 95, loses anything."""
    from PIL import Image

    kind = EXTENSIONS.get(format.lower().lstrip("."))
    if kind is None or kind not in _WRITERS:
        hint = f"Use one of {', '.join(WRITABLE)}"
        raise UsageError(f"cannot write pictures as {format!r}", hint=hint)
    writer = _WRITERS[kind]
    channels = 1 if array.ndim == 2 else array.shape[2] if array.ndim == 3 else 0
    if array.dtype != "uint8" and not (channels == 1 and array.dtype.name in writer.grey_dtypes):
        raise _wrong_dtype(array, kind, channels)
    cause = f"an array of shape {list(array.shape)} cannot be a {kind} picture"
    if not array.size or channels not in writer.channels:
        hint = f"Give it the shape HW, or HWC with C one of {list(writer.channels)}"
        raise RecordError(cause, hint=hint, kind="unsupported")
    image = Image.fromarray(array.reshape(array.shape[:2]) if channels == 1 else array)
    file = io.BytesIO()
    try:
        image.save(file, writer.format, **writer.options)
    except (OSError, ValueError) as error:
        cause = f"{cause} ({error})"
        raise RecordError(cause, hint="Write it as png", kind="unsupported") from None
    return file.getvalue()


def _wrong_dtype(array: Array, kind: str, channels: int) -> RecordError:
    hint = 'Bring it to 0..255, then add round | clip(0, 255) | cast("uint8")'
    exact = [name for name, writer in _WRITERS.items() if array.dtype.name in writer.grey_dtypes]
    if exact and channels == 1:
        hint += f', or keep its values with encode("{exact[0]}")'
    return RecordError(f"a picture is uint8, not {array.dtype}", hint=hint, kind="unsupported")
