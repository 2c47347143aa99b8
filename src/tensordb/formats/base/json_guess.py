"""The schema that parsed JSON suggests.

JSON needs a guess of its own because its values say less than arrays do: ``"NaN"`` is text or a
float according to its neighbours, and ``[]`` stands for an empty array of any rank.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tensordb.codecs.json_columns import Shape, flat_record, is_unicode, unnest
from tensordb.codecs.json_values import NON_FINITE
from tensordb.core import limits
from tensordb.core.errors import RecordError
from tensordb.core.schema import RECORDS, Column, Schema, groups_above, merged_shape

# Each dtype with the kinds of element that it holds, narrowest first.
_HOLDS = {
    "bool": {"bool"},
    "int64": {"natural", "negative"},
    "uint64": {"natural", "large"},
    "float64": {"natural", "negative", "large", "float", "non-finite"},
    "string": {"text", "non-finite"},
    RECORDS: {"object"},
}
_SCALAR_KINDS = {bool: "bool", float: "float", str: "text"}

ColumnPath = tuple[str, ...]
"""A column's name, followed by those of the fields that lead into its records."""


class RecordGuess:
    """The schema for a series of flat objects."""

    def __init__(self, depth: int = 0) -> None:
        limits.NESTING.check(depth)
        self._depth = depth
        self._columns: dict[str, ValueGuess] = {}
        self._rows = 0

    def add(self, record: dict[str, Any]) -> None:
        self._rows += 1
        for name, value in record.items():
            if name not in self._columns:
                limits.JSON_KEYS.check(len(self._columns) + 1)
                self._columns[name] = ValueGuess(self._depth)
            if value is not None:
                self._columns[name].add(value)

    def schema(self) -> Schema:
        # A null where other rows have an object is that object missing, not a column.
        groups = {group for name in self._columns for group in groups_above(name)}
        for name in self._columns:
            if not is_unicode(name):
                raise RecordError(f"the key {name!r} is not valid Unicode", hint="Rename it")
        return Schema(
            guess.column(name, optional=guess.present < self._rows)
            for name, guess in self._columns.items()
            if guess.present or name not in groups
        )

    def untyped(self) -> Iterator[ColumnPath]:
        for name, guess in self._columns.items():
            yield from guess.untyped(name)


class ValueGuess:
    """The column for a series of values. One that fits no column with those before is left out."""

    def __init__(self, depth: int = 0) -> None:
        self.present = 0
        self.misfits = 0
        self._depth = depth
        self._kinds: set[str] = set()
        self._shape: Shape | None = None
        self._fields: RecordGuess | None = None

    def add(self, value: Any) -> None:
        self.present += 1
        kind = _integer_kind(value) if type(value) is int else _SCALAR_KINDS.get(type(value))
        if self._shape == () and kind in self._kinds:
            return
        try:
            shape, items = unnest(value)
            kinds = _kinds_of(items)
            records = [flat_record(item) for item in items] if kinds == {"object"} else []
        except RecordError:
            self.misfits += 1
            return
        if shape != self._shape or not kinds <= self._kinds:
            merged = self._shape_with(shape, bool(kinds))
            dtype = _dtype_for(kinds | self._kinds)
            if merged is None or dtype is None or (dtype == RECORDS and len(merged) != 1):
                self.misfits += 1
                return
            self._shape = merged
            self._kinds |= kinds
        for record in records:
            self._fields = self._fields or RecordGuess(self._depth + 1)
            self._fields.add(record)

    def column(self, name: str, optional: bool) -> Column:
        if self._fields is not None:
            return Column(name, RECORDS, (), optional, self._fields.schema())
        # Nothing but nulls, or nothing but empty lists, leaves the dtype open.
        dtype = _dtype_for(self._kinds) if self._kinds else None
        dtype = dtype or ("float64" if self._shape else "string")
        return Column(name, dtype, self._shape or (), optional)

    def untyped(self, name: str) -> Iterator[ColumnPath]:
        """The column, or its fields, if their dtype is only a default because all was empty."""
        if self._fields is not None:
            yield from ((name, *inner) for inner in self._fields.untyped())
        elif not self._kinds:
            yield (name,)

    def _shape_with(self, shape: Shape, has_elements: bool) -> Shape | None:
        known = shape if self._shape is None else self._shape
        if not has_elements:
            shape += known[len(shape) :]
        if not self._kinds:
            known += shape[len(known) :]
        if len(known) != len(shape) or len(shape) > limits.RANK.value:
            return None
        return merged_shape(known, shape)


def _kinds_of(items: list[Any]) -> set[str]:
    kinds = set()
    types = set(map(type, items))
    for kind in types:
        alike: list[Any] = items if len(types) == 1 else [i for i in items if type(i) is kind]
        if kind is int:
            kinds |= {_integer_kind(min(alike)), _integer_kind(max(alike))}
        elif kind is str:
            kinds.add("non-finite" if NON_FINITE.keys() >= set(alike) else "text")
        else:
            kinds.add("object" if kind is dict else _SCALAR_KINDS.get(kind, "unfit"))
    return kinds


def _integer_kind(number: int) -> str:
    if not -(2**63) <= number < 2**64:
        return "float"
    return "negative" if number < 0 else "natural" if number < 2**63 else "large"


def _dtype_for(kinds: Iterable[str]) -> str | None:
    return next((dtype for dtype, held in _HOLDS.items() if held.issuperset(kinds)), None)
