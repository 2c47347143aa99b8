import struct
import warnings
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageFile

from tensordb.codecs import pictures
from tensordb.core.errors import RecordError
from tests.codecs import picture_samples as samples
from tests.codecs.picture_samples import noise, paletted, saved
from tests.steps.running import identical

RGBA = np.random.default_rng(0).integers(0, 256, (9, 14, 4), dtype=np.uint8)
RGB = RGBA[..., :3]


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


def error_of(data, decode=pictures.decode):
    with pytest.raises(RecordError) as caught:
        decode(data)
    return caught.value


def notes_of(data, mode):
    notes = []
    if mode == "raw":
        pictures.decode_raw(data, notes.append)
    else:
        pictures.decode(data, mode, notes.append)
    return notes


@pytest.mark.parametrize("name", samples.lossless())
def test_raw_gives_the_stored_values(name):
    data, values = samples.lossless()[name]
    assert notes_of(data, "raw") == []
    identical(pictures.decode_raw(data), values)
    assert pictures.dimensions(data) == values.shape[:2]
    if name.startswith("tif of"):
        assert error_of(data).kind == "unsupported"
        assert 'decode("raw")' in error_of(data).hint
    elif "palette" in name:
        identical(pictures.decode(data), samples.PALETTE[values])
    else:
        assert pictures.decode(data).shape == (*values.shape[:2], 3)


def test_a_cut_or_changed_file_gives_values_or_a_record_error(monkeypatch):
    monkeypatch.setenv("TENSORDB_MAX_ELEMENTS", "1000000")
    rng = np.random.default_rng(0)
    for name, (data, values) in samples.lossless().items():
        changed = bytearray(data)
        changed[rng.integers(len(data))] = rng.integers(256)
        for decode in (pictures.decode, pictures.decode_raw):
            with suppress(RecordError), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="PIL")
                decode(bytes(changed))
        with suppress(RecordError):
            cut = pictures.decode_raw(data[: rng.integers(len(data) - 8)])
            assert np.array_equal(cut, values), name


@pytest.mark.parametrize(
    ("name", "mode", "note"),
    [
        ("png palette 8", "gray", "stored indices"),
        ("bmp palette 4", "gray", "stored indices"),
        ("tif palette 8", "gray", "stored indices"),
        ("gif", "gray", "stored indices"),
        ("png grey 16", "gray", "more than 8 bits"),
        ("png RGB 16", "rgb", "more than 8 bits"),
        ("tif grey 12", "bgr", "more than 8 bits"),
        ("pnm P5 up to 1023", "gray", "more than 8 bits"),
        ("bmp 32 with 10 bits", "rgb", "more than 8 bits"),
        ("tif RGB+band 8", "rgb", "extra bands"),
        ("png palette 8", "rgb", None),
        ("bmp grey 8", "gray", None),
        ("png RGBA 8", "gray", None),
        ("tif RGB+alpha 8", "rgb", None),
    ],
)
def test_lost_values_get_one_note_that_names_raw(name, mode, note):
    notes = notes_of(samples.lossless()[name][0], mode)
    assert len(notes) == bool(note)
    assert all(note in text and 'decode("raw")' in text for text in notes)


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP", "PPM"])
@pytest.mark.parametrize("mode", ["rgb", "raw"])
def test_several_frames_get_a_note(format, mode):
    first, second = paletted(noise()), paletted(noise()[::-1].copy())
    if format == "PPM":
        data = saved(first.convert("RGB"), format) + saved(second.convert("RGB"), format)
    else:
        data = saved(first, format, save_all=True, append_images=[second], lossless=True)
    [note] = notes_of(data, mode)
    assert "several frames" in note
    identical(pictures.decode(data), samples.PALETTE[noise()])


def test_a_tiffs_preview_is_not_a_frame():
    thumbnail = Image.fromarray(RGB[:2, :2])
    data = saved(RGB, "TIFF", save_all=True, append_images=[thumbnail], tiffinfo={254: 1})
    assert notes_of(data, "rgb") == []


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"optimize": True, "quality": 30}, {"restart_marker_blocks": 1}],
)
@pytest.mark.parametrize("pixels", [noise(3), noise(), np.full((40, 40, 3), 200, np.uint8)])
def test_a_jpeg_may_lack_its_end_marker_but_no_data(pixels, options):
    data = saved(pixels, "JPEG", **options)
    expected = pictures.decode(data)
    for cut in (1, 2):
        identical(pictures.decode(data[:-cut]), expected)
    for cut in range(3, len(data) - 3):
        try:
            identical(pictures.decode(data[:-cut]), expected)
        except RecordError as error:
            assert error.kind == "damaged"
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def test_a_changed_byte_in_a_pngs_pixels_is_damage():
    data = bytearray(saved(RGB, "PNG", compress_level=0))
    data[-30] ^= 1
    assert error_of(bytes(data)).kind == "damaged"


def with_jpeg_frame(start):
    data = saved(RGB, "JPEG")
    at = data.index(b"\xff\xc0")
    return data[:at] + start + data[at + len(start) :]


def test_a_jpeg_of_102_megapixels_is_over_a_limit():
    data = with_jpeg_frame(b"\xff\xc0\0\x11\x08" + struct.pack(">HH", 8736, 11648))
    for decode in (pictures.decode, pictures.decode_raw, pictures.check):
        assert error_of(data, decode).kind == "over a limit"


def test_pillows_own_size_limit_is_never_damage(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for name in ("tif fax", "tif tiff_lzw", "png RGB 8", "gif", "bmp 24"):
        pictures.decode(samples.lossless()[name][0])
    try:
        pictures.decode(samples.lossless()["webp RGB"][0])
    except RecordError as error:  # Newer versions check while they parse the header.
        assert error.kind == "over a limit"


@pytest.mark.parametrize(
    "data",
    [
        with_jpeg_frame(b"\xff\xc1\0\x11\x0c"),
        with_jpeg_frame(b"\xff\xc5"),
        samples.tiff(noise(), 1, tags={259: [34712]}),
        samples.tiff(noise(dtype="int64"), 1, tags={339: [6]}),
        samples.bmp(saved(RGB, "PNG"), 0, compression=5),
        b"\0\0\0\x1cftypavif" + bytes(20),
        b"\0\0\0\x0cjP  \r\n\x87\n" + bytes(20),
    ],
    ids=["12 bits", "hierarchical", "TIFF of JPEG 2000", "complex", "BMP of PNG", "AVIF", "JP2"],
)
def test_kinds_that_cannot_be_decoded_are_unsupported(data):
    for decode in (pictures.decode, pictures.decode_raw, pictures.check):
        assert error_of(data, decode).kind == "unsupported"


def test_check_accepts_what_only_raw_can_decode():
    pictures.check(samples.lossless()["tif of float32"][0])


def test_the_public_pictures(shared_data):
    def read(name):
        return (shared_data / "misc" / name).read_bytes()

    assert pictures.decode_raw(read("tiff_16bit_RGB.tiff")).dtype == np.uint16
    assert pictures.decode_raw(read("tiff_16bit_RGBa.tiff")).shape[2] == 4
    # The picture's top left corner is pure red.
    assert pictures.decode(read("rgb32bf.bmp"))[0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint32", "float32", "f8"])
@pytest.mark.parametrize("channels", [1, 3])
def test_encode_is_exact_or_refuses(dtype, channels):
    values = noise(channels, 1).astype(bool) if dtype == "bool" else noise(channels, 16, dtype)
    written = []
    for format in pictures.WRITABLE:
        with suppress(RecordError):
            written.append(pictures.encode(values, format))
    assert len(written) == (channels == 1) * {"uint16": 2, "int32": 1, "float32": 1}.get(dtype, 0)
    for data in written:
        identical(pictures.decode_raw(data), values)
