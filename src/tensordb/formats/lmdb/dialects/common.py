"""What the dialects of other people's tools share: sampling, count keys and their faults."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tensordb.codecs import pickles
from tensordb.core.errors import (
    FormatError,
    LimitError,
    RecordError,
    TensorDBError,
    UnsupportedError,
    notify,
)
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.text import counted
from tensordb.formats.lmdb.database import Database, key_text
from tensordb.formats.lmdb.row_order import Listed, RowOrder
from tensordb.formats.lmdb.source import LmdbSource

COUNT_KEYS = (b"length", b"__len__", b"num-samples", b"num_samples", b"total_number")
LIST_KEYS = (b"__keys__", b"keys")
BOOKKEEPING = (*COUNT_KEYS, *LIST_KEYS)

_GLIMPSED_VALUES = 12
_SAMPLED_ROWS = 2048
_Value = TypeVar("_Value")


class ForeignSource(LmdbSource):
    """`faults` are what is wrong with the bookkeeping: told on opening, and again by `audit`."""

    def __init__(
        self, dialect: str, order: RowOrder, schema: Schema, faults: Iterable[str], *, keyed: bool
    ) -> None:
        super().__init__(order, schema, keyed=keyed)
        self.dialect = dialect
        self._faults = list(faults)
        for fault in self._faults:
            notify(f"{self.path}: {fault}")

    def audit(self) -> Iterator[TensorDBError]:
        yield from super().audit()
        for fault in self._faults:
            yield FormatError(
                fault, place=self.path, cure="Check that the job that wrote it ran to its end"
            )


def mostly(database: Database, test: Callable[[bytes], Any]) -> bool:
    """Whether at least half of a few rows' values pass, so that a damaged one misleads nobody."""
    values = [value for key, value in database.sample(_GLIMPSED_VALUES) if key not in BOOKKEEPING]
    return 2 * sum(bool(test(value)) for value in values) >= max(len(values), 1)


def attempt(load: Callable[[bytes], _Value], data: bytes) -> _Value | None:
    try:
        return load(data)
    except (RecordError, LimitError):
        return None


def sample_rows(
    order: RowOrder, load: Callable[[bytes], _Value], budget: int, passed: Collection[bytes] = ()
) -> tuple[list[_Value], bool]:
    """The rows that load among about `budget` bytes of them, and whether all were tried."""
    database = order.database
    affordable = budget * len(database) // max(database.file.size, 1)
    count = min(max(affordable, 16), _SAMPLED_ROWS)
    rows, failure = [], None
    for key, value in database.sample(count):
        try:
            if key not in passed:
                rows.append(load(value))
        except (RecordError, LimitError) as error:
            failure = failure or error.at(Location.of(key=key_text(key))).at(database.path)
    if failure and not rows:
        raise UnsupportedError(failure.cause, place=failure.place, cure=failure.cure)
    return rows, count >= len(database)


def wrong_dialect(database: Database, dialect: str, cause: str) -> FormatError:
    return UnsupportedError(
        f"it is not in the {dialect} dialect: {cause}",
        place=database.path,
        cure="Leave out --from, or look at its keys and values with --from lmdb:raw",
    )


def count_faults(
    database: Database, rows: int, load: Callable[[bytes], Any] = pickles.load
) -> Iterator[str]:
    """Each count key that disagrees. A count is ASCII digits, or else something to `load`."""
    for key in COUNT_KEYS:
        if (data := database.get(key)) is None:
            continue
        try:
            count = int(data) if len(data) < 20 and data.strip().isdigit() else load(data)
        except (RecordError, LimitError) as error:
            yield f"the count key {key.decode()!r} cannot be read: {error.cause}"
            continue
        if not is_count(count):
            yield f"the count key {key.decode()!r} holds no count"
        # To msgpack, the byte of a single digit is a number from 48 to 57.
        elif count != rows and not (len(data) == 1 and attempt(load, data) == rows):
            found = counted(rows, "row")
            yield f"the count key {key.decode()!r} says {count:,}, but it has {found}"


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and 0 <= int(value) < 2**63


def in_listed_order(
    order: RowOrder, keys: Sequence[bytes], name: str
) -> tuple[RowOrder, list[str]]:
    """The order of a list of the keys; or if that list is wrong, `order` and the fault."""
    stored = [order.key(row) for row in range(order.length)]
    if stored == list(keys):
        return order, []
    if sorted(stored) == sorted(keys):
        return Listed(order.database, keys), []
    fault = f"{name} lists {counted(len(keys), 'key')} for {counted(order.length, 'row')}"
    if missing := set(keys).difference(stored):
        fault += f", and {key_text(min(missing)[:80])!r} is not in the database"
    return order, [fault]
