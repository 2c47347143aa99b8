"""Rows as JSON values: the form of ``dump --json``, of JSON Lines and of array cells in CSV.

Arrays are nested lists, bytes are base64, and floats that JSON lacks are written as strings. A
narrow float is given as the double that equals it, so it is the same number to every reader.
"""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.values import Values

NON_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}

# As Python objects, elements take some ten times their size in an array.
_BYTES_AT_ONCE = 1 << 18
# Each column of a piece costs some calls, so a wide table's pieces must not be of a row or two.
_BYTES_A_COLUMN = 1 << 10

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def json_text(value: Any) -> str:
    """Compact JSON that is one line by anybody's idea of a line ending."""
    text = _ENCODER.encode(value)
    if not text.isascii():
        for ending in "\x85\u2028\u2029":
            text = text.replace(ending, f"\\u{ord(ending):04x}")
    return text


def json_number(number: float) -> float | str:
    return number if np.isfinite(number) else json.dumps(number)


def json_rows(batch: Batch) -> Iterator[dict[str, Any]]:
    """One dict a row, from column name to full value."""
    for piece in small_pieces(batch):
        columns = [json_values(column, piece.columns[column.name]) for column in piece.schema]
        rows = zip(*columns, strict=True) if columns else repeat((), len(piece))
        for cells in rows:
            yield dict(zip(batch.schema.names, cells, strict=True))


def small_pieces(batch: Batch) -> Iterator[Batch]:
    """Runs of rows that are small enough to hold as Python objects."""
    room = max(_BYTES_AT_ONCE, _BYTES_A_COLUMN * len(batch.schema))
    step = max(len(batch) * room // max(batch.nbytes, 1), 1)
    for start in range(0, len(batch), step):
        piece = batch.take(slice(start, start + step))
        if 1 < len(piece) < len(batch) and piece.nbytes > 4 * room:  # Its rows are above average.
            yield from small_pieces(piece)
        else:
            yield piece


def json_values(column: Column, values: Values) -> list[Any]:
    """One column's values, one a row."""
    if column.fields is not None:
        lists: Iterator[Any] = iter(values)
        return [None if records is None else list(json_rows(records)) for records in lists]
    if column.optional and not column.shape:
        cells: list[Any] = values.tolist()
        present = np.array([cell for cell in cells if cell is not None], column.numpy)
        items = iter(_nested(column, present))
        return [None if cell is None else next(items) for cell in cells]
    if column.optional or isinstance(values, Ragged):
        return [
            None if value is None else _nested(column, np.asarray(value, column.numpy))
            for value in values
        ]
    return list(_nested(column, values))


def _nested(column: Column, array: Array) -> Any:
    if column.dtype == "bytes":
        texts = objects(b64encode(item).decode() for item in array.flat)
        return texts.reshape(array.shape).tolist()
    if not column.is_float or np.isfinite(array).all():
        return array.tolist()
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN raises the flag.
        items = array.astype(object)
    for word, number in NON_FINITE.items():
        items[np.isnan(array) if word == "NaN" else array == number] = word
    return items.tolist()
