"""Tensors on the wire, through the protobuf library, with their bulk data left as bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tensordb.codecs.protos.messages import (
    LONGEST_MESSAGE,
    check_length,
    message_class,
    unknown_fields,
)
from tensordb.core import limits
from tensordb.core.arrays import Buffer
from tensordb.core.errors import LimitError, RecordError
from tensordb.core.wording import option


@dataclass(frozen=True, eq=False)
class DataType:
    name: str
    number: int
    field: str
    dtype: str
    """The column dtype that it stands for when no manifest says otherwise."""
    varint: str | None = None
    """The integer dtype that its varints hold, if its field is one of varints."""

    def __reduce__(self) -> str:
        return self.name  # Types are compared by identity, so a pickle must name the constant.


UNDEFINED = DataType("UNDEFINED", 0, "float_data", "float32")
FLOAT = DataType("FLOAT", 1, "float_data", "float32")
INT32 = DataType("INT32", 2, "int32_data", "int32", "int32")
BYTE = DataType("BYTE", 3, "byte_data", "uint8")
STRING = DataType("STRING", 4, "string_data", "bytes")
BOOL = DataType("BOOL", 5, "int32_data", "bool", "bool")
UINT8 = DataType("UINT8", 6, "int32_data", "uint8", "uint8")
INT8 = DataType("INT8", 7, "int32_data", "int8", "int8")
UINT16 = DataType("UINT16", 8, "int32_data", "uint16", "uint16")
INT16 = DataType("INT16", 9, "int32_data", "int16", "int16")
INT64 = DataType("INT64", 10, "int64_data", "int64", "int64")
FLOAT16 = DataType("FLOAT16", 12, "int32_data", "float16", "uint16")
DOUBLE = DataType("DOUBLE", 13, "double_data", "float64")

_NUMERIC = (FLOAT, DOUBLE, FLOAT16, BOOL, INT8, UINT8, INT16, UINT16, INT32, INT64)
_BY_NUMBER = {kind.number: kind for kind in (UNDEFINED, BYTE, STRING, *_NUMERIC)}
BY_DTYPE = {kind.dtype: kind for kind in _NUMERIC} | {"uint32": INT64, "uint64": INT64}

_NUMBER_FIELDS = {3, 4, 7, 8, 9, 10}
_CLASSIC_ONLY_FIELDS = {7, 8}
_CAFFE2_STORAGE_TYPE = 12
_DATA_FIELDS = ("float_data", "int32_data", "byte_data", "string_data")
_REMEMBERED_LAYOUTS = 1024


class Tensor(NamedTuple):
    kind: DataType
    dims: tuple[int, ...]
    data: Any
    """The packed field's bytes; for STRING, a list of bytes."""
    raw: bool = False
    """Whether `data` is little-endian elements even though the type would use varints."""


_Slot = tuple[DataType, tuple[int, ...], bytes, slice, slice]
"""A tensor's type, dims and frame; then where the frame and the data lie."""
_tensor: Callable[[tuple[Any, ...]], Tensor] = partial(tuple.__new__, Tensor)
"""Makes a `Tensor` without the cost of calling its Python constructor."""


def serialize(kind: DataType, dims: Sequence[int], pieces: Sequence[bytes]) -> bytes:
    """Make a record of one tensor. Concatenated records are a record of all their tensors."""
    record = message_class("tensordb.PackedTensors")()
    tensor = record.protos.add(dims=dims, data_type=kind.number)
    getattr(tensor, kind.field).extend(pieces)
    serialized: bytes = record.SerializeToString()
    return serialized


@lru_cache(maxsize=1 << 14)
def frame(kind: DataType, dims: tuple[int, ...], size: int) -> bytes:
    """What `serialize` puts before `size` bytes of data, which is the last field that it writes."""
    serialized = serialize(kind, dims, [bytes(size)] if size else [])
    return serialized[: len(serialized) - size]


class Parser:
    """Parses like `parse`, but slices a record that is framed just as an earlier one was."""

    def __init__(self) -> None:
        self._layouts: dict[int, list[_Slot] | None] = {}

    def __call__(self, record: Buffer) -> list[Tensor]:
        view = memoryview(record)
        if slots := self._layouts.get(len(view)):
            tensors = [
                _tensor((kind, dims, view[data], False))
                for kind, dims, framing, head, data in slots
                if view[head] == framing
            ]
            if len(tensors) == len(slots):
                return tensors
        tensors = parse(view)
        if len(view) not in self._layouts and len(self._layouts) < _REMEMBERED_LAYOUTS:
            self._layouts[len(view)] = _layout_of(view, tensors)
        return tensors


def _layout_of(record: memoryview, tensors: list[Tensor]) -> list[_Slot] | None:
    """Where each tensor lies, if the record is nothing but numbers, framed as we would."""
    slots, stop = [], 0
    for kind, dims, data, raw in tensors:
        if kind is STRING or raw:
            return None
        framing = frame(kind, dims, len(data))
        at, start, stop = stop, stop + len(framing), stop + len(framing) + len(data)
        if record[at:start] != framing:
            return None
        slots.append((kind, dims, framing, slice(at, start), slice(start, stop)))
    return slots if stop == len(record) else None


def holds_tensors(value: bytes) -> bool:
    """Whether it parses and has a tensor. An empty value or a Datum parses too, but has none."""
    if not value.startswith(b"\n") or len(value) > LONGEST_MESSAGE:
        return False
    try:
        return any(tensor.kind is not UNDEFINED for tensor in parse(value))
    except (RecordError, LimitError) as error:
        return error.kind != "damaged"


def unread_fields(record: bytes) -> Iterator[str]:
    """The fields of a valid record that `parse` ignores, apart from Caffe2's name and device."""
    for number in unknown_fields(message_class("tensordb.Envelope").FromString(record)):
        yield f"field {number}"
    messages = message_class("tensordb.PackedTensors").FromString(record).protos
    for at, (message, tensor) in enumerate(zip(messages, parse(record), strict=True)):
        for number in unknown_fields(message) - _NUMBER_FIELDS - {_CAFFE2_STORAGE_TYPE}:
            yield f"field {number} of tensor {at}"
        for name in _DATA_FIELDS:
            if name != tensor.kind.field and any(getattr(message, name)):
                yield f"{name} of tensor {at}"


def parse(record: Buffer) -> list[Tensor]:
    check_length(len(record))
    try:
        tensors = message_class("tensordb.PackedTensors").FromString(record).protos
        return [
            _read(_repack(record, index, tensor) if _unpacked_fields(tensor) else tensor)
            for index, tensor in enumerate(tensors)
        ]
    except DecodeError:
        raise _not_tensors("the value is not a TensorProtos message") from None


def _not_tensors(cause: str) -> RecordError:
    hint = f"If the database is of another kind, name it with {option('--from', 'lmdb:DIALECT')}"
    return RecordError(cause, hint=hint)


def _unpacked_fields(tensor: Any) -> set[int]:
    """The fields whose numbers were sent one by one, which our bytes fields leave unknown."""
    return unknown_fields(tensor) & _NUMBER_FIELDS


def _repack(record: Buffer, index: int, tensor: Any) -> Any:
    """Let the typed schema gather the numbers in their order, and write them out packed."""
    classic = _unpacked_fields(tensor) & _CLASSIC_ONLY_FIELDS
    typed = message_class("tensordb.TensorProto" if classic else "tensordb.Caffe2Tensor")
    serialized = message_class("tensordb.Envelope").FromString(record).protos[index]
    return type(tensor).FromString(typed.FromString(serialized).SerializeToString())


def _read(tensor: Any) -> Tensor:
    kind = _BY_NUMBER.get(tensor.data_type)
    dims = tuple(tensor.dims)
    if kind is None or min(dims, default=0) < 0:
        raise _not_tensors(f"a tensor has data type {tensor.data_type} and dims {list(dims[:8])}")
    if len(dims) > 4:
        limits.RANK.check(len(dims))
    if kind is STRING:
        return Tensor(kind, dims, list(tensor.string_data))
    if kind is UNDEFINED and (dims or tensor.float_data or tensor.caffe2_raw_data):
        kind = FLOAT  # Caffe2's default, which its writers may leave out.
    if tensor.caffe2_raw_data:
        return Tensor(kind, dims, tensor.caffe2_raw_data[-1], raw=True)
    pieces = getattr(tensor, kind.field)
    if kind is DOUBLE or kind is INT64:
        # In Caffe2's schema the classic fields for these are a name and a device.
        pieces = getattr(tensor, f"caffe2_{kind.field}") or ([] if 0 in dims else pieces)
    return Tensor(kind, dims, b"".join(pieces[-1:] if kind is BYTE else pieces))
