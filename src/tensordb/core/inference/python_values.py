"""The dtypes and shapes of Python values: numbers, text, lists, arrays and nested mappings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import to_numpy
from tensordb.core.errors import RecordError, SchemaError, located
from tensordb.core.inference.survey import ColumnSurvey, RowSurvey
from tensordb.core.inference.widening import Shape, python_dtype
from tensordb.core.interop.cells import cell_array, is_nan
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import NUMERIC_DTYPES, RECORDS, VARIES, Column, Schema

_PLAIN = {bool: "bool", float: "float64", str: "string", bytes: "bytes"}
_INT64 = range(-(2**63), 2**63)


def flatten(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, under dotted names."""
    for name, value in record.items():
        if isinstance(value, Mapping):
            limits.NESTING.check(prefix.count(".") + 1)
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def flat_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row's leaves by dotted name. Two keys that give the same name are an error."""
    leaves = list(flatten(row))
    flat = dict(leaves)
    if len(flat) < len(leaves):
        [(name, _)] = Counter(name for name, _ in leaves).most_common(1)
        raise RecordError(
            "two keys give this name",
            place=Location.of(column=name),
            hint="Rename one of them",
            kind="unsupported",
        )
    return flat


class SchemaGuess(RowSurvey):
    """Finds the narrowest schema that holds every row that it is shown."""

    def new_column(self, name: str) -> ColumnSurvey:
        return ColumnGuess(name, self.depth)


class ColumnGuess(ColumnSurvey):
    """Finds the narrowest column that holds every value that it is shown."""

    wider_dtype = staticmethod(python_dtype)

    def add(self, value: Any) -> None:
        """Take in one value. A `RecordError` says that it cannot share a column with the rest."""
        if value is None:
            return
        dtype, shape = self._describe(value)
        if (dtype != self.dtype or shape != self.shape) and not self.widen(dtype, shape):
            earlier, here = self.dtype, dtype
            if (axes := len(self.shape or ())) != len(shape):
                earlier, here = f"{axes} axes", str(len(shape))
            raise RecordError(
                f"earlier rows have {earlier}, but this one has {here}",
                place=Location.of(column=self.name),
                hint="Give the column one type and one number of axes throughout",
                kind="unsupported",
            )
        self.present += 1

    def _describe(self, value: Any) -> tuple[str | None, Shape]:
        if type(value) in _PLAIN:
            return _PLAIN[type(value)], ()
        if type(value) is int and value in _INT64:
            return "int64", ()
        if isinstance(value, bytearray | memoryview):
            return "bytes", ()
        is_list = isinstance(value, list | tuple)
        if hasattr(value, "to_rows") or (is_list and value and isinstance(value[0], Mapping)):
            self.fields = self.fields or SchemaGuess(self.depth + 1)
            for record in value:
                self.fields.add(_cells(record))
            return RECORDS, (VARIES,)
        try:
            array = np.array(value, dtype=object) if _holds_text(value) else cell_array(value)
        except RecordError as error:
            raise error.at(Location.of(column=self.name)) from None
        except (ValueError, TypeError) as error:
            cause = "lists of uneven length" if is_list else str(error)
            raise self._unfit(cause) from None
        if is_list and not array.size:
            return None, array.shape
        if is_list and array.dtype == np.float64 and _only_ints(value):
            # NumPy makes floats of a list that mixes int64 with uint64.
            return "int64" if array.min() < 0 else "uint64", array.shape
        return self._dtype_of(array), array.shape

    def _dtype_of(self, array: np.ndarray[Any, Any]) -> str:
        if array.dtype.name in NUMERIC_DTYPES:
            return str(array.dtype.name)
        items = array.ravel().tolist() if array.dtype.kind in "OUST" else [None]
        for kind, dtype in ((str, "string"), (bytes, "bytes")):
            if all(isinstance(item, kind) for item in items):
                return "bytes" if array.dtype.kind == "S" else dtype
        kinds = sorted({type(item).__name__ for item in items})
        raise self._unfit(
            f"objects of type {', '.join(kinds)}" if array.dtype == object else f"{array.dtype}"
        )

    def _unfit(self, what: str) -> RecordError:
        return RecordError(
            f"no column can hold {what}",
            place=Location.of(column=self.name),
            hint="Use numbers, text, bytes, rectangular arrays of those, or lists of records",
            kind="unsupported",
        )


class NanSchemaGuess(RowSurvey):
    """As `SchemaGuess`, but NaN is a missing value in a column that is not of single numbers."""

    def new_column(self, name: str) -> ColumnSurvey:
        return _NanColumnGuess(name)


class _NanColumnGuess(ColumnGuess):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._nans: Counter[str] = Counter()

    def add(self, value: Any) -> None:
        if is_nan(value):  # Only the other values show it to be a number or a missing value.
            self._nans[np.asarray(value).dtype.name] += 1
        else:
            super().add(value)

    def column(self, rows: int) -> Column:
        if self._nans and not self.shape and self.dtype in (None, *NUMERIC_DTYPES[1:]):
            dtype = np.result_type(*self._nans, *filter(None, [self.dtype])).name
            return Column(self.name, dtype, (), self.present + self._nans.total() < rows)
        return super().column(rows)


def infer_schema(rows: Iterable[Mapping[str, Any]]) -> Schema:
    guess = SchemaGuess()
    for row in rows:
        guess.add(_cells(row))
    return guess.schema()


def infer_column(name: str, values: Any) -> Column:
    """The column for a stacked array, a Ragged or a sequence of row values."""
    guess = ColumnGuess(name)
    if isinstance(values, Ragged):
        guess.add(values.values)
        return guess.column(1).replace(shape=(VARIES,) * values.shapes.shape[1])
    if hasattr(values, "__array__"):
        with located(Location.of(column=name)):
            values = to_numpy(values)
        if values.ndim and values.dtype != object:
            guess.add(values[:1].reshape(-1)[:1])
            return guess.column(1).replace(shape=values.shape[1:])
    is_single = isinstance(values, str | bytes) or getattr(values, "ndim", None) == 0
    if is_single or not hasattr(values, "__len__"):
        raise SchemaError(
            "a single value is not a column",
            place=Location.of(column=name),
            hint="Give an array or a list with one entry a row",
        )
    for value in values:
        guess.add(value)
    return guess.column(len(values))


def _cells(row: object) -> Iterator[tuple[str, Any]]:
    if not isinstance(row, Mapping):
        raise RecordError(
            f"a row is a mapping of column names to values, not a {type(row).__name__}",
            hint="Give rows like {'image': array, 'label': 3}",
        )
    return flatten(row)


def _holds_text(value: Any) -> bool:
    """NumPy would turn numbers beside text into text, and cut NULs off its end."""
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if kinds & {list, tuple}:
            return any(map(_holds_text, value))
        return any(issubclass(kind, str | bytes) for kind in kinds)
    return False


def _only_ints(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_only_ints, value))
    return isinstance(value, int) or to_numpy(value).dtype.kind in "iu"
