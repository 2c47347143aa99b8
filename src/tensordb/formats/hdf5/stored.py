"""One dataset of an HDF5 file: how it is stored, and reading its rows as they are stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from h5py import h5d, h5s, h5t, h5z

from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, is_run
from tensordb.core.errors import UnsupportedError
from tensordb.core.location import Location
from tensordb.formats.hdf5.columns import text
from tensordb.formats.hdf5.handles import Hdf5File, damaged
from tensordb.io.fixed_records import read_records

# Deflate reaches about 1,030. A dataset that is larger still was declared and never written.
_MOST_COMPRESSION = 2000
_MOST_CACHED = 16 << 20


@dataclass(frozen=True)
class Stored:
    file: Hdf5File
    path: bytes
    place: Location
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None
    filters: tuple[int, ...]
    extent: range | None
    """Where the rows are in the file, if they lie one after another."""
    is_plain: bool
    """Whether the file has the very bytes that NumPy would."""

    @classmethod
    def describe(cls, file: Hdf5File, path: bytes, place: Location, dataset: Any) -> Stored:
        """Errors other than the library's have no place yet."""
        creation = dataset.get_create_plist()
        # This comes first, as even asking for a virtual dataset's shape may open other files.
        if creation.get_layout() == h5d.VIRTUAL:
            cause = "it is a virtual dataset, whose sources are not followed"
            raise UnsupportedError(cause, hint="Name the files that hold its data")
        if creation.get_external_count():
            other = text(creation.get_external(0)[0])
            cause = f"its data is stored in another file, {other!r}, which is not followed"
            raise UnsupportedError(cause, hint="Copy the data into the file with h5repack")
        filters = [creation.get_filter(index) for index in range(creation.get_nfilters())]
        for number, _, _, name in filters:
            if not h5z.filter_avail(number):
                raise UnsupportedError(
                    f"it needs filter {number} ({text(name)[:40] or 'unnamed'}), "
                    "which is not installed",
                    hint="Install the package hdf5plugin, which has the common ones",
                )
        try:
            dtype = dataset.dtype
        except (TypeError, ValueError) as error:
            cause = f"h5py cannot read its type ({error})"
            raise UnsupportedError(cause, hint="Save it as numbers or text") from None
        chunks = creation.get_chunk() if creation.get_layout() == h5d.CHUNKED else None
        extent = None
        if creation.get_layout() == h5d.CONTIGUOUS and (size := dataset.get_storage_size()):
            extent = range(dataset.get_offset(), dataset.get_offset() + size)
        is_plain = not dtype.hasobject and dataset.get_type() == h5t.py_create(dtype, logical=True)
        numbers = tuple(number for number, *_ in filters)
        shape = dataset.shape or ()
        return cls(file, path, place, shape, dtype, chunks, numbers, extent, is_plain)

    def check_size(self) -> None:
        declared = self.shape[0] * max(self.row_bytes, 1)
        limit = limits.DECOMPRESSED_BYTES
        if declared > _MOST_COMPRESSION * self.file.size:
            replace(limit, unit=f"bytes of data in a file of {self.file.size:,}").check(declared)
        replace(limit, unit="bytes in a chunk").check(self.chunk_bytes)
        if self.extent is None or not self.is_plain:
            limit.check(self.row_bytes)
        elif self.extent.stop > self.file.size or declared > self.extent.stop - self.extent.start:
            raise damaged("its rows do not fit in the space that it has")

    @cached_property
    def row_bytes(self) -> int:
        """Without the variable-length values."""
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize if self.chunks else 0

    @cached_property
    def splits_rows(self) -> bool:
        """Whether chunks have another shape than whole rows have."""
        return self.chunks is not None and self.chunks[1:] != self.shape[1:]

    def read(self, rows: Indices) -> Array:
        """These rows, which are ascending and distinct."""
        if self.extent and self.is_plain:
            data = read_records(self.file.path, self.extent.start, self.row_bytes, rows)
            return np.ndarray((len(rows), *self.shape[1:]), self.dtype, data)
        found = np.zeros((len(rows), *self.shape[1:]), self.dtype)
        with self.file.opened(self.place) as handle:
            dataset = handle.dataset(self.path, self._cache_bytes)
            space = dataset.get_space()
            if len(self.shape) == 1 and not is_run(rows):
                space.select_elements(rows[:, None])
                dataset.read(h5s.create_simple((len(rows),)), space, found, self._memory_type())
                return found
            cuts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
            for begin, end in pairwise(cuts):
                corner = (int(rows[begin]), *(0 for _ in self.shape[1:]))
                self._fill(dataset, corner, found[begin:end])
        return found

    def read_box(self, box: Sequence[slice]) -> Array:
        """A span of each axis."""
        found = np.zeros([span.stop - span.start for span in box], self.dtype)
        with self.file.opened(self.place) as handle:
            dataset = handle.dataset(self.path, self._cache_bytes)
            self._fill(dataset, tuple(span.start for span in box), found)
        return found

    def raw_chunk(self, first_row: int) -> tuple[list[int], bytes] | None:
        """The filters that a chunk went through, and its bytes. None if it was never written."""
        corner = (first_row, *(0 for _ in self.shape[1:]))
        with self.file.opened(self.place) as handle:
            dataset = handle.dataset(self.path, self._cache_bytes)
            try:
                skipped, data = dataset.read_direct_chunk(corner)
            except (RuntimeError, OSError, ValueError):  # Reading the rows will report any damage.
                return None
        return [number for at, number in enumerate(self.filters) if not skipped >> at & 1], data

    def _fill(self, dataset: Any, corner: tuple[int, ...], target: Array) -> None:
        if target.size:
            counts, space = target.shape[: len(corner)], dataset.get_space()
            space.select_hyperslab(corner, counts)
            dataset.read(h5s.create_simple(counts), space, target, self._memory_type())

    def _memory_type(self) -> Any:
        return h5t.py_create(self.dtype)

    @cached_property
    def _cache_bytes(self) -> int:
        """With no cache, the library reads just the wanted bytes of a chunk that has no filter."""
        if self.chunks and self.dtype.hasobject and (self.filters or self.splits_rows):
            # These are read a few rows at a time, and a pointer in the file is twice one in memory.
            return 2 * max(self.chunk_bytes, min(2 * self.chunks[0] * self.row_bytes, _MOST_CACHED))
        return self.chunk_bytes if self.splits_rows and not self.filters else 0
