"""The commands of docs/recipes.md, and small data of the kind that each one reads."""

import re
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

import tensordb
from tests.formats.dataset_samples import write_cifar

PROJECT = Path(__file__).resolve().parents[2]
ERNIE_COLUMNS = ("input_ids", "input_mask", "token_type_id", "label_ids")


def commands(title):
    """The arguments of each command under a heading."""
    sections = (PROJECT / "docs/recipes.md").read_text().split("\n## ")
    [section] = (text for text in sections if text.startswith(f"{title}\n"))
    [block] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return [shlex.split(line)[1:] for line in block.replace("\\\n", " ").splitlines()]


def save_picture(path, random, height, width):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    coarse = Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8))
    coarse.resize((width, height), Image.BICUBIC).save(path)


def write_mindrecord(path, columns, **options):
    """Declared as ``[-1]``, as the zoo's files are."""
    schema = [f"{name}={values.dtype}[-1]" for name, values in columns.items()]
    tensordb.write(columns, path, "mindrecord", schema=schema, **options)


def llnet(random):
    patches = random.random((2, 12, 289), np.float32)
    columns = dict(zip(("origin", "noise_darkened"), patches, strict=True))
    write_mindrecord("val_1250patches_per_image.mindrecords", columns)


def llnet_training(random):
    for name, height in (("a", 30), ("b", 41)):
        save_picture(f"pictures/{name}.png", random, height, 35)


def ernie(random):
    columns = {name: random.integers(0, 18000, (12, 256)) for name in ERNIE_COLUMNS}
    columns["label_ids"] = random.integers(0, 3, (12, 1))
    write_mindrecord("chnsenticorp_test.mindrecord", columns)


def resnet50(random):
    for number, sides in enumerate([(375, 500), (500, 333), (364, 403), (120, 90)]):
        save_picture(f"imagenet/val/n0{number // 2}/val_{9 - number}.JPEG", random, *sides)


def alexnet(random):
    Path("cifar-10-verify-bin").mkdir()
    write_cifar(Path("cifar-10-verify-bin/test_batch.bin"), rows=70)


def deepfm(random):
    columns = {
        "feat_ids": random.integers(0, 180_000, (35, 39_000), np.int32),
        "feat_vals": random.random((35, 39_000), np.float32),
        "label": random.integers(0, 2, (35, 1000)).astype(np.float32),
    }
    write_mindrecord("test_input_part.mindrecord", columns, shards=2)


def srgan(random):
    for name, height, width in (("baboon", 30, 41), ("zebra", 200, 17)):
        save_picture(f"Set14/LR/{name}.png", random, height, width)
        save_picture(f"Set14/HR/{name}.png", random, 4 * height + 1, 4 * width + 3)


CARDS = {
    "LLNet": llnet,
    "LLNet's training set": llnet_training,
    "ERNIE": ernie,
    "ResNet-50": resnet50,
    "AlexNet": alexnet,
    "DeepFM": deepfm,
    "SRGAN": srgan,
}
"""By heading. A card's pipeline file has the name of the function that makes its data."""


def prepare(title):
    """Make a card's data in the current folder, and return its commands."""
    CARDS[title](np.random.default_rng(0))
    return commands(title)
