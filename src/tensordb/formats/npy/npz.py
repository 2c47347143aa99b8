"""NumPy's `.npz`: a zip archive with one array a column."""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipExtFile, ZipFile, ZipInfo

import numpy as np

from tensordb.codecs import npy
from tensordb.core import limits
from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch, unequal_lengths
from tensordb.core.errors import (
    FormatError,
    SchemaError,
    TensorDBError,
    UnsupportedError,
    located,
    notify,
)
from tensordb.core.location import Location
from tensordb.core.schema import Schema, groups_above
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.formats.base.streams import Block, StreamSource
from tensordb.formats.history import (
    JobEntry,
    OwnOutput,
    cannot_rewrite,
    checked_history,
    history_text,
)
from tensordb.formats.npy.sink import ArraySink, OpenArray
from tensordb.formats.npy.source import ArrayFile, mention_trailing_data, schema_of
from tensordb.formats.sink import OutputSpec, Stage
from tensordb.formats.source import ReadOptions, Source, View
from tensordb.io import storage
from tensordb.io.stamp import ReadGuard

_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED = 1
_BLOCK_BYTES = 2 << 20
_BLOCK_BYTES_OF_ALL = 16 << 20
# The history is in the archive's comment, since NumPy would list a member among the arrays.
_COMMENT = re.compile(rb"tensordb ([0-9a-f]{8}) (.*)", re.DOTALL)


def open_archive(path: Path, options: ReadOptions) -> Source:
    with _archive(path) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        chosen = _wanted_members(archive, members, options.wanted) if options.wanted else []
        block_bytes = min(_BLOCK_BYTES, _BLOCK_BYTES_OF_ALL // max(len(chosen or members), 1))
        arrays = [
            _open_member(path, archive, info, options.wanted or options.chosen, block_bytes)
            for info in chosen or members
        ]
        others = [name for name in archive.namelist() if not name.endswith((".npy", "/"))]
        ours = _COMMENT.fullmatch(archive.comment)
    if arrays and others and not chosen:
        notify(f"{path}: only its .npy members are read, and not {listed(others, 5)}")
    if not arrays:
        hint = "Save it with np.savez"
        raise UnsupportedError("the archive holds no array", place=path, hint=hint)
    if len(set(map(len, arrays))) > 1:
        error = unequal_lengths({listed(array.schema.names, 3): len(array) for array in arrays})
        error.hint = f"Choose some of one length, with {option('-c')} or as NAME={path}::ARRAY"
        raise error.at(path)
    return NpzSource(arrays, ours[2] if ours else None)


def own_archive(path: Path, options: ReadOptions) -> OwnOutput | None:
    with _archive(path) as archive:
        ours, checksum = _COMMENT.fullmatch(archive.comment), _checksum_of_members(archive)
    if ours is None:
        return None
    if ours[1] != checksum:
        raise cannot_rewrite("another program has added or changed members", path)
    return OwnOutput(path, open_archive(path, replace(options, wanted=())))


def _checksum_of_members(archive: ZipFile) -> bytes:
    members = [(info.filename, info.CRC, info.compress_type) for info in archive.infolist()]
    return b"%08x" % zlib.crc32(json.dumps(members).encode())


class NpzSource(View):
    def __init__(self, arrays: Sequence[Source], history: bytes | None) -> None:
        super().__init__(*arrays)
        self._history = history
        self.schema = Schema(column for array in arrays for column in array.schema)
        self.format = "npz"
        self._array_of = {name: array for array in arrays for name in array.schema.names}

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        """Read in time that is linear in the columns, of which an archive may have thousands."""
        names_in: dict[Source, list[str]] = {}
        for name in columns:
            names_in.setdefault(self._array_of[name], []).append(name)
        values = {}
        for array, names in names_in.items():
            values.update(array.read(rows, names).columns)
        ordered = {name: values[name] for name in columns}
        return Batch.of(self.schema.select(columns), ordered, len(rows))

    def time_unit(self, name: str) -> str | None:
        return self._array_of[name].time_unit(name) if name in self._array_of else None

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        """An array's rows all have one size."""
        total = 0
        for array, name in {self._array_of[name]: name for name in columns}.items():
            if (sizes := array.row_bytes(rows[:1], [name])) is None:
                return None
            total += int(sizes[0])
        return np.full(len(rows), total)

    def files(self) -> Iterator[Path]:
        yield self.path

    def disk_usage(self) -> tuple[int, int]:
        return 1, storage.size(self.path)

    def history(self) -> list[JobEntry]:
        return checked_history(self._history, self.path)

    def audit(self) -> Iterator[TensorDBError]:
        """A zip checksum covers a whole array, so reading single rows cannot check it."""
        try:
            with _archive(self.path) as archive:
                if name := archive.testzip():
                    yield _damaged(self.path, f"{name} does not match its checksum")
        except FormatError as error:
            yield error

    def unchecked(self) -> list[str]:
        return []


class _CompressedArray(StreamSource):
    format = "npz"

    def __init__(
        self,
        path: Path,
        schema: Schema,
        header: npy.Header,
        offset: int,
        member: ZipInfo,
        block_bytes: int,
    ) -> None:
        self.path, self.schema, self.guard = path, schema, ReadGuard(path)
        self._header, self._offset, self._member = header, offset, member
        self._block_rows = block_bytes // max(header.row_bytes, 1) + 1

    def __len__(self) -> int:
        return self._header.shape[0]

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        return np.full(len(rows), self._header.row_bytes if columns else 0)

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        header, schema = self._header, self.schema.select(columns)
        # In Fortran order no row is complete before the last byte.
        step = len(self) if header.fortran_order else self._block_rows
        limits.DECOMPRESSED_BYTES.check(step * header.row_bytes, self.path)
        # Opening the archive for each member would read its whole directory again.
        stored: Any = storage.open_stream(self.path, self._offset)
        with _zip_errors(self.path), ZipExtFile(stored, "r", self._member) as file:
            file.read(header.size)
            for first in range(0, len(self), max(step, 1)):
                count = min(step, len(self) - first)
                data = file.read(count * header.row_bytes)
                if len(data) < count * header.row_bytes:
                    raise EOFError(f"{self._member.filename} ends early")
                yield first, npy.to_batch(schema, header.view(data, (count, *header.shape[1:])))


def _wanted_members(
    archive: ZipFile, members: Sequence[ZipInfo], wanted: Collection[str]
) -> list[ZipInfo]:
    """The members that hold the `wanted` columns; none unless all of those are found.

    The other members may be of another length, or not be columns at all.
    """
    holders: dict[str, list[ZipInfo]] = {name: [] for name in wanted}
    for info in members:
        for column in _column_names(archive, info):
            for name in holders.keys() & {column, *groups_above(column)}:
                holders[name].append(info)
    chosen = {info for infos in holders.values() for info in infos}
    return [info for info in members if info in chosen] if all(holders.values()) else []


def _column_names(archive: ZipFile, info: ZipInfo) -> tuple[str, ...]:
    """A member's own name, and its fields if it is structured."""
    name = info.filename.removesuffix(".npy")
    try:
        with _zip_errors(Path(info.filename)), archive.open(info) as file:
            return name, *(npy.read_header(file).dtype.names or ())
    except TensorDBError:  # Opening the member reports this, if the member is wanted.
        return (name,)


def _open_member(
    path: Path, archive: ZipFile, info: ZipInfo, wanted: Collection[str], block_bytes: int
) -> Source:
    name = info.filename.removesuffix(".npy")
    place = Location.of(path, column=name, text=f"{path}, array {name!r}")
    if info.flag_bits & _ENCRYPTED:
        raise UnsupportedError("it is encrypted", place=place, hint="Unpack it with its password")
    with archive.open(info) as file, located(place):
        header = npy.read_header(file)
    if info.file_size < header.file_size:
        raise _damaged(path, f"{info.filename} is shorter than its header says")
    if info.file_size > header.file_size:
        mention_trailing_data(place)
    schema = schema_of(name, header, place, wanted)
    with storage.open_file(path) as stored:
        local_header = stored.read_array(info.header_offset, _LOCAL_HEADER.size)
    offset = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(local_header.data))
    if info.compress_type:
        return _CompressedArray(path, schema, header, offset, info, block_bytes)
    return ArrayFile(path, schema, header, offset)


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    file = storage.open_stream(path)
    file.peek()  # ZipFile would report a file that cannot be read as damaged.
    with file, _zip_errors(path):
        yield ZipFile(file)


@contextmanager
def _zip_errors(path: Path) -> Iterator[None]:
    import lzma  # Python may be built without it, and writing does not need it.

    errors = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OverflowError)
    try:
        yield
    except TensorDBError:
        raise
    except NotImplementedError as error:
        raise UnsupportedError(
            f"the archive uses a zip feature that Python lacks ({error})",
            place=path,
            hint="Unpack it, or save it again with np.savez",
        ) from error
    except (*errors, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.filename:  # The machine's, and not the archive's.
            raise
        raise _damaged(path, str(error)) from error


def _damaged(path: Path, detail: str) -> FormatError:
    cause = f"the archive is truncated or damaged ({detail})"
    return FormatError(cause, place=path, hint="Copy or save it again")


class NpzSink(ArraySink):
    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        for column in spec.schema:
            # Whoever unzips the archive gets a file of this name.
            parts = column.name.split("/")
            if not column.name.isprintable() or "\\" in column.name or {"", ".."} & set(parts):
                raise SchemaError(
                    "this is not a safe name for a member of an archive",
                    place=column.place,
                    hint="Give it another with the rename step",
                )

    @contextmanager
    def open_output(self, stage: Stage) -> Iterator[OpenArray]:
        with ZipFile(stage.out / self.path.name, "w") as archive:
            # A bare ZipInfo has a fixed date, so the same rows give the same bytes.
            yield lambda name: archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True)
            history = history_text(self.spec.history).encode()
            archive.comment = b"tensordb %b %b" % (_checksum_of_members(archive), history)
