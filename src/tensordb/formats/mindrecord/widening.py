"""Bringing columns into the six types that MindRecord has, or saying why that cannot be done."""

from __future__ import annotations

import json
import re

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, notify
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed
from tensordb.core.values import Values
from tensordb.core.wording import option
from tensordb.formats.base.sink_checks import required_values

_WIDER = {
    **dict.fromkeys(("bool", "int8", "int16", "uint8", "uint16"), "int32"),
    **dict.fromkeys(("uint32", "uint64"), "int64"),
    "float16": "float32",
}
_NOT_IN_A_NAME = re.compile(r"[^0-9A-Za-z_]")


def stored_schema(schema: Schema) -> Schema:
    if not len(schema):
        hint = f"Keep one with {option('--columns')}"
        raise SchemaError("a MindRecord needs at least one column", hint=hint)
    if invalid := [name for name in schema.names if _NOT_IN_A_NAME.search(name)]:
        plain = {name: _NOT_IN_A_NAME.sub("_", name) for name in invalid}
        raise SchemaError(
            "MindRecord allows only ASCII letters, digits and _ in a name",
            place=schema[invalid[0]].place,
            hint=f"Rename it with {option('-s', f'rename({json.dumps(plain)})')}",
        )
    return Schema(map(_stored_column, schema))


def stored_dtype(dtype: str) -> str:
    return _WIDER.get(dtype, dtype)


def announce(schema: Schema, stored: Schema) -> None:
    changes = [
        f"{old} as {new.layout}"
        for old, new in zip(schema, stored, strict=True)
        if (old.dtype, old.shape) != (new.dtype, new.shape)
    ]
    if changes:
        notify(f"MindRecord has fewer types, so it stores {listed(changes)}. No value changes")


def stored_values(batch: Batch, stored: Column) -> Values:
    column = batch.schema[stored.name]
    values = required_values(batch, column, "MindRecord")
    if column.dtype == "uint64":
        _check_signed_range(batch, column, values)
    # Packing widens integer arrays itself, a block at a time.
    dtype = values.dtype if stored.is_integer and stored.shape else stored.numpy
    if isinstance(values, Ragged):
        return Ragged(values.values.astype(dtype, copy=False), values.shapes)
    widened: Array = values.astype(dtype, copy=False)
    return Ragged.from_stacked(widened) if stored.varies else widened


def _stored_column(column: Column) -> Column:
    # A size of zero cannot be declared, but a varying axis may have it.
    shape = tuple(size or VARIES for size in column.shape)
    if column.fields is not None or (shape and not column.numeric):
        cause = f"MindRecord has arrays of numbers only, and cannot hold {column.layout}"
        hint = f"Leave the column out with {option('--columns')}, or write Parquet"
    elif shape.count(VARIES) > 1:
        cause = f"MindRecord allows one varying axis, and cannot hold {column.layout}"
        schema = option("--schema")
        hint = f"Fix the others with {schema}, resize(…) or pad(…), or store pictures encoded"
    else:
        return Column(column.name, stored_dtype(column.dtype), shape, classes=column.classes)
    raise SchemaError(cause, place=column.place, hint=hint)


def _check_signed_range(batch: Batch, column: Column, values: Values) -> None:
    flat = values.values if isinstance(values, Ragged) else values.reshape(-1)
    if (too_large := flat.view(np.int64) < 0).any():
        at = int(too_large.argmax())
        if isinstance(values, Ragged):
            row = int(np.searchsorted(values.offsets, at, side="right")) - 1
        else:
            row = at // (len(flat) // len(values))
        step = option("-s", f'{column.in_steps} |= cast("float64")')
        raise SchemaError(
            f"{flat[at]} is beyond int64, the widest integer of MindRecord",
            place=column.place.within(batch.place_of(row)),
            hint=f"If it may be rounded, add {step}",
        )
