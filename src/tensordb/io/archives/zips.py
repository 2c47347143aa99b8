"""Listing a zip archive, and reading its members."""

from __future__ import annotations

import stat
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from zlib_ng import zlib_ng

from tensordb.core import limits
from tensordb.core.errors import TensorDBError, UnsupportedError
from tensordb.io import storage
from tensordb.io.archives.inflating import BLOCK_BYTES, INFLATE_ERROR, Inflated
from tensordb.io.archives.members import (
    COPY_AGAIN,
    Kind,
    Member,
    MemberError,
    damaged_archive,
    shown,
)
from tensordb.io.stamp import Stamp

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED, _UTF_8 = 0x1, 0x800
_KINDS = {zipfile.ZIP_STORED: Kind.STORED, zipfile.ZIP_DEFLATED: Kind.DEFLATED}
_LONGEST_ENDING = 22 + 0xFFFF
_MOST_READ_AT_ONCE = 16 << 20
# The name and the extra fields in front of a member's data mostly fit in this.
_USUAL_HEADER_BYTES = 256


def list_zip(path: Path, add: Callable[[Member], None]) -> None:
    """Call `add` for each member in turn."""
    file = storage.open_stream(path)
    file.peek()  # ZipFile would report a file that cannot be read as damaged.
    try:
        count = _Directory(file, add).members.count
        # A damaged length in the list would hide the members after it, and ZipFile does not count.
        file.seek(max(storage.size(path) - _LONGEST_ENDING, 0))
        stated = file.read().rpartition(ZIP_MAGIC[1])[2][6:8]
        if int.from_bytes(stated, "little") not in (count & 0xFFFF, 0xFFFF):
            raise zipfile.BadZipFile
    except TensorDBError:
        raise
    except UnicodeDecodeError as error:
        detail = f"the name {shown(error.object)} is marked as UTF-8, and is not"
        raise damaged_archive(path, detail) from None
    except NotImplementedError as error:
        cause = f"the archive uses a zip feature that Python lacks ({error})"
        raise UnsupportedError(cause, place=path, hint="Unpack it") from None
    except (zipfile.BadZipFile, ValueError, OverflowError, struct.error):
        raise damaged_archive(path, "the list of members at its end cannot be read") from None


class _Directory(zipfile.ZipFile):
    """Hands each member on as it is parsed. `ZipFile` would keep 600 bytes for each."""

    filelist = NameToInfo = property(lambda self: self.members, lambda self, value: None)

    def __init__(self, file: IO[bytes], add: Callable[[Member], None]) -> None:
        self.members = _HandedOn(add)
        super().__init__(file)


class _HandedOn:
    def __init__(self, add: Callable[[Member], None]) -> None:
        self._add, self.count = add, 0

    def append(self, info: zipfile.ZipInfo) -> None:
        self.count += 1
        name = stored = info.orig_filename.encode()
        if not (name.isascii() or info.flag_bits & _UTF_8):
            # Many programs write UTF-8 without saying so. Any other name is in code page 437.
            stored = info.orig_filename.encode("cp437")
            name = stored if stored.decode(errors="replace").encode() == stored else name
        name = name.partition(b"\0")[0].replace(b"\\", b"/")
        kind = _KINDS.get(info.compress_type, Kind.UNSUPPORTED)
        if name.endswith(b"/"):
            kind = Kind.FOLDER
        elif stat.S_ISLNK(info.external_attr >> 16):
            kind = Kind.LINK
        elif info.flag_bits & _ENCRYPTED:
            kind = Kind.ENCRYPTED
        numbers = info.header_offset, info.file_size, info.compress_size
        if min(numbers) < 0 or max(numbers) >= 1 << 62:
            raise zipfile.BadZipFile
        self._add(Member(name, kind, *numbers, info.CRC, _name_crc(stored)))

    def __setitem__(self, name: str, info: zipfile.ZipInfo) -> None:
        pass

    def __iter__(self) -> Iterator[zipfile.ZipInfo]:
        return iter(())


def _name_crc(name: bytes) -> int:
    return zlib_ng.crc32(name.replace(b"\\", b"/"))


class ZipMember(storage.File):
    """A file in a zip. Its CRC is checked once it has been read from start to end."""

    def __init__(self, path: storage.AnyPath, stamp: Stamp, member: Member) -> None:
        self.path, self._stamp, self._member = path, stamp, member
        self._start: int | None = None
        self._inflated: Inflated | None = None
        self._checked = 0, 0
        """How many bytes of a stored member have been read without a gap, and their CRC."""

    def size(self) -> int:
        return self._member.size

    def read(self, offset: int, size: int) -> bytes:
        total = self._member.size
        size = max(min(size, total - offset), 0)
        if size == total <= _MOST_READ_AT_ONCE:
            with storage.open_file(self._stamp.path) as archive:
                return self.content_in(archive)
        if self._member.kind == Kind.DEFLATED:
            limits.DECOMPRESSED_BYTES.check(size, Path(self.path))
        return super().read(offset, size)

    def read_into(self, buffer: Any, offset: int) -> int:
        member = self._member
        target = memoryview(buffer).cast("B")[: max(member.size - offset, 0)]
        if not target:
            return 0
        if self._start is None:
            self._start = self._data_offset(b"")
        if member.kind == Kind.STORED:
            return self._read_stored(target, self._start, offset)
        if self._inflated is None:
            span = self._start, self._start + member.packed_size
            self._inflated = Inflated(self.path, self._stamp, *span, (member.size, member.crc))
        return self._inflated.read_into(target, offset)

    def content_in(self, archive: storage.File) -> bytes:
        """All of this member, from its open archive."""
        member = self._member
        # Deflate adds a few bytes to what it cannot compress. A size beyond that is damage.
        packed_size = min(member.packed_size, 2 * member.size + BLOCK_BYTES)
        data = archive.read(member.offset, _USUAL_HEADER_BYTES + packed_size)
        start = self._data_offset(data) - member.offset
        if start > _USUAL_HEADER_BYTES:
            data, start = archive.read(member.offset + start, packed_size), 0
        content = data[start : start + packed_size]
        if member.kind == Kind.DEFLATED:
            try:
                content = zlib_ng.decompressobj(-15).decompress(content, member.size + 1)
            except INFLATE_ERROR:
                raise self._damaged("its compressed data is invalid") from None
        if (len(content), zlib_ng.crc32(content)) != (member.size, member.crc):
            raise self._damaged("it does not match its checksum")
        return content

    def _read_stored(self, target: memoryview, start: int, offset: int) -> int:
        with storage.open_file(self._stamp.path) as file:
            count = file.read_into(target, start + offset)
        self._stamp.check()
        if not count or self._member.size != self._member.packed_size:
            raise self._damaged("it ends early")
        done, crc = self._checked
        if offset <= done < offset + count:
            done, crc = offset + count, zlib_ng.crc32(target[done - offset : count], crc)
            if done == self._member.size and crc != self._member.crc:
                raise self._damaged("it does not match its checksum")
            self._checked = done, crc
        return count

    def _read(self, offset: int, size: int) -> bytes:
        with storage.open_file(self._stamp.path) as file:
            return file.read(offset, size)

    def _data_offset(self, header: bytes) -> int:
        """`header` is as much of the member's header as has been read."""
        offset = self._member.offset
        header = header or self._read(offset, _USUAL_HEADER_BYTES)
        if len(header) < _LOCAL_HEADER.size or not header.startswith(ZIP_MAGIC[0]):
            raise self._damaged("its header is missing")
        name_size, extra_size = _LOCAL_HEADER.unpack_from(header)
        end = _LOCAL_HEADER.size + name_size
        header = header if end <= len(header) else self._read(offset, end)
        if _name_crc(header[_LOCAL_HEADER.size : end]) != self._member.name_crc:
            raise self._damaged("its header gives it another name")
        return int(offset + end + extra_size)

    def _damaged(self, detail: str) -> MemberError:
        self._stamp.check()
        cause = f"this member is damaged: {detail}"
        return MemberError(cause, place=Path(self.path), hint=COPY_AGAIN)
