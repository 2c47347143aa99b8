"""The base classes of a dialect: `LmdbSource` for reading, and `Packer` for writing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.bad_rows import first_bad_row
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, Kind, LimitError, RecordError, TensorDBError, notify
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Schema
from tensordb.formats.lmdb.bookkeeping import KNOWN_KEYS
from tensordb.formats.lmdb.database import Item, key_text
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.lmdb.row_order import RowOrder
from tensordb.formats.manifest import Manifest
from tensordb.formats.sink import OutputSpec
from tensordb.formats.source import Source

_ROW_ERRORS = (RecordError, LimitError)


class Problem(NamedTuple):
    """Something wrong with the bookkeeping that does not keep the rows from being read."""

    cause: str
    kind: Kind = "damaged"
    hint: str | None = "Check that the job that wrote it ran to its end"

    @classmethod
    def unreadable(cls, what: str, error: TensorDBError) -> Problem:
        cause = f"{what} cannot be read: {error.cause}"
        return cls(cause) if error.kind == "damaged" else cls(cause, error.kind, error.hint)


class LmdbSource(Source):
    """Reads one row from each entry. A subclass decodes the values, and this class names bad rows.

    With `keyed`, the LMDB keys are the rows' keys, and a last column `key` holds them.
    The `problems` are notes on opening, and errors from `audit`.
    """

    format = "lmdb"
    expected_keys: Collection[bytes] = KNOWN_KEYS
    """Bookkeeping that is part of the dialect, and so is left out without a note."""
    manifest: Manifest | None = None

    def __init__(
        self,
        dialect: str,
        order: RowOrder,
        schema: Schema,
        problems: Iterable[Problem],
        *,
        keyed: bool,
    ) -> None:
        self.dialect, self.order, self.has_keys = dialect, order, keyed
        self.database, self.path = order.database, order.database.path
        self._adds_key = keyed and KEY.name not in schema
        self.schema = schema.with_column(KEY) if self._adds_key else schema
        self._problems = list(problems)
        for problem in self._problems:
            self.note(problem.cause)

    def note(self, text: str) -> None:
        notify(f"{self.path}: {text}")

    @abstractmethod
    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        """Turn entries into rows. An error need not say which entry is the bad one."""

    def __len__(self) -> int:
        return self.order.length

    def left_out(self) -> Collection[bytes]:
        """The entries that belong to no row."""
        return self.database.left_out

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        try:
            return self._read(rows, columns)
        except _ROW_ERRORS:
            found = first_bad_row(rows, lambda some: self._read(some, columns), _ROW_ERRORS)
            if found is None:
                raise
            index, error = found
            raise error.at(self.locate(int(rows[index]))) from None
        finally:
            # After an error too: a page that a writer has reused looks like damage.
            self.database.file.check_unchanged()

    def _read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        stored = [name for name in columns if not (self._adds_key and name == KEY.name)]
        items = list(map(self.order.item, rows.tolist()))
        batch = self.decode(items, stored)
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
        yield from errors
        for cause, kind, hint in self._problems:
            yield FormatError(cause, place=self.path, hint=hint, kind=kind)


class Packer(ABC):
    """Makes one value of each row. Making a packer checks that the dialect can hold the schema."""

    has_checksums: ClassVar[bool] = False
    """Whether values end in a checksum for the writer to finish, and the first gets a manifest."""
    key_format = "{index}"
    """The LMDB keys that readers of this dialect expect, unless the user asks for others."""
    reads_back = True
    """Whether the database opens as the rows that went in."""

    def __init__(self, spec: OutputSpec, options: LmdbOptions) -> None:
        self.options, self.has_keys = options, spec.has_keys

    def row_keys(self, batch: Batch) -> Array | None:
        """What ``{key}`` in the key format stands for."""
        return batch.row_keys

    @abstractmethod
    def pack(self, batch: Batch) -> list[bytearray]: ...
