"""Finding the bad rows of a batch that failed, by trying its halves."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tensordb.core.errors import RecordError, TensorDBError

_Rows = TypeVar("_Rows", bound=Any)
_Result = TypeVar("_Result")
_Errors = tuple[type[TensorDBError], ...]


def bisect_rows(
    rows: _Rows,
    attempt: Callable[[_Rows], _Result],
    errors: _Errors = (RecordError,),
    first: int = 0,
) -> Iterator[tuple[int, _Result | TensorDBError]]:
    """Call `attempt` on all `rows` and, if it raises one of `errors`, on each half in turn.

    `rows` is anything with a length and slices. Yields, in order and only as they are asked for,
    the result for each run of good rows and the error for each bad row. Each comes after the index
    of its first row, counted from `first`.
    """
    outcome: _Result | TensorDBError
    try:
        outcome = attempt(rows)
    except errors as error:
        outcome = error
    if len(rows) <= 1 or not isinstance(outcome, errors):
        yield first, outcome
        return
    del outcome  # Its traceback would keep the failed attempt's arrays alive.
    half = len(rows) // 2
    yield from bisect_rows(rows[:half], attempt, errors, first)
    yield from bisect_rows(rows[half:], attempt, errors, first + half)


def first_bad_row(
    rows: _Rows, attempt: Callable[[_Rows], object], errors: _Errors = (RecordError,)
) -> tuple[int, TensorDBError] | None:
    """The index and the error of the first row on which `attempt` fails alone, if there is one."""
    for index, outcome in bisect_rows(rows, attempt, errors):
        if isinstance(outcome, TensorDBError):
            return index, outcome
    return None
