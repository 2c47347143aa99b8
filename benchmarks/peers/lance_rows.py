"""Rows in a Lance dataset, read by `take`. To write them: lance_rows.py ARRAYS OUT"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa


class Rows:
    def __init__(self, path: str) -> None:
        self.dataset = lance.dataset(path)

    def __len__(self) -> int:
        return self.dataset.count_rows()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        tensors, labels = self.batch([index])
        return tensors[0], labels[0]

    def batch(self, indices: Sequence[int]) -> tuple[Any, Any]:
        tensors, labels = self.dataset.take(indices).columns
        tensors = tensors.chunk(0) if tensors.num_chunks == 1 else tensors.combine_chunks()
        return tensors.to_numpy_ndarray(), labels.to_numpy()


def write(arrays: str, output: str) -> None:
    tensors, labels = (np.load(path, mmap_mode="r") for path in sorted(Path(arrays).glob("*.npy")))
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    lance.write_dataset(pa.table({"tensor": column, "label": labels}), output)


if __name__ == "__main__":
    write(*sys.argv[1:])
