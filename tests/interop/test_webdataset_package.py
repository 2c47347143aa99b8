"""Shards pass in both directions between tensordb and the webdataset package."""

import numpy as np
import pytest
import webdataset

import tensordb
from tensordb.codecs import pictures

# The package leaves its files for the collector to close.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
PIXELS = np.random.default_rng(0).integers(256, size=(7, 5, 6, 3), dtype=np.uint8)


def decoded(pattern):
    return list(webdataset.WebDataset(str(pattern), shardshuffle=False).decode("rgb8"))


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_what_the_package_writes(ending, tmp_path):
    with webdataset.ShardWriter(str(tmp_path / f"%03d.{ending}"), maxcount=3, verbose=0) as writer:
        for n, pixels in enumerate(PIXELS):
            document = {"size": [n, 2], "by": {"name": None if n < 4 else "é"}}
            values = {"png": pixels, "cls": n, "txt": f"é{n}", "json": document}
            writer.write({"__key__": f"{'é' * 30 * n}/{n}", "a.npy": pixels[:n, 0], **values})
    pattern = tmp_path / f"{{000..002}}.{ending}"
    for source in (pattern, tmp_path):
        rows = tensordb.open(source).load().to_rows()
        for row, sample in zip(rows, decoded(pattern), strict=True):
            assert (row["key"], row["cls"]) == (sample["__key__"], sample["cls"])
            assert (row["txt"], row["json"]["by"]) == (sample["txt"], sample["json"]["by"])
            assert row["json"]["size"].tolist() == sample["json"]["size"]
            assert np.array_equal(row["a"]["npy"], sample["a.npy"])
            assert np.array_equal(pictures.decode(row["png"]), sample["png"])


def test_the_package_decodes_what_tensordb_writes(tmp_path):
    keys = ["a", "a", "cat/1.jpg", "__b__/c", "é" * 99, "", "d/e"]
    rows = [
        {
            "image": pictures.encode(pixels, "png"),
            "label": n,
            "text": f"é{n}",
            "id": b"\xff",
            "score": np.float32(n / 3),
            "pixels": pixels[:n],
            "boxes": [{"x": n}],
            "key": key,
        }
        for n, (pixels, key) in enumerate(zip(PIXELS, keys, strict=True))
    ]
    tensordb.write(rows, tmp_path / "a.tar", shards=2)
    samples = decoded(tmp_path / "a-{00000..00001}-of-00002.tar")
    assert (samples[0]["__key__"], samples[-1]["__key__"]) == ("a", "d/e")
    for row, pixels, sample in zip(rows, PIXELS, samples, strict=True):
        assert np.array_equal(sample["png"], pixels)
        assert np.array_equal(sample["pixels.npy"], row["pixels"])
        assert (sample["score.npy"].dtype, sample["score.npy"]) == ("float32", row["score"])
        found = [sample[name] for name in ("cls", "text.txt", "id.bin", "boxes.json")]
        assert found == [row[name] for name in ("label", "text", "id", "boxes")]
