"""What pickles and msgpack values load as, and the checked way to make arrays of their parts.

Plain data is None, numbers, text, bytes, arrays, lists, tuples, dicts and `Unsupported`.
The functions here raise ValueError or TypeError on nonsense, for their callers to reword.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, objects
from tensordb.core.errors import RecordError
from tensordb.core.wording import option

BFLOAT16 = "bfloat16"
"""A dtype code of our own. Its values are the upper halves of float32s, and are read as those."""

_NUMBER = re.compile(r"[<>|=]?(?:b1|[iu][1248]|f[248])")
_TEXT = re.compile(r"([<>|=]?)([SU])([0-9]{1,9})")


@dataclass(frozen=True)
class Unsupported:
    """Stands for a harmless value that tensordb has no dtype for."""

    what: str


class Loaded(NamedTuple):
    value: Any
    notes: Collection[str] = ()
    """What the user should be told about how it was read."""
    is_plain: bool = True
    """Whether it was stored as nothing but Python's containers and NumPy's arrays."""
    expanded: int = 0
    """The size of a value that was compressed, in bytes."""


def text_of(value: Any) -> str:
    """Text that Python 2 or an old msgpack may have stored as bytes."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        raise TypeError(f"a {type(value).__name__} stands where text belongs")
    return value


def dict_of(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Make a dict whose keys are small integers or text, so that none can make hashing slow."""
    named = [(_key(key), type(key), value) for key, value in pairs]
    fields = {name: value for name, _, value in named}
    if len(fields) < len(named) and len(fields) < len({entry[:2] for entry in named}):
        raise RecordError(
            "two keys of a dict differ only in their type, as 'a' and b'a' do",
            hint=f"Take the bytes as they are with {option('--from', 'lmdb:raw')}",
            kind="unsupported",
        )
    return fields


def array_of(code: str, shape: Any, data: Any, fortran: bool = False) -> Any:
    """The array, or for no axes the scalar, with a dtype `code` such as ``<f4``.

    `data` is its bytes, or the list of the items of an object array.
    """
    check_shape(shape)
    limits.ELEMENTS.check(math.prod(filter(None, shape)))
    if isinstance(data, list) and code.lstrip("|").startswith("O"):
        return objects(data).reshape(shape)[()]  # NumPy lists these in C order, always.
    if element_bytes(code) is None:
        return Unsupported(f"NumPy values of dtype {code[:20]!r}")
    return elements_of(code, data).reshape(shape, order="F" if fortran else "C")[()]


def check_shape(shape: Any) -> None:
    if not isinstance(shape, list | tuple) or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError("an array has no proper shape")
    limits.RANK.check(len(shape))


def element_bytes(code: str) -> int | None:
    """The stored size of one element, or None for a dtype that no column can hold."""
    if code == BFLOAT16:
        return 2
    if _NUMBER.fullmatch(code):
        return int(code[-1])
    text = _TEXT.fullmatch(code)
    return int(text[3]) * (4 if text[2] == "U" else 1) if text else None


def elements_of(code: str, data: Any) -> Array:
    """The elements in `data`, in native byte order. Text comes as objects."""
    if text := _TEXT.fullmatch(code):
        return objects(_texts(data, text[1], text[2], int(text[3])))
    if code == BFLOAT16:
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    flat = np.frombuffer(data, code)
    flat = flat.astype(flat.dtype.newbyteorder("="), copy=False)
    return flat.view(np.uint8) != 0 if flat.dtype == bool else flat


def integers_of(numbers: Sequence[int], dtype: np.dtype[Any]) -> Array | None:
    """Python's integers as an array of an integer `dtype`, or None if one is out of its range."""
    array = np.empty(len(numbers), dtype)
    try:  # This checks the range, and is still twice as fast as NumPy.
        struct.pack_into(f"{len(numbers)}{dtype.char}", array.data, 0, *numbers)
    except struct.error:
        return None
    return array


def _texts(data: Any, byte_order: str, kind: str, width: int) -> list[Any]:
    if not isinstance(data, bytes):
        raise TypeError("an array of text has no bytes")
    try:
        encoding = "utf-32-be" if byte_order == ">" else "utf-32-le"
        joined = data if kind == "S" else data.decode(encoding)
    except UnicodeDecodeError:
        raise RecordError("an array's text is not Unicode", hint="Write it again") from None
    padding: Any = b"\0" if kind == "S" else "\0"
    if not width:
        return [joined[:0]]
    return [joined[at : at + width].rstrip(padding) for at in range(0, len(joined), width)]


def _key(key: Any) -> int | str:
    if isinstance(key, str | bytes):
        return text_of(key)
    if isinstance(key, int | np.integer) and int(key).bit_length() <= 64:
        return int(key)
    return str(key)
