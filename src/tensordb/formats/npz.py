"""NumPy's `.npz`: a zip archive with one array a column."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from tensordb.codecs import npy
from tensordb.core import limits
from tensordb.core.batch import unequal_lengths
from tensordb.core.errors import FormatError, SchemaError, TensorDBError, UnsupportedError, located
from tensordb.core.location import Location
from tensordb.core.sink import Content, Progress, Stage, WriteOptions
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.files import opened, read_span
from tensordb.formats.joins.side_by_side import SideBySide
from tensordb.formats.npy.sink import ArraySink
from tensordb.formats.npy.source import ArrayFile, schema_of
from tensordb.formats.probe import Probe
from tensordb.formats.streams import Block, StreamSource

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_LOCAL_HEADER = struct.Struct("<26xHH")
_BLOCK_BYTES = 2 << 20


def detect(probe: Probe) -> bool:
    if not probe.head.startswith(b"PK\x03\x04") or len(probe.head) < _LOCAL_HEADER.size:
        return False
    name_size, _ = _LOCAL_HEADER.unpack_from(probe.head)
    first_name = probe.head[_LOCAL_HEADER.size :][:name_size]
    return first_name.endswith(b".npy") or probe.path.suffix == ".npz"


def open_source(path: Path, options: ReadOptions) -> Source:
    with _archive(path) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        wanted = [info for info in members if info.filename[:-4] in options.wanted]
        if wanted and len(wanted) == len(options.wanted):
            members = wanted  # The others may be of another length, or no columns at all.
        arrays = [_open_member(path, archive, info) for info in members]
    if not arrays:
        raise UnsupportedError(
            "the archive holds no array", place=path, cure="Save it with np.savez"
        )
    if len(set(map(len, arrays))) > 1:
        error = unequal_lengths({array.schema.names[0]: len(array) for array in arrays})
        error.cure = f"Choose some of one length, with -c or as NAME={path}::ARRAY"
        raise error.at(path)
    return NpzSource(arrays)


class NpzSource(SideBySide):
    def __init__(self, arrays: Sequence[Source]) -> None:
        super().__init__(arrays)
        self.format = "npz"

    def files(self) -> Iterator[Path]:
        yield self.path

    def usage(self) -> tuple[int, int]:
        return 1, self.path.stat().st_size

    def locate(self, row: int) -> Location:
        return self.inner[0].locate(row)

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

    def __init__(self, path: Path, member: str, header: npy.Header) -> None:
        self.path, self._member, self._header = path, member, header
        self.schema = schema_of(member.removesuffix(".npy"), header, path)

    def __len__(self) -> int:
        return self._header.shape[0]

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        header, schema = self._header, self.schema.select(columns)
        # In Fortran order no row is whole before the last byte.
        step = len(self) if header.fortran_order else _BLOCK_BYTES // max(header.row_bytes, 1) + 1
        limits.DECOMPRESSED_BYTES.check(step * header.row_bytes, self.path)
        with _archive(self.path) as archive, archive.open(self._member) as file:
            file.read(header.size)
            for first in range(0, len(self), step):
                count = min(step, len(self) - first)
                data = file.read(count * header.row_bytes)
                if len(data) < count * header.row_bytes:
                    raise EOFError(f"{self._member} ends early")
                yield first, npy.to_batch(schema, header.view(data, (count, *header.shape[1:])))


def _open_member(path: Path, archive: ZipFile, info: ZipInfo) -> Source:
    file: IO[bytes]
    name = info.filename[:-4]
    place = Location.of(path, column=name, text=f"{path}, array {name!r}")
    with archive.open(info) as file, located(place):
        header = npy.read_header(file)
    if info.file_size < header.file_size:
        raise _damaged(path, f"{info.filename} is shorter than its header says")
    if info.compress_type:
        return _CompressedArray(path, info.filename, header)
    with opened(path) as descriptor:
        local_header = read_span(descriptor, info.header_offset, _LOCAL_HEADER.size, path)
    offset = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(local_header.data))
    return ArrayFile(path, info.filename.removesuffix(".npy"), header, offset)


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    import lzma
    import zipfile

    faults = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OverflowError)
    with path.open("rb") as file:
        try:
            yield zipfile.ZipFile(file)
        except TensorDBError:
            raise
        except (*faults, ValueError, OSError) as error:
            raise _damaged(path, str(error)) from error


def _damaged(path: Path, detail: str) -> FormatError:
    return FormatError(
        f"the archive is truncated or damaged ({detail})", place=path, cure="Copy or save it again"
    )


class NpzSink(ArraySink):
    def __init__(self, path: Path, content: Content, options: WriteOptions) -> None:
        super().__init__(path, content, options)
        for column in content.schema:
            # Whoever unzips the archive gets a file of this name.
            parts = column.name.split("/")
            if not column.name.isprintable() or "\\" in column.name or {"", ".."} & set(parts):
                raise SchemaError(
                    "this is no safe name for a member of an archive",
                    place=column.place,
                    cure="Give it another with the rename step",
                )

    def commit(self, stage: Stage, parts: Sequence[Progress]) -> list[str]:
        import zipfile

        with zipfile.ZipFile(stage.out / self.path.name, "w") as archive:
            for position, name in enumerate(self.content.schema.names):
                # A bare ZipInfo has a fixed date, so the same rows give the same bytes.
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    self.write_array(stage, parts[0], position, member)
        return [self.path.name]


SINK = NpzSink
