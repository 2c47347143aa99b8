"""TensorProtos records to columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.codecs.tensorprotos import wire
from tensordb.codecs.tensorprotos.wire import Tensor
from tensordb.core import limits
from tensordb.core.arrays import Array, Buffer, objects, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import Place, RecordError, located
from tensordb.core.inference import ColumnGuess
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import Values, stack
from tensordb.core.wording import option

# Below this many bytes a row, all rows' varints are decoded in one call.
_LONG_ROW = 1 << 13


class Decoder:
    """Reads records whose tensors are the columns of `schema`, in order."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._parse = wire.Parser()
        self._small_numbers: dict[tuple[str, wire.DataType, int], Any] = {}
        self._positions = {name: position for position, name in enumerate(schema.names)}

    def decode(self, records: Sequence[Buffer], names: Sequence[str]) -> Batch:
        rows = [self._tensors(record) for record in records]
        schema = self.schema.select(names)
        columns = {}
        for column in schema:
            position = self._positions[column.name]
            columns[column.name] = self._values(column, [tensors[position] for tensors in rows])
        return Batch.of(schema, columns, len(rows))

    def decode_row(self, record: Buffer, names: Sequence[str]) -> dict[str, Any]:
        tensors, columns = self._tensors(record), self.schema.columns
        row = {}
        for name in names:
            position = self._positions[name]
            cell = self._cell(columns[position], tensors[position])
            # A view into the record would be read-only and unaligned.
            row[name] = cell.copy() if isinstance(cell, np.ndarray) else cell
        return row

    def _tensors(self, record: Buffer) -> list[Tensor]:
        tensors = self._parse(record)
        if len(tensors) != len(self._positions):
            count, expected = len(tensors), len(self.schema)
            raise _damaged(f"the record has {count} tensors where {expected} are expected")
        return tensors

    def _values(self, column: Column, tensors: list[Tensor]) -> Values:
        if tensors and column.numeric and not column.optional and _are_alike(column, tensors):
            # On an error, the row by row path below finds it again and says what it is.
            with suppress(RecordError, OverflowError):
                return _decode_together(column, tensors)
        return stack(column, [self._cell(column, tensor) for tensor in tensors])

    def _cell(self, column: Column, tensor: Tensor) -> Any:
        kind, dims, data, _ = tensor
        if dims == column.shape:  # The two cases that single reads of training data come to.
            if (
                dims
                and not kind.varint
                and kind.dtype == column.dtype
                and len(data) == column.nbytes
            ):
                return np.ndarray(dims, column.numpy, data)
            if not dims and len(data) == 1 and kind.varint and not tensor.raw:
                known = column.name, kind, data[0]
                if known not in self._small_numbers:
                    self._small_numbers[known] = _as_column(column, kind, _elements(tensor))[0]
                return self._small_numbers[known]
        if kind is wire.UNDEFINED:
            if column.optional:
                return None
            raise _unexpected(column, "a null", column.replace(optional=True))
        if (kind is wire.STRING) == column.numeric:
            raise _unexpected(column, f"a {kind.name} tensor")
        if column.fields is not None:
            return Decoder(column.fields).decode(data, column.fields.names)
        if kind is wire.STRING:
            elements = objects(raw.decode_text(column, piece) for piece in data)
        elif kind is wire.BYTE and column.dtype != "uint8":
            elements = raw.decode_elements(column.numpy, data)
            dims = dims[: len(column.shape)]
        else:
            elements = _as_column(column, kind, _elements(tensor))
        if not dims and len(column.shape) == 1:
            dims = (len(elements),)  # Some of Caffe2's writers store a list without dims.
        elif not dims and len(elements) > 1 and not column.shape:
            raise _unexpected(column, f"{len(elements):,} values", column.replace(shape=(VARIES,)))
        if dims != column.shape:
            dims = _admitted(column, dims)
        if len(elements) != math.prod(dims):
            wanted = f"dims {list(dims)} call for {math.prod(dims):,} values"
            raise _damaged(f"{wanted}, but the tensor has {len(elements):,}", column.place)
        return elements.reshape(dims) if dims else elements[0]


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
        return len(tensor.data if tensor.kind is wire.STRING else _elements(tensor))
    return 0


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _elements(tensor: Tensor) -> Array:
    kind = tensor.kind
    if kind.varint and not tensor.raw:
        return varints.decode(tensor.data, kind.varint).view(kind.dtype)
    return raw.decode_elements(kind.dtype, tensor.data)


def _as_column(column: Column, kind: wire.DataType, elements: Array) -> Array:
    if kind.dtype == column.dtype:
        return elements
    if wire.BY_DTYPE.get(column.dtype) is wire.INT64 and kind in (wire.INT32, wire.INT64):
        return elements.astype(column.numpy)
    raise _unexpected(column, f"a {kind.name} tensor")


def _are_alike(column: Column, tensors: list[Tensor]) -> bool:
    kind, _, data, _ = tensors[0]
    if kind in (wire.UNDEFINED, wire.STRING) or (kind.varint and len(data) > _LONG_ROW):
        return False
    forms = {(tensor.kind, tensor.raw) for tensor in tensors}
    return forms == {(kind, False)} and all(map(column.admits, {t.dims for t in tensors}))


def _decode_together(column: Column, tensors: list[Tensor]) -> Values:
    kind = tensors[0].kind
    _, dims, payloads, _ = zip(*tensors, strict=True)
    stream = np.frombuffer(bytearray().join(payloads), np.uint8)
    elements = _as_column(column, kind, _elements(Tensor(kind, (), stream)))
    rows = Ragged(elements, np.array(dims, np.int64))
    if sum(map(math.prod, dims)) != len(elements) or rows.shapes.max(initial=0) >> 28:
        raise RecordError("dims disagree with the data")
    if kind.varint:
        stops = np.concatenate([[0], varints.ends(stream)])[rows.offsets]
    else:
        stops = rows.offsets * elements.itemsize
    if (stops != offsets_of(np.fromiter(map(len, payloads), np.int64))).any():
        raise RecordError("dims disagree with the data")
    return rows if column.varies else elements.reshape(len(tensors), *column.shape)


def _admitted(column: Column, dims: tuple[int, ...]) -> tuple[int, ...]:
    if dims == (1,) and not column.shape:
        return ()  # Caffe2's way to store one string.
    if not column.admits(dims):
        same_rank = len(dims) == len(column.shape)
        wider = column.replace(shape=(VARIES,) * len(dims)) if same_rank else None
        raise _unexpected(column, f"dims {list(dims)}", wider)
    if 0 in dims:
        with located(column.place):
            limits.ELEMENTS.check(math.prod(size for size in dims if size))
    return dims


def _unexpected(column: Column, what: str, wider: Column | None = None) -> RecordError:
    """The error for a value that does not fit `column`, though it would fit a `wider` one."""
    cause = f"the record has {what} where {column.layout} is expected"
    if wider is None:
        return _damaged(cause, column.place)
    hint = f"If that is right, add {option('--schema', str(wider))}"
    return RecordError(cause, place=column.place, hint=hint, kind="unsupported")


def _damaged(cause: str, place: Place | None = None) -> RecordError:
    return RecordError(cause, place=place, hint="Write the record again", or_skip=True)
