"""One JSON value in a byte string, which may be compressed with gzip or zlib."""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any

from zlib_ng import zlib_ng

from tensordb.codecs.plain_data import Loaded
from tensordb.core import limits
from tensordb.core.errors import LimitError, RecordError
from tensordb.core.text import printable

_GZIP_OR_ZLIB = 47
# The start of gzip, or of zlib with a window of any size. No JSON text starts so.
_COMPRESSED = re.compile(rb"\x1f\x8b|[\x08\x18(HXhx]|8[\x11O\x8d\xcb]")
_CONTAINER = re.compile(rb'\s*(\{\s*["}]|\[\s*[-\d"\[\]{tfnNI])')
_START = re.compile(rb'(\xef\xbb\xbf)?\s*([-\d"\[{]|true|false|null|NaN|Infinity)')
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_HEAD_BYTES = 256
_PIECE_BYTES = 4 << 20


def is_container(data: bytes) -> bool:
    """Whether it starts as a JSON object or array does."""
    return _CONTAINER.match(_head(data)) is not None


def may_be_json(data: bytes) -> bool:
    return _START.match(_head(data)) is not None


def load(data: bytes) -> Loaded:
    try:
        text = _inflated(data) if _COMPRESSED.match(data) else data
        value = json.loads(text.removeprefix(BOM_UTF8).decode())
        if _SURROGATE.search(text):  # Half of a pair could not be written to any format.
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        limits.NESTING.check(text.count(b"[") + text.count(b"{"))
        raise
    except (ValueError, zlib_ng.error) as error:  # type: ignore[misc]
        raise RecordError(
            f"the value is not valid JSON ({printable(str(error)[:80])})",
            hint="Write it again",
            or_skip=True,
        ) from None
    if text.count(b"[") + text.count(b"{") > limits.NESTING.value:
        limits.NESTING.check(_depth(value))
    return Loaded(value, expanded=0 if text is data else len(text))


def _head(data: bytes) -> bytes:
    if _COMPRESSED.match(data):
        with suppress(zlib_ng.error):  # type: ignore[arg-type]
            return zlib_ng.decompressobj(_GZIP_OR_ZLIB).decompress(data, _HEAD_BYTES)
    return data[:_HEAD_BYTES]


def _inflated(data: bytes) -> bytes:
    """A long value is measured first, so that refusing one takes no memory."""
    stream, limit = zlib_ng.decompressobj(_GZIP_OR_ZLIB), limits.DECOMPRESSED_BYTES
    first = stream.decompress(data, _PIECE_BYTES)
    size, most = len(first), limit.value
    while size <= most and not stream.eof:
        if not (piece := stream.decompress(stream.unconsumed_tail, _PIECE_BYTES)):
            break
        size += len(piece)
    if size > most:
        raise LimitError(
            f"the value expands beyond the limit of {most:,} bytes",
            hint=f"If the input is valid, raise the limit, as in {limit.variable}={4 * most}",
        )
    if not stream.eof or stream.unused_data:
        raise ValueError("its compressed stream is cut short, or followed by more bytes")
    return first if size == len(first) else zlib_ng.decompress(data, _GZIP_OR_ZLIB, size)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, (dict, list))]:
        members = (item.values() if isinstance(item, dict) else item for item in level)
        depth, level = depth + 1, [item for items in members for item in items]
    return depth
