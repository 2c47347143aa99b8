"""Writing one shard's pages, row group by row group, and then its index."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.formats.mindrecord.pages import Extent, Geometry, Group, end_of
from tensordb.formats.mindrecord.shards import Shard
from tensordb.formats.sink import Checkpoint, State, Writer
from tensordb.io.files import require_kept, write_all


class Encoded(NamedTuple):
    """Both halves of some rows, framed and without gaps."""

    blobs: Spans
    raws: Spans
    empty: set[str]
    """The columns that have an empty value among these rows."""


def groups_in(state: State) -> list[Group]:
    return [
        Group(number, first_row, rows, Extent(*blob), Extent(*raw))
        for number, first_row, rows, blob, raw in state.get("groups", ())
    ]


class ShardWriter(Writer):
    """Blobs go straight to their page. Raw records wait until their group is complete.

    A row that is larger than a page gets a group of its own, whose page takes up several strides
    until the layout is settled. The file is never truncated here: a part that runs twice writes
    the same bytes to the same places, and so cannot harm its twin.
    """

    def __init__(
        self,
        path: Path,
        geometry: Geometry,
        saved: Checkpoint | None,
        write_index: Callable[[Shard], int],
    ) -> None:
        self._path, self._geometry, self._write_index = path, geometry, write_index
        state = saved.state if saved else {}
        self._groups = groups_in(state)
        self._empty: set[str] = set(state.get("empty", ()))
        self.rows = self._closed_rows = sum(group.rows for group in self._groups)
        require_kept(path, end_of(self._groups))
        self._open_rows, self._raws = 0, bytearray()
        self._blob = self._next_blob_page()
        self._file = io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "w")

    def write(self, encoded: Encoded) -> None:
        blobs, raws, empty = encoded
        self._empty |= empty
        blob_stops, raw_stops, done = blobs.stops, raws.stops, 0
        while done < len(blob_stops):
            blob_start, raw_start = int(blobs.starts[done]), int(raws.starts[done])
            blob_room = self._geometry.page_size - self._blob.size
            raw_room = self._geometry.page_size - len(self._raws)
            stop = min(
                int(np.searchsorted(blob_stops, blob_start + blob_room, side="right")),
                int(np.searchsorted(raw_stops, raw_start + raw_room, side="right")),
            )
            if stop <= done and self._open_rows:
                self._close_group()
                continue
            stop = max(stop, done + 1)
            data = blobs.data[blob_start : blob_stops[stop - 1]]
            write_all(self._file.fileno(), data.data, self._blob.stop)
            self._blob = self._blob._replace(size=self._blob.size + len(data))
            self._raws += raws.data[raw_start : raw_stops[stop - 1]].data
            self._open_rows += stop - done
            done = stop

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._closed_rows, self._state())

    def finish(self) -> State:
        if self._open_rows:
            self._close_group()
        index_bytes = self._write_index(Shard(self._path, self._groups))
        return {**self._state(), "index_bytes": index_bytes}

    def close(self) -> None:
        self._file.close()

    def _state(self) -> State:
        groups = [[*group[:3], list(group.blob), list(group.raw)] for group in self._groups]
        return {"groups": groups, "empty": sorted(self._empty)}

    def _close_group(self) -> None:
        raw = self._page_after(self._blob)
        if self._groups:
            last = self._groups[-1].raw
            if last.offset + last.size + len(self._raws) <= self._geometry.page_size:
                raw = last._replace(offset=last.offset + last.size)
        raw = raw._replace(size=len(self._raws))
        write_all(self._file.fileno(), self._raws, raw.start)
        number = len(self._groups)
        self._groups.append(Group(number, self._closed_rows, self._open_rows, self._blob, raw))
        self._closed_rows += self._open_rows
        self._open_rows, self._raws = 0, bytearray()
        self._blob = self._next_blob_page()

    def _next_blob_page(self) -> Extent:
        if not self._groups:
            return Extent(0, self._geometry.header_size, 0, 0)
        return self._page_after(max(self._groups[-1].blob, self._groups[-1].raw))

    def _page_after(self, extent: Extent) -> Extent:
        stride = self._geometry.page_size
        strides = -(-(extent.offset + extent.size) // stride)
        return Extent(extent.page + 1, extent.page_start + strides * stride, 0, 0)
