"""Finding the bad rows of a batch that failed.

Any call can be tried again on halves of its rows, but that costs a call for each row where many are
bad. So an error may name the bad rows (`BadRows`), and the search is best made by the innermost
code that fails, where a call is cheapest.

The names count only for the very object that the failed call was given. Code that passes other rows
on and knows nothing of this can therefore make a search slower, but never wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import ROW_ERRORS, BadRows, Place, RecordError, TensorDBError
from tensordb.core.room import Filling

_Rows = TypeVar("_Rows", bound=Any)
_Result = TypeVar("_Result")
_Errors = tuple[type[TensorDBError], ...]

Failures = dict[int, TensorDBError]
"""By the index of a row, the error that it gives when it is tried alone."""

ERROR_BYTES = 1024
"""Roughly the memory that the error of one bad row takes."""
# Halving down to single rows would double the calls where most rows are bad.
_TRIED_ONE_BY_ONE = 16


def naming(rows: Any, failures: Failures, error: TensorDBError | None = None) -> TensorDBError:
    """Make `error`, by default that of the first bad row, name some or all of the bad `rows`."""
    error = error or copy(failures[min(failures)])
    error._bad_rows = BadRows(rows, failures)
    return error


def named_in(error: TensorDBError, rows: Any) -> Failures:
    """The bad rows that `error` names among `rows`, which may be none."""
    named = error._bad_rows
    return named.failures if named is not None and named.rows is rows else {}


def rename_rows(error: TensorDBError, inner: Any, rows: Any, owners: Array | None = None) -> None:
    """Make an error that names rows of `inner` name those of `rows`.

    `owners` has the index in `inner` for each of `rows`, where that is not its own index.
    """
    failures = named_in(error, inner)
    if failures and owners is not None:
        failures = {at: failures[own] for at, own in enumerate(owners.tolist()) if own in failures}
    error._bad_rows = BadRows(rows, failures)


@contextmanager
def taken_from(rows: Any, indices: Array | range, some: Any) -> Iterator[None]:
    """Make an error that names rows of `some`, which are at `indices` in `rows`, name those."""
    try:
        yield
    except ROW_ERRORS as error:
        naming(rows, {int(indices[at]): own for at, own in named_in(error, some).items()}, error)
        raise


def place_rows(error: TensorDBError, inner: Any, rows: Any, place: Place) -> None:
    """As `rename_rows`, and put `place` in front of the error and of each that it names."""
    failures = {at: own.at(place) for at, own in named_in(error, inner).items()}
    naming(rows, failures, error.at(place))


def refuse_rows(rows: Any, wrong: Array, error_of: Callable[[int], TensorDBError]) -> None:
    """Raise if any element of `wrong`, an array ``[rows, …]``, is true, and name those rows."""
    if wrong.any():
        bad = np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1)).tolist()
        raise naming(rows, {index: error_of(index) for index in bad})


def map_rows(
    function: Callable[[Any], _Result], rows: Any, size: Callable[[_Result], int] | None = None
) -> list[_Result]:
    """Call `function` on each of `rows`. An error names all for which it fails.

    With `size`, which gives the bytes of a result, the results must fit in the chunk's room.
    """
    results: list[_Result] = []
    failures: Failures = {}
    first, filling = None, Filling(len(rows))
    for index, row in enumerate(rows.tolist() if isinstance(rows, np.ndarray) else rows):
        try:
            result = function(row)
        except ROW_ERRORS as error:
            first, failures[index] = first or error, copy(error)
            continue
        if size is not None:
            filling.add(size(result))
        results.append(result)
    if failures:
        raise naming(rows, failures, first)
    return results


def call_naming(attempt: Callable[[_Rows], _Result], rows: _Rows) -> _Result:
    """Call `attempt` on `rows`. If some of them fail, raise the first's error and name them all."""
    try:
        return attempt(rows)
    except ROW_ERRORS as error:
        is_vague = len(rows) > 1 and not named_in(error, rows)
        if is_vague and (failures := failures_in(rows, attempt)):
            raise naming(rows, failures) from error
        raise


def failures_in(rows: _Rows, attempt: Callable[[_Rows], object]) -> Failures:
    """The bad ones among `rows`, on which `attempt` has just failed."""

    def check(some: _Rows) -> None:
        attempt(some)

    return _sift(_pieces(rows, range(len(rows))), check, ROW_ERRORS)[1]


def sift_rows(
    rows: _Rows, attempt: Callable[[_Rows], _Result], errors: _Errors = ROW_ERRORS
) -> tuple[list[_Result], Failures]:
    """Return the results of `attempt` for runs of the good `rows`, in order, and the bad rows.

    `rows` is anything with a length and slices. If errors name rows, it must be a list, or take an
    array of indices.
    """
    return _sift([(rows, range(len(rows)))], attempt, errors)


def _sift(
    pieces: list[tuple[_Rows, Sequence[int]]], attempt: Callable[[_Rows], _Result], errors: _Errors
) -> tuple[list[_Result], Failures]:
    results: list[_Result] = []
    failures: Failures = {}
    pending = pieces[::-1]
    while pending:
        rows, indices = pending.pop()
        try:
            results.append(attempt(rows))
        except errors as error:
            if len(indices) == 1:
                failures[indices[0]] = copy(error)  # A copy has no traceback to keep arrays alive.
            elif named := named_in(error, rows):
                failures.update((indices[at], failure) for at, failure in named.items())
                rest = [at for at in range(len(indices)) if at not in named]
                # In halves, or errors that each name a few rows would take quadratic time.
                pending += _halves(_take(rows, rest), [indices[at] for at in rest])[::-1]
            else:
                pending += _pieces(rows, indices)[::-1]
    return results, failures


def _take(rows: Any, indices: list[int]) -> Any:
    if isinstance(rows, list):
        return [rows[at] for at in indices]
    return rows[np.array(indices, np.int64)]


def _pieces(rows: _Rows, indices: Sequence[int]) -> list[tuple[_Rows, Sequence[int]]]:
    if len(indices) > _TRIED_ONE_BY_ONE:
        return _halves(rows, indices)
    return [(rows[at : at + 1], (index,)) for at, index in enumerate(indices)]


def _halves(rows: _Rows, indices: Sequence[int]) -> list[tuple[_Rows, Sequence[int]]]:
    half = len(indices) // 2
    return [(rows[cut], indices[cut]) for cut in (slice(half), slice(half, None)) if indices[cut]]


def bisect_rows(
    rows: _Rows,
    attempt: Callable[[_Rows], _Result],
    errors: _Errors = (RecordError,),
    first: int = 0,
) -> Iterator[tuple[int, _Result | TensorDBError]]:
    """Call `attempt` on all `rows` and, if it raises one of `errors`, on each half in turn.

    This is for a caller that stops at the first bad row. It yields, in order and only as they are
    asked for, the result for each run of good rows and the error for each bad row. Each comes after
    the index of its first row, counted from `first`.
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
