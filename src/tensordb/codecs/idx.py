"""IDX, the array format of MNIST: two zero bytes, a type, a rank, the sizes, and the elements.

Everything is big-endian, and the first axis counts the rows.
"""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass

import numpy as np

from tensordb.core.arrays import Array, Buffer

_DTYPES = {8: "uint8", 9: "int8", 11: "int16", 12: "int32", 13: "float32", 14: "float64"}
_GREATEST_RANK = 4


@dataclass(frozen=True)
class Header:
    dtype: str
    rows: int
    shape: tuple[int, ...]

    @classmethod
    def parse(cls, head: bytes) -> Header | None:
        if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _DTYPES:
            return None
        rank = head[3]
        if not 1 <= rank <= _GREATEST_RANK or len(head) < 4 + 4 * rank:
            return None
        rows, *shape = struct.unpack_from(f">{rank}I", head, 4)
        return cls(_DTYPES[head[2]], rows, tuple(shape)) if all(shape) else None

    @property
    def size(self) -> int:
        return 8 + 4 * len(self.shape)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def file_bytes(self) -> int:
        return self.size + self.rows * self.row_bytes

    def decode(self, data: Buffer | Array, dtype: str) -> Array:
        """Decode complete rows into a new array of `dtype`."""
        stored = np.frombuffer(data, np.dtype(self.dtype).newbyteorder(">"))
        return stored.astype(dtype).reshape(-1, *self.shape)
