"""Pictures, MNIST and CIFAR as MindSpore reads them, and TFRecord as `tfrecord` writes it."""

import io

import cv2
import mindspore.dataset as md
import numpy as np
import pytest
from PIL import Image
from tfrecord.writer import TFRecordWriter

from tensordb.codecs import pictures
from tests.formats.dataset_samples import find, read, write_cifar, write_mnist

RANDOM = np.random.default_rng(0)
RGBA = Image.fromarray(RANDOM.integers(0, 256, (37, 53, 4), dtype=np.uint8))


def loaded(dataset, name):
    return [row[name] for row in dataset.create_dict_iterator(num_epochs=1, output_numpy=True)]


def assert_decodes_alike(data):
    assert np.array_equal(pictures.decode(data), md.vision.Decode()(np.frombuffer(data, np.uint8)))


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        *(("RGB", "JPEG", {"subsampling": level}) for level in (0, 1, 2)),
        ("RGB", "JPEG", {"progressive": True}),
        *((mode, "JPEG", {}) for mode in ("L", "CMYK")),
        *((mode, "PNG", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("RGB", "BMP", {}),
        ("L", "PPM", {}),
        ("RGB", "TIFF", {}),
    ],
)
def test_decode(mode, format, options):
    file = io.BytesIO()
    RGBA.convert(mode).save(file, format, **options)
    assert_decodes_alike(file.getvalue())


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_decode_of_16_bit_png(channels):
    samples = RANDOM.integers(0, 1 << 16, (20, 30, channels), dtype=np.uint16)
    assert_decodes_alike(cv2.imencode(".png", samples)[1].tobytes())


def test_class_numbers(tmp_path):
    for name in ("10", "2", "B", "a", "a-b", "a b", "é"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.jpg").write_bytes(name.encode())
    (tmp_path / "empty").mkdir()
    batch, theirs = read(find(tmp_path)), md.ImageFolderDataset(str(tmp_path), shuffle=False)
    assert batch["image"].tolist() == [data.tobytes() for data in loaded(theirs, "image")]
    assert np.array_equal(batch["label"], loaded(theirs, "label"))


def test_mnist(tmp_path):
    write_mnist(tmp_path)
    batch, theirs = read(find(tmp_path)), md.MnistDataset(str(tmp_path), shuffle=False)
    assert np.array_equal(batch["image"][..., None], loaded(theirs, "image"))
    assert np.array_equal(batch["label"], loaded(theirs, "label"))


@pytest.mark.parametrize(
    ("name", "classes", "loader", "columns"),
    [
        ("test_batch.bin", (10,), md.Cifar10Dataset, {"label": "label"}),
        (
            "test.bin",
            (20, 100),
            md.Cifar100Dataset,
            {"label": "fine_label", "coarse_label": "coarse_label"},
        ),
    ],
)
def test_cifar(tmp_path, name, classes, loader, columns):
    write_cifar(tmp_path / name, classes, rows=10_000)  # MindSpore takes the count for granted.
    batch = read(find(tmp_path), range(50))
    theirs = loader(str(tmp_path), shuffle=False, num_samples=50)
    for our_name, their_name in {"image": "image", **columns}.items():
        assert np.array_equal(batch[our_name], loaded(theirs, their_name))


def test_tfrecord(tmp_path):
    tokens = [RANDOM.integers(-(1 << 63), 1 << 63, row % 7).tolist() for row in range(200)]
    vectors = RANDOM.standard_normal((200, 5), dtype=np.float32)
    contents = [RANDOM.bytes(row) for row in range(200)]
    writer = TFRecordWriter(str(tmp_path / "data"))
    for ids, vector, content in zip(tokens, vectors.tolist(), contents, strict=True):
        writer.write({"ids": (ids, "int"), "x": (vector, "float"), "raw": (content, "byte")})
    writer.close()
    batch = read(find(tmp_path / "data"))
    assert str(batch.schema) == "ids=int64[-1], raw=bytes, x=float32[5]"
    assert (batch["ids"].tolist(), batch["raw"].tolist()) == (tokens, contents)
    assert batch["x"].tobytes() == vectors.tobytes()
