"""Seeded data to benchmark on. Arrays go into a folder, one .npy file a column."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_PHOTO_SIZE = (500, 375)
_CLASSES = 10


def save(folder: Path, **columns: NDArray[np.generic]) -> None:
    for name, values in columns.items():
        np.save(folder / f"{name}.npy", values)


def float_rows(folder: Path, rows: int) -> None:
    image = np.random.default_rng(0).random((rows, 3, 64, 32), np.float32)
    save(folder, image=image, label=np.arange(rows) % _CLASSES)


def byte_rows(folder: Path, rows: int) -> None:
    image = np.random.default_rng(0).integers(0, 256, (rows, 3, 224, 224), np.uint8)
    save(folder, image=image, label=np.arange(rows) % _CLASSES)


def cifar_rows(folder: Path, rows: int) -> None:
    image = np.random.default_rng(0).integers(0, 256, (rows, 32, 32, 3), np.uint8)
    save(folder, image=image, label=np.arange(rows) % _CLASSES)


def token_rows(folder: Path, rows: int) -> None:
    input_ids = np.random.default_rng(0).integers(0, 30_522, (rows, 128), np.int32)
    save(folder, input_ids=input_ids, label=np.arange(rows) % _CLASSES)


def llnet_rows(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    origin = random.random((rows, 289), np.float32)
    dark = np.clip(origin * origin + 0.1 * random.random(origin.shape, np.float32) - 0.05, 0, 1)
    save(folder, label=np.arange(rows, dtype=np.int32) // 1250, noise_darkened=dark, origin=origin)


def bert_rows(folder: Path, rows: int) -> None:
    """Sentence pairs of varying length, padded to 128 tokens."""
    random = np.random.default_rng(0)
    position, length = np.arange(128), random.integers(16, 129, (rows, 1))
    mask = (position < length).astype(np.int64)
    save(
        folder,
        input_ids=random.integers(1, 30_522, mask.shape) * mask,
        input_mask=mask,
        segment_ids=(position >= length // 2) * mask,
        label_ids=random.integers(0, 2, (rows, 1)),
    )


def photos(folder: Path, count: int, size: tuple[int, int] = _PHOTO_SIZE) -> None:
    """Class folders of JPEGs with shapes, texture and grain, by default as large as ImageNet's."""
    random = np.random.default_rng(0)
    scene = sum(
        _noise(random, cells, channels) * weight
        for cells, channels, weight in ((12, 3, 70), (60, 3, 20), (300, 1, 14), (1200, 1, 8))
    )
    world = Image.fromarray(np.clip(128 + scene, 0, 255).astype(np.uint8))
    width, height = size
    for number in range(count):
        left, top = random.integers(world.width - width), random.integers(world.height - height)
        path = folder / f"class_{number % _CLASSES}" / f"{number:06d}.jpg"
        path.parent.mkdir(exist_ok=True)
        world.crop((left, top, left + width, top + height)).save(path, quality=94)


def _noise(random: np.random.Generator, cells: int, channels: int) -> NDArray[np.float32]:
    planes = map(Image.fromarray, random.standard_normal((channels, cells, cells), np.float32))
    return np.dstack([plane.resize((1500, 1500), Image.Resampling.BICUBIC) for plane in planes])


def write_sentences(folder: Path, rows: int) -> None:
    """Lines of 10 to 80 made-up words, and a BERT vocabulary of their syllables and some words."""
    random = np.random.default_rng(0)
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    words = ["".join(random.choice(syllables, random.integers(1, 5))) for _ in range(30_000)]
    pieces = [*syllables, *(f"##{syllable}" for syllable in syllables), *words[:20_000], "."]
    vocabulary = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    with (folder / "sentences.txt").open("w") as file:
        for length in random.integers(10, 80, rows):
            chosen = random.integers(len(words), size=length).tolist()
            print(" ".join(words[at] for at in chosen).capitalize() + ".", file=file)
