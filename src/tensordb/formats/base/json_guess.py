"""The dtypes and shapes of parsed JSON values.

They say less than arrays do: ``"NaN"`` is text or a float according to its neighbours, and ``[]``
stands for an empty array of any rank.
"""

from __future__ import annotations

from array import array
from typing import Any

from tensordb.codecs.json_columns import flat_record, is_unicode, unnest
from tensordb.codecs.json_values import NON_FINITE
from tensordb.core import limits
from tensordb.core.errors import RecordError
from tensordb.core.inference.survey import ColumnSurvey, RowSurvey
from tensordb.core.inference.widening import HOLDS, Shape, text_dtype
from tensordb.core.schema import RECORDS, Schema

_DTYPES = {bool: "bool", float: "float64", str: "string", dict: RECORDS}


class RecordGuess(RowSurvey):
    """The schema for a series of flat objects."""

    def new_column(self, name: str) -> ColumnSurvey:
        limits.JSON_KEYS.check(len(self.columns) + 1)
        return ValueGuess(name, self.depth)

    def merge(self, other: RowSurvey) -> None:
        """Take in all that `other` has seen."""
        self.rows += other.rows
        for name, seen in other.columns.items():
            own = self.columns.get(name) or self.columns.setdefault(name, self.new_column(name))
            assert isinstance(own, ValueGuess)
            own.merge(seen)

    def schema(self) -> Schema:
        for name in self.columns:
            if not is_unicode(name):
                raise RecordError(f"the key {name!r} is not valid Unicode", hint="Rename it")
        return super().schema()


class ValueGuess(ColumnSurvey):
    """The column for a series of values. One that fits no column with those before is left out."""

    misfits = 0
    wider_dtype = staticmethod(text_dtype)

    def add(self, value: Any) -> None:
        self.present += 1
        if self.shape == () and self.dtype:
            dtype = _integer_dtype(value) if type(value) is int else _DTYPES.get(type(value))
            if dtype in HOLDS[self.dtype]:
                return
        try:
            shape, items = unnest(value)
            dtypes = _dtypes_of(items)
            records = [flat_record(item) for item in items] if dtypes == {RECORDS} else []
            fits = self._make_room(dtypes, shape)
        except RecordError:
            fits = False
        if not fits:
            self.misfits += 1
            return
        for record in records:
            self.fields = self.fields or RecordGuess(self.depth + 1)
            self.fields.add(record.items())

    def merge(self, other: ColumnSurvey) -> None:
        self.present += other.present
        dtypes = {other.dtype} if other.dtype else set()
        if other.shape is not None and self._make_room(dtypes, other.shape) and other.fields:
            self.fields = self.fields or RecordGuess(self.depth + 1)
            assert isinstance(self.fields, RecordGuess)
            self.fields.merge(other.fields)

    def _make_room(self, dtypes: set[str], shape: Shape) -> bool:
        if self.dtype and shape == self.shape and dtypes <= HOLDS[self.dtype]:
            return True
        dtype = text_dtype(*dtypes) if dtypes else None
        if (dtypes and not dtype) or (dtype == RECORDS and len(shape) != 1):
            return False
        if len(shape) > limits.RANK.value:
            return False
        # An empty list has whatever further axes the other values have.
        if self.shape is not None and dtype is None:
            shape += self.shape[len(shape) :]
        if self.shape is not None and self.dtype is None:
            self.shape += shape[len(self.shape) :]
        return self.widen(dtype, shape)


def _dtypes_of(items: list[Any]) -> set[str]:
    dtypes = set()
    types = set(map(type, items))
    for kind in types:
        alike: list[Any] = items if len(types) == 1 else [i for i in items if type(i) is kind]
        if kind is int:
            dtypes |= _integer_dtypes(alike)
        elif kind is str and NON_FINITE.keys() >= set(alike):
            dtypes.add("non-finite")
        else:
            dtypes.add(_DTYPES.get(kind, "unfit"))
    return dtypes


def _integer_dtypes(numbers: list[int]) -> set[str]:
    try:
        array("I", numbers)  # Most lists pass, in a third of the time that min and max take.
    except OverflowError:
        return {_integer_dtype(min(numbers)), _integer_dtype(max(numbers))}
    return {"natural"}


def _integer_dtype(number: int) -> str:
    if not -(2**63) <= number < 2**64:
        return "float64"
    return "int64" if number < 0 else "natural" if number < 2**63 else "uint64"
