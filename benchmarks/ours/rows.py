"""Rows through `tensordb.open`, which checks the checksum of each record that has one."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensordb


class Rows:
    def __init__(self, path: str) -> None:
        self.dataset = tensordb.open(path)
        self.names = self.dataset.schema.names

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Iterable[Any]:
        return self.dataset[index].values()

    def batch(self, indices: Sequence[int]) -> list[Any]:
        batch = self.dataset[indices].load()
        return [batch[name] for name in self.names]


def for_torch(path: str) -> Any:
    return tensordb.open(path).to_torch(as_tuple=True)
