"""Rows in uncompressed litdata chunks, read by index. To write them: litdata_rows.py ARRAYS OUT"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import litdata

ROWS_PER_TASK = 1000


class Rows:
    def __init__(self, path: str) -> None:
        # By default it decodes the neighbours of a row too, which a full shuffle has no use for.
        self.dataset = litdata.StreamingDataset(path, batch_decode=0)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        sample = self.dataset[index]
        return sample["tensor"], sample["label"]


def columns(arrays: str) -> list[Any]:
    return [np.asarray(np.load(path, mmap_mode="r")) for path in sorted(Path(arrays).glob("*.npy"))]


def samples(arrays: str, start: int) -> Iterator[dict[str, Any]]:
    tensors, labels = (column[start : start + ROWS_PER_TASK] for column in columns(arrays))
    for tensor, label in zip(tensors, labels.tolist(), strict=True):
        yield {"tensor": tensor, "label": label}


def write(arrays: str, output: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # It empties these folders, which are otherwise /tmp/chunks and /tmp/data.
        os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = f"{scratch}/chunks"
        os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = f"{scratch}/data"
        litdata.optimize(
            partial(samples, arrays),
            list(range(0, len(columns(arrays)[0]), ROWS_PER_TASK)),
            output,
            chunk_bytes="64MB",
            num_workers=os.cpu_count(),
            keep_data_ordered=True,
            start_method="fork",  # Spawned workers would each import PyTorch again.
            verbose=False,
        )


if __name__ == "__main__":
    began = time.perf_counter()
    write(*sys.argv[1:])
    print(json.dumps({"seconds": time.perf_counter() - began}))
