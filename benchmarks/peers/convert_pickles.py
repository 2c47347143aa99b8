"""Pickles from .npy files and to .npz: convert_pickles.py FUNCTION SOURCE OUT"""

import pickle
import sys
from pathlib import Path

import numpy as np

CIFAR_BATCHES = 5


def write_arrays(arrays: str, output: str) -> None:
    with open(output, "wb") as file:
        pickle.dump({path.stem: np.load(path) for path in sorted(Path(arrays).glob("*.npy"))}, file)


def read_arrays(source: str, output: str) -> None:
    with open(source, "rb") as file:
        np.savez(output, **pickle.load(file))


def write_cifar(arrays: str, output: str) -> None:
    images, labels = (np.load(f"{arrays}/{name}.npy") for name in ("image", "label"))
    Path(output).mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(labels)), CIFAR_BATCHES), 1):
        planes = images[rows].transpose(0, 3, 1, 2).reshape(len(rows), -1)
        batch = {b"batch_label": b"training", b"labels": labels[rows].tolist(), b"data": planes}
        Path(output, f"data_batch_{number}").write_bytes(pickle.dumps(batch))


def read_cifar(source: str, output: str) -> None:
    batches = []
    for path in sorted(Path(source).glob("data_batch_*")):
        with path.open("rb") as file:
            batches.append(pickle.load(file, encoding="bytes"))
    planes = np.concatenate([batch[b"data"] for batch in batches]).reshape(-1, 3, 32, 32)
    labels = np.concatenate([batch[b"labels"] for batch in batches])
    np.savez(output, image=np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), label=labels)


globals()[sys.argv[1]](*sys.argv[2:])
