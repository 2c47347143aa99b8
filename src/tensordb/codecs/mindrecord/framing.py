"""How MindRecord frames a record: a u64 length, and then the bytes."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from tensordb.codecs.spans import Spans, join_parts
from tensordb.core.arrays import Array, Indices, words
from tensordb.core.errors import RecordError

PREFIX = 8
"""The size of the length in front of a record, and of a field in a blob record."""

_length_at = struct.Struct("<Q").unpack_from


def frame(parts: Sequence[Spans]) -> Spans:
    """Records as a page holds them, each made of its row's `parts`."""
    lengths = np.sum([part.sizes for part in parts], axis=0)
    return join_parts([Spans.of_rows(lengths.astype("<u8")), *parts])


def record_ends(window: Array, most: int, room: int) -> Indices:
    """Where the records that begin in `window` end, for `most` records at most.

    Stops in front of a record that would end beyond `room`, the bytes left in its page.
    """
    last = len(window) - PREFIX
    if last < 0:
        return np.empty(0, np.int64)
    stride = _length_at(window.data, 0)[0] + PREFIX
    count = min(most, last // stride + 1, room // stride)
    if count and (words(window, "<u8")[: count * stride : stride] == stride - PREFIX).all():
        return np.arange(stride, (count + 1) * stride, stride, dtype=np.int64)
    view, end, ends = window.data, 0, []
    for _ in range(most):
        if end > last:
            break
        end += _length_at(view, end)[0] + PREFIX
        ends.append(end)
    return np.array(ends[:-1] if end > room else ends, np.int64)


def damaged(cause: str) -> RecordError:
    cause = f"the record is damaged: {cause}"
    return RecordError(cause, hint="Restore the file from a copy", or_skip=True)
