"""Columns from parsed JSON: the inverse of `json_values`."""

from __future__ import annotations

import json
import math
from base64 import b64decode
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from tensordb.codecs.json_values import NON_FINITE
from tensordb.codecs.plain_data import integers_of
from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.inference.python_values import flat_row
from tensordb.core.inference.widening import Shape
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, from_stacked, misfit, stack
from tensordb.core.wording import option

# The word Infinity always gives one of these objects, so any other is a number that overflowed.
DECODER = json.JSONDecoder(parse_constant=NON_FINITE.__getitem__)
_INFINITIES = {id(NON_FINITE["Infinity"]), id(NON_FINITE["-Infinity"])}
_SPARSE = 4


def parse_json(text: str) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at character {error.pos + 1}"
        raise RecordError(f"this is not JSON: {cause}", hint="Correct it") from None
    except RecursionError:
        cause = "the JSON is nested too deeply"
    except ValueError:
        cause = "a number has too many digits"
    raise RecordError(cause, hint="Correct it", kind="over a limit")


def flat_record(record: dict[str, Any]) -> dict[str, Any]:
    """An object with its inner objects' keys under dotted names."""
    return flat_row(record) if dict in map(type, record.values()) else record


def text_misfit(column: Column, what: str) -> RecordError:
    """The error for a value in a text file that its column cannot hold."""
    hint = f"Correct the value, or declare a column that holds it with {option('--schema')}"
    return misfit(column, what, f"{hint} (string keeps any value as text)")


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 40 else f"{text[:39]}…"


def batch_from_json(schema: Schema, records: Sequence[dict[str, Any]]) -> Batch:
    """Stack flat objects. A key that is absent counts as null."""
    if _SPARSE * sum(map(len, records)) < len(schema) * len(records):
        return _batch_from_sparse(schema, records)
    columns = {
        column.name: values_from_json(column, [record.get(column.name) for record in records])
        for column in schema
    }
    return Batch.of(schema, columns, len(records))


def _batch_from_sparse(schema: Schema, records: Sequence[dict[str, Any]]) -> Batch:
    """Visits the keys that are there, rather than every column of every row."""
    found: defaultdict[str, dict[int, Any]] = defaultdict(dict)
    for row, record in enumerate(records):
        for name, value in record.items():
            if value is not None:
                found[name][row] = value
    columns: dict[str, Values] = {}
    for column in schema:
        present = found[column.name]
        if column.optional:
            columns[column.name] = cells = np.full(len(records), None)
            if present:
                held = values_from_json(column.replace(optional=False), list(present.values()))
                cells[list(present)] = objects(held)
        else:
            values = list(map(present.get, range(len(records))))
            columns[column.name] = values_from_json(column, values)
    return Batch.of(schema, columns, len(records))


def values_from_json(column: Column, values: list[Any]) -> Values:
    """One column, from one value a row. A value that would change on the way is refused."""
    if column.optional:
        present = [value for value in values if value is not None]
        held = iter(values_from_json(column.replace(optional=False), present))
        return objects(None if value is None else next(held) for value in values)
    if None in values:
        raise text_misfit(column, "a missing value")
    if column.fields is not None:
        return objects(_records(column, column.fields, value) for value in values)
    if not column.shape:
        return _elements(column, values)
    if (stacked := _stacked(column, values)) is not None:
        return from_stacked(column, stacked)
    return stack(column, [_array(column, value) for value in values])


def _records(column: Column, fields: Schema, value: Any) -> Batch:
    if type(value) is not list or set(map(type, value)) - {dict}:
        raise text_misfit(column, shown(value))
    return batch_from_json(fields, list(map(flat_record, value)))


def _stacked(column: Column, values: list[Any]) -> Array | None:
    """All rows at once, if they have one shape and `_array` would have nothing to add or refuse."""
    try:
        shape, items = unnest(values)
    except RecordError:
        return None
    elements = _converted(column, items) if items and column.admits(shape[1:]) else None
    return None if elements is None else elements.reshape(shape)


def _array(column: Column, value: Any) -> Array:
    try:
        shape, items = unnest(value)
    except RecordError as error:
        raise text_misfit(column, error.cause) from None
    if not items:
        shape += tuple(max(size, 0) for size in column.shape[len(shape) :])
    elif len(shape) == 1 and not column.varies and len(items) == math.prod(column.shape):
        shape = column.shape
    elements = _elements(column, items)
    if not column.admits(shape):
        raise text_misfit(column, f"a value of shape {list(shape)}")
    return elements.reshape(shape)


def _elements(column: Column, items: list[Any]) -> Array:
    if (array := _converted(column, items)) is not None:
        return array
    culprit = next(item for item in items if _converted(column, [item]) is None)
    raise text_misfit(
        column, "a number beyond the largest float" if _overflowed(culprit) else shown(culprit)
    )


def _overflowed(item: Any) -> bool:
    return type(item) is float and math.isinf(item) and id(item) not in _INFINITIES


def _converted(column: Column, items: list[Any]) -> Array | None:
    types = set(map(type, items))
    with suppress(ValueError, OverflowError, KeyError):
        if column.dtype == "string" and types <= {str}:
            return objects(items) if all(map(is_unicode, items)) else None
        if column.dtype == "bytes" and types <= {str}:
            return objects(b64decode(item, validate=True) for item in items)
        if column.is_float and types <= {int, float, str}:
            return _floats(column, items, types)
        if column.is_integer and types <= {int, float}:
            return _integers(column, items, types)
        if column.dtype == "bool" and types <= {bool, int} and set(items) <= {0, 1}:
            return np.array(items, dtype=bool)
    return None


def _floats(column: Column, items: list[Any], types: set[type]) -> Array | None:
    if str in types:
        items = [NON_FINITE[item] if type(item) is str else item for item in items]
    wide = np.array(items, dtype=np.float64)
    if np.isinf(wide).any() and any(map(_overflowed, items)):
        return None
    with np.errstate(all="ignore"):
        array = wide.astype(column.numpy, copy=False)
    # A decimal fraction rounds to the nearest float of any width, but an integer must stay itself.
    if int in types and any(
        type(item) is int and item != held for item, held in zip(items, array.tolist(), strict=True)
    ):
        return None
    return array if array is wide or (np.isinf(array) == np.isinf(wide)).all() else None


def _integers(column: Column, items: list[Any], types: set[type]) -> Array | None:
    # From 2**53 on, a float may no longer be the integer that its digits gave.
    if float in types and any(type(item) is float and abs(item) >= 2**53 for item in items):
        return None
    exact = list(map(int, items)) if float in types else items
    return integers_of(exact, column.numpy) if exact is items or exact == items else None


def unnest(value: Any) -> tuple[Shape, list[Any]]:
    """The shape of nested lists, and their elements in order."""
    if type(value) is not list:
        return (), [value]
    shape: Shape = (len(value),)
    items = value
    while items and type(items[0]) is list:
        if any(type(item) is not list or len(item) != len(items[0]) for item in items):
            raise RecordError("lists of uneven length")
        shape += (len(items[0]),)
        items = list(chain.from_iterable(items))
    return shape, items


def is_unicode(text: str) -> bool:
    """An escape can give half of a surrogate pair, which no file can store."""
    return text.isascii() or text.encode(errors="ignore").decode() == text
