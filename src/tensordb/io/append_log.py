"""What a part collects for the side file and for `.npy` files, until commit joins all parts'."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from tensordb.core.arrays import Array, raw_bytes
from tensordb.io.files import opened, require_kept, write_all

_PIECE = 1 << 22


def npy_tape(position: int) -> str:
    return f"npy.{position}"


class Tapes:
    """Named files that only grow. Writing goes on from `sizes`, over what a killed run left."""

    def __init__(self, scratch: Path, part: int, sizes: Mapping[str, int]) -> None:
        self._prefix = f"{scratch}/{part}."
        self.sizes = dict(sizes)
        for name, size in sizes.items():
            require_kept(self._prefix + name, size)

    def append(self, name: str, array: Array) -> None:
        data = raw_bytes(array)
        with opened(self._prefix + name, os.O_WRONLY | os.O_CREAT) as descriptor:
            write_all(descriptor, data.data, self.sizes.get(name, 0))
        self.sizes[name] = self.sizes.get(name, 0) + len(data)

    def play(self, name: str) -> Iterator[bytes]:
        size = self.sizes.get(name, 0)
        if size:
            with open(self._prefix + name, "rb") as file:
                yield from (file.read(min(_PIECE, size - at)) for at in range(0, size, _PIECE))
