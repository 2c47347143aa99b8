"""The JSON text of rows, with that of a large row in pieces, since it is many times its size."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.json_values import json_rows, json_text, json_values, small_pieces
from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.schema import Column
from tensordb.core.values import size_of

Text = str | Iterator[str]
"""Text that is complete, or else still to be made, a piece at a time."""

PIECE_BYTES = 3 << 17
"""A multiple of three, so that pieces of base64 need no padding."""


class JsonWriter(NamedTuple):
    """Writes what `dumps` would, which separates with `comma` and `colon`."""

    dumps: Callable[[Any], str]
    comma: str
    colon: str

    def rows(self, batch: Batch) -> Iterator[Text]:
        only_integers = len(batch.schema) and all(map(_is_fixed_integer, batch.schema))
        for piece in small_pieces(batch):
            if is_large_row(piece):
                yield self._row(piece)
            elif only_integers:
                yield from self._integer_rows(piece)
            else:
                yield from map(self.dumps, json_rows(piece))

    def value(self, column: Column, value: Any) -> Iterator[str]:
        """One row's value, or any part of its array."""
        if size_of(value) <= PIECE_BYTES:
            yield self.dumps(_plain(column, value))
        elif isinstance(value, str | bytes):
            yield '"'
            yield from (self.dumps(piece)[1:-1] for piece in text_pieces(value))
            yield '"'
        else:
            yield "["
            yield from self._items(column, value)
            yield "]"

    def _integer_rows(self, batch: Batch) -> Iterator[str]:
        """Filling in a template is twice as fast as `dumps`."""
        members, numbers = [], []
        for column in batch.schema:
            slots = "%d"
            for size in reversed(column.shape):
                slots = f"[{self.comma.join([slots] * size)}]"
            members.append(self.dumps(column.name).replace("%", "%%") + self.colon + slots)
            numbers.append(np.asarray(batch.columns[column.name]).reshape(len(batch), -1))
        template = "{" + self.comma.join(members) + "}"
        return (template % tuple(row) for row in np.hstack(numbers, dtype=object).tolist())

    def _row(self, row: Batch) -> Iterator[str]:
        for at, column in enumerate(row.schema):
            yield (self.comma if at else "{") + self.dumps(column.name) + self.colon
            yield from self.value(column, row.columns[column.name][0])
        yield "}"

    def _items(self, column: Column, items: Any) -> Iterator[str]:
        """What stands between the brackets of an array, or of a list of records."""
        if size_of(items) <= PIECE_BYTES:
            yield self.dumps(_plain(column, items))[1:-1]
        elif half := len(items) // 2:
            yield from self._items(column, items[:half])
            yield self.comma
            yield from self._items(column, items[half:])
        else:
            yield from self.value(column, items[0]) if column.fields is None else self._row(items)


COMPACT = JsonWriter(json_text, ",", ":")
SPACED = JsonWriter(json.dumps, ", ", ": ")


def is_large_row(batch: Batch) -> bool:
    return len(batch) == 1 and batch.nbytes > PIECE_BYTES


def text_pieces(value: str | bytes) -> Iterator[str]:
    """Text in slices, or the base64 of bytes."""
    for start in range(0, len(value), PIECE_BYTES):
        piece = value[start : start + PIECE_BYTES]
        yield piece if isinstance(piece, str) else b64encode(piece).decode()


def _is_fixed_integer(column: Column) -> bool:
    return column.is_integer and not (column.optional or column.varies)


def _plain(column: Column, value: Any) -> Any:
    return json_values(column.replace(optional=True), objects([value]))[0]
