"""Reading an export back, by its manifest."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from tensordb.codecs import npy, raw
from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, objects, offsets_of, runs_of, spread
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    RecordError,
    TensorDBError,
    located,
    reading,
)
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values
from tensordb.formats import manifest
from tensordb.formats.base.conform import conform
from tensordb.formats.base.naming import is_plain_name
from tensordb.formats.base.views import Concatenation
from tensordb.formats.bin import side_file
from tensordb.formats.bin.folder import audit_entry, read_file
from tensordb.formats.bin.format import SIDE_FILE
from tensordb.formats.bin.placements import FEATURES, Layout, Placement
from tensordb.formats.source import ReadOptions, Source, in_row_order
from tensordb.io.files import opened, read_span
from tensordb.io.storage import read_header_file

_HINT = "Restore it, or export again"


def open_export(path: Path, options: ReadOptions) -> Source:
    place = path / manifest.FILE_NAME
    data = read_header_file(place)
    described = manifest.load_manifest(data, place, FEATURES, options.checksums)
    with manifest.manifest_errors(place):
        if "buckets" not in described["requires"]:
            return Export(path, described, options.checksums)
        names = [name for name in described["buckets"] if is_plain_name(name)]
        schema = Schema.from_json(described["columns"])
        manifest.whole_number(len(names), least=1)
    return _Buckets(path, [conform(open_export(path / name, options), schema) for name in names])


def _npy_header(path: Path) -> npy.Header:
    with reading(path), path.open("rb") as file, located(path):
        return npy.read_header(file)


def _read_npy_file(folder: int, path: Path, name: str, size: int, column: Column) -> bytes:
    """The data after the header. The checksum covers the data, so the header is checked here."""
    file = io.BytesIO(read_file(folder, path, name, None, column))
    with suppress(FormatError):
        header, data = npy.read_header(file), file.read()
        found = header.dtype, header.fortran_order, math.prod(header.shape) * header.dtype.itemsize
        if found == (column.numpy, False, size) and len(data) == size:
            return data
    raise RecordError("this is not the array that was exported", place=path / name, hint=_HINT)


class _Buckets(Concatenation):
    def __init__(self, path: Path, buckets: Sequence[Source]) -> None:
        super().__init__(buckets)
        self.path = path

    def details(self) -> dict[str, Any]:
        return {"buckets": [bucket.path.name for bucket in self.inner]}


class Export(Source):
    format = "bin"

    def __init__(self, path: Path, described: manifest.Manifest, checksums: bool) -> None:
        self.path = path
        self.layout = Layout.from_json(described)
        self.schema, self.hidden = self.layout.schema, self.layout.hidden
        self.has_keys = self.layout.has_keys
        self.padded_rows = manifest.whole_number(described["padded_rows"])
        self._rows = manifest.whole_number(described["rows"])
        self._bytes = manifest.whole_number(described["bytes"])
        self._checksums = checksums
        self._side = side_file.SideFile(path / SIDE_FILE, described["sections"], checksums)
        self.batches = -(-self._rows // self.layout.batch_size)
        if 4 * self.batches > self._side.path.stat().st_size:
            raise ValueError("more rows than checksums")
        for placement in self.layout.placements:
            if not (path / placement.entry).exists() and self._rows:
                raise FormatError(
                    f"{placement.column.place} of the export is missing",
                    place=path / placement.entry,
                    hint=_HINT,
                )

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return in_row_order(rows, lambda rows: self._read_ascending(rows, columns))

    def file_names(self, placement: Placement, files: Indices) -> list[str]:
        """The names of ascending `files` in one column's folder."""
        by_stem = placement.names.by_stem
        keys = self._side.keys(files * self.layout.batch_size) if by_stem else None
        return self.layout.file_names(placement, files.tolist(), keys)

    def files(self) -> Iterator[Path]:
        yield from self.fingerprint_files()
        for placement in self.layout.placements:
            entry = self.path / placement.entry
            yield from (
                map(entry.joinpath, self._all_names(placement)) if placement.pattern else [entry]
            )

    def fingerprint_files(self) -> Iterator[Path]:
        return iter((self.path / manifest.FILE_NAME, self._side.path))

    def disk_usage(self) -> tuple[int, int]:
        files = sum(self.batches if p.pattern else 1 for p in self.layout.placements)
        return files, self._bytes

    def details(self) -> dict[str, Any]:
        details = {"batch_size": self.layout.batch_size, "checksums": True}
        return {**details, "padded_rows": self.padded_rows} if self.padded_rows else details

    def audit(self) -> Iterator[TensorDBError]:
        for placement in self.layout.folders() if self._rows else ():
            expected = set(self._all_names(placement))
            with os.scandir(self.path / placement.entry) as entries:
                for entry in entries:
                    yield from audit_entry(entry, entry.name in expected)

    def check_complete(self) -> None:
        with reading(self.path):
            size = sum(map(os.path.getsize, self.files())) - sum(
                map(os.path.getsize, self.fingerprint_files())
            )
            for placement in self.layout.placements:
                size -= self._header_bytes(placement)
        if size != self._bytes:
            raise FormatError(
                f"its files hold {size:,} bytes, and the manifest says {self._bytes:,}",
                place=self.path,
                hint=_HINT,
            )

    def _header_bytes(self, placement: Placement) -> int:
        if placement.pattern is None:
            return _npy_header(self.path / placement.entry).size
        names = self._all_names(placement) if placement.npy_files else ()
        return sum(_npy_header(self.path / placement.entry / name).size for name in names)

    def unchecked(self) -> list[str]:
        return []

    def _all_names(self, placement: Placement) -> Iterator[str]:
        for files in runs_of(self.batches):
            yield from self.file_names(placement, files)

    def _read_ascending(self, rows: Indices, names: Sequence[str]) -> Batch:
        schema = Schema(self.hidden.get(name) or self.schema[name] for name in names)
        columns: dict[str, Any] = {}
        for column in schema:
            if column.name in self.hidden:
                section = side_file.hidden_section(self.hidden.names.index(column.name))
                entries = self._side.entries(section, column.numpy, math.prod(column.shape), rows)
                columns[column.name] = entries.reshape(len(rows), *column.shape)
            else:
                values = self._read_column(self.schema.names.index(column.name), rows)
                columns[column.name] = objects(values) if column.optional else values
        return Batch.of(
            schema, columns, len(rows), self._side.keys(rows) if self.has_keys else None
        )

    def _read_column(self, position: int, rows: Indices) -> Values:
        """Whole files are read, as a checksum covers one, and the rows are then picked out."""
        placement, size = self.layout.placements[position], self.layout.batch_size
        column = placement.column
        files = np.unique(rows // size)
        counts = np.minimum(size, self._rows - files * size)
        held = spread(files * size, counts)
        if placement.axes:
            section = side_file.shapes_section(position)
            shapes = self._side.entries(section, np.uint32, placement.axes, held).astype(np.int64)
            limits.ELEMENTS.check(
                int(np.maximum(shapes, 1).prod(axis=1, dtype=float).max()), self.path
            )
        else:
            shapes = np.broadcast_to(
                np.array(column.shape, np.int64), (len(held), len(column.shape))
            )
        row_bytes = shapes.prod(axis=1) * (column.numpy.itemsize if column.numeric else 1)
        sizes = np.diff(offsets_of(row_bytes)[offsets_of(counts)]).tolist()
        if column.numeric and files[-1] == self.batches - 1:
            sizes[-1] += self.padded_rows * int(row_bytes[-1])
        data = self._read_files(position, files, sizes)[: row_bytes.sum()]
        picked = slice(None) if len(held) == len(rows) else np.searchsorted(held, rows)
        if not column.numeric:
            pieces = Ragged(data, shapes)[picked]
            with located(self.locate(int(rows[0]))):
                return objects(raw.decode_text(column, piece.data) for piece in pieces)
        elements = raw.decode_elements(column.numpy, data)
        if column.varies:
            return Ragged(elements, shapes)[picked]
        return elements.reshape(len(held), *column.shape)[picked]

    def _read_files(self, position: int, files: Indices, sizes: list[int]) -> Array:
        placement = self.layout.placements[position]
        entry = self.path / placement.entry
        if placement.pattern is None:
            contents = self._read_npy_batches(placement, files, sizes[0])
            places = [f"batch {file}" for file in files.tolist()]
        else:
            places = self.file_names(placement, files)
            with reading(entry), opened(entry) as folder:
                contents = [
                    _read_npy_file(folder, entry, name, size, placement.column)
                    if placement.npy_files
                    else read_file(folder, entry, name, size, placement.column)
                    for name, size in zip(places, sizes, strict=True)
                ]
        if self._checksums:
            stored = self._side.entries(side_file.checksums_section(position), np.uint32, 1, files)
            wrong = np.flatnonzero(stored[:, 0] != np.fromiter(map(crc32, contents), np.uint32))
            if len(wrong):
                raise RecordError(
                    "it does not match its checksum, so it has changed since the export",
                    place=entry / places[wrong[0]]
                    if placement.pattern
                    else Location(places[wrong[0]]).within(entry),
                    hint=f"{_HINT}, or read it as it is with --no-checksums",
                )
        return np.frombuffer(bytearray().join(contents), np.uint8)

    def _read_npy_batches(self, placement: Placement, files: Indices, size: int) -> list[bytes]:
        path = self.path / placement.entry
        header = _npy_header(path)
        found = header.dtype, header.shape[:2], header.row_bytes, header.fortran_order
        if found != (placement.column.numpy, (self.batches, self.layout.batch_size), size, False):
            raise FormatError("this is not the array that was exported", place=path, hint=_HINT)
        with opened(path) as descriptor:
            offsets = (header.size + file * size for file in files.tolist())
            return [read_span(descriptor, offset, size, path).tobytes() for offset in offsets]
