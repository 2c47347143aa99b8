"""An uncompressed array at some offset of a file."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from tensordb.codecs import npy
from tensordb.core.arrays import Array, Indices, is_run
from tensordb.core.batch import Batch
from tensordb.core.errors import Place, UnsupportedError, located, notify
from tensordb.core.schema import Schema
from tensordb.core.wording import option
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.stamp import ReadGuard

_MAPPED_BYTES = 32 << 20
_SMALL_ROW_BYTES = 1024


def schema_of(name: str, header: npy.Header, place: Place, wanted: Collection[str]) -> Schema:
    if not header.shape:
        raise UnsupportedError(
            f"{name!r} is a single value, with no first axis to count rows by",
            place=place,
            hint="Save it with one entry a row, or in an archive, choose other arrays with "
            + option("-c"),
        )
    with located(place):
        return npy.columns_of(name, header.dtype, header.shape[1:], wanted)


def mention_trailing_data(place: Place) -> None:
    """Give a note about data after an array, which NumPy ignores in silence."""
    notify(
        f"{place}: data follows the array that the .npy header describes, and is not read. "
        "If several arrays were saved into one file, save each to a file of its own"
    )


class ArrayFile(Source):
    format = "npy"

    def __init__(self, path: Path, schema: Schema, header: npy.Header, offset: int = 0) -> None:
        self.path, self.schema = path, schema
        self._header, self._guard = header, ReadGuard(path)
        self._start = offset + header.size
        self._end = offset + header.file_size
        self._check_size()

    def __len__(self) -> int:
        return self._header.shape[0]

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        if not columns:
            return Batch.of(Schema(), {}, len(rows))
        header = self._header
        interleaved = header.fortran_order and header.row_bytes
        with self._guard:
            stored = self._read_interleaved(rows) if interleaved else self._read_contiguous(rows)
        with located(self.locate(int(rows[0]))):
            return npy.to_batch(self.schema.select(columns), stored)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        return np.full(len(rows), self._header.row_bytes if columns else 0)

    def _read_contiguous(self, rows: Indices) -> Array:
        size, reach = self._header.row_bytes, 4 * len(rows)
        # Small rows with few gaps, as a filter leaves them, are not worth a read each.
        # The two ends rule out most shuffled batches, sooner than min and max can.
        if size <= _SMALL_ROW_BYTES and abs(rows.item(-1) - rows.item(0)) < reach:
            first, last = int(rows.min()), int(rows.max())
            if last - first < reach and not is_run(rows):
                return self._read_contiguous(np.arange(first, last + 1))[rows - first]
        data = np.empty((len(rows), size), dtype=np.uint8)
        spans = [(data.reshape(-1), rows[0])] if is_run(rows) else zip(data, rows, strict=True)
        with storage.open_file(self.path) as file:
            for target, row in spans:
                file.fill(target, self._start + int(row) * size)
        return self._header.view(data, (len(rows), *self._header.shape[1:]))

    def _read_interleaved(self, rows: Indices) -> Array:
        """In Fortran order a row is spread over the entire file, which is taken in pieces."""
        self._check_size()
        dtype, (length, *row_shape) = self._header.dtype, self._header.shape
        stored = np.empty((math.prod(row_shape), len(rows)), dtype)
        line_bytes = length * dtype.itemsize
        step = max(_MAPPED_BYTES // line_bytes, 1)
        for line in range(0, len(stored), step):
            target = stored[line : line + step]
            offset = self._start + line * line_bytes
            data = self._piece(offset, len(target) * line_bytes)
            target[:] = np.ndarray((len(target), length), dtype, data)[:, rows]
        return stored.reshape(*row_shape[::-1], len(rows)).T

    def _piece(self, offset: int, size: int) -> Array:
        """A local file is mapped, so that a few rows cost only the pages that hold them."""
        with storage.open_file(self.path) as file:
            if isinstance(file, storage.LocalFile):
                return np.memmap(self.path, np.uint8, "r", offset, size)
            return file.read_array(offset, size)

    def _check_size(self) -> None:
        if (size := storage.size(self.path)) < self._end:
            raise storage.truncated(self.path, size, self._end)


def open_array(path: Path, wanted: tuple[str, ...]) -> ArrayFile:
    with storage.open_stream(path) as file, located(path):
        header = npy.read_header(file)
    source = ArrayFile(path, schema_of("data", header, path, wanted), header)
    if storage.size(path) > header.file_size:
        mention_trailing_data(path)
    return source
