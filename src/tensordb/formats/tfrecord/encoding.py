"""Columns to tf.Example records. A column's values are encoded together, and then cut into rows."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tensordb.codecs import raw, varints
from tensordb.codecs.protos.messages import LONGEST_MESSAGE
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.values import Values, stack
from tensordb.formats.tfrecord.columns import is_raw, list_dtype, shape_column
from tensordb.formats.tfrecord.wire import FIRST, KINDS, SECOND

_Pieces = list[list[Any]]
"""Lists with an entry a row. A row's bytes are its entries, joined."""


def encode(batch: Batch) -> list[bytes]:
    """One record a row."""
    pieces: _Pieces = []
    for column in batch.schema:
        pieces += _features(column, batch.columns[column.name])
    sizes = list(map(sum, zip(*(map(len, piece) for piece in pieces), strict=True)))
    if (largest := max(sizes, default=0)) > LONGEST_MESSAGE:
        raise SchemaError(
            f"a row of {largest:,} bytes is more than a tf.Example can hold",
            place=batch.place_of(sizes.index(largest)),
            hint="Cut it into several rows, with unbatch or patches(…)",
            kind="over a limit",
        )
    heads = {size: _head(FIRST, size) for size in set(sizes)}
    return list(map(b"".join, zip(map(heads.__getitem__, sizes), *pieces, strict=True)))


def _features(column: Column, values: Values) -> _Pieces:
    """The column's entries in the map of features. A missing value has none."""
    if column.optional:
        required = column.replace(optional=False)
        present = stack(required, [value for value in values if value is not None])
        entries = map(b"".join, zip(*_features(required, present), strict=True))
        return [[b"" if value is None else next(entries) for value in values]]
    rows = values if isinstance(values, Ragged) else Ragged.from_stacked(values)
    contents = _numbers(column, rows) if column.numeric else _texts(column, rows)
    sizes = list(map(len, contents))
    heads = {size: _entry_head(column, size) for size in set(sizes)}
    pieces = [list(map(heads.__getitem__, sizes)), contents]
    if shapes := shape_column(column):
        pieces += _features(shapes, rows.shapes)
    return pieces


def _numbers(column: Column, rows: Ragged) -> list[Any]:
    if is_raw(column):
        data, offsets = raw.encode(column, rows)
    elif column.is_float:
        data, offsets = raw.encode(
            column, Ragged(rows.values.astype("f4", copy=False), rows.shapes)
        )
    else:
        data, offsets = varints.encode(rows.values, rows.offsets)
    view = data.data
    return [view[start:stop] for start, stop in pairwise(offsets.tolist())]


def _texts(column: Column, rows: Ragged) -> list[Any]:
    texts = [raw.encode_text(column, text) for text in rows.values.tolist()]
    if not column.shape:
        return texts
    fields = [_head(FIRST, len(text)) + text for text in texts]
    return [b"".join(fields[start:stop]) for start, stop in pairwise(rows.offsets.tolist())]


def _entry_head(column: Column, size: int) -> bytes:
    """All that stands before the `size` bytes of a row's content, built from the inside out."""
    is_one_field = is_raw(column) or (size > 0 if column.numeric else not column.shape)
    head = _head(FIRST, size) if is_one_field else b""
    head = _head(KINDS[list_dtype(column)], len(head) + size) + head
    name = raw.encode_text(column, column.name)
    head = _head(FIRST, len(name)) + name + _head(SECOND, len(head) + size) + head
    return _head(FIRST, len(head) + size) + head


def _head(tag: int, size: int) -> bytes:
    return bytes([tag]) + varints.encode_one(size)
