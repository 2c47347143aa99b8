"""Decoding against MindSpore's Decode, and stored values against tifffile and OpenCV."""

import io
import re
from contextlib import suppress
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from mindspore.dataset import vision
from PIL import Image

from tensordb.codecs import pictures
from tensordb.core.errors import RecordError
from tests.codecs.picture_samples import lossless, lossy, noise, saved
from tests.steps.running import identical

# MindSpore saves each picture that it cannot decode in the working directory.
pytestmark = pytest.mark.usefixtures("here")

MANUAL = Path(__file__).parents[2] / "docs" / "formats" / "pictures.md"
FILES = {name: data for name, (data, _) in lossless().items()} | lossy()

# The first cell of each row of the manual's table, with the files that it covers and the largest
# difference that it admits. None stands for a picture that only MindSpore decodes.
EXCEPTIONS = {
    "TIFF with straight alpha": (r"tif RGB\+alpha|tif grey\+alpha \d+, planar", 255),
    "Tiled grey TIFF with 16 bits or alpha": (
        r"tif (grey 16|min-is-white 16|grey\+alpha \d+), tiled",
        255,
    ),
    "Lab TIFF": (r"tif Lab 8(?!, planar)|lab\.tif", 255),
    "Uncompressed YCbCr TIFF": (r"tif YCbCr 8(, planar)?$", 1),
    "TIFF of signed 8-bit or 16-bit integers": (r"tif of int(8|16)", None),
    "PGM or PPM whose white is not 255 or 65535": (r"pnm .* 1023|pnm P[56] up to 15$", 255),
    "32-bit BMP with bit masks after a 40-byte header": (r"bmp .* after the header|rgb32bf", 255),
    "32-bit BMP whose masks are not 8 bits wide": (r"bmp 32 with 10 bits", 1),
}
ONLY_OURS = (
    r"gif|webp|bmp 444|jpg progressive without|tif (grey (2|4|12)|min-is-white 4)\b"
    r"|tif (CMYK 16|13 bands|Lab 8, planar)"
)


def by_mindspore(data):
    try:
        return vision.Decode()(np.frombuffer(data, np.uint8))
    except RuntimeError:
        # MindSpore reports a JPEG's error once more, for the next one that it decodes.
        with suppress(RuntimeError):
            vision.Decode()(np.frombuffer(FILES["jpg grey"], np.uint8))
        return None


def check(name, data):
    theirs = by_mindspore(data)
    listed = [most for pattern, most in EXCEPTIONS.values() if re.match(pattern, name)]
    try:
        ours = pictures.decode(data)
    except RecordError as error:
        assert error.kind == "unsupported"
        assert listed == ([] if theirs is None else [None])
        return
    assert (theirs is None) == bool(re.match(ONLY_OURS, name))
    if listed:
        assert 0 < np.abs(ours.astype(int) - theirs).max() <= listed[0]
    elif theirs is not None:
        identical(ours, theirs)


@pytest.mark.parametrize("name", FILES)
def test_decode_equals_mindspores_or_is_a_listed_exception(name):
    check(name, FILES[name])


@pytest.mark.parametrize(
    "name", ["lab.tif", "rgb32bf.bmp", "tiff_16bit_RGB.tiff", "tiff_16bit_RGBa.tiff"]
)
def test_the_public_pictures(shared_data, name):
    data = (shared_data / "misc" / name).read_bytes()
    check(name, data)
    if name.endswith(".tiff"):
        unchanged = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        identical(pictures.decode_raw(data)[..., 2::-1], unchanged[..., :3])


def test_the_manual_lists_exactly_these_exceptions():
    section = MANUAL.read_text().partition("### Differences from MindSpore")[2].partition("\n#")[0]
    assert re.findall(r"^\| (.+?) \|", section, re.M)[2:] == list(EXCEPTIONS)
    for pattern, _ in EXCEPTIONS.values():
        assert any(re.match(pattern, name) for name in FILES)


def test_cmyk_jpegs():
    rng = np.random.default_rng(0)
    for quality in (50, 75, 100):
        data = saved(Image.frombytes("CMYK", (16, 16), rng.bytes(1024)), "JPEG", quality=quality)
        identical(pictures.decode(data), by_mindspore(data))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"])
def test_raw_gives_what_tifffile_wrote(dtype):
    layouts = [{}, {"rowsperstrip": 4, "bigtiff": True}, {"tile": (16, 32)}]
    codings = [
        {},
        {"compression": "zlib", "predictor": dtype[0] != "f" and dtype != "u8"},
        {"compression": "lzma"},
    ]
    for channels, planar, order, layout, coding in product((1, 5), (0, 1), "<>", layouts, codings):
        values, file = noise(channels, 8 if dtype == "u1" else 16, dtype), io.BytesIO()
        options = {"photometric": "minisblack", "byteorder": order, **layout, **coding}
        if channels > 1:
            options["planarconfig"] = "separate" if planar else "contig"
        stored = np.moveaxis(values, 2, 0) if channels > 1 and planar else values
        tifffile.imwrite(file, stored, **options)
        identical(pictures.decode_raw(file.getvalue()), values)


@pytest.mark.parametrize(
    ("suffix", "dtype"), [(".png", "u2"), (".ppm", "u2"), (".tif", "u2"), (".tif", "f4")]
)
def test_raw_gives_what_opencv_wrote(suffix, dtype):
    values = noise(3, 16, dtype)
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 5] if suffix == ".tif" else []
    _, data = cv2.imencode(suffix, values[..., ::-1], options)
    identical(pictures.decode_raw(data.tobytes()), values)
