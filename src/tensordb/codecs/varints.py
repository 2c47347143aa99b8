"""Protobuf's packed varints, an array at a time.

A varint holds seven bits a byte, lowest first, with the top bit set on all bytes but the last.
Negative numbers are sign-extended to 64 bits, and so always take ten.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tensordb.codecs.protos.messages import message_class
from tensordb.core.arrays import Array, Buffer, Indices, offsets_of, words
from tensordb.core.errors import RecordError

LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
"""A regular expression for the varint that gives the length of a field."""

_LONGEST = 10
# Elements handled at once, so that the temporaries stay in the processor's cache.
_BLOCK = 1 << 16
# Encoding is shared among threads, which wait for each other less when NumPy's calls are longer.
_ENCODING_BLOCK = 1 << 18
# Up to this many bytes, NumPy's fixed cost is more than the cost of the values.
_SHORT = 1 << 10
_IS_LAST = bytes([1] * 0x80 + [0] * 0x80)
_FOUR_CONTINUED = re.compile(bytes(4))
# As arrays, since NumPy would convert Python numbers again in every call.
_SPARE, _ONE, _TOP_BITS = np.zeros(3, np.uint8), np.array(1, "i4"), np.array(-0x7F7F7F80, "i4")
_GAPS = [
    [np.array(number, "i4") for number in step]
    for step in ((0x007F007F, 0x7F007F00, 1), (0x00003FFF, 0x3FFF0000, 2))
]
"""Masks of a low and a high group of bits, and the gap between them."""
_INT32_DATA, _INT64_DATA = b"\x22", b"\x42"  # The tags of these fields of a TensorProto.


def encode(values: Array, offsets: Indices) -> tuple[Array, Indices]:
    """The varints of a flat array of integers as uint8, and where each of `offsets` is in them."""
    encode_block = _encode_bytes if values.dtype == np.uint8 else _encode_words
    data, places = bytearray(), np.zeros_like(offsets)
    for at in range(0, len(values), _ENCODING_BLOCK):
        encoded, starts = encode_block(values[at : at + _ENCODING_BLOCK])
        inside = slice(*offsets.searchsorted([at, at + len(starts)]))
        places[inside] = len(data) + starts[offsets[inside] - at]
        data += encoded.data
    return np.frombuffer(data, np.uint8), places


def encode_one(number: int) -> bytes:
    """The varint of a number that is not negative."""
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


@lru_cache(maxsize=1 << 12)
def decode_one(varint: bytes) -> int:
    number = 0
    for byte in reversed(varint):
        number = number << 7 | byte & 0x7F
    return number


def ends(data: Array) -> Indices:
    """The offset just past each varint in a uint8 array."""
    return np.flatnonzero(data < 0x80) + 1


def decode_rows(stream: Array, sizes: list[int], counts: list[int], dtype: Any) -> Array | None:
    """`decode` for consecutive rows of these `sizes`, or None unless they have these `counts`."""
    if sizes == counts:
        return _narrowed(stream, dtype) if stream.tobytes().isascii() else None
    if len(sizes) == 1:  # A huge row comes alone, and its starts would take eight times its size.
        values = decode(stream, dtype)
        return values if len(values) == counts[0] else None
    starts, firsts = _find_starts(stream), list(accumulate(counts))
    if len(starts) != sum(counts) + 1 or starts.take(firsts).tolist() != list(accumulate(sizes)):
        return None
    if len(stream) > _BLOCK or dtype == "uint8":
        return decode(stream, dtype)
    return _narrowed(_decode_words(stream, starts), dtype)


def decode(data: Buffer | Array, dtype: Any = np.int64) -> Array:
    """The values of a packed field. One that `dtype` cannot hold is an error."""
    if len(data) and data[-1] >= 0x80:
        raise _damaged("the last number is cut short")
    if len(data) <= _SHORT:
        return _narrowed(_parse(data), dtype)
    stream = np.frombuffer(data, dtype=np.uint8)
    if len(stream) <= _BLOCK:
        return _decode_block(stream, dtype)
    cuts = [0, *(_next_start(stream, at) for at in range(_BLOCK, len(stream), _BLOCK)), len(stream)]
    blocks = [stream[start:stop] for start, stop in pairwise(cuts)]
    offsets = offsets_of(np.array([np.count_nonzero(block < 0x80) for block in blocks]))
    values = np.empty(offsets[-1], dtype)
    for block, (start, stop) in zip(blocks, pairwise(offsets), strict=True):
        values[start:stop] = _decode_block(block, dtype)
    return values


def int32_reader(
    count: int, dtype: Any, is_trusted: bool, otherwise: Callable[[Any], Array]
) -> Callable[[Any], Array]:
    """`decode` in the fewest calls, for short fields of `count` numbers.

    Any other field is left to `otherwise`. `is_trusted` says that all numbers fit in 32 bits.
    """
    parse = _numbers_class().FromString

    def read(data: Any) -> Array:
        if len(data) <= _SHORT:
            field = _field_header(_INT32_DATA, len(data)) + data
            # Protobuf would cut a larger number down to 32 bits.
            if is_trusted or not _FOUR_CONTINUED.search(field.translate(_IS_LAST)):
                try:
                    values = np.array(parse(field).int32_data, dtype)
                except DecodeError:
                    return otherwise(data)
                if len(values) == count:
                    return values
        return otherwise(data)

    return read


def _next_start(stream: Array, at: int) -> int:
    """The first offset from `at` on where a varint starts."""
    ahead = stream[at - 1 : at + _LONGEST] < 0x80
    if not ahead.any():
        raise _too_long()
    return at + int(ahead.argmax())


def _decode_block(stream: Array, dtype: Any) -> Array:
    continued = stream >= 0x80
    if not continued.any():
        return _narrowed(stream, dtype)
    if np.dtype(dtype) == np.uint8 and not (continued[:-1] & (stream[1:] != 1)).any():
        # From 128 up a byte is stored as itself and then a 1, so dropping those 1s decodes it.
        first = np.ones(len(stream), dtype=bool)
        np.logical_not(continued[:-1], out=first[1:])
        return np.compress(first, stream)
    return _narrowed(_decode_words(stream, _find_starts(stream)), dtype)


def _parse(data: Any) -> Array:
    """Decode through protobuf's own parser, which has no fixed cost to speak of."""
    try:
        field = _numbers_class().FromString(b"".join([_field_header(_INT64_DATA, len(data)), data]))
    except DecodeError:
        raise _too_long() from None
    return np.array(field.int64_data, np.int64)


@lru_cache(maxsize=_SHORT)
def _field_header(tag: bytes, size: int) -> bytes:
    return tag + encode_one(size)


@cache
def _numbers_class() -> Any:
    return message_class("tensordb.TensorProto")


def _narrowed(values: Array, dtype: Any) -> Array:
    if values.dtype == dtype and values.base is None:
        return values
    if np.can_cast(values.dtype, dtype) or dtype == "bool":  # Any number but 0 is true.
        return values.astype(dtype)
    narrowed = values.astype(dtype)
    # Comparing bytes has less fixed cost than comparing arrays.
    if narrowed.astype(values.dtype).tobytes() != values.tobytes():
        raise _damaged(f"{values[narrowed != values][0]} is stored as a {narrowed.dtype}")
    return narrowed


def _encode_bytes(values: Array) -> tuple[Array, Indices]:
    """From 128 up, a byte's varint is itself and then a 1."""
    starts = _starts((values >> 7) + np.uint8(1))
    encoded = np.ones(starts[-1], np.uint8)
    encoded[starts[:-1]] = values
    return encoded, starts


def _encode_words(values: Array) -> tuple[Array, Indices]:
    largest = int(values.max()) if values.min() >= 0 else 2**64 - 1
    rest = values.astype(np.min_scalar_type(largest))
    sizes, layers = np.ones(len(rest), np.uint8), []
    for _ in range((largest.bit_length() - 1) // 7):
        low, rest = rest.astype(np.uint8), rest >> rest.dtype.type(7)
        continued = (rest != 0).view(np.uint8)
        layers.append(low & 0x7F | continued * np.uint8(0x80))
        sizes += continued
    layers.append(rest.astype(np.uint8))
    starts = _starts(sizes)
    encoded = np.empty(starts[-1] + len(layers), np.uint8)
    # Every value writes as many bytes as the longest has. Its spare ones land on later values,
    # which write over them, as the last bytes of all go first.
    for place in reversed(range(len(layers))):
        encoded[place:][starts[:-1]] = layers[place]
    return encoded[: starts[-1]], starts


def _starts(sizes: Array) -> Indices:
    """As `offsets_of`, which is slower at widening each size as it adds it."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    starts[1:] = sizes
    return np.cumsum(starts, out=starts)


def _find_starts(stream: Array) -> Indices:
    """Where each varint starts, and then where the last one ends."""
    follows_a_last = np.empty(len(stream) + 1, bool)
    follows_a_last[0] = True
    np.less(stream, 0x80, out=follows_a_last[1:])
    return follows_a_last.nonzero()[0]


def _decode_words(stream: Array, starts: Indices) -> Array:
    """Take four bytes at each start, clear those after the varint, and close the gaps."""
    found = words(np.concatenate([stream, _SPARE]), "<i4").take(starts[:-1])
    last_bits = ~found & _TOP_BITS
    if np.count_nonzero(last_bits) < len(found):
        return _decode_long(stream, starts)
    found &= last_bits ^ (last_bits - _ONE)
    for low, high, gap in _GAPS:
        found = found & low | (found & high) >> gap
    return found


def _decode_long(stream: Array, starts: Indices) -> Array:
    stops, lengths = starts[1:], np.diff(starts)
    longest = int(lengths.max())
    if longest > _LONGEST:
        raise _too_long()
    # Horner's rule, from each varint's last and highest byte down.
    found = stream[stops - 1].astype(np.uint64)
    for back in range(2, longest + 1):
        longer = np.flatnonzero(lengths >= back)
        found[longer] = found[longer] << np.uint64(7) | stream[stops[longer] - back] & 0x7F
    return found.view(np.int64)


def _too_long() -> RecordError:
    return _damaged(f"a number runs on for more than {_LONGEST} bytes")


def _damaged(cause: str) -> RecordError:
    return RecordError(f"packed integers are damaged: {cause}", hint="Write the record again")
