"""Arrow and Parquet, judged by `datasets`, on local files."""

import os
from datetime import date, datetime

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import Batch, Column

datasets = pytest.importorskip("datasets")

pytestmark = pytest.mark.filterwarnings("ignore:.*read as whole numbers")
PIXELS = np.random.default_rng(0).integers(256, size=(5, 4, 6, 3), dtype=np.uint8)
LABEL = datasets.ClassLabel(names=["dog", "cat", "unused"])


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture
def original(here):
    pictures = list(map(Image.fromarray, PIXELS))
    value = datasets.Value
    columns = {
        "image": (datasets.Image(mode="RGB"), pictures),
        "label": (LABEL, [1, 0, 1, 1, 0]),
        "mask": (datasets.Image(), [None, *pictures[1:]]),
        "frames": ([datasets.Image()], [pictures[:n] for n in range(5)]),
        "tags": ([LABEL], [[0, -1], [], [1], None, [1]]),
        "objects": (
            [{"kind": LABEL, "box": datasets.Sequence(value("float32"), 2), "on": value("date32")}],
            [[{"kind": 1, "box": [1, 2], "on": date(2020, 1, 1)}] * n for n in range(5)],
        ),
        "when": (value("timestamp[us, tz=UTC]"), [datetime(2020, 1, n + 1) for n in range(5)]),
    }
    features = datasets.Features({name: feature for name, (feature, _) in columns.items()})
    dataset = datasets.Dataset.from_dict({n: v for n, (_, v) in columns.items()}, features)
    dataset.save_to_disk("saved", num_shards=2)
    dataset.to_parquet("saved.parquet")
    return datasets.load_from_disk("saved")


def load(path):
    if path.endswith(".arrow"):
        return datasets.Dataset.from_file(path)
    return datasets.Dataset.from_parquet(os.path.abspath(path), cache_dir="cache")


@pytest.mark.parametrize("output", ["out.arrow", "out.parquet"])
@pytest.mark.parametrize("source", ["saved", "saved.parquet", "db"])
def test_features_and_values_come_back(original, source, output):
    tensordb.write(tensordb.open("saved"), "db", format="lmdb")
    tensordb.write(tensordb.open(source), output, read_back=True)
    found = load(output)
    assert found.features == original.features
    assert found.data.to_pylist() == original.data.to_pylist()
    assert np.array_equal(found[2]["image"], PIXELS[2])


@pytest.mark.parametrize("output", ["out.arrow", "out.parquet"])
def test_class_names_become_a_class_label(here, output):
    schema = [Column("label", "uint8", classes=("b", "a")), Column("x", "float32", (2,))]
    tensordb.write(Batch({"label": [1, 0], "x": np.ones((2, 2), np.float32)}, schema), output)
    assert load(output).features["label"].names == ["b", "a"]
    assert load(output).to_list() == [{"label": n, "x": [1, 1]} for n in (1, 0)]
    assert list(tensordb.open(output).schema) == schema


def test_pictures_are_decoded_and_written(original, cli):
    dataset = tensordb.open("saved", steps=["pixels = image.bytes | decode"])
    assert dataset.schema["label"].classes == tuple(LABEL.names)
    assert np.array_equal(dataset[3]["pixels"], PIXELS[3])
    notes = ("image.path", "whole numbers", "labels.txt")
    cli.ok("convert", "saved", "-c", "image,label", "-o", "out", "--to", "images", notes=notes)
    assert np.array_equal(Image.open("out/dog/0000001.png"), PIXELS[1])


def test_changed_bytes_are_no_image(original):
    dataset = tensordb.open("saved", steps=["image.bytes |= decode"], columns=["image", "label"])
    tensordb.write(dataset, "out.arrow")
    assert np.array_equal(load("out.arrow")[0]["image.bytes"], PIXELS[0])


def test_a_split_of_a_dataset_dict(original):
    splits = {"train": original.select([4, 0]), "test": original}
    datasets.DatasetDict(splits).save_to_disk("both")
    assert tensordb.open("both/train").load()["label"].tolist() == [0, 1]
    with pytest.raises(tensordb.TensorDBError, match="train, test"):
        tensordb.open("both")
