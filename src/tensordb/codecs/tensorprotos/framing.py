"""Cutting a record into the data of its tensors, without copying it.

Nearly every writer puts a tensor's dims and type first and its data last, in one piece. The bytes
before the data are its *frame*. Records of one length mostly have the same frames at the same
places, so a record is first compared with an earlier one, and is read frame by frame only if it
differs. One that is written in any other way is left to the protobuf library.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.codecs.tensorprotos import wire
from tensordb.codecs.tensorprotos.wire import Form
from tensordb.codecs.varints import LENGTH, decode_one
from tensordb.core.arrays import Array
from tensordb.core.errors import LimitError, RecordError

_PACKED_DIMS = b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(1, 17))
_FRAME = re.compile(
    rb"\n(%b)((?:\n(?:%b)|(?:\x08%b)*)\x10[\x00-\x7f][\x1a\x22\x2a\x32\x3a\x42\x4a\x52])(%b)"
    % (LENGTH, _PACKED_DIMS, LENGTH, LENGTH),
    re.DOTALL,
)
"""The tensor's size; its dims, its type and the tag of its data; and the size of the data."""
_MANIFEST = re.compile(rb"\x8a\x7d(%b)" % LENGTH)

_LAYOUTS_A_LENGTH = 4
_WIDTH_STEP = 16
# A table takes about 100 bytes a tensor, however small that is.
_MOST_TABLE_BYTES = 16 << 20
_REMEMBERED_TENSORS = 1 << 14

_Record = bytes | memoryview
Split = tuple[tuple[Form, ...], Sequence[Any]]
"""The form of each tensor of a record, and then the data of each, as in `wire.Tensor`."""


class _Layout(NamedTuple):
    frames_in: Callable[[_Record], tuple[bytes, ...]]
    frames: tuple[bytes, ...]
    forms: tuple[Form, ...]
    data_in: Callable[[_Record], Sequence[_Record]]
    table: bytes
    """For `split_joined`: as int32, where frame bytes are, what they are, and the data's bounds."""


class Splitter:
    """Splits the records of one database, and remembers their layouts. Threads may share it."""

    def __init__(self) -> None:
        self._layouts: dict[int, list[_Layout]] = {}
        self._room = _REMEMBERED_TENSORS

    def split(self, record: _Record) -> Split:
        layouts = self._layouts.get(len(record), ())
        for frames_in, frames, forms, data_in, _ in layouts:
            if frames_in(record) == frames:
                return forms, data_in(record)
        found = _walk(record)
        if found is None:
            tensors = wire.parse(record)
            return tuple(tensor.form for tensor in tensors), [tensor.data for tensor in tensors]
        forms, spans = found
        if any(form.kind is wire.STRING for form in forms):
            # Text and files vary in length, so that a layout would seldom be used again.
            pairs = zip(forms, map(record.__getitem__, spans), strict=True)
            return forms, [[data] if form.kind is wire.STRING else data for form, data in pairs]
        if self._room > 0 and len(layouts) < _LAYOUTS_A_LENGTH and spans[-1].stop == len(record):
            self._room -= len(forms)
            self._layouts[len(record)] = [*layouts, _layout_of(record, forms, spans)]
        return forms, [record[span] for span in spans]

    def split_joined(self, records: Spans) -> tuple[tuple[Form, ...], list[Spans]] | None:
        """The forms that all records have, and each tensor's data; or None if they differ.

        Each record is taken to have the first layout of its length, and the frames of all are
        compared at once.
        """
        sizes = records.sizes.tolist()
        guesses = {}
        for size, at in dict(zip(sizes, range(len(sizes)), strict=True)).items():
            known = self._layouts.get(size)
            guesses[size] = known[0] if known else self._layout_at(records, at)
        first = guesses[sizes[0]]
        if first is None or not _are_like(first, guesses.values()):
            return None
        if len(first.table) * len(sizes) > _MOST_TABLE_BYTES:
            return None
        forms, table = first.forms, _table_of(map(guesses.__getitem__, sizes), len(sizes))
        width = table.shape[1] // 2 - len(forms)
        starts = records.starts[:, None]
        differs = records.data.take(table[:, :width] + starts) != table[:, width : 2 * width]
        if np.count_nonzero(differs):
            rows = np.flatnonzero(differs.any(axis=1))
            layouts = [self._layout_at(records, at) for at in rows.tolist()]
            if not _are_like(first, layouts):
                return None
            table[rows] = _table_of(layouts, len(layouts))
        data_starts = (table[:, 2 * width : -len(forms)] + starts).T
        return forms, list(map(Spans, repeat(records.data), data_starts, table[:, -len(forms) :].T))

    def _layout_at(self, records: Spans, at: int) -> _Layout | None:
        record = records.data[records.starts[at] :][: records.sizes[at]].data
        for _ in range(2):
            for layout in self._layouts.get(len(record), ()):
                if layout.frames_in(record) == layout.frames:
                    return layout
            self.split(record)
        return None


def _are_like(first: _Layout, layouts: Iterable[_Layout | None]) -> bool:
    forms, size = first.forms, len(first.table)
    return all(other and other.forms == forms and len(other.table) == size for other in layouts)


def _table_of(layouts: Iterable[Any], count: int) -> Array:
    tables = bytearray().join(map(attrgetter("table"), layouts))
    return np.frombuffer(tables, np.int32).reshape(count, -1)


def _walk(record: _Record) -> tuple[tuple[Form, ...], list[slice]] | None:
    """Each tensor's form and the span of its data, if each is a frame and then its data."""
    forms, spans, stop = [], [], 0
    while frame := _FRAME.match(record, stop):
        form, start = _form_of(frame[2]), frame.end()
        stop = start + decode_one(frame[3])
        if form is None or stop != frame.end(1) + decode_one(frame[1]) or stop > len(record):
            return None
        forms.append(form)
        spans.append(slice(start, stop))
    if stop < len(record) and (manifest := _MANIFEST.match(record, stop)):
        stop = manifest.end() + decode_one(manifest[1])
    return (tuple(forms), spans) if forms and stop == len(record) else None


@lru_cache(maxsize=1 << 12)
def _form_of(head: bytes) -> Form | None:
    """Let protobuf read a tensor of one byte that starts like this, and see if it is the data."""
    sample = head + b"\x01?"
    try:
        [tensor] = wire.parse(b"\n%c%b" % (len(sample), sample)) if len(sample) < 0x80 else []
    except (RecordError, LimitError, ValueError):
        return None
    return tensor.form if tensor.data in (b"?", [b"?"]) and tensor.form.kind.number else None


def _layout_of(record: _Record, forms: tuple[Form, ...], spans: list[slice]) -> _Layout:
    fields, places, stop = [], list[int](), 0
    for span in spans:
        fields.append(f"{span.start - stop}s{span.stop - span.start}x")
        places += range(stop, span.start)
        stop = span.stop
    # Repeats give layouts one width, although their lengths may take a byte more or less.
    places += [0] * (-len(places) % _WIDTH_STEP)
    frames_in = struct.Struct("".join(fields)).unpack
    data_in = itemgetter(*spans) if len(spans) > 1 else lambda record: (record[spans[0]],)
    bounds = [span.start for span in spans] + [span.stop - span.start for span in spans]
    table = np.array([*places, *(record[place] for place in places), *bounds], np.int32)
    return _Layout(frames_in, frames_in(record), forms, data_in, table.tobytes())
