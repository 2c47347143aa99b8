"""Finding records in a page without the index.

Only a walk from length to length says where a record starts. It goes no further than the rows
that are asked for, and what it found is kept, so that no stretch is walked twice.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensordb.codecs.mindrecord.framing import PREFIX, damaged, record_ends
from tensordb.codecs.spans import Spans
from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, offsets_of
from tensordb.formats.mindrecord.pages import Extent
from tensordb.io.storage import File, truncated

_WINDOW_BYTES = 8 << 20
# Skipping this many bytes costs as much as one more system call.
_SEEK_BYTES = 16 << 10
_NOTHING = np.empty(0, np.uint8)


class _Walked(NamedTuple):
    """The first `known` records: all `stride` bytes long, or else delimited by `bounds`."""

    known: int = 0
    stride: int = 0
    bounds: Array | None = None

    def starts(self, rows: Indices) -> Indices:
        return rows * self.stride if self.bounds is None else self.bounds[rows].astype(np.int64)

    def start(self, row: int) -> int:
        return row * self.stride if self.bounds is None else int(self.bounds[row])


class Records:
    """One half of the rows of one group.

    Threads need no lock: each works on a snapshot of the walk, and all find the same offsets.
    """

    def __init__(self, extent: Extent, count: int) -> None:
        self._extent, self._start, self._count = extent, extent.start, count
        self._walked = _Walked()

    @property
    def nbytes(self) -> int:
        """The memory that the offsets take."""
        bounds = self._walked.bounds
        return 0 if bounds is None else bounds.nbytes

    @property
    def known(self) -> int:
        """How many records the walk has passed."""
        return self._walked.known

    def locate(self, file: File, rows: Indices) -> tuple[Indices, Indices]:
        """Where these ascending rows start and stop in the page, with their lengths in front."""
        walked, _, _ = self._walk(file, int(rows[-1]) + 1)
        offset = self._extent.offset
        return offset + walked.starts(rows), offset + walked.starts(rows + 1)

    def read(self, file: File, rows: Indices) -> Spans:
        """These ascending rows' records, without their lengths."""
        walked, window_start, window = self._walk(file, int(rows[-1]) + 1)
        starts = walked.starts(rows)
        sizes = walked.starts(rows + 1) - starts
        first, stop, wanted = int(starts[0]), int(starts[-1] + sizes[-1]), int(sizes.sum())
        if wanted > _WINDOW_BYTES:
            limits.DECOMPRESSED_BYTES.check(int(sizes.max()), file.path)
        if stop - first - wanted > min(_SEEK_BYTES * (len(rows) - 1), _WINDOW_BYTES):
            return self._read_each(file, starts, sizes).after(PREFIX)
        if first < window_start or stop > window_start + len(window):
            window_start, window = first, self._read(file, first, stop - first)
        spans = Spans(window, starts - window_start, sizes)
        if len(window) > 2 * wanted:
            spans = Spans.between(spans.gather(), offsets_of(sizes))
        return spans.after(PREFIX)

    def read_one(self, file: File, row: int) -> bytes:
        known, stride, bounds = self._walked
        if row >= known:
            known, stride, bounds = self._walk(file, row + 1)[0]
        if bounds is None:
            start, size = row * stride, stride - PREFIX
        else:
            start = bounds.item(row)
            size = bounds.item(row + 1) - start - PREFIX
        if size > _WINDOW_BYTES:
            limits.DECOMPRESSED_BYTES.check(size, file.path)
        offset = self._start + start + PREFIX
        record = file.read(offset, size)
        if len(record) < size:
            raise truncated(Path(file.path), file.size(), offset + size)
        return record

    def sizes(self, file: File, rows: Indices) -> Indices:
        """The size of each of these ascending rows' records."""
        starts, stops = self.locate(file, rows)
        return stops - starts

    def _read(self, file: File, offset: int, size: int) -> Array:
        return file.read_array(self._start + offset, size)

    def _read_each(self, file: File, starts: Indices, sizes: Indices) -> Spans:
        offsets = offsets_of(sizes)
        data, bounds = np.empty(offsets[-1], np.uint8), offsets.tolist()
        for number, start in enumerate((starts + self._start).tolist()):
            file.fill(data[bounds[number] : bounds[number + 1]], start)
        return Spans(data, offsets[:-1], sizes)

    def _walk(self, file: File, count: int) -> tuple[_Walked, int, Array]:
        """Find the first `count` records. The last bytes read come along, as a scan wants them."""
        walked, start, window = self._walked, 0, _NOTHING
        while walked.known < count:
            start = walked.start(walked.known)
            room, left = self._extent.size - start, self._count - walked.known
            size = min(room * (count - walked.known) // left, _WINDOW_BYTES)
            if room > left * _SEEK_BYTES:
                size = PREFIX
            window = self._read(file, start, min(max(size, PREFIX), room))
            ends = record_ends(window, left, room)
            if not len(ends):
                raise damaged("its length, or that of a record before it, leads out of the page")
            walked = self._walked = self._extended(walked, start + ends)
        return walked, start, window

    def _extended(self, walked: _Walked, ends: Indices) -> _Walked:
        done, stride, bounds = walked
        count = done + len(ends)
        if bounds is None:
            stride = stride or int(ends[0])
            if (ends == np.arange(done + 1, count + 1) * stride).all():
                return _Walked(count, stride)
            bounds = np.empty(self._count + 1, np.min_scalar_type(self._extent.size))
            bounds[: done + 1] = np.arange(done + 1) * stride
        bounds[done + 1 : count + 1] = ends
        return _Walked(count, 0, bounds)


class RecordCache:
    """The `Records` of the groups that were touched last, within a bound on their offsets."""

    _MOST_BYTES = 64 << 20
    _OBJECT_BYTES = 512

    def __init__(self) -> None:
        self._kept: dict[tuple[int, int], Records] = {}
        self._unweighed = 0

    def __reduce__(self) -> tuple[type[RecordCache], tuple[()]]:
        return RecordCache, ()

    def get(self, group: int, extent: Extent) -> Records | None:
        return self._kept.get((group, extent.page))

    def keep(self, group: int, extent: Extent, count: int, records: Records) -> Records:
        # Offsets appear only as a walk goes on, so count the most that they can come to.
        self._unweighed += self._OBJECT_BYTES + 4 * count
        if self._unweighed > self._MOST_BYTES // 8:
            self._trim()
        self._kept[group, extent.page] = records
        return records

    def _trim(self) -> None:
        self._unweighed = total = 0
        for key, records in reversed(self._kept.copy().items()):
            total += self._OBJECT_BYTES + records.nbytes
            if total > self._MOST_BYTES:
                self._kept.pop(key, None)
