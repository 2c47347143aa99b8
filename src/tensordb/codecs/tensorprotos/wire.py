"""Tensors on the wire, through the protobuf library, with their bulk data left as bytes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tensordb.codecs import varints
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


class Form(NamedTuple):
    """What a tensor says of its data."""

    kind: DataType
    dims: tuple[int, ...]
    raw: bool = False
    """Whether the data is little-endian elements even though the type would use varints."""


class Tensor(NamedTuple):
    kind: DataType
    dims: tuple[int, ...]
    data: Any
    """The packed field's bytes; for STRING, a list of each string's."""
    raw: bool = False

    @property
    def form(self) -> Form:
        return Form(self.kind, self.dims, self.raw)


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
    if not size:
        return serialize(kind, dims, [])
    # The two lengths are put around a small tensor, as protobuf would copy a large one thrice.
    [small] = message_class("tensordb.Envelope").FromString(serialize(kind, dims, [b"?"])).protos
    head: bytes = small[:-2] + varints.encode_one(size)
    return b"\n" + varints.encode_one(len(head) + size) + head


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
