"""Columns from parsed JSON: the inverse of `json_values`, and the schema that the values suggest.

JSON needs a guess of its own because its values say less than arrays do: ``"NaN"`` is text or a
float according to its neighbours, and ``[]`` stands for an empty array of any rank.
"""

from __future__ import annotations

import json
import math
from base64 import b64decode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from tensordb.codecs.json_values import NON_FINITE
from tensordb.core import limits
from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.inference import flatten
from tensordb.core.schema import RECORDS, Column, Schema, groups_above, merged_shape
from tensordb.core.values import Values, stack

Shape = tuple[int, ...]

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


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at character {error.pos + 1}"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError:
        cause = "a number has too many digits"
    raise RecordError(f"this is not JSON: {cause}", cure="Correct it")


def flat_record(record: dict[str, Any]) -> dict[str, Any]:
    """An object with its inner objects' keys under dotted names."""
    if dict not in map(type, record.values()):
        return record
    leaves = list(flatten(record))
    if len(flat := dict(leaves)) < len(leaves):
        raise RecordError("a dotted key repeats a nested one", cure="Rename one of them")
    return flat


def misfit(column: Column, what: str) -> RecordError:
    """The error for a value in a text file that its column cannot hold."""
    return RecordError(
        f"{column.layout} cannot hold {what}",
        place=column.place,
        cure="Correct the value, or declare a column that holds it with --schema "
        "(string keeps any value as text)",
    )


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"{text[:39]}…"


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
            if not _is_unicode(name):
                raise RecordError(f"the key {name!r} is not valid Unicode", cure="Rename it")
        return Schema(
            guess.column(name, optional=guess.present < self._rows)
            for name, guess in self._columns.items()
            if guess.present or name not in groups
        )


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
            shape, items = _unnest(value)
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

    def _shape_with(self, shape: Shape, has_elements: bool) -> Shape | None:
        known = shape if self._shape is None else self._shape
        if not has_elements:
            shape += known[len(shape) :]
        if not self._kinds:
            known += shape[len(known) :]
        if len(known) != len(shape) or len(shape) > limits.RANK.value:
            return None
        return merged_shape(known, shape)


def batch_from_json(schema: Schema, records: Sequence[dict[str, Any]]) -> Batch:
    """Stack flat objects. A key that is absent counts as null."""
    columns = {
        column.name: values_from_json(column, [record.get(column.name) for record in records])
        for column in schema
    }
    return Batch.of(schema, columns, len(records))


def values_from_json(column: Column, values: list[Any]) -> Values:
    """One column, from one value a row. A value that would change on the way is refused."""
    if column.optional:
        present = [value for value in values if value is not None]
        held = iter(values_from_json(column.replace(optional=False), present))
        return objects(None if value is None else next(held) for value in values)
    if None in values:
        raise misfit(column, "a missing value")
    if column.fields is not None:
        return objects(_records(column, column.fields, value) for value in values)
    if column.shape:
        return stack(column, [_array(column, value) for value in values])
    return _elements(column, values)


def _records(column: Column, fields: Schema, value: Any) -> Batch:
    if type(value) is not list or set(map(type, value)) - {dict}:
        raise misfit(column, shown(value))
    return batch_from_json(fields, list(map(flat_record, value)))


def _array(column: Column, value: Any) -> Array:
    try:
        shape, items = _unnest(value)
    except RecordError as error:
        raise misfit(column, error.cause) from None
    if not items:
        shape += tuple(max(size, 0) for size in column.shape[len(shape) :])
    elif len(shape) == 1 and not column.varies and len(items) == math.prod(column.shape):
        shape = column.shape
    if not column.admits(shape):
        raise misfit(column, f"a value of shape {list(shape)}")
    return _elements(column, items).reshape(shape)


def _elements(column: Column, items: list[Any]) -> Array:
    if (array := _converted(column, items)) is not None:
        return array
    culprit = next(item for item in items if _converted(column, [item]) is None)
    raise misfit(column, shown(culprit))


def _converted(column: Column, items: list[Any]) -> Array | None:
    types = set(map(type, items))
    with suppress(ValueError, OverflowError, KeyError):
        if column.dtype == "string" and types <= {str}:
            return objects(items) if all(map(_is_unicode, items)) else None
        if column.dtype == "bytes" and types <= {str}:
            return objects(b64decode(item, validate=True) for item in items)
        if column.numpy.kind == "f" and types <= {int, float, str}:
            return _floats(column, items, types)
        if column.numpy.kind in "iu" and types <= {int, float}:
            return _integers(column, items, types)
        if column.dtype == "bool" and types <= {bool, int} and set(items) <= {0, 1}:
            return np.array(items, dtype=bool)
    return None


def _floats(column: Column, items: list[Any], types: set[type]) -> Array | None:
    if str in types:
        items = [NON_FINITE[item] if type(item) is str else item for item in items]
    wide = np.array(items, dtype=np.float64)
    with np.errstate(all="ignore"):
        array = wide.astype(column.numpy, copy=False)
    # A decimal fraction rounds to the nearest float of any width, but an integer must stay itself.
    if int in types and any(
        type(item) is int and item != held for item, held in zip(items, array.tolist(), strict=True)
    ):
        return None
    return array if array is wide or (np.isinf(array) == np.isinf(wide)).all() else None


def _integers(column: Column, items: list[Any], types: set[type]) -> Array | None:
    whole = list(map(int, items)) if float in types else items
    bounds = np.iinfo(column.numpy)
    if whole != items or min(whole, default=0) < bounds.min or max(whole, default=0) > bounds.max:
        return None
    return np.array(whole, dtype=column.numpy)


def _unnest(value: Any) -> tuple[Shape, list[Any]]:
    """The shape of nested lists, and their elements in order."""
    shape: Shape = ()
    items = [value]
    while items and type(items[0]) is list:
        if any(type(item) is not list or len(item) != len(items[0]) for item in items):
            raise RecordError("lists of uneven length")
        shape += (len(items[0]),)
        items = list(chain.from_iterable(items))
    return shape, items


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


def _is_unicode(text: str) -> bool:
    """An escape can spell half of a surrogate pair, which no file can store."""
    return text.isascii() or text.encode(errors="ignore").decode() == text
