"""The commands of docs/recipes.md against the zoo's own way of doing each."""

import json
import os
from pathlib import Path

import mindspore.dataset as ds
import numpy as np
import pytest
from mindspore import int32
from mindspore.dataset import transforms, vision
from PIL import Image
from skimage import color
from skimage import metrics as pictures
from sklearn import metrics as learn

from tests.evaluation.runners import leave_results
from tests.examples.cards import CARDS, ERNIE_COLUMNS, PROJECT, prepare

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def export(cli, title, notes=()):
    """Run a card's export, and its pipeline file too. Returns its score command."""
    command, scoring = prepare(title)
    cli.ok(*command, notes=notes)
    shipped = PROJECT / f"examples/recipes/{CARDS[title].__name__}.json"
    cli.ok("run", shipped, "--source", command[1], "-o", "again", notes=notes)
    assert contents("again") == contents("inputs")
    return scoring


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def columns_of(dataset):
    rows = list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))
    return {name: [row[name] for row in rows] for name in rows[0]}


def assert_folder(folder, names, arrays):
    expected = {name: array.tobytes() for name, array in zip(names, arrays, strict=True)}
    assert contents(f"inputs/{folder}") == expected


def scored(cli, command, results, names, runner="zoo"):
    leave_results("result_Files", np.asarray(results, np.float32), names, runner)
    return json.loads(cli.ok(*command, "--json").out)


def test_llnet(cli):
    scoring = export(cli, "LLNet")
    source = ds.MindDataset("val_1250patches_per_image.mindrecords", shuffle=False)
    zoo, names = columns_of(source.batch(1)), [f"{i:07d}.bin" for i in range(12)]
    for column, arrays in zoo.items():
        assert_folder(column, names, arrays)
    found = scored(cli, scoring, zoo["noise_darkened"], names, "llnet")
    both = np.array([zoo["origin"], zoo["noise_darkened"]], float)[:, :, 0].swapaxes(0, 1)
    judges = {"psnr": pictures.peak_signal_noise_ratio, "ssim": pictures.structural_similarity}
    for name, judge in judges.items():
        assert found[name] == pytest.approx(np.mean([judge(*p, data_range=1) for p in both]))


def test_llnet_training_set(cli):
    [command] = prepare("LLNet's training set")
    cli.ok(*command)
    zoo = columns_of(ds.MindDataset("train.mindrecords", shuffle=False))
    origin, dark = np.array(zoo["origin"]), np.array(zoo["noise_darkened"])
    assert (origin.shape, origin.dtype) == (dark.shape, dark.dtype) == ((5000, 289), np.float32)
    grey = (np.asarray(Image.open("pictures/a.png").convert("L")) / 255).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(grey, (17, 17)).reshape(-1, 289)
    assert {patch.tobytes() for patch in origin[:2500]} <= {w.tobytes() for w in windows}
    assert 0 == dark.min() < dark.mean() < origin.mean() / 2


def test_ernie(cli, rng):
    scoring = export(cli, "ERNIE", notes="sort names bytewise")
    source = ds.MindDataset("chnsenticorp_test.mindrecord", shuffle=False)
    for column in ERNIE_COLUMNS:
        source = source.map(transforms.TypeCast(int32), column)
    zoo, names = columns_of(source.batch(1)), [f"chnsenticorp_batch_1_{i}.bin" for i in range(12)]
    for number, column in enumerate(ERNIE_COLUMNS):
        assert_folder(f"0{number}_data", names, zoo[column])
    logits = rng.normal(size=(12, 3))
    expected = learn.accuracy_score(np.ravel(zoo["label_ids"]), logits.argmax(axis=1))
    assert scored(cli, scoring, logits, names)["top1"] == expected


def test_resnet50(cli, rng):
    scoring = export(cli, "ResNet-50")
    steps = [
        vision.Decode(),
        vision.Resize(256),
        vision.CenterCrop(224),
        vision.Normalize([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
        vision.HWC2CHW(),
    ]
    zoo = columns_of(ds.ImageFolderDataset("imagenet/val", shuffle=False).map(steps, "image"))
    names = [f"{path.stem}.bin" for path in sorted(Path("imagenet/val").glob("*/*"))]
    assert_folder("image", names, zoo["image"])
    assert_folder("label", names, zoo["label"])
    logits = rng.random((4, 1001))
    logits[:3, :2] = [[3, 2], [2, 3], [2, 3]]
    found = scored(cli, scoring, logits, names, "msame")
    assert (found["top1"], found["top5"]) == (0.5, 0.75)


def test_alexnet(cli, rng):
    scoring = export(cli, "AlexNet")
    steps = [vision.Resize((227, 227)), vision.Rescale(1 / 255, 0)]
    # MindSpore only reads a file that has all of its 10,000 records.
    os.truncate("cifar-10-verify-bin/test_batch.bin", 10_000 * 3073)
    source = ds.Cifar10Dataset("cifar-10-verify-bin", shuffle=False).take(70).map(steps, "image")
    source = source.map(transforms.TypeCast(int32), "label")
    zoo = columns_of(source.batch(32, drop_remainder=True))
    names = [f"alexnet_data_bs32_{i}.bin" for i in range(2)]
    assert_folder("00_data", names, zoo["image"])
    np.save("labels.npy", zoo["label"])
    assert Path("inputs/cifar10_label_ids.npy").read_bytes() == Path("labels.npy").read_bytes()
    logits = rng.normal(size=(2, 32, 10))
    assert scored(cli, scoring, logits, names)["top1"] == (logits.argmax(2) == zoo["label"]).mean()


def test_deepfm(cli, rng):
    scoring = export(cli, "DeepFM")
    source = ds.MindDataset("test_input_part.mindrecord0", shuffle=False)
    zoo = columns_of(source.batch(16, drop_remainder=True))
    names = [f"criteo_bs16000_{i}.bin" for i in range(2)]
    assert_folder("00_batch_ids", names, zoo["feat_ids"])
    assert_folder("01_batch_wts", names, zoo["feat_vals"])
    assert_folder("02_labels", names, zoo["label"])
    labels = np.reshape(zoo["label"], (2, 16000))
    chances = (0.7 * rng.random(labels.shape) + 0.3 * labels).astype(np.float32)
    expected = learn.roc_auc_score(labels.ravel(), chances.ravel())
    assert scored(cli, scoring, chances, names)["auc"] == pytest.approx(expected, rel=1e-12)


def test_srgan(cli):
    scoring = export(cli, "SRGAN")
    names, inputs, results, figures = ["SRGAN_data_0.bin", "SRGAN_data_1.bin"], [], [], []
    for path in sorted(Path("Set14/LR").iterdir()):
        small = (np.asarray(Image.open(path).convert("RGB")) / 127.5 - 1).astype(np.float32)
        height, width, _ = small.shape
        inputs.append(
            np.pad(small, [(0, 200 - height), (0, 200 - width), (0, 0)]).transpose(2, 0, 1)
        )
        results.append(inputs[-1].repeat(4, axis=1).repeat(4, axis=2))
        ours = (results[-1].transpose(1, 2, 0).astype(float) + 1) / 2
        theirs = np.asarray(Image.open(f"Set14/HR/{path.name}")) / 255
        lumas = (
            color.rgb2ycbcr(p[: 4 * height, : 4 * width])[4:-4, 4:-4, 0] for p in (theirs, ours)
        )
        figures.append(pictures.peak_signal_noise_ratio(*lumas, data_range=255))
    assert_folder("image", names, inputs)
    assert scored(cli, scoring, results, names)["psnr"] == pytest.approx(np.mean(figures))
