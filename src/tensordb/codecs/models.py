"""The inputs and outputs of ONNX and MindIR models.

Both are protobuf messages that are mostly weights. A parser would load those, so the few fields
that matter are found by walking the wire format and seeking past the rest.
"""

from __future__ import annotations

import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import IO, Any

from tensordb.core import limits
from tensordb.core.errors import FormatError
from tensordb.core.schema import VARIES

MINDIR_START = re.compile(rb"\x0a.{1,16}\x12\x09MindSpore", re.DOTALL)

_GRAPH = 7
_VARINT, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# The two formats number their dtypes alike, and MindIR adds 17.
_DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    8: "string", 9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    16: "bfloat16",
}  # fmt: skip
_NO_TENSOR = "not a tensor"


@dataclass(frozen=True)
class ModelTensor:
    """An input or an output of a model."""

    name: str
    dtype: str
    """A NumPy name such as ``"float32"``, or words for a type that NumPy does not have."""
    shape: tuple[int, ...] | None
    """With the batch axis, and -1 for a dynamic axis. None if the model does not say."""

    @property
    def layout(self) -> str:
        return self.dtype + ("" if self.shape is None else f"[{','.join(map(str, self.shape))}]")

    def to_json(self) -> dict[str, Any]:
        shape = None if self.shape is None else list(self.shape)
        return {"name": self.name, "dtype": self.dtype, "shape": shape}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> ModelTensor:
        shape = entry["shape"]
        return cls(entry["name"], entry["dtype"], None if shape is None else tuple(shape))


Signature = tuple[list[ModelTensor], list[ModelTensor]]
"""The inputs and the outputs."""


def onnx_signature(file: IO[bytes], size: int) -> Signature:
    initializer, input, output = 5, 11, 12
    found: dict[int, list[ModelTensor]] = {input: [], output: []}
    weights = set()
    for number, length in _graph_fields(file, size):
        if number == initializer:
            names = (_read(file, n) for field, n in _fields(file, length, _BYTES) if field == 8)
            weights.add(_text(next(names, b"")))
        elif number in found:
            found[number].append(_onnx_tensor(_Message(_read(file, length))))
    # Older files list their weights among the inputs.
    return [tensor for tensor in found[input] if tensor.name not in weights], found[output]


def _onnx_tensor(info: _Message) -> ModelTensor:
    kinds = info.messages(2)
    if not kinds or not (tensors := kinds[-1].messages(1)):
        return ModelTensor(info.text(1), _NO_TENSOR, None)
    shapes = tensors[-1].messages(2)
    sizes = [axis.number(1, VARIES) for axis in shapes[-1].messages(1)] if shapes else None
    return _tensor(info.text(1), tensors[-1].number(1, 0), sizes)


def mindir_signature(file: IO[bytes], size: int) -> Signature:
    input, output = 5, 6
    found: dict[int, list[_Message]] = {input: [], output: []}
    for number, length in _graph_fields(file, size):
        if number in found:
            found[number].append(_Message(_read(file, length)))
    inputs, outputs = (
        [tensor for info in found[side] for tensor in _mindir_tensors(info)] for side in found
    )
    return inputs, outputs


def _mindir_tensors(info: _Message) -> list[ModelTensor]:
    """One tensor, or those of a tuple, which are numbered in order."""

    def leaves(attribute: _Message, depth: int) -> Iterator[_Message]:
        limits.NESTING.check(depth)
        yield from attribute.messages(12)
        for inner in attribute.messages(17):
            yield from leaves(inner, depth + 1)

    graph, _, name = info.text(1).partition(":")
    name = name or graph
    tensors = info.messages(2) or [leaf for top in info.messages(5) for leaf in leaves(top, 0)]
    names = [name] if len(tensors) == 1 else [f"{name}_{n}" for n in range(len(tensors))]
    kinds = [11 if (kind := tensor.number(2, 0)) == 17 else kind for tensor in tensors]
    found = list(map(_tensor, names, kinds, (tensor.numbers(1) for tensor in tensors)))
    return found or [ModelTensor(name, _NO_TENSOR, None)]


def _tensor(name: str, kind: int, sizes: list[int] | None) -> ModelTensor:
    # MindSpore writes [-2] where even the number of axes is dynamic.
    shape = None if sizes in (None, [-2]) else tuple(max(size, VARIES) for size in sizes or ())
    limits.RANK.check(len(shape or ()))
    return ModelTensor(name, _DTYPES.get(kind, f"type {kind}"), shape)


class _Message:
    """The integers and the byte strings of a small message, by field number."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, list[int]] = defaultdict(list)
        self._strings: dict[int, list[bytes]] = defaultdict(list)
        file = io.BytesIO(data)
        for number, wire, value in _walk(file, len(data), (_VARINT, _BYTES)):
            if wire == _VARINT:
                self._numbers[number].append(value)
            else:
                self._strings[number].append(file.read(value))

    def numbers(self, field: int) -> list[int]:
        """The values of a repeated int64 field, packed or not."""
        values = list(self._numbers[field])
        packed = b"".join(self._strings[field])
        file = io.BytesIO(packed)
        while file.tell() < len(packed):
            values.append(_varint(file))
        return [value - (value >> 63 << 64) for value in values]

    def number(self, field: int, default: int) -> int:
        return [default, *self.numbers(field)][-1]

    def text(self, field: int) -> str:
        return _text([b"", *self._strings[field]][-1])

    def messages(self, field: int) -> list[_Message]:
        return list(map(_Message, self._strings[field]))


def _graph_fields(file: IO[bytes], size: int) -> Iterator[tuple[int, int]]:
    for number, length in _fields(file, size, _BYTES):
        if number == _GRAPH:
            yield from _fields(file, length, _BYTES)


def _fields(file: IO[bytes], size: int, wire: int) -> Iterator[tuple[int, int]]:
    return ((number, value) for number, _, value in _walk(file, size, (wire,)))


def _walk(file: IO[bytes], size: int, wires: Collection[int]) -> Iterator[tuple[int, int, int]]:
    """Yield the number, the wire type and the value of each field in the next `size` bytes.

    The value of a byte string is its length, and the file is then at its start.
    """
    at = file.tell()
    end = at + size
    while at < end:
        file.seek(at)
        number, wire = divmod(_varint(file), 8)
        if not number or wire not in (_VARINT, _BYTES, *_FIXED_WIDTHS):
            raise _damaged()
        value = _FIXED_WIDTHS.get(wire) or _varint(file)
        at = file.tell() + (0 if wire == _VARINT else value)
        if at > end:
            raise _damaged()
        if wire in wires:
            yield number, wire, value


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value % 2**64
    raise _damaged()


def _read(file: IO[bytes], size: int) -> bytes:
    limits.HEADER_BYTES.check(size)
    return file.read(size)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _damaged() -> FormatError:
    return FormatError(
        "this is not an ONNX or MindIR model, or it is cut short, damaged or encrypted",
        hint="Export or copy it again",
    )
