"""MindRecord's packed integer arrays, many rows at a time.

An array is a big-endian u32 count, then a 2-bit width code a value (four to a byte, the first in
the top bits), then the values: signed, little-endian, of 1, 2, 4 or 8 bytes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensordb.codecs.mindrecord.framing import damaged
from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Array, Indices, offsets_of, raw_bytes, spread, words

_COUNT = 4
_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
# For each byte of codes, the widths of its four values, as one word so that one `take` finds them.
_WIDTHS = (1 << (np.arange(256, dtype=np.uint8)[:, None] >> _SHIFTS & 3)).view(np.uint32).ravel()
_WIDE_WIDTHS = _WIDTHS.view(np.uint8).reshape(-1, 4).astype(np.int64)
_SPARE_BITS = 64 - 8 * _WIDE_WIDTHS
# Values handled at once, so that the temporaries stay in the processor's cache.
_BLOCK = 1 << 15


def pack(values: Array, counts: Indices) -> list[Spans]:
    """The three parts of rows of `counts` integers each, every value at its narrowest width."""
    code_sizes = (counts + 3) // 4
    codes, body = np.zeros(-(-len(values) // 4) * 4, np.uint8), bytearray()
    signed = np.int32 if np.can_cast(values.dtype, np.int32) else np.int64
    for at in range(0, len(values), _BLOCK):
        block = values[at : at + _BLOCK].astype(signed, copy=False)
        codes[at : at + len(block)] = block_codes = _codes(block)
        body += _low_bytes(block, block_codes).data
    slots = codes
    if (counts[:-1] % 4).any():
        slots = np.zeros(4 * int(code_sizes.sum()), np.uint8)
        slots[_used_slots(counts, code_sizes)] = codes[: len(values)]
    code_bytes = slots[0::4] << 6 | slots[1::4] << 4 | slots[2::4] << 2 | slots[3::4]
    widths = np.left_shift(1, codes, out=codes)[: len(values)]
    return [
        Spans.of_rows(counts.astype(">u4")),
        Spans.between(code_bytes, offsets_of(code_sizes)),
        Spans.between(np.frombuffer(body, np.uint8), offsets_of(_sums(widths, counts))),
    ]


def unpack(payloads: Spans, dtype: np.dtype[Any]) -> tuple[Array, Indices]:
    """All rows' values concatenated, and how many each row has."""
    if (payloads.sizes < _COUNT).any():
        raise damaged("its packed integers have no count")
    counts = payloads.leading(">u4").astype(np.int64)
    code_sizes = (counts + 3) // 4
    bodies = payloads.after(_COUNT + code_sizes)
    if (bodies.sizes < counts).any():
        raise damaged("it has fewer packed integers than its count says")
    codes = payloads.after(_COUNT).first(code_sizes).gather()
    if not codes.any() and (bodies.sizes == counts).all():
        return bodies.gather().view(np.int8).astype(dtype), counts
    widths = _WIDTHS.take(codes).view(np.uint8)
    if (counts % 4).any():
        widths = widths[_used_slots(counts, code_sizes)]
    if (_sums(widths, counts) != bodies.sizes).any():
        raise damaged("the widths of its packed integers do not add up to their length")
    return _widen(bodies.gather(), widths, dtype), counts


def unpack_short(payload: memoryview, dtype: np.dtype[Any]) -> Array | None:
    """`unpack` for one row, in the fewest calls. None if the row is long, empty or damaged."""
    count = int.from_bytes(payload[:_COUNT], "big")
    body_start = _COUNT + (count + 3) // 4
    if not 0 < count <= min(len(payload) - body_start, _BLOCK):
        return None
    codes = np.frombuffer(payload[_COUNT:body_start], np.uint8)
    ends = np.add.accumulate(_WIDE_WIDTHS.take(codes, 0).ravel()[:count])
    if ends[-1] != len(payload) - body_start:
        return None
    # As in `_widen`, with words of eight bytes.
    found = np.ndarray(ends[-1] + 1, "<i8", bytes(8) + payload[body_start:], 0, 1)[ends]
    found >>= _SPARE_BITS.take(codes, 0).ravel()[:count]
    values = found.astype(dtype)
    return values if values.astype(np.int64).tobytes() == found.tobytes() else None


def _used_slots(counts: Indices, code_sizes: Indices) -> Array:
    """A mask without the spare codes that fill up each row's last byte."""
    used = np.ones(4 * int(code_sizes.sum()), bool)
    used[spread(4 * offsets_of(code_sizes)[:-1] + counts, 4 * code_sizes - counts)] = False
    return used


def _sums(widths: Array, counts: Indices) -> Array:
    if len(counts) == 1:  # A huge row comes alone, and `reduceat` would widen all of it first.
        return np.array([widths.sum(dtype=np.int64)])
    sums = np.zeros(len(counts), np.int64)
    filled = counts > 0
    if filled.any():
        sums[filled] = np.add.reduceat(widths, offsets_of(counts)[:-1][filled], dtype=np.int64)
    return sums


def _codes(values: Array) -> Array:
    magnitudes = values ^ (values >> (8 * values.itemsize - 1))
    codes: Array = (magnitudes > 0x7F).view(np.uint8) + (magnitudes > 0x7FFF).view(np.uint8)
    if values.itemsize == 8:
        codes += magnitudes > 0x7FFF_FFFF
    return codes


def _low_bytes(values: Array, codes: Array) -> Array:
    if not codes.any():
        return values.astype(np.int8).view(np.uint8)
    kept = np.arange(values.itemsize) < 1 << np.arange(4)[:, None]
    masks = kept.view(f"u{values.itemsize}").ravel()
    return np.compress(masks.take(codes).view(bool), raw_bytes(values))


def _widen(body: Array, widths: Array, dtype: np.dtype[Any]) -> Array:
    """Read the word that ends with each value; shifting it down then extends the sign too."""
    size = int(widths.max(initial=1))
    # With this much in front, the word for a value that ends at `end` starts at `end`.
    ending_at = words(np.concatenate([np.zeros(size, np.uint8), body]), f"<i{size}")
    values = np.empty(len(widths), dtype)
    done = 0
    for at in range(0, len(widths), _BLOCK):
        block = widths[at : at + _BLOCK]
        ends = block.astype(np.int64).cumsum()
        found = ending_at[done : done + ends[-1] + 1].take(ends)
        found >>= ((size - block) * 8).view(np.int8)
        values[at : at + _BLOCK] = found
        if size > dtype.itemsize and (values[at : at + _BLOCK] != found).any():
            raise damaged(f"a packed integer is too large for {dtype}")
        done += int(ends[-1])
    return values
