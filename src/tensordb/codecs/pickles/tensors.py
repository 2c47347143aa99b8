"""Stand-ins for torch's tensors, which are views of a storage."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensordb.codecs.pickles.makers import Maker, Mention, Parts
from tensordb.codecs.pickles.stored import Stored, strided_array
from tensordb.codecs.plain_data import BFLOAT16, Unsupported, check_shape, element_bytes

# Newer dtypes have no class of storage, and are named by the tensor.
_CODES = {
    "BoolStorage": "b1", "ByteStorage": "u1", "CharStorage": "i1", "ShortStorage": "<i2",
    "IntStorage": "<i4", "LongStorage": "<i8", "HalfStorage": "<f2", "FloatStorage": "<f4",
    "DoubleStorage": "<f8", "BFloat16Storage": BFLOAT16, "UntypedStorage": "u1",
    "uint16": "<u2", "uint32": "<u4", "uint64": "<u8",
}  # fmt: skip
_OTHER_SIZES = {"ComplexFloatStorage": 8, "ComplexDoubleStorage": 16, "QInt32Storage": 4}


@dataclass(frozen=True)
class Storage(Unsupported):
    kind: str
    """The name of its class, such as ``FloatStorage``."""
    data: bytes | Stored


def storage_of(kind: str, data: bytes | Stored) -> Storage:
    return Storage("torch storages", kind.rpartition(".")[2], data)


def item_bytes(kind: str) -> int:
    """The size of one element in a storage of this class."""
    kind = kind.rpartition(".")[2]
    return element_bytes(_CODES.get(kind, "")) or _OTHER_SIZES.get(kind, 1)


def _tensor(parts: Parts) -> Any:
    storage, offset, shape, strides, *others = parts.arguments
    if not isinstance(storage, Storage):
        raise TypeError("a tensor has no storage")
    for numbers in (shape, strides, [offset]):
        check_shape(numbers)
    # After the gradient's flag and hooks, there may be a dtype, and flags such as "neg".
    dtypes = [other.name.rpartition(".")[2] for other in others if isinstance(other, Mention)]
    kind = dtypes[0] if dtypes else storage.kind
    if (code := _CODES.get(kind)) is None:
        return Unsupported(f"torch tensors of {kind.removesuffix('Storage')}")
    if any(isinstance(flags, dict) and flags for flags in others[2:]):
        return Unsupported("torch tensors that are lazily negated")
    if code == BFLOAT16:
        parts.notes["bfloat16 tensors are read as float32, which holds them exactly"] = None
    data = storage.data[offset * item_bytes(kind) :]
    return strided_array(code, tuple(shape), tuple(strides), data)


def _subclassed(parts: Parts) -> Any:
    function, _, arguments, _ = parts.arguments
    if not isinstance(function, Mention) or MAKERS.get(function.name) is not _tensor:
        return Unsupported("torch tensors that are not dense")
    return _tensor(parts._replace(arguments=arguments))


def _first_argument(parts: Parts) -> Any:
    return parts.arguments[0]


MAKERS: dict[str, Maker] = {
    **{f"torch._utils._rebuild_tensor{version}": _tensor for version in ("", "_v2", "_v3")},
    "torch._utils._rebuild_parameter": _first_argument,
    "torch._utils._rebuild_parameter_with_state": _first_argument,
    "torch._tensor._rebuild_from_type_v2": _subclassed,
    "torch.Size": _first_argument,
}
