"""Reading an export back, by its manifest."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from tensordb.codecs import npy, raw
from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, objects, offsets_of, runs_of, spread
from tensordb.core.bad_rows import refuse_rows, rename_rows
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
from tensordb.core.room import require_room_for
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values
from tensordb.core.wording import option
from tensordb.formats import manifest
from tensordb.formats.base.conform import conform
from tensordb.formats.base.naming import is_plain_name
from tensordb.formats.base.raw_files import read_files
from tensordb.formats.base.views import Concatenation
from tensordb.formats.bin import side_file
from tensordb.formats.bin.format import SIDE_FILE
from tensordb.formats.bin.placements import FEATURES, Layout, Placement
from tensordb.formats.bin.runners import audit_folder
from tensordb.formats.history import JobEntry, checked_history
from tensordb.formats.source import BatchFiles, ReadOptions, Source, in_row_order
from tensordb.io import storage
from tensordb.io.stamp import ReadGuard

_HINT = "Restore it, or export again"
_OTHER_ARRAY = "this is not the array that was exported"


def open_export(path: Path, options: ReadOptions) -> Source:
    place = path / manifest.FILE_NAME
    data = storage.read_header_file(place)
    described = manifest.load_manifest(data, place, FEATURES, options.checksums)
    with manifest.manifest_errors(place):
        if "buckets" not in described["requires"]:
            return Export(path, described, options.checksums)
        names = [name for name in described["buckets"] if is_plain_name(name)]
        schema = Schema.from_json(described["columns"])
        manifest.whole_number(len(names), least=1)
    buckets = [conform(open_export(path / name, options), schema) for name in names]
    return _Buckets(path, buckets, described.get("history"))


def _npy_header(path: Path) -> npy.Header:
    with reading(path), storage.open_stream(path) as file, located(path):
        return npy.read_header(file)


def _npy_data(folder: Path, name: str, content: bytes, size: int, column: Column) -> bytes:
    """The data after the header. The checksum covers the data, so the header is checked here."""
    file = io.BytesIO(content)
    with suppress(FormatError):
        header, data = npy.read_header(file), file.read()
        found = header.dtype, header.fortran_order, math.prod(header.shape) * header.dtype.itemsize
        if found == (column.numpy, False, size) and len(data) == size:
            return data
    raise RecordError(_OTHER_ARRAY, place=folder / name, hint=_HINT)


class _Buckets(Concatenation):
    def __init__(self, path: Path, buckets: Sequence[Source], history: object) -> None:
        super().__init__(buckets)
        self.path, self._history = path, history

    def history(self) -> list[JobEntry]:
        return checked_history(self._history, self.path / manifest.FILE_NAME)

    def details(self) -> dict[str, Any]:
        return {"buckets": [bucket.path.name for bucket in self.inner]}


class Export(Source):
    format = "bin"
    checks_room = True

    def __init__(self, path: Path, described: manifest.Manifest, checksums: bool) -> None:
        self.path, self._guard = path, ReadGuard(path / manifest.FILE_NAME)
        self.layout = Layout.from_json(described)
        self.schema, self.hidden = self.layout.schema, self.layout.hidden
        self.has_keys = self.layout.has_keys
        self.padded_rows = manifest.whole_number(described["padded_rows"])
        self._rows = manifest.whole_number(described["rows"])
        self._bytes = manifest.whole_number(described["bytes"])
        self._checksums, self._history = checksums, described.get("history")
        self._side = side_file.SideFile(path / SIDE_FILE, described["sections"], checksums)
        self.batches = -(-self._rows // self.layout.batch_size)
        if 4 * self.batches > storage.size(self._side.path):
            raise ValueError("more rows than checksums")
        for placement in self.layout.placements:
            if not storage.exists(path / placement.entry) and self._rows:
                raise FormatError(
                    f"{placement.column.place} of the export is missing",
                    place=path / placement.entry,
                    hint=_HINT,
                )

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        with self._guard:
            return in_row_order(rows, lambda rows: self._read_ascending(rows, columns))

    def batch_files(self) -> BatchFiles:
        layout = self.layout
        patterns = [placement.names for placement in layout.folders()]
        padded = self.padded_rows > 0
        return BatchFiles(
            patterns, layout.batch_size, layout.first_index, padded, feeds=layout.feeds
        )

    def files(self) -> Iterator[Path]:
        yield from self.fingerprint_files()
        for placement in self.layout.placements:
            entry = self.path / placement.entry
            if placement.pattern is None:
                yield entry
            else:
                yield from map(entry.joinpath, self._all_names(placement))

    def fingerprint_files(self) -> Iterator[Path]:
        return iter((self.path / manifest.FILE_NAME, self._side.path))

    def disk_usage(self) -> tuple[int, int]:
        files = sum(self.batches if p.pattern else 1 for p in self.layout.placements)
        return files, self._bytes

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {"batch_size": self.layout.batch_size, "checksums": True}
        if feeds := [f"{column} -> {name}" for name, column in self.layout.feeds.items()]:
            details["feeds"] = feeds
        return {**details, "padded_rows": self.padded_rows} if self.padded_rows else details

    def history(self) -> list[JobEntry]:
        return checked_history(self._history, self.path / manifest.FILE_NAME)

    def audit(self) -> Iterator[TensorDBError]:
        if not self._rows:
            return
        for placement in self.layout.folders():
            yield from audit_folder(self.path / placement.entry, set(self._all_names(placement)))

    def check_complete(self) -> None:
        with reading(self.path):
            size = sum(map(storage.size, self.files()))
            size -= sum(map(storage.size, self.fingerprint_files()))
            size -= sum(map(self._header_bytes, self.layout.placements))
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
            yield from self.layout.stored_names(placement, files, self._side)

    def _read_ascending(self, rows: Indices, names: Sequence[str]) -> Batch:
        schema = Schema(self.hidden.get(name) or self.schema[name] for name in names)
        columns: dict[str, Any] = {}
        for column in schema:
            if column.name in self.hidden:
                section = side_file.hidden_section(self.hidden.position(column.name))
                entries = self._side.entries(section, column.numpy, math.prod(column.shape), rows)
                columns[column.name] = entries.reshape(len(rows), *column.shape)
            else:
                values = self._read_column(self.schema.position(column.name), rows)
                columns[column.name] = objects(values) if column.optional else values
        return Batch.of(
            schema, columns, len(rows), self._side.keys(rows) if self.has_keys else None
        )

    def _read_column(self, position: int, rows: Indices) -> Values:
        """Read complete files, since a checksum covers one, and then pick the rows out."""
        placement, size = self.layout.placements[position], self.layout.batch_size
        column = placement.column
        files = np.unique(rows // size)
        counts = np.minimum(size, self._rows - files * size)
        held = spread(files * size, counts)
        if placement.axes:
            section = side_file.shapes_section(position)
            shapes = self._side.entries(section, np.uint32, placement.axes, held).astype(np.int64)
            largest = np.maximum(shapes, 1).prod(axis=1, dtype=float).max()
            limits.ELEMENTS.check(int(largest), self.path)
        else:
            shape = np.array(column.shape, np.int64)
            shapes = np.broadcast_to(shape, (len(held), len(shape)))
        row_bytes = shapes.prod(axis=1) * (column.numpy.itemsize if column.numeric else 1)
        picked = slice(None) if len(held) == len(rows) else np.searchsorted(held, rows)
        require_room_for(row_bytes[picked])
        sizes = np.diff(offsets_of(row_bytes)[offsets_of(counts)]).tolist()
        if column.numeric and files[-1] == self.batches - 1:
            sizes[-1] += self.padded_rows * int(row_bytes[-1])
        try:
            data = self._read_files(position, files, sizes)[: row_bytes.sum()]
        except RecordError as error:
            rename_rows(error, files, rows, np.searchsorted(files, rows // size))
            raise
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
        entry, column = self.path / placement.entry, placement.column
        if placement.pattern is None:
            contents = self._read_npy_batches(placement, files, sizes[0])
        else:
            names = self.layout.stored_names(placement, files, self._side)
            try:
                with reading(entry):
                    exact_sizes = repeat(None) if placement.npy_files else sizes
                    contents = read_files(entry, names, exact_sizes, column)
            except RecordError as error:
                rename_rows(error, names, files)
                raise
            if placement.npy_files:
                each = zip(names, contents, sizes, strict=True)
                contents = [_npy_data(entry, name, data, size, column) for name, data, size in each]
        if self._checksums:
            stored = self._side.entries(side_file.checksums_section(position), np.uint32, 1, files)

            def changed(index: int) -> RecordError:
                batch = Location(f"batch {files[index]}").within(entry)
                return RecordError(
                    "it does not match its checksum, so it has changed since the export",
                    place=entry / names[index] if placement.pattern else batch,
                    hint=f"{_HINT}, or read it as it is with {option('--no-checksums')}",
                )

            refuse_rows(
                files, stored[:, 0] != np.fromiter(map(crc32, contents), np.uint32), changed
            )
        return np.frombuffer(bytearray().join(contents), np.uint8)

    def _read_npy_batches(self, placement: Placement, files: Indices, size: int) -> list[bytes]:
        path = self.path / placement.entry
        header = _npy_header(path)
        found = header.dtype, header.shape[:2], header.row_bytes, header.fortran_order
        if found != (placement.column.numpy, (self.batches, self.layout.batch_size), size, False):
            raise FormatError(_OTHER_ARRAY, place=path, hint=_HINT)
        with storage.open_file(path) as file:
            offsets = (header.size + number * size for number in files.tolist())
            return [file.read_array(offset, size).tobytes() for offset in offsets]
