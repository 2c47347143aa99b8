"""What the dialects of other people's tools share: sampling, count keys and their faults."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensordb.codecs.pickles import loading as pickles
from tensordb.core.errors import (
    FormatError,
    Kind,
    LimitError,
    RecordError,
    TensorDBError,
    UnsupportedError,
    notify,
)
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.text import pluralize
from tensordb.formats.lmdb.bookkeeping import COUNT_KEYS, KNOWN_KEYS
from tensordb.formats.lmdb.database import Database, key_text
from tensordb.formats.lmdb.dialects.base import LmdbSource
from tensordb.formats.lmdb.row_order import Listed, RowOrder

_GLIMPSED_VALUES = 12
_SAMPLED_ROWS = 2048
_Value = TypeVar("_Value")


class Fault(NamedTuple):
    """Something wrong with the bookkeeping that does not keep the rows from being read."""

    cause: str
    kind: Kind = "damaged"
    hint: str | None = "Check that the job that wrote it ran to its end"

    @classmethod
    def unreadable(cls, what: str, error: TensorDBError) -> Fault:
        fault = cls(f"{what} cannot be read: {error.cause}")
        return fault if error.kind == "damaged" else cls(fault.cause, error.kind, error.hint)


class ForeignSource(LmdbSource):
    """Its `faults` are notes on opening, and errors from `audit`."""

    expected_keys: Collection[bytes] = KNOWN_KEYS

    def __init__(
        self, dialect: str, order: RowOrder, schema: Schema, faults: Iterable[Fault], *, keyed: bool
    ) -> None:
        super().__init__(order, schema, keyed=keyed)
        self.dialect = dialect
        self._faults = list(faults)
        for fault in self._faults:
            notify(f"{self.path}: {fault.cause}")

    def audit(self) -> Iterator[TensorDBError]:
        yield from super().audit()
        for cause, kind, hint in self._faults:
            yield FormatError(cause, place=self.path, hint=hint, kind=kind)


def mostly(database: Database, test: Callable[[bytes], Any]) -> bool:
    """Whether at least half of a few rows' values pass, so that a damaged one misleads nobody."""
    passed = [bool(test(value)) for _, value in database.sample(_GLIMPSED_VALUES)]
    return 2 * sum(passed) >= max(len(passed), 1)


def attempt(load: Callable[[bytes], _Value], data: bytes) -> _Value | None:
    try:
        return load(data)
    except (RecordError, LimitError):
        return None


def sample_rows(
    order: RowOrder, load: Callable[[bytes], _Value], budget: int
) -> tuple[list[_Value], bool]:
    """The rows that load among about `budget` bytes of them, and whether all were tried."""
    database = order.database
    affordable = budget * len(database) // max(database.file.size, 1)
    count = min(max(affordable, 16), _SAMPLED_ROWS)
    rows, failure = [], None
    for key, value in database.sample(count):
        try:
            rows.append(load(value))
        except (RecordError, LimitError) as error:
            failure = failure or error.at(Location.of(key=key_text(key))).at(database.path)
    if failure and not rows:
        raise (FormatError if failure.kind == "damaged" else UnsupportedError).from_error(failure)
    return rows, count >= len(database)


def wrong_dialect(database: Database, dialect: str, cause: str) -> FormatError:
    return UnsupportedError(
        f"it is not in the {dialect} dialect: {cause}",
        place=database.path,
        hint="Leave out --from, or look at its keys and values with --from lmdb:raw",
    )


def count_faults(
    database: Database, rows: int, load: Callable[[bytes], Any] = pickles.load
) -> Iterator[Fault]:
    """Each count key that disagrees. A count is ASCII digits, or else something to `load`."""
    for key in COUNT_KEYS:
        if key not in database.left_out or (data := attempt(database.get, key)) is None:
            continue
        what = f"the count key {key.decode()!r}"
        try:
            count = int(data) if len(data) < 20 and data.strip().isdigit() else load(data)
        except (RecordError, LimitError) as error:
            yield Fault.unreadable(what, error)
            continue
        if not is_count(count):
            yield Fault(f"{what} holds no count")
        # To msgpack, the byte of a single digit is a number from 48 to 57.
        elif count != rows and not (len(data) == 1 and attempt(load, data) == rows):
            yield Fault(f"{what} says {count:,}, but it has {pluralize(rows, 'row')}")


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and 0 <= int(value) < 2**63


def in_listed_order(
    order: RowOrder, keys: Sequence[bytes], name: str
) -> tuple[RowOrder, list[Fault]]:
    """The order of a list of the keys; or if that list is wrong, `order` and the fault."""
    stored = [order.key(row) for row in range(order.length)]
    if stored == list(keys):
        return order, []
    if sorted(stored) == sorted(keys):
        return Listed(order.database, keys), []
    fault = f"{name} lists {pluralize(len(keys), 'key')} for {pluralize(order.length, 'row')}"
    if missing := set(keys).difference(stored):
        fault += f", and {key_text(min(missing)[:80])!r} is not in the database"
    return order, [Fault(fault)]
