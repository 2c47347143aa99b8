"""TensorProtos records to columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np

from tensordb.codecs import varints
from tensordb.codecs.spans import Spans
from tensordb.codecs.tensorprotos import cells, wire
from tensordb.codecs.tensorprotos.cells import Reader
from tensordb.codecs.tensorprotos.framing import Splitter
from tensordb.codecs.tensorprotos.wire import Form, Tensor
from tensordb.core import limits
from tensordb.core.arrays import Array, Buffer
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.inference import ColumnGuess
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, from_stacked, stack

# Below this many bytes a row, all rows' varints are decoded in one call.
_LONG_ROW = 1 << 13
_REMEMBERED_READERS = 1 << 13


class Decoder:
    """Reads records whose tensors are the columns of `schema`, in order.

    With `is_trusted`, the records have matched their checksums, and so are as tensordb wrote them.
    """

    def __init__(self, schema: Schema, is_trusted: bool = False) -> None:
        self.schema, self._is_trusted = schema, is_trusted
        self._splitter = Splitter()
        self._readers: dict[tuple[Form, ...], dict[str, tuple[int, Reader]]] = {}
        """For each combination of forms, each column's position and reader."""
        self._columns = {column.name: (at, column) for at, column in enumerate(schema)}

    def __reduce__(self) -> tuple[type[Decoder], tuple[Schema, bool]]:
        return Decoder, (self.schema, self._is_trusted)

    def decode(self, records: Sequence[bytes | memoryview], names: Sequence[str]) -> Batch:
        schema = self.schema.select(names)
        if not records:
            return Batch.empty(schema)
        forms, data = zip(*map(self._splitter.split, records), strict=True)
        # Mostly all rows have the same forms, and then the first row's stand for all.
        if forms.count(forms[0]) == len(forms):
            forms = forms[:1]
        for row in forms:
            self._check_count(row)
        forms, data = tuple(zip(*forms, strict=True)), tuple(zip(*data, strict=True))
        values = {}
        for name in names:
            at, column = self._columns[name]
            values[name] = self._values(column, forms[at], data[at])
        return Batch.of(schema, values, len(records))

    def decode_joined(self, records: Spans, names: Sequence[str]) -> Batch | None:
        """As `decode`, without a call for each record, for columns of numbers.

        It is None unless all records have the same shapes and are plainly valid.
        """
        split = self._splitter.split_joined(records)
        if split is None or len(split[0]) != len(self._columns):
            return None
        values, count = {}, len(records.sizes)
        for name in names:
            at, column = self._columns[name]
            form, data = split[0][at], split[1][at]
            if not _is_plain(column, form):
                return None
            counts = [math.prod(form.dims)] * count
            elements = _elements_of_rows(
                column, form.kind, data.gather(), data.sizes.tolist(), counts
            )
            if elements is None:
                return None
            values[name] = _as_rows(column, elements, [form], count)
        return Batch.of(self.schema.select(names), values, count)

    def decode_row(self, record: bytes | memoryview, names: Sequence[str]) -> dict[str, Any]:
        forms, data = self._splitter.split(record)
        readers = self._readers.get(forms) or self._make_readers(forms)
        row = {}
        for name in names:
            at, read = readers[name]
            row[name] = read(data[at])
        return row

    def _make_readers(self, forms: tuple[Form, ...]) -> dict[str, tuple[int, Reader]]:
        self._check_count(forms)
        if len(self._readers) * len(forms) > _REMEMBERED_READERS:
            self._readers = {}
        columns = self._columns.items()
        readers = {
            name: (at, cells.reader(column, forms[at], self._is_trusted))
            for name, (at, column) in columns
        }
        self._readers[forms] = readers
        return readers

    def _check_count(self, forms: Sequence[Form]) -> None:
        if len(forms) != len(self._columns):
            count, expected = len(forms), len(self.schema)
            raise cells.damaged(f"the record has {count} tensors where {expected} are expected")

    def _values(self, column: Column, forms: Sequence[Form], data: Sequence[Any]) -> Values:
        """`forms` has one for each row, or one for all."""
        is_plain = column.numeric and not column.optional
        if is_plain and (values := _decode_together(column, forms, data)) is not None:
            return values
        tensors = (
            Tensor(kind, dims, one, raw) for (kind, dims, raw), one in zip(cycle(forms), data)
        )
        rows = [cells.checked_cell(column, tensor) for tensor in tensors]
        if len(rows) == 1 and column.shape and not column.optional and rows[0].flags.writeable:
            return from_stacked(column, rows[0][None])  # A huge row is not copied again.
        return stack(column, list(map(cells.owned, rows)) if column.optional else rows)


def guess_schema(records: Iterable[Buffer]) -> Schema:
    """The columns of a database without a manifest, judged by these records."""
    rows = [wire.parse(record) for record in records]
    width = max((len(tensors) for tensors in rows), key=[len(t) for t in rows].count, default=0)
    rows = [tensors for tensors in rows if len(tensors) == width]
    return Schema(_guess_column(f"tensor_{at}", [t[at] for t in rows]) for at in range(width))


def _guess_column(name: str, tensors: list[Tensor]) -> Column:
    guess = ColumnGuess(name)
    strings = [piece for t in tensors if t.kind is wire.STRING for piece in t.data]
    text = "" if all(map(_is_text, strings)) else b""
    are_lists = any(_count(tensor) > 1 for tensor in tensors if not tensor.dims)
    for tensor in tensors:
        kind, dims = tensor.kind, tensor.dims or ((_count(tensor),) if are_lists else ())
        limits.ELEMENTS.check(math.prod(size for size in dims if size), name)
        # A row that clashes with the rest is left for reading to report, with its key.
        with suppress(RecordError):
            if kind is wire.STRING:
                is_single = dims in ((), (1,)) and not are_lists
                guess.add(text if is_single else np.broadcast_to(np.array(text), dims))
            elif kind is not wire.UNDEFINED:
                guess.add(np.broadcast_to(np.zeros((), kind.dtype), dims))
    nulls = sum(tensor.kind is wire.UNDEFINED for tensor in tensors)
    return guess.column(guess.present + nulls)


def _count(tensor: Tensor) -> int:
    """How many values a tensor has, whatever its dims say; or 0 if its data is damaged."""
    with suppress(RecordError):
        return len(tensor.data if tensor.kind is wire.STRING else cells.elements_of(tensor))
    return 0


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _decode_together(column: Column, forms: Sequence[Form], data: Sequence[Any]) -> Values | None:
    """All rows' numbers in one call, or None unless their tensors are alike and plainly valid."""
    kind, sizes = forms[0].kind, list(map(len, data))
    if kind in (wire.UNDEFINED, wire.STRING) or (kind.varint and max(sizes) > _LONG_ROW):
        return None
    counts = {form: math.prod(form.dims) for form in set(forms)}
    if not all(form.kind == kind and _is_plain(column, form) for form in counts):
        return None
    if len(forms) == 1:
        wanted = [counts[forms[0]]] * len(data)
    else:
        wanted = list(map(counts.__getitem__, forms))
    stream = np.frombuffer(bytearray().join(data), np.uint8)
    elements = _elements_of_rows(column, kind, stream, sizes, wanted)
    return None if elements is None else _as_rows(column, elements, forms, len(data))


def _as_rows(column: Column, elements: Array, forms: Sequence[Form], count: int) -> Values:
    """Shape flat `elements` as `count` rows. `forms` has one for each row, or one for all."""
    if not column.varies:
        return elements.reshape(count, *column.shape)
    shapes = np.empty((count, len(column.shape)), np.int64)
    shapes[:] = [form.dims for form in forms]
    return Ragged(elements, shapes)


def _is_plain(column: Column, form: Form) -> bool:
    """Whether a tensor's data is in the usual field for its type, and its shape fits the column."""
    return not form.raw and column.admits(form.dims) and not max(form.dims, default=0) >> 28


def _elements_of_rows(
    column: Column, kind: wire.DataType, stream: Array, sizes: list[int], counts: list[int]
) -> Array | None:
    """The elements of rows of these `sizes`, if they have these `counts` and fit the column.

    Otherwise None, and decoding row by row says what is wrong.
    """
    try:
        if kind.varint:
            found = varints.decode_rows(stream, sizes, counts, kind.varint)
        else:
            itemsize = np.dtype(kind.dtype).itemsize
            found = stream if sizes == [count * itemsize for count in counts] else None
        return None if found is None else cells.as_column(column, kind, found.view(kind.dtype))
    except RecordError:
        return None
