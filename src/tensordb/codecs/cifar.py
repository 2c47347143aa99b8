"""CIFAR's binary records: a byte for each label, then the red, green and blue planes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.schema import Schema

_PLANES = (3, 32, 32)
PIXEL_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class Variant:
    name: str
    labels: tuple[str, ...]
    """In the order in which a record stores them."""
    classes: tuple[int, ...]
    pickled_labels: tuple[str, ...]
    """What the Python version calls them."""
    class_lists: tuple[str, ...]
    """The binary version's files of class names."""
    pickled_class_lists: str
    """The Python version's one file of class names."""

    @property
    def record_bytes(self) -> int:
        return len(self.labels) + PIXEL_BYTES

    @property
    def schema(self) -> Schema:
        return Schema(["image=uint8[32,32,3]", *(f"{name}=int32" for name in self.labels[::-1])])

    def impossible(self, records: Array) -> Array:
        """Which of the records, given as rows of uint8, have a label that is not a class."""
        return np.asarray((records[:, : len(self.labels)] >= np.array(self.classes)).any(axis=1))

    def decode(self, records: Array, column: str) -> Array:
        if column in self.labels:
            return records[:, self.labels.index(column)].astype(np.int32)
        planes = records[:, len(self.labels) :].reshape(-1, *_PLANES)
        return np.stack([planes[:, channel] for channel in range(3)], axis=-1)


CIFAR_10 = Variant("10", ("label",), (10,), ("labels",), ("batches.meta.txt",), "batches.meta")
CIFAR_100 = Variant(
    "100",
    ("coarse_label", "label"),
    (20, 100),
    ("coarse_labels", "fine_labels"),
    ("coarse_label_names.txt", "fine_label_names.txt"),
    "meta",
)
VARIANTS = (CIFAR_10, CIFAR_100)
