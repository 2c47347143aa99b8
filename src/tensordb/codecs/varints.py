"""Protobuf's packed varints, an array at a time.

A varint holds seven bits a byte, lowest first, with the top bit set on all bytes but the last.
Negative numbers are sign-extended to 64 bits, and so always take ten.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Buffer, Indices
from tensordb.core.errors import RecordError

_LONGEST = 10
# Elements handled at once, so that the temporaries stay in the processor's cache.
_BLOCK = 1 << 18


def encode(values: Array) -> Array:
    """The varints of a flat array of integers, concatenated, as uint8."""
    encode_block = _encode_bytes if values.dtype == np.uint8 else _encode_words
    blocks = [encode_block(values[at : at + _BLOCK]) for at in range(0, len(values), _BLOCK)]
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.empty(0, np.uint8), *blocks])


def ends(data: Array) -> Indices:
    """The offset just past each varint in a uint8 array."""
    return np.flatnonzero(data < 0x80) + 1


def decode(data: Buffer | Array, dtype: Any = np.int64) -> Array:
    """The values of a packed field. One that `dtype` cannot hold is an error."""
    stream = np.frombuffer(data, dtype=np.uint8)
    continued = stream >= 0x80
    if not continued.any():
        return stream.astype(dtype)
    if continued[-1]:
        raise _damaged("the last number is cut short")
    if np.dtype(dtype) == np.uint8 and not (continued[:-1] & (stream[1:] != 1)).any():
        # From 128 up a byte is stored as itself and then a 1, so dropping those 1s decodes it.
        first = np.ones(len(stream), dtype=bool)
        np.logical_not(continued[:-1], out=first[1:])
        return np.compress(first, stream)
    values = _decode_words(stream)
    narrowed = values.astype(dtype)
    if narrowed.itemsize < values.itemsize and (narrowed != values).any():
        raise _damaged(f"{values[narrowed != values][0]} is stored as a {narrowed.dtype}")
    return narrowed


def _encode_bytes(values: Array) -> Array:
    """From 128 up, a byte's varint is itself and then a 1."""
    starts = np.zeros(len(values) + 1, np.intp)
    starts[1:] = (values >> 7) + np.uint8(1)
    np.cumsum(starts, out=starts)
    encoded = np.ones(starts[-1], np.uint8)
    encoded[starts[:-1]] = values
    return encoded


def _encode_words(values: Array) -> Array:
    words = values.astype(np.int64).view(np.uint64)
    width = max(-(-int(words.max()).bit_length() // 7), 1)
    if width == 1:
        return words.astype(np.uint8)
    groups = np.empty((len(words), width), dtype=np.uint8)
    used = np.ones((len(words), width), dtype=bool)
    for place in range(width - 1):
        low = words.astype(np.uint8)
        words = words >> np.uint64(7)
        more = used[:, place + 1] = words != 0
        groups[:, place] = low & 0x7F | more.view(np.uint8) << 7
    groups[:, -1] = words
    return np.compress(used.reshape(-1), groups.reshape(-1))


def _decode_words(stream: Array) -> Array:
    stops = ends(stream)
    lengths = np.diff(stops, prepend=0)
    longest = int(lengths.max())
    if longest > _LONGEST:
        raise _damaged(f"a number runs on for {longest} bytes")
    # Horner's rule, from each varint's last and highest byte down.
    words = stream[stops - 1].astype(np.uint64)
    for back in range(2, longest + 1):
        longer = np.flatnonzero(lengths >= back)
        words[longer] = words[longer] << np.uint64(7) | stream[stops[longer] - back] & 0x7F
    return words.view(np.int64)


def _damaged(cause: str) -> RecordError:
    return RecordError(f"packed integers are damaged: {cause}", hint="Write the record again")
