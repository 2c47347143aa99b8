"""A source for each dataset: by row where rows can be had alone, and else a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, Indices
from tensordb.core.bad_rows import naming, sift_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.streams import Block, StreamSource, decode_block
from tensordb.formats.hdf5.columns import Field, to_values
from tensordb.formats.hdf5.handles import damaged
from tensordb.formats.hdf5.lengths import RowSizes
from tensordb.formats.hdf5.stored import Stored
from tensordb.formats.source import Source, View, in_row_order
from tensordb.io.spool import Spool

_BLOCK_BYTES = 2 << 20
_BLOCK_BYTES_OF_ALL = 16 << 20
_BLOCKS_IN_A_HELD_BAND = 12
_TILE_BYTES = 16 << 20
# Finding the length of one variable-length value means reading the pointers of all its chunk.
_SMALL_CHUNK_OF_POINTERS = 128 << 10
_ROWS_OF_UNKNOWN_SIZE = 32


def reader_of(stored: Stored, fields: Mapping[Column, Field], datasets: int) -> Source:
    """`datasets` is how many are read side by side, and so share the memory."""
    has_many_pointers = stored.dtype.hasobject and stored.chunk_bytes > _SMALL_CHUNK_OF_POINTERS
    rows_share_work = stored.filters or stored.splits_rows or has_many_pointers
    if stored.chunks and stored.chunks[0] > 1 and rows_share_work:
        return _Bands(stored, fields, min(_BLOCK_BYTES, _BLOCK_BYTES_OF_ALL // datasets))
    return _Rows(stored, fields)


class _Dataset(Source):
    format = "hdf5"

    def __init__(self, stored: Stored, fields: Mapping[Column, Field]) -> None:
        self.path, self.schema = stored.file.path, Schema(fields)
        self._stored, self._sizes = stored, RowSizes(stored)
        self._fields = {column.name: field for column, field in fields.items()}

    def __len__(self) -> int:
        return self._stored.shape[0]

    def _to_batch(self, stored: Array, columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        values = {c.name: to_values(c, self._fields[c.name].of(stored)) for c in schema}
        return Batch.of(schema, values, len(stored))

    def _checked_sizes(self, rows: Indices) -> Indices | None:
        """The library allocates whatever length a pointer declares."""
        sizes = self._sizes.of(rows)
        if sizes is not None and self._stored.dtype.hasobject:
            place = Location.of(row=int(rows[sizes.argmax()])).within(self._stored.place)
            limits.DECOMPRESSED_BYTES.check(int(sizes.max()), place)
        return sizes


class _Rows(_Dataset):
    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return in_row_order(rows, lambda rows: self._read_ascending(rows, columns))

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        if not self._stored.dtype.hasobject:
            return self._sizes.of(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        sizes = self._sizes.of(distinct)
        return None if sizes is None else sizes[places]

    def _read_ascending(self, rows: Indices, columns: Sequence[str]) -> Batch:
        self._checked_sizes(rows)
        stored = self._stored.read(rows)
        batches, failures = sift_rows(stored, lambda some: self._to_batch(some, columns))
        if failures:
            placed = {at: error.at(self.locate(int(rows[at]))) for at, error in failures.items()}
            raise naming(rows, placed)
        return Batch.concat(batches)


class _Bands(_Dataset, StreamSource):
    """A band is the rows that share their chunks. A scan reads each band once."""

    seekable = True

    def __init__(self, stored: Stored, fields: Mapping[Column, Field], block_bytes: int) -> None:
        super().__init__(stored, fields)
        assert stored.chunks is not None
        self._chunks, self._block_bytes = stored.chunks, block_bytes
        self._block_rows = max(block_bytes // max(stored.row_bytes, 1), 1)
        # Variable-length values lie outside the chunks, so a scan of those can begin at any row.
        self.seek_rows = 1 if stored.dtype.hasobject else stored.chunks[0]

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        return np.full(len(rows), self._stored.row_bytes)

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        height = step = self._chunks[0]
        first = start - start % self.seek_rows
        while first < len(self):
            stop = min(first + step, len(self))
            for stored in self._blocks(first, stop):
                yield decode_block(first, stored, lambda s: self._to_batch(s, columns), self.locate)
                first += len(stored)
            # It starts small, for a reader that wants one row here and the next far away.
            step = min(2 * step, max(self._block_rows // height, 1) * height)

    def _blocks(self, start: int, stop: int) -> Iterator[Array]:
        """These rows, a few megabytes at a time."""
        stored = self._stored
        if stored.dtype.hasobject:
            return map(stored.read, self._cut_by_size(np.arange(start, stop)))
        size = (stop - start) * stored.row_bytes
        if size > max(_BLOCKS_IN_A_HELD_BAND * self._block_bytes, stored.chunk_bytes, _BLOCK_BYTES):
            return self._through_disk(start, stop)
        box = [slice(start, stop), *(slice(0, size) for size in stored.shape[1:])]
        pieces = self._pieces(stored.read_box(box))
        # A view would keep all of a large band in memory for as long as its last rows are.
        return map(np.copy, pieces) if len(pieces) > 1 else iter(pieces)

    def _cut_by_size(self, rows: Indices) -> list[Indices]:
        sizes = self._checked_sizes(rows)
        if sizes is None:
            return np.split(rows, range(_ROWS_OF_UNKNOWN_SIZE, len(rows), _ROWS_OF_UNKNOWN_SIZE))
        return np.split(rows, np.flatnonzero(np.diff(sizes.cumsum() // self._block_bytes)) + 1)

    def _pieces(self, rows: Array) -> list[Array]:
        return np.split(rows, range(self._block_rows, len(rows), self._block_rows))

    def _through_disk(self, start: int, stop: int) -> Iterator[Array]:
        """Turn a band that is too large to hold from tiles of chunks into blocks of rows."""
        spool, tiles = Spool(), self._tiles()
        for tile in tiles:
            for piece in self._pieces(self._stored.read_box([slice(start, stop), *tile])):
                spool.append(piece)
        blocks = len(spool) // len(tiles)
        for number, first in enumerate(range(start, stop, self._block_rows)):
            shape = (min(self._block_rows, stop - first), *self._stored.shape[1:])
            block = np.empty(shape, self._stored.dtype)
            for at, tile in enumerate(tiles):
                block[(slice(None), *tile)] = spool[at * blocks + number]
            yield block

    def _tiles(self) -> list[tuple[slice, ...]]:
        """Boxes of complete chunks that cover a row."""
        room, spans = max(_TILE_BYTES // self._stored.chunk_bytes, 1), []
        for size, chunk in zip(self._stored.shape[:0:-1], self._chunks[:0:-1], strict=True):
            count = min(room, math.ceil(size / chunk))
            room, step = room // count, count * chunk
            spans.append([slice(at, min(at + step, size)) for at in range(0, size, step)])
        return list(product(*reversed(spans)))


class Shaped(View):
    """A column with several axes of which some vary, from its flat values and their shapes."""

    def __init__(self, column: Column, flat: Source, shapes: Source) -> None:
        super().__init__(flat, shapes)
        self.schema = Schema([column])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        [column] = self.schema
        flat, shapes = (s.read(rows, s.schema.names)[s.schema.names[0]] for s in self.inner)
        values = Ragged(flat.values, shapes)
        fixed = np.array(column.shape)
        is_wrong = ((shapes < 0) | ((shapes != fixed) & (fixed >= 0))).any(axis=1)
        is_wrong |= values.sizes != flat.sizes
        if is_wrong.any():
            place = Location.of(self.path, row=int(rows[is_wrong.argmax()]), column=column.name)
            raise RecordError.from_error(damaged("its shape does not fit its values", place))
        return Batch.of(self.schema, {column.name: values}, len(rows))

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return self.inner[0].row_bytes(rows, columns)
