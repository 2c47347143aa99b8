"""The base classes of a dialect: `LmdbSource` for reading, and `Packer` for writing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, LimitError, RecordError, TensorDBError
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Schema
from tensordb.formats.lmdb.database import Item, key_text
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.lmdb.row_order import RowOrder
from tensordb.formats.sink import OutputSpec
from tensordb.formats.source import Source


class LmdbSource(Source):
    """One row an entry. A dialect says how values become columns, and this names bad rows.

    With `keyed`, the entries' keys are the rows' keys, and a last column `key` holds them.
    """

    format = "lmdb"
    dialect: str
    expected_keys: Collection[bytes] = ()
    """Bookkeeping that is part of the dialect, and so is left out without a note."""

    def __init__(self, order: RowOrder, schema: Schema, *, keyed: bool) -> None:
        self.order = order
        self.database = order.database
        self.path = order.database.path
        self.has_keys = keyed
        self._adds_key = keyed and KEY.name not in schema
        self.schema = schema.with_column(KEY) if self._adds_key else schema

    @abstractmethod
    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        """Entries as rows. An error need not say which entry is at fault."""

    def __len__(self) -> int:
        return self.order.length

    def left_out(self) -> Collection[bytes]:
        """The entries that belong to no row."""
        return self.database.left_out

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        try:
            return self._read(rows, columns)
        finally:
            # After an error too: a page that a writer has reused looks like damage.
            self.database.file.check_unchanged()

    def _read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        stored = [name for name in columns if not (self._adds_key and name == KEY.name)]
        try:
            items = list(map(self.order.item, rows.tolist()))
            batch = self.decode(items, stored)
        except (RecordError, LimitError) as error:
            if len(rows) == 1:
                raise error.at(self.locate(int(rows[0]))) from None
            for row in rows:
                self._read(np.array([row]), columns)
            raise
        if not self.has_keys:
            return batch
        batch.row_keys = objects(key_text(key) for key, _ in items)
        if self._adds_key:
            batch = batch.with_column(KEY, batch.row_keys.copy())
        return batch.select(columns)

    def files(self) -> Iterator[Path]:
        yield self.database.file.path

    def locate(self, row: int) -> Location:
        try:
            return Location.of(self.path, row=row, key=key_text(self.order.key(row)))
        finally:
            self.database.file.check_unchanged()

    def details(self) -> dict[str, Any]:
        return {"dialect": self.dialect}

    def audit(self) -> Iterator[TensorDBError]:
        errors = list(self.database.audit())
        try:
            self.database.file.check_unchanged()
        except FormatError as error:
            errors = [error]
        return iter(errors)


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
