"""Encoded pictures to arrays.

`decode` gives 8-bit pixels as MindSpore's ``Decode`` does, and `decode_raw` the stored values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tensordb.codecs.pictures.base import Gif, Picture, WebP, check_size, unsupported
from tensordb.codecs.pictures.bmp import Bmp
from tensordb.codecs.pictures.jpeg import Jpeg
from tensordb.codecs.pictures.kinds import other_format, sniff
from tensordb.codecs.pictures.png import Png
from tensordb.codecs.pictures.pnm import Pnm
from tensordb.codecs.pictures.tiff import Tiff
from tensordb.core.arrays import Array, Buffer
from tensordb.core.errors import LimitError, RecordError, TensorDBError, UsageError

MODES = ("rgb", "bgr", "gray")

Notify = Callable[[str], None]

_READERS: dict[str, type[Picture]] = {
    "jpg": Jpeg,
    "png": Png,
    "bmp": Bmp,
    "gif": Gif,
    "webp": WebP,
    "tif": Tiff,
    **dict.fromkeys(("pbm", "pgm", "ppm"), Pnm),
}
_FRAMES_NOTE = "some pictures have several frames or pages, and decode reads only the first"
_DEPTH_NOTE = (
    'decode reduces pictures with more than 8 bits a value to 8. Use decode("raw") for the stored '
    "values, as for a depth map"
)
_PALETTE_NOTE = (
    'decode("gray") gives the brightness of a palette\'s colours. Use decode("raw") for the stored '
    "indices, as for a segmentation mask"
)
_BANDS_NOTE = (
    'some pictures have extra bands, which decode leaves out. Use decode("raw") for all of them'
)


def dimensions(data: Buffer) -> tuple[int, int]:
    """Height and width, from the header alone."""
    with _opened(data) as picture:
        return picture.size


def decode(
    data: Buffer, mode: str = "rgb", notify: Notify | None = None, background: int | None = None
) -> Array:
    """A read-only uint8 array: HWC for ``rgb`` and ``bgr``, HW for ``gray``.

    `notify` is told about stored values that the result does not keep. Transparency is dropped,
    unless `background` gives a grey level to draw the picture over.
    """
    if mode not in MODES:
        raise UsageError(f"there is no mode {mode!r}", hint=f"Use one of {', '.join(MODES)}")
    wanted, packing, channels = ("L", "L", ()) if mode == "gray" else ("RGB", mode.upper(), (3,))
    with _opened(data) as picture:
        check_size(*picture.size, 3)
        image = picture.rendered()
        if background is not None and ("A" in image.mode or "transparency" in image.info):
            from PIL import Image

            paper = Image.new("RGBA", image.size, (background, background, background, 255))
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        if image.mode != wanted:
            image.info.pop("transparency", None)
            image = image.convert(wanted)
        flat = np.frombuffer(image.tobytes("raw", packing), dtype=np.uint8)
        pixels = flat.reshape(image.height, image.width, *channels)
        notes = _losses(picture, pixels) if notify else []
    if notify:
        for note in notes:
            notify(note)
    return pixels


def decode_raw(data: Buffer, notify: Notify | None = None) -> Array:
    """The stored values in their own dtype: HW if there is one channel, else HWC."""
    with _opened(data) as picture:
        samples = picture.samples()
        several_frames = picture.has_more_frames()
    if notify and several_frames:
        notify(_FRAMES_NOTE)
    return samples[..., 0] if samples.shape[2:] == (1,) else samples


def check(data: Buffer) -> None:
    """Raise a `RecordError` unless the first frame can be decoded in some mode."""
    try:
        decode_raw(data)
    except RecordError as error:
        if error.kind != "unsupported":
            raise
        decode(data)


def _losses(picture: Picture, pixels: Array) -> list[str]:
    # A palette that maps each index to the same grey level loses nothing.
    recoloured = (
        pixels.ndim == 2 and picture.has_palette and not np.array_equal(pixels, picture.samples())
    )
    notes = {
        _FRAMES_NOTE: picture.has_more_frames(),
        _DEPTH_NOTE: picture.is_deep,
        _PALETTE_NOTE: recoloured,
        _BANDS_NOTE: picture.has_extra_bands,
    }
    return [note for note, applies in notes.items() if applies]


@contextmanager
def _opened(data: Buffer) -> Iterator[Picture]:
    """The picture with its header read. Whatever goes wrong in the block is a `RecordError`."""
    from PIL.Image import DecompressionBombError

    kind = sniff(data)
    if kind is None:
        raise _unrecognised(data)
    try:
        yield _READERS[kind](bytes(data))
    except LimitError as error:
        cause = f"the picture is too large: {error.cause}"
        raise RecordError(cause, hint=error.hint, kind=error.kind) from None
    except DecompressionBombError:
        cause, hint = "the picture is too large for Pillow", "Make it smaller with another tool"
        raise RecordError(cause, hint=hint, kind="over a limit") from None
    except (TensorDBError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers let a dozen kinds of exception through.
        raise _damaged(f"the {kind} picture is damaged or truncated ({error})") from None


def _unrecognised(data: Buffer) -> RecordError:
    if name := other_format(data):
        return unsupported(f"{name} pictures are")
    start = bytes(data[:12])
    return _damaged(f"it is not a picture: it begins {start!r}" if start else "it is empty")


def _damaged(cause: str) -> RecordError:
    return RecordError(cause, hint="Replace it", or_skip=True)
