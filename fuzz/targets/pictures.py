"""Encoded pictures: the headers and TIFF layouts that tensordb reads without Pillow's help."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from fuzz.harness import Target
from tensordb import TensorDBError
from tensordb.codecs import pictures

_MODES = {
    "PNG": ("RGBA", "P", "I;16"),
    "TIFF": ("RGB", "P", "1", "I;16", "F", "CMYK"),
    "BMP": ("RGB", "P"),
    "PPM": ("RGB", "1"),
    "JPEG": ("RGB", "CMYK"),
    "GIF": ("P",),
}


def decode(pieces, folder):
    for read in (pictures.dimensions, pictures.decode_raw, pictures.decode):
        with suppress(TensorDBError):
            read(pieces[0])


def examples(folder):
    grey = Image.fromarray(np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4))
    for format, modes in _MODES.items():
        for mode in modes:
            for options in [{}, {"compression": "tiff_lzw"}] if format == "TIFF" else [{}]:
                file = io.BytesIO()
                grey.convert(mode).save(file, format, **options)
                yield [file.getvalue()]


TARGETS = [Target("pictures", decode, examples)]
