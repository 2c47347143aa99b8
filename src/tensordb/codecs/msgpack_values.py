"""msgpack as plain data, with the arrays of the msgpack-numpy convention."""

from __future__ import annotations

from typing import Any

from tensordb.codecs.plain_data import Unsupported, array_of, dict_of, text_of
from tensordb.core import limits
from tensordb.core.errors import LimitError, RecordError, TensorDBError

_CONTAINER_STARTS = frozenset((*range(0x81, 0x90), *range(0x91, 0xA0), *range(0xDC, 0xE0)))


def is_container(data: bytes) -> bool:
    """Whether it is a complete map or array. Scalars do not count: most single bytes are one."""
    if not data or data[0] not in _CONTAINER_STARTS:
        return False
    try:
        load(data)
    except (RecordError, LimitError) as error:
        return error.kind != "damaged"
    return True


def load(data: bytes) -> Any:
    import msgpack

    try:
        # Unpacking reserves room for as many items as a header claims; skipping does not.
        unpacker = msgpack.Unpacker(max_buffer_size=max(len(data), 1))
        unpacker.feed(data)
        unpacker.skip()
        loose = msgpack.unpackb(
            data, strict_map_key=False, unicode_errors="surrogateescape", object_pairs_hook=_Pairs
        )
        return _plain(loose, 0)
    except TensorDBError:
        raise
    except (msgpack.UnpackException, ValueError, TypeError, OverflowError) as error:
        raise RecordError(
            f"the value is not valid msgpack ({str(error)[:80] or type(error).__name__})",
            hint="Write it again",
            or_skip=True,
        ) from None


class _Pairs(list[tuple[Any, Any]]):
    """A map whose keys have not been hashed yet."""


def _plain(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, int | float | bytes):
        return value
    if isinstance(value, str):
        return value if value.isascii() else _text_or_bytes(value)
    if not isinstance(value, list):
        return Unsupported("msgpack extension types")
    limits.NESTING.check(depth)
    if not isinstance(value, _Pairs):
        return [_plain(item, depth + 1) for item in value]
    fields = dict_of((_plain(key, depth + 1), _plain(item, depth + 1)) for key, item in value)
    return _array(fields) if fields.keys() >= {"nd", "type", "data"} else fields


def _text_or_bytes(text: str) -> str | bytes:
    """Before msgpack had a type for bytes, they were stored as text."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape")
    return text


def _array(fields: dict[str, Any]) -> Any:
    if isinstance(fields["type"], list):  # Structured, or of objects that are pickled.
        return Unsupported("NumPy records or objects")
    data = fields["data"]
    shape = fields.get("shape") if fields["nd"] else ()
    return array_of(text_of(fields["type"]), shape, data.encode() if type(data) is str else data)
