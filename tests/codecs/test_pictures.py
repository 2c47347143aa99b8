import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tensordb.codecs import pictures
from tensordb.core.errors import RecordError

RGBA = np.random.default_rng(0).integers(0, 256, (9, 14, 4), dtype=np.uint8)
RGB = RGBA[..., :3]


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("format", ["png", "bmp", "webp", "tif", "ppm"])
def test_lossless_formats_keep_every_value(format):
    data = pictures.encode(RGB, format)
    assert (pictures.sniff(data), pictures.dimensions(data)) == (format, (9, 14))
    assert np.array_equal(pictures.decode(data), RGB)
    assert np.array_equal(pictures.decode(data, "bgr"), RGB[..., ::-1])


def test_alpha_is_dropped_and_grey_expanded():
    assert np.array_equal(pictures.decode(pictures.encode(RGBA, "png")), RGB)
    grey = pictures.encode(RGB[..., :1], "png")
    assert np.array_equal(pictures.decode(grey, "gray"), RGB[..., 0])
    assert np.array_equal(pictures.decode(grey), RGB[..., [0, 0, 0]])


def test_sixteen_bits_keep_the_high_byte():
    data = saved(Image.fromarray(np.array([[0, 255, 256, 65535]], np.uint16)), "PNG")
    assert pictures.decode(data, "gray").tolist() == [[0, 0, 1, 255]]


def test_exif_orientation_is_ignored():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert pictures.decode(saved(Image.fromarray(RGB), "JPEG", exif=exif)).shape == (9, 14, 3)


@pytest.mark.parametrize("text", [b"", b"BMW,Audi,Fiat,Saab,Volvo\n", b"P1 P2\n", b"P5,P6"])
def test_text_is_no_picture(text):
    assert pictures.sniff(text) is None
    with pytest.raises(RecordError):
        pictures.decode(text)


@pytest.mark.parametrize("format", ["jpg", "png", "bmp", "webp", "ppm"])
def test_damage_is_a_record_error(format):
    data = pictures.encode(RGB, format)
    with pytest.raises(RecordError, match="truncated"):
        pictures.decode(data[:-40])
    random = np.random.default_rng(1)
    for _ in range(100):
        changed = bytearray(data)
        changed[random.integers(len(data))] = random.integers(256)
        try:
            assert pictures.decode(bytes(changed)).dtype == np.uint8
        except RecordError:
            continue


def test_a_huge_picture_is_refused_before_it_is_decoded():
    data = pictures.encode(RGB, "png")
    chunk = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    huge = data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]
    with pytest.raises(RecordError, match="TENSORDB_MAX_ELEMENTS"):
        pictures.decode(huge)


@pytest.mark.parametrize("array", [RGB.astype(np.float32), RGBA, RGB[:0], RGB[0, 0]])
def test_what_jpeg_cannot_hold_is_refused(array):
    with pytest.raises(RecordError):
        pictures.encode(array, "jpg")
