import hashlib
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tensordb.core.errors import RecordError
from tests.steps.running import batch_of, bound, encoded, identical, picture, run, through

IMAGENET = (
    "decode | resize(256) | center_crop(224)"
    " | normalize([123.675,116.28,103.53], [58.395,57.12,57.375]) | chw"
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_check_values_of_mindspore_arithmetic():
    assert through(np.uint8([[0, 100, 255]]), "resize([1, 5])").tolist() == [[0, 40, 100, 193, 255]]
    assert through(np.zeros((364, 403), np.uint8), "resize(224)").shape == (224, 247)
    line = np.arange(1, 8, dtype=np.uint8)[None]
    assert through(line, "resize([1, 3], 'nearest')").tolist() == [[1, 3, 5]]
    assert through(line, "center_crop([1, 4])").tolist() == [[2, 3, 4, 5]]
    assert through(line, "center_crop([1, 4], like='pillow')").tolist() == [[3, 4, 5, 6]]
    assert through(line, "center_crop([2, 1])").tolist() == [[0], [4]]
    assert through(line, "center_crop([2, 1], like='pillow')").tolist() == [[4], [0]]


def test_imagenet_bytes_are_mindspores():
    """The digest is of MindSpore 2.10's result for the same picture."""
    pixels = (np.arange(375 * 500 * 3) ** 2 % 251).astype(np.uint8).reshape(375, 500, 3)
    result = through(encoded(pixels), IMAGENET)
    assert hashlib.sha256(result.tobytes()).hexdigest()[:16] == "8491d5d5b0aa94bc"


@pytest.mark.parametrize(
    ("chain", "layout"),
    [
        ("decode", "uint8[-1,-1,3]"),
        ("decode('gray') | resize([5, 6])", "uint8[5,6]"),
        ("decode | resize(256) | center_crop(224)", "uint8[224,224,3]"),
        ("decode | letterbox([8, 9]) | to_tensor", "float32[3,8,9]"),
        ("decode | crop(0, 0, 4, 0.5)", "uint8[4,-1,3]"),
        ("decode | luma | encode('png')", "bytes"),
    ],
)
def test_schemas_say_all_that_is_known(rng, chain, layout):
    data = {"x": [encoded(picture(rng, 6, 8)), encoded(picture(rng, 9, 7))]}
    assert run(data, f"x |= {chain}").schema["x"].layout == layout


@pytest.mark.parametrize("how", ["'linear'", "'nearest'", "like='pillow'"])
def test_resizing_only_what_the_crop_keeps_changes_nothing(rng, how):
    for _ in range(40):
        height, width, size, kept = rng.integers(1, 40, 4).tolist()
        data = {"x": [picture(rng, height, width), picture(rng, 2 * size, 4 * size)]}
        resize, crop = f"resize({size}, {how})", f"center_crop({kept})"
        apart = run(data, f"x |= {resize}", f"x |= {crop}")
        identical(run(data, f"x |= {resize} | {crop}")["x"], apart["x"])


@pytest.mark.parametrize(
    ("method", "resample"),
    [("linear", Image.BILINEAR), ("cubic", Image.BICUBIC), ("lanczos", Image.LANCZOS)],
)
def test_resize_like_pillow(rng, method, resample):
    for channels in ((), (3,), (4,)):
        pixels = picture(rng, 30, 41, channels)
        expected = Image.fromarray(pixels).resize((16, 12), resample)
        identical(through(pixels, f"resize(12, '{method}', like='pillow')"), expected)


def test_decode_modes_and_encode(rng):
    pixels = picture(rng, 5, 7)
    identical(through(pixels, "encode('png') | decode('bgr')"), pixels[..., ::-1])
    identical(through(np.frombuffer(encoded(pixels), np.uint8), "decode"), pixels)
    with pytest.raises(RecordError, match=r"column 'x'.*not a picture"):
        through(b"text", "decode")


def test_crop_and_letterbox(rng):
    pixels = picture(rng, 100, 50)
    identical(through(pixels, "crop(0.29, 10, 0.5, 1/5)"), pixels[29:79, 10:20])
    boxed = through(pixels, "letterbox(20, value=114)")
    identical(boxed[:, 5:15], through(pixels, "resize([20, 10])"))
    assert (np.delete(boxed, np.s_[5:15], axis=1) == 114).all()
    identical(through(pixels, "letterbox(20, align='corner')")[:, :10], boxed[:, 5:15])
    with pytest.raises(RecordError, match="does not fit a width of 50"):
        through(encoded(pixels), "decode | crop(0, 45, 5, 6)")


def test_luma_of_bytes():
    colours = np.uint8([[[0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 255, 0]]])
    identical(through(colours, "luma"), np.uint8([[16, 235, 81, 145]]))


def test_srgan_input_and_scoring(rng):
    low = [picture(rng, 7, 9), picture(rng, 10, 5)]
    prepared = run(
        {"image": [encoded(pixels) for pixels in low]},
        "h = image | decode | size(0)",
        "w = image | decode | size(1)",
        "image |= decode | cast(float64) | div(127.5) | sub(1) | cast(float32)",
        "image |= pad([10, 10]) | chw",
    )
    prepared["result"] = results = rng.random((2, 3, 40, 40), dtype=np.float32)
    scored = run(
        prepared,
        "result |= hwc | crop(4, 4, 4*h - 8, 4*w - 8) | cast(float64) | add(1) | div(2) | luma",
    )
    for row, pixels, result in zip(scored, low, results, strict=True):
        height, width, _ = pixels.shape
        padded = np.zeros((10, 10, 3), np.float32)
        padded[:height, :width] = pixels / 127.5 - 1
        identical(row["image"], padded.transpose(2, 0, 1))
        r, g, b = (result[:, : 4 * height, : 4 * width].astype(np.float64) + 1) / 2
        identical(row["result"], ((16 + 65.481 * r + 128.553 * g + 24.966 * b) / 255)[4:-4, 4:-4])


def test_only_one_picture_is_decoded_at_a_time():
    batch = batch_of({"x": [encoded(np.zeros((500, 500, 3), np.uint8))] * 30})
    step = bound("x |= decode | center_crop(4)", batch)
    tracemalloc.start()
    step(batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500 * 500 * 3
