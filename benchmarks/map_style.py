"""What the scripts that read map-style datasets share.

They name a dataset as MODULE:CALLABLE, such as ``peers.classic_rows:Rows``. It is called with a
path, and gives an object with a length whose items are the values of a row, in the order of the
columns. If it has a quicker way to read several rows, that is its method `batch`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

Columns = Iterable[Any]


def batch_reader(rows: Any) -> Callable[[Sequence[int]], Columns]:
    def stacked(indices: Sequence[int]) -> Columns:
        columns = zip(*(rows[index] for index in indices), strict=True)
        return [np.stack(cells) if np.ndim(cells[0]) else np.array(cells) for cells in columns]

    return getattr(rows, "batch", stacked)


def checksums(batches: Iterable[Columns]) -> list[int]:
    """A checksum of each column. Columns count by position, as a classic LMDB has no names."""
    found: dict[int, int] = {}
    for batch in batches:
        for position, column in enumerate(batch):
            values = np.ascontiguousarray(column)
            if values.dtype.kind == "i":  # The classic writer narrows int64 labels.
                values = values.astype(np.int64)
            found[position] = crc32(values, found.get(position, 0))
    return list(found.values())
