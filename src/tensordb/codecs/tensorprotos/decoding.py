"""TensorProtos records to columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.codecs.tensorprotos import wire
from tensordb.codecs.tensorprotos.encoding import stored_as
from tensordb.codecs.tensorprotos.wire import Tensor
from tensordb.core import limits
from tensordb.core.arrays import Array, Buffer, objects, offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, located
from tensordb.core.inference import ColumnGuess
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import Values, stack

# Labels repeat, so what is left of a record after its arrays has often been parsed before.
_SHORT = 32
_parse_short = lru_cache(maxsize=1 << 12)(wire.parse)
# Below this many bytes a row, all rows' varints are decoded in one call.
_LONG_ROW = 1 << 13
# Working out a frame takes memory of the tensor's size, which damaged dims must not dictate.
_LARGEST_SLICED = 1 << 24


class Decoder:
    """Reads records whose tensors are the columns of `schema`, in order."""

    def __init__(self, schema: Schema, *, compact: bool = False) -> None:
        self.schema = schema
        self._frames = _fixed_frames(schema, compact)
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
        """Leading tensors that are framed just as expected are sliced out, without a parse."""
        rest, tensors = memoryview(record), []
        for kind, dims, frame, end in self._frames:
            if rest[: len(frame)] != frame or len(rest) < end:
                break
            tensors.append(Tensor(kind, dims, rest[len(frame) : end]))
            rest = rest[end:]
        tensors += _parse_short(bytes(rest)) if len(rest) <= _SHORT else wire.parse(rest)
        if len(tensors) != len(self._positions):
            raise RecordError(
                f"the record has {len(tensors)} tensors where {len(self.schema)} are expected",
                cure="Write the record again, or pass over it with --on-error skip",
            )
        return tensors

    def _values(self, column: Column, tensors: list[Tensor]) -> Values:
        first = tensors[0].kind if tensors else wire.UNDEFINED
        if (
            first.varint
            and not column.optional
            and len(tensors[0].data) < _LONG_ROW
            and all(t.kind is first and not t.raw and column.admits(t.dims) for t in tensors)
        ):
            # On a fault, the row by row path below finds it again and says what it is.
            with suppress(RecordError, OverflowError):
                return _decode_together(column, tensors)
        return stack(column, [self._cell(column, tensor) for tensor in tensors])

    def _cell(self, column: Column, tensor: Tensor) -> Any:
        kind, dims, data, _ = tensor
        if kind is wire.UNDEFINED:
            if column.optional:
                return None
            raise _unexpected(column, "a null", column.replace(optional=True))
        if (kind is wire.STRING) == column.numeric:
            raise _unexpected(column, f"a {kind.name} tensor", None)
        if column.fields is not None:
            return Decoder(column.fields).decode(data, column.fields.names)
        if kind is wire.STRING:
            elements = objects(raw.decode_text(column, piece) for piece in data)
        elif kind is wire.BYTE and column.dtype != "uint8":
            elements = raw.decode_elements(column.numpy, data)
            dims = dims[: len(column.shape)]
        elif not dims and kind.varint and len(data) == 1 and data[0] < 0x80 and not tensor.raw:
            elements = _as_column(column, kind, _small_number(kind, data[0]))
        else:
            elements = _as_column(column, kind, _elements(tensor))
        if dims != column.shape:
            dims = _admitted(column, dims)
        if len(elements) != math.prod(dims):
            raise RecordError(
                f"dims {list(dims)} call for {math.prod(dims):,} values, "
                f"but the tensor has {len(elements):,}",
                place=column.place,
                cure="Write the record again, or pass over it with --on-error skip",
            )
        return elements.reshape(dims) if dims else elements[0]


def _fixed_frames(
    schema: Schema, compact: bool
) -> list[tuple[wire.DataType, tuple[int, ...], bytes, int]]:
    """Type, dims, frame and total size of the leading tensors whose size the schema fixes."""
    frames = []
    for column in schema:
        kind = stored_as(column, compact)
        if kind.varint or column.nbytes is None or column.nbytes > _LARGEST_SLICED:
            break
        itemsize = column.numpy.itemsize
        dims = (*column.shape, itemsize) if kind is wire.BYTE and itemsize > 1 else column.shape
        frame = wire.frame(kind, dims, column.nbytes)
        frames.append((kind, dims, frame, len(frame) + column.nbytes))
    return frames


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
    for kind, dims, _, _ in tensors:
        limits.ELEMENTS.check(math.prod(size for size in dims if size), name)
        # A row that clashes with the rest is left for reading to report, with its key.
        with suppress(RecordError):
            if kind is wire.STRING:
                guess.add(text if dims in ((), (1,)) else np.broadcast_to(np.array(text), dims))
            elif kind is not wire.UNDEFINED:
                guess.add(np.broadcast_to(np.zeros((), kind.dtype), dims))
    nulls = sum(tensor.kind is wire.UNDEFINED for tensor in tensors)
    return guess.column(guess.present + nulls)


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


@lru_cache(maxsize=1 << 10)
def _small_number(kind: wire.DataType, byte: int) -> Array:
    return _elements(Tensor(kind, (), bytes([byte])))


def _as_column(column: Column, kind: wire.DataType, elements: Array) -> Array:
    if kind.dtype == column.dtype:
        return elements
    if wire.BY_DTYPE.get(column.dtype) is wire.INT64 and kind in (wire.INT32, wire.INT64):
        return elements.astype(column.numpy)
    raise _unexpected(column, f"a {kind.name} tensor", None)


def _decode_together(column: Column, tensors: list[Tensor]) -> Values:
    kind = tensors[0].kind
    stream = np.frombuffer(b"".join([tensor.data for tensor in tensors]), np.uint8)
    shapes = np.array([tensor.dims for tensor in tensors], np.int64)
    rows = Ragged(_as_column(column, kind, _elements(Tensor(kind, (), stream))), shapes)
    stops = np.concatenate([[0], varints.ends(stream)])
    expected = offsets_of(np.array([len(tensor.data) for tensor in tensors]))
    counted = sum(math.prod(tensor.dims) for tensor in tensors) == len(rows.values)
    if not counted or shapes.max(initial=0) >> 31 or (stops[rows.offsets] != expected).any():
        raise RecordError("dims disagree with the data")
    return rows if column.varies else rows.values.reshape(len(tensors), *column.shape)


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


def _unexpected(column: Column, what: str, wider: Column | None) -> RecordError:
    return RecordError(
        f"the record has {what} where {column.layout} is expected",
        place=column.place,
        cure=f"If that is right, add --schema '{wider}'"
        if wider
        else "Write the record again, or pass over it with --on-error skip",
    )
