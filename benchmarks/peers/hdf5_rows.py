"""Rows in contiguous, uncompressed HDF5 datasets. To write them: hdf5_rows.py ARRAYS OUT"""

import sys
from typing import Any

import h5py
import numpy as np


class Rows:
    def __init__(self, path: str) -> None:
        file = h5py.File(path)
        self.images, self.labels = file["image"], file["label"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.images[index], self.labels[index]


def write(arrays: str, output: str) -> None:
    with h5py.File(output, "w") as file:
        for name in ("image", "label"):
            file[name] = np.load(f"{arrays}/{name}.npy", mmap_mode="r")


if __name__ == "__main__":
    write(*sys.argv[1:])
