"""Starting a walk in mid-page, where the index says, so as not to download the page up to there.

The index is only a hint. If it is missing or disagrees with the page, the walk starts at the top.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tensordb.codecs.mindrecord import index_pages
from tensordb.codecs.mindrecord.framing import PREFIX
from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices
from tensordb.formats.mindrecord.format import index_of
from tensordb.formats.mindrecord.pages import Extent, Group
from tensordb.formats.mindrecord.records import Records
from tensordb.io import storage

_FAR_BYTES = 2 << 20
# A reader that jumps about in a page more often than this is better served by all of it.
_MOST_JUMPS = 4


def jumping_records(shard: Path, indexed_fields: int, group: Group, extent: Extent) -> Records:
    place = partial(_place, shard, indexed_fields, group, extent)
    return _JumpingRecords(extent, group.rows, place)


def _place(
    shard: Path, indexed_fields: int, group: Group, extent: Extent, row: int
) -> range | None:
    """Where the index has a row of the group, counted from the start of `extent`."""
    row += group.first_row
    try:
        with storage.open_file(index_of(shard)) as file:
            fields = index_pages.find_row(file.read, b"INDEXES", row, 8, indexed_fields)
        page, start, stop = fields[5:] if extent is group.blob else fields[1:4]
    except (OSError, *index_pages.DAMAGE):
        return None
    is_valid = (fields[0], page) == (row, extent.page) and extent.offset <= start < stop
    return range(start - extent.offset, stop - extent.offset) if is_valid else None


class _JumpingRecords(Records):
    def __init__(self, extent: Extent, count: int, place: Callable[[int], range | None]) -> None:
        super().__init__(extent, count)
        self._place = place
        self._walks = {0: Records(extent, count)}
        """By the row at which each begins."""

    @property
    def nbytes(self) -> int:
        return sum(walk.nbytes for walk in list(self._walks.values()))

    def locate(self, file: storage.File, rows: Indices) -> tuple[Indices, Indices]:
        first = self._walk_for(file, int(rows[0]))
        return self._walks[first].locate(file, rows - first)

    def read(self, file: storage.File, rows: Indices) -> Spans:
        first = self._walk_for(file, int(rows[0]))
        return self._walks[first].read(file, rows - first)

    def read_one(self, file: storage.File, row: int) -> bytes:
        first = self._walk_for(file, row)
        return self._walks[first].read_one(file, row - first)

    def _walk_for(self, file: storage.File, row: int) -> int:
        extent, count = self._extent, self._count
        first = max(start for start in list(self._walks) if start <= row)
        distance = (row - first - self._walks[first].known) * extent.size // count
        if distance < _FAR_BYTES or len(self._walks) > _MOST_JUMPS:
            return first
        place, last = self._place(row), self._place(count - 1)
        if place is None or last is None or not place.stop <= last.stop == extent.size:
            return first
        length = int.from_bytes(file.read(extent.start + place.start, PREFIX), "little")
        if PREFIX + length != len(place):
            return first
        rest = extent._replace(offset=extent.offset + place.start, size=extent.size - place.start)
        self._walks[row] = Records(rest, count - row)
        return row
