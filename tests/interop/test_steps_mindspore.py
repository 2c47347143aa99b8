"""Picture steps against MindSpore's own, bit for bit, with OpenCV's help and without."""

import io
import multiprocessing

import cv2
import numpy as np
import pytest
from mindspore.dataset import transforms, vision
from PIL import Image

from tensordb.codecs import pictures
from tensordb.core.errors import RecordError
from tensordb.steps.builtin.images import opencv, resizing
from tests.steps.running import encoded, identical, picture, through

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
METHODS = {
    "linear": vision.Inter.LINEAR,
    "nearest": vision.Inter.NEAREST,
    "area": vision.Inter.AREA,
    "cubic": vision.Inter.BICUBIC,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["opencv", "numpy"])
def either_engine(request, monkeypatch):
    assert resizing.exact_opencv() is opencv.jpeg_decoder() is cv2
    if request.param == "numpy":
        monkeypatch.setattr(resizing, "exact_opencv", lambda: None)
        monkeypatch.setattr(opencv, "jpeg_decoder", lambda: None)


def random_cases(rng, dtype, count):
    """Pictures and sizes, among them the exact halves and thirds that OpenCV treats apart."""
    for number in range(count):
        height, width, *size = rng.integers(1, 150, 4).tolist()
        if number % 3 == 0:
            height, width = (rng.choice([1, 2, 2, 2, 3]) * side for side in size)
        channels = [(), (1,), (2,), (3,), (4,)][number % 5]
        scale = 256 if dtype == "uint8" else 30_000
        pixels = (rng.random((height, width, *channels)) * scale).astype(dtype)
        yield pixels, size if number % 4 else size[0] // 4 + 1


def test_linear_uint8(rng, either_engine):
    for pixels, size in random_cases(rng, "uint8", 600):
        identical(through(pixels, f"resize({size})"), vision.Resize(size)(pixels))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_dtype(rng, method, dtype):
    for pixels, size in random_cases(rng, dtype, 120):
        expected = vision.Resize(size, METHODS[method])(pixels)
        identical(through(pixels, f"resize({size}, '{method}')"), expected)


def test_pillow_inputs(rng):
    for _ in range(150):
        height, width, size, kept = rng.integers(5, 70, 4).tolist()
        pixels = picture(rng, height, width)
        resized = vision.Resize(size)(Image.fromarray(pixels))
        chain = f"resize({size}, like='pillow')"
        identical(through(pixels, chain), resized)
        chain += f" | center_crop({kept}, like='pillow')"
        identical(through(pixels, chain), vision.CenterCrop(kept)(resized))


def test_center_crop(rng):
    for _ in range(200):
        height, width, *size = rng.integers(10, 30, 4).tolist()
        pixels = picture(rng, height, width)
        identical(through(pixels, f"center_crop({size})"), vision.CenterCrop(size)(pixels))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float32", "float64"])
def test_arithmetic(rng, dtype):
    pixels = (rng.random((40, 50, 3)) * (2e9 if dtype == "int32" else 256)).astype(dtype)
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    for value, chain, theirs in [
        (pixels, "rescale(1/255)", vision.Rescale(1 / 255, 0)),
        (pixels, "rescale(1/127.5, -1)", vision.Rescale(1 / 127.5, -1)),
        (pixels, "to_tensor", vision.ToTensor()),
        (pixels[..., 0].copy(), "to_tensor", vision.ToTensor()),
        (pixels, "chw", vision.HWC2CHW()),
        (pixels, f"normalize({MEAN}, {STD})", vision.Normalize(MEAN, STD)),
        (pixels, "normalize([3.3], [0.7])", vision.Normalize([3.3], [0.7])),
        (planes, f"normalize({MEAN}, {STD}, axis=0)", vision.Normalize(MEAN, STD, is_hwc=False)),
    ]:
        identical(through(value, chain), theirs(value))


def test_one_hot():
    identical(through(np.int32(3), "one_hot(10)"), transforms.OneHot(10)(np.array(3, np.int32)))


def test_imagenet_recipe(rng, either_engine):
    chain = f"decode | resize(256) | center_crop(224) | normalize({MEAN}, {STD}) | chw"
    theirs = [vision.Decode(), vision.Resize(256), vision.CenterCrop(224)]
    theirs += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    for sides in [(375, 500), (512, 768), (256, 300), *rng.integers(60, 700, (20, 2))]:
        data = encoded(picture(rng, *sides), "JPEG")
        expected = np.frombuffer(data, np.uint8)
        for operation in theirs:
            expected = operation(expected)
        identical(through(data, chain), expected)


def test_alexnet_recipe(rng, either_engine):
    pixels = picture(rng, 32, 32)
    expected = vision.Rescale(1 / 255, 0)(vision.Resize((227, 227))(pixels))
    identical(through(pixels, "resize([227, 227]) | rescale(1/255, 0)"), expected)


def test_a_fork_after_opencv_has_started_its_threads(rng):
    pixels, threads = picture(rng, 900, 900), cv2.getNumThreads()
    expected = cv2.resize(pixels, (700, 700))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        identical(pool.apply_async(through, (pixels, "resize(700)")).get(30), expected)
    identical(through(pixels, "resize(700)"), expected)
    assert cv2.getNumThreads() == threads


def jpeg(pixels, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def test_opencv_decodes_as_pillow_does(rng):
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [{"subsampling": n} for n in range(3)] + [{"progressive": True}, {"exif": turned}]
    for options in [*kinds, {"mode": "CMYK"}, {"mode": "L"}] * 20:
        data = jpeg(picture(rng, *rng.integers(1, 70, 2)), **options)
        for mode in ("rgb", "bgr", "gray"):
            identical(opencv.decode(data, mode), pictures.decode(data, mode))


def test_opencv_changes_nothing_for_damaged_jpegs(rng):
    def outcome(decode, data):
        try:
            return decode(data, "rgb").tobytes()
        except RecordError as error:
            return str(error)

    sound = jpeg(picture(rng, 64, 80))
    size = sound.index(b"\xff\xc0") + 5
    for number in range(3000):
        data, at = bytearray(sound), int(rng.integers(len(sound)))
        if number % 3:
            data[at] = rng.choice([0xFF, rng.integers(256)])
        else:
            del data[at : rng.choice([-2, len(sound), at + 9])]
        if data[size : size + 4] == sound[size : size + 4]:  # Huge pictures only take time.
            assert outcome(opencv.decode, bytes(data)) == outcome(pictures.decode, bytes(data))
