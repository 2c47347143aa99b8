"""A stand-in for each class or function whose result a pickle may hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensordb.codecs.pickles.stored import Stored, dense_strides, strided_array
from tensordb.codecs.pickles.syntax import Declined
from tensordb.codecs.plain_data import (
    Unsupported,
    array_of,
    check_shape,
    dict_of,
    element_bytes,
    text_of,
)


@dataclass(frozen=True)
class Mention(Unsupported):
    """A class or a function that is not called."""

    name: str


@dataclass(frozen=True)
class _Dtype(Unsupported):
    code: str


ENCLOSING = Unsupported("references to an enclosing object")


class Parts(NamedTuple):
    """A `Call` with everything in it built."""

    arguments: tuple[Any, ...]
    state: Any
    items: list[Any]
    notes: dict[str, None]
    """For what the user should be told about the value."""


Maker = Callable[[Parts], Any]


def _dtype(parts: Parts) -> _Dtype:
    return _Dtype("NumPy dtypes", text_of(parts.state[1])[:1] + text_of(parts.arguments[0])[:20])


def _array(dtype: Any, shape: Any, data: Any, fortran: bool = False, axes: Any = None) -> Any:
    if not isinstance(dtype, _Dtype):
        raise TypeError("an array has no dtype")
    if not isinstance(data, Stored):
        array = array_of(dtype.code, shape, data, fortran)
        return array.transpose(axes) if axes and hasattr(array, "transpose") else array
    if (size := element_bytes(dtype.code)) is None:
        return array_of(dtype.code, (), b"")
    check_shape(shape)
    if size * math.prod(shape) != len(data) or (axes and sorted(axes) != [*range(len(shape))]):
        raise ValueError("an array's shape does not fit its data")
    strides = dense_strides(shape[::-1])[::-1] if fortran else dense_strides(shape)
    if axes:
        shape, strides = [shape[axis] for axis in axes], tuple(strides[axis] for axis in axes)
    return strided_array(dtype.code, tuple(shape), strides, data)


def _reconstruct(parts: Parts) -> Any:
    if len(parts.state) > 5:
        return Unsupported("arrays of a subclass with a state of its own")
    shape, dtype, fortran, data = parts.state[-4:]
    return _array(dtype, shape, data, bool(fortran))


def _frombuffer(parts: Parts) -> Any:
    data, dtype, shape, order, *axes = parts.arguments
    # NumPy 2.3 and later store a transposed array as it lies in memory, with the order of its axes.
    return _array(dtype, shape, data, text_of(order) == "F", axes[0] if order == "K" else None)


def _scalar(parts: Parts) -> Any:
    dtype, data = parts.arguments
    return _array(dtype, (), data)


def _dict(parts: Parts) -> dict[Any, Any]:
    # Python 2 gave an OrderedDict its pairs as an argument; a defaultdict has its factory there.
    given = [pair for pairs in parts.arguments if isinstance(pairs, list) for pair in pairs]
    pairs = [*given, *zip(parts.items[::2], parts.items[1::2], strict=True)]
    return dict_of(
        (bytes(key) if isinstance(key, Stored) else key, value)
        for key, value in pairs
        if value is not ENCLOSING
    )


def _members(parts: Parts) -> list[Any]:
    [members] = parts.arguments or [[]]
    if not isinstance(members, list | tuple):
        raise TypeError("a collection has no list of members")
    return [*members, *parts.items]


def _bytes(parts: Parts) -> bytes | Stored:
    match parts.arguments:
        case ():
            return b""
        case (bytes() | Stored() as data,):
            return data
        case (str() | Stored() as text, encoding) if text_of(encoding) in ("latin1", "latin-1"):
            return text.encode("latin-1") if isinstance(text, str) else text
    raise Declined("makes bytes in an unknown way")


def plain_state(parts: Parts, has_pairs: bool) -> Any:
    """What an object of an unknown class holds: its attributes, its items or its arguments."""
    state = parts.state
    content: Any = None
    match state:
        case (dict() | None as attributes, dict() as slots) if isinstance(state, tuple):
            state = {**(attributes or {}), **slots}
    if parts.items:
        content = _dict(parts._replace(arguments=())) if has_pairs else parts.items
    elif parts.arguments:
        content = parts.arguments[0] if len(parts.arguments) == 1 else parts.arguments
    if content is None:
        return {} if state is None else state
    if isinstance(content, dict) and isinstance(state, dict | None):
        # Dicts whose keys are also attributes, such as EasyDict, store them twice.
        return {**(state or {}), **content}
    return content if state is None else {"items": content, "state": state}


_NUMPY = {
    "multiarray._reconstruct": _reconstruct,
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _frombuffer,
}
MAKERS: dict[str, Maker] = {
    **{f"numpy.{core}.{name}": _NUMPY[name] for core in ("core", "_core") for name in _NUMPY},
    "numpy.dtype": _dtype,
    **dict.fromkeys(("builtins.dict", "collections.OrderedDict", "collections.defaultdict"), _dict),
    **dict.fromkeys(("builtins.list", "builtins.set", "builtins.frozenset"), _members),
    **dict.fromkeys(("builtins.bytes", "builtins.bytearray", "_codecs.encode"), _bytes),
    "builtins.complex": lambda parts: Unsupported("complex numbers"),
}
# The others are only mentioned, as the class of an array or the factory of a defaultdict.
PLAIN_NAMES = frozenset(
    (*MAKERS, "numpy.ndarray", "builtins.int", "builtins.long", "builtins.float")
)
