"""What the dialects of other tools share: sampling values, and checking counts and key lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tensordb.codecs import pickles
from tensordb.core.errors import (
    FormatError,
    LimitError,
    RecordError,
    UnsupportedError,
)
from tensordb.core.location import Location
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.formats.lmdb.bookkeeping import COUNT_KEYS
from tensordb.formats.lmdb.database import Database, key_text
from tensordb.formats.lmdb.dialects.base import Problem
from tensordb.formats.lmdb.row_order import Listed, RowOrder

_DETECTION_VALUES = 12
_SAMPLED_ROWS = 2048
_Value = TypeVar("_Value")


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
    order: RowOrder, load: Callable[[bytes], _Value], budget: int
) -> tuple[list[_Value], bool]:
    """Sample about `budget` bytes. Return the rows that load, and whether all were tried."""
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
