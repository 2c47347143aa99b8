"""Rows in uncompressed MDS shards, read in place. To write them: mds_rows.py ARRAYS OUT"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from streaming import LocalDataset, MDSWriter


class Rows:
    def __init__(self, path: str) -> None:
        self.dataset = LocalDataset(path)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        sample = self.dataset[index]
        return sample["tensor"], sample["label"]


def write(arrays: str, output: str) -> None:
    tensors, labels = (np.load(path, mmap_mode="r") for path in sorted(Path(arrays).glob("*.npy")))
    # With a fixed dtype and shape, MDS stores nothing but the values.
    encoding = f"ndarray:{tensors.dtype}:{','.join(map(str, tensors.shape[1:]))}"
    with MDSWriter(out=output, columns={"tensor": encoding, "label": "int"}) as writer:
        for tensor, label in zip(np.asarray(tensors), labels.tolist(), strict=True):
            writer.write({"tensor": tensor, "label": label})


if __name__ == "__main__":
    began = time.perf_counter()
    write(*sys.argv[1:])
    print(json.dumps({"seconds": time.perf_counter() - began}))
