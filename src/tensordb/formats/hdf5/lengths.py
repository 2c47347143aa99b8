"""The sizes of rows with variable-length values, which h5py tells only by reading the values.

A dataset holds a pointer for each such value, and the pointer begins with the value's length.
"""

from __future__ import annotations

import math
import zlib

import h5py
import numpy as np

from tensordb.core.arrays import Array, Indices, segments
from tensordb.formats.hdf5.columns import fields_of
from tensordb.formats.hdf5.stored import Stored
from tensordb.io.fixed_records import read_records

_POINTER_BYTES = 16
_OBJECT_BYTES = 128


class RowSizes:
    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        self._pointers: list[tuple[int, int]] = []
        """The offset of each in a stored item, and the size of its value's elements."""
        growth = 0
        for field in sorted(fields_of(stored.dtype), key=lambda field: field.offset):
            if (element := h5py.check_vlen_dtype(field.dtype)) is not None:
                is_text, count = isinstance(element, type), math.prod(field.shape)
                offsets = (field.offset + growth + n * _POINTER_BYTES for n in range(count))
                self._pointers += [(at, 1 if is_text else element.itemsize) for at in offsets]
                # The dtype is laid out for memory, where only a compound's arrays have this much.
                if is_text or not field.names:
                    growth += count * (_POINTER_BYTES - field.dtype.itemsize)
        self._item_bytes = stored.dtype.itemsize + growth
        self._record_bytes = self._item_bytes * math.prod(stored.shape[1:])

    def of(self, rows: Indices) -> Indices | None:
        """Roughly the memory that each of these ascending rows takes, or None if it is unknown."""
        sizes = np.full(len(rows), self._stored.row_bytes)
        if not (self._pointers and self._record_bytes):
            return sizes
        records = self._chunked(rows) if self._stored.chunks else self._contiguous(rows)
        if records is None:
            return None
        items = records.reshape(len(rows), -1, self._item_bytes)
        for offset, element_bytes in self._pointers:
            lengths = items[:, :, offset : offset + 4].copy().view("<u4").astype(np.int64)
            sizes += (lengths * element_bytes + _OBJECT_BYTES).sum(axis=(1, 2))
        return sizes

    def _contiguous(self, rows: Indices) -> Array | None:
        stored, extent = self._stored, self._stored.extent
        size = stored.shape[0] * self._record_bytes
        if not extent or not extent.start + size == extent.stop <= stored.file.size:
            return None
        return read_records(stored.file.path, extent.start, self._record_bytes, rows)

    def _chunked(self, rows: Indices) -> Array | None:
        assert self._stored.chunks is not None
        if self._stored.splits_rows:
            return None
        height, pieces = self._stored.chunks[0], []
        starts = np.unique(rows // height) * height
        for number, inner in segments(starts, rows):
            data = self._chunk(int(starts[number]), height * self._record_bytes)
            if data is None:
                return None
            pieces.append(np.frombuffer(data, np.uint8).reshape(height, -1)[inner])
        return np.concatenate(pieces)

    def _chunk(self, first_row: int, size: int) -> bytes | None:
        filters, data = self._stored.raw_chunk(first_row) or ([], b"")
        if filters == [h5py.h5z.FILTER_DEFLATE]:
            try:
                data = zlib.decompressobj().decompress(data, size)
            except zlib.error:
                return None
        elif filters:
            return None
        return data if len(data) == size else None
