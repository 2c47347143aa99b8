"""Files in which every row takes the same number of bytes."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import numpy as np

from tensordb.core.arrays import Array, Indices
from tensordb.io import storage


def read_records(path: Path, offset: int, size: int, rows: Indices) -> Array:
    """uint8 ``[rows, size]`` from records that begin at `offset`, with one read a run of rows."""
    records = np.empty((len(rows), size), dtype=np.uint8)
    cuts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
    with storage.open_file(path) as file:
        for begin, end in pairwise(cuts):
            start = offset + int(rows[begin]) * size
            file.fill(records[begin:end].reshape(-1), start)
    return records
