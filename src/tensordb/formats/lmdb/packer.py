"""The writing side of a dialect."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.sink import OutputSpec


class Packer(ABC):
    """Makes one value of each row. Making a packer checks that the dialect can hold the schema."""

    sealed: ClassVar[bool] = False
    """Whether values end in a half-made checksum, and the first takes a manifest."""
    reads_back = True
    """Whether the database opens as the rows that went in."""

    def __init__(self, spec: OutputSpec, options: LmdbOptions) -> None:
        self.spec = spec
        self.options = options
        self.has_keys = spec.has_keys

    @property
    def key_format(self) -> str:
        """The keys that readers of this dialect expect, unless the user asks for others."""
        return "{index}"

    def row_keys(self, batch: Batch) -> Array | None:
        """What ``{key}`` in the key format stands for."""
        return batch.row_keys

    @abstractmethod
    def pack(self, batch: Batch) -> list[bytearray]: ...
