"""Rows through `tensordb.open`, which checks each record's checksum."""

from typing import Any

import tensordb


class Rows:
    def __init__(self, path: str) -> None:
        self.dataset = tensordb.open(path)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        row = self.dataset[index]
        return row["image"], row["label"]
