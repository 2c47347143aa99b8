"""What the dialects share: the classes for reading and writing, sampling, and checks of counts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from tensordb.codecs import pickles
from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    ROW_ERRORS,
    FormatError,
    Kind,
    LimitError,
    RecordError,
    TensorDBError,
    UnsupportedError,
    notify,
)
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Schema
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.formats.lmdb.bookkeeping import COUNT_KEYS, KNOWN_KEYS
from tensordb.formats.lmdb.database import Database, Item, key_text, name_text
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.lmdb.row_order import Listed, RowOrder
from tensordb.formats.manifest import Manifest
from tensordb.formats.sink import OutputSpec
from tensordb.formats.source import Source

_DETECTION_VALUES = 12
_SAMPLED_ROWS = 2048
_SAMPLED_EXPANDED_BYTES = 16 << 20
_Value = TypeVar("_Value")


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
        except ROW_ERRORS as error:
            if len(rows) == 1:
                error.at(self.locate(int(rows[0])))
            else:
                map_rows(lambda row: bool(self.read_row(row, columns)), rows)
            raise
        finally:
            # After an error too: a page that a writer has reused looks like damage.
            self.database.file.check_unchanged()

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        if (sizes := super().row_bytes(rows, self._stored(columns))) is not None:
            return sizes
        with suppress(TensorDBError):
            return self._stored_bytes(rows, columns)
        # Some row is damaged. It counts as empty here, and reading it gives the error.
        sizes = np.zeros(len(rows), np.int64)
        for at in range(len(rows)):
            with suppress(TensorDBError):
                [sizes[at]] = self._stored_bytes(rows[at : at + 1], columns)
        return sizes

    def batch_of(self, runs: Iterable[list[Item]], columns: Sequence[str]) -> Batch:
        """Decode one or more runs of entries, and add their keys."""
        stored = self._stored(columns)
        batches = []
        for run in runs:
            batches.append(self.decode(run, stored))
            if self.has_keys:
                batches[-1].row_keys = objects(key_text(key) for key, _ in run)
        batch = Batch.concat(batches) if len(batches) > 1 else batches[0]
        if batch.row_keys is None:
            return batch
        if self._adds_key:
            batch = batch.with_column(KEY, batch.row_keys.copy())
        return batch.select(columns)

    def _read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self.batch_of(self.order.runs(rows), columns)

    def _stored(self, columns: Sequence[str]) -> Sequence[str]:
        """Those of the columns that are in the values."""
        return [name for name in columns if name != KEY.name] if self._adds_key else columns

    def _stored_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        return self.order.sizes(rows)

    def files(self) -> Iterator[Path]:
        yield self.database.file.path

    def locate(self, row: int) -> Location:
        try:
            return Location.of(self.path, row=row, key=key_text(self.order.key(row)))
        finally:
            self.database.file.check_unchanged()

    def details(self) -> dict[str, Any]:
        name = self.database.name
        return {"dialect": self.dialect} | ({"database": name_text(name)} if name else {})

    def cache_key(self) -> Any:
        return self.details().get("database")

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


def mostly(database: Database, test: Callable[[bytes], Any]) -> bool:
    """Whether at least half of a few rows' values pass, which allows for a damaged one."""
    passed = [bool(test(value)) for _, value in database.sample(_DETECTION_VALUES)]
    return 2 * sum(passed) >= max(len(passed), 1)


def attempt(load: Callable[[bytes], _Value], data: bytes) -> _Value | None:
    try:
        return load(data)
    except (RecordError, LimitError):
        return None


def sample_rows(
    order: RowOrder,
    load: Callable[[bytes], _Value],
    budget: int,
    expanded: Callable[[_Value], int] = lambda row: 0,
) -> tuple[list[_Value], bool]:
    """Sample about `budget` bytes. Return the rows that load, and whether all were tried.

    `expanded` gives the size of a row that was compressed, which has a budget of its own.
    """
    database = order.database
    affordable = budget * len(database) // max(database.size, 1)
    count = min(max(affordable, 16), _SAMPLED_ROWS)
    rows: list[_Value] = []
    failure, room = None, _SAMPLED_EXPANDED_BYTES
    for key, value in database.sample(count):
        if room < 0:
            return rows, False
        try:
            rows.append(load(value))
            room -= expanded(rows[-1])
        except (RecordError, LimitError) as error:
            failure = failure or error.at(Location.of(key=key_text(key))).at(database.path)
    if failure and not rows:
        raise (FormatError if failure.kind == "damaged" else UnsupportedError).from_error(failure)
    return rows, count >= len(database) and not database.file.is_distant


def wrong_dialect(database: Database, dialect: str, cause: str) -> FormatError:
    return UnsupportedError(
        f"it is not in the {dialect} dialect: {cause}",
        place=database.path,
        hint=f"Leave out {option('--from')}, "
        f"or look at its keys and values with {option('--from', 'lmdb:raw')}",
    )


def require_values(
    database: Database, dialect: str, test: Callable[[bytes], Any], what: str
) -> None:
    """Raise unless the database is empty or one of its sampled values passes the `test`."""
    if len(database) and not any(test(value) for _, value in database.sample(64)):
        raise wrong_dialect(database, dialect, f"its values are not {what}")


def count_problems(
    database: Database, rows: int, load: Callable[[bytes], Any] = pickles.load
) -> Iterator[Problem]:
    """Check each count key against `rows`. A count is ASCII digits, or else something to `load`."""
    for key in COUNT_KEYS:
        if key not in database.left_out or (data := attempt(database.get, key)) is None:
            continue
        what = f"the count key {key.decode()!r}"
        try:
            count = int(data) if len(data) < 20 and data.strip().isdigit() else load(data)
        except (RecordError, LimitError) as error:
            yield Problem.unreadable(what, error)
            continue
        if not is_count(count):
            yield Problem(f"{what} holds no count")
        # To msgpack, the byte of a single digit is a number from 48 to 57.
        elif count != rows and not (len(data) == 1 and attempt(load, data) == rows):
            yield Problem(f"{what} says {count:,}, but it has {pluralize(rows, 'row')}")


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and 0 <= int(value) < 2**63


def in_listed_order(
    order: RowOrder, keys: Sequence[bytes], name: str
) -> tuple[RowOrder, list[Problem]]:
    """Order the rows as `keys` lists them. If the list is wrong, keep `order` and report that."""
    stored = [order.key(row) for row in range(order.length)]
    if stored == list(keys):
        return order, []
    if sorted(stored) == sorted(keys):
        return Listed(order.database, keys), []
    cause = f"{name} lists {pluralize(len(keys), 'key')} for {pluralize(order.length, 'row')}"
    if missing := set(keys).difference(stored):
        cause += f", and {key_text(min(missing)[:80])!r} is not in the database"
    return order, [Problem(cause)]
