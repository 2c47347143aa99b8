"""An archive as a `Storage`, found from the path of anything inside it."""

from __future__ import annotations

import errno
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from tensordb.core import limits
from tensordb.core.errors import LimitError
from tensordb.core.text import listed, pluralize
from tensordb.io import storage
from tensordb.io.archives.inflating import Inflated, Recent
from tensordb.io.archives.members import Kind, Member, check_expansion, shown, unreadable
from tensordb.io.archives.paths import ABOVE_MEMBER
from tensordb.io.archives.tars import Tar, TarWalk
from tensordb.io.archives.tree import Tree
from tensordb.io.archives.zips import ZIP_MAGIC, ZipMember, list_zip
from tensordb.io.stamp import Stamp
from tensordb.io.storage import AnyPath, Status

_IDLE_SECONDS = 600
_SMALL_MEMBER_BYTES = 1 << 20
_small_members = Recent(1024)
_listed: dict[str, Archive] = {}
"""By path as it was written. Each use checks that the path still leads to the same file."""


def archive_above(path: str) -> Archive | None:
    """The innermost archive that `path` lies in. A folder may have an archive's name too."""
    ends = [match.end() - 1 for match in ABOVE_MEMBER.finditer(path)]
    for end in reversed(ends):
        above = path[:end]
        holder = storage.storage_of(above)
        known = _listed.get(above)
        try:
            if known is not None and known.version == holder.identity(above):
                known.used_at = monotonic()
                return known
            if not holder.status(above).is_file:
                continue
        except (FileNotFoundError, NotADirectoryError, ValueError):
            continue
        limits.NESTING.check(len(ends), Path(path[: ends[0]]))
        return _keep(above, Archive(above))
    return None


def _keep(path: str, archive: Archive) -> Archive:
    """Only idle archives are forgotten, since a job may take turns among any number of them."""
    for other_path, other in list(_listed.items()):
        if monotonic() - other.used_at > _IDLE_SECONDS:
            _listed.pop(other_path, None)
    _listed[path], archive.used_at = archive, monotonic()
    return archive


class Archive(storage.Storage):
    """One version of a zip or tar file. Every member has the time of that file."""

    container: Path
    used_at: float

    def __init__(self, path: str) -> None:
        self._prefix, self.container = len(path) + 1, Path(path)
        self.version = storage.storage_of(path).identity(path)
        self._status, self._stamp = storage.status(path), Stamp(self.container)
        self._tree = Tree()
        self._tar: Tar | None = None
        self._large: dict[bytes, ZipMember] = {}
        """Zip members are opened again and again, and have to remember how far they were read."""
        try:
            self._list_members()
        except LimitError as error:
            raise error if error.place else error.at(self.container) from None
        self._stamp.check()

    def _list_members(self) -> None:
        with storage.open_file(self.container) as file:
            is_zip = file.read(0, 4) in ZIP_MAGIC
        if is_zip:
            list_zip(self.container, self._tree.add)
            packed = storage.stored_size(self.container)
            check_expansion(self._tree.unpacked_size, packed, self.container)
        else:
            self._tar = Tar(self.container)
            with self._tar.open() as file:
                for member in TarWalk(self.container, file):
                    self._tree.add(member)
        self._tree.finish()

    def identity(self, path: AnyPath) -> Hashable:
        self._find(path)
        return self.version

    def status(self, path: AnyPath) -> Status:
        member = self._find(path)
        is_dir = member.kind == Kind.FOLDER
        is_file = not is_dir and member.kind != Kind.LINK
        return Status(is_file, is_dir, member.size, self._status.modified_ns, self._status.version)

    def entries(self, folder: AnyPath) -> Iterator[storage.Entry]:
        member = self._find(folder)
        if member.kind != Kind.FOLDER:
            raise _os_error(errno.ENOTDIR, folder)
        prefix = os.path.join(folder, "")
        for full_name, kind in self._tree.children(member.name):
            name = os.fsdecode(full_name.rpartition(b"/")[2])
            yield _Entry(name, prefix + name, kind)

    def open(self, path: AnyPath) -> storage.File:
        member = self._find(path)
        if member.kind == Kind.FOLDER:
            raise _os_error(errno.EISDIR, path)
        if member.kind not in (Kind.STORED, Kind.DEFLATED):
            raise unreadable(member.kind, Path(path))
        if self._tar is not None:
            return _TarMember(path, self._tar, member)
        if member.size > _SMALL_MEMBER_BYTES:
            return self._large.setdefault(member.name, ZipMember(path, self._stamp, member))
        key = self._stamp, member.name
        file: ZipMember = _small_members.pop(key, None) or ZipMember(path, self._stamp, member)
        _small_members.put(key, file)
        return file

    @contextmanager
    def file_reader(self, folder: AnyPath) -> Iterator[storage.ReadFile]:
        prefix = os.path.join(self._name_in(folder), b"")

        def read(name: str, size: int | None) -> bytes | None:
            member = self._tree.find(prefix + os.fsencode(name))
            if member is None or member.kind > Kind.DEFLATED or member.size > _SMALL_MEMBER_BYTES:
                return read_any(name, size)
            if size not in (None, member.size):
                return None
            if self._tar is not None:
                return file.read(member.offset, member.size)
            return ZipMember(f"{folder}/{name}", self._stamp, member).content_in(file)

        file = storage.open_file(self.container) if self._tar is None else self._tar.open()
        with file, super().file_reader(folder) as read_any:
            yield read
        self._stamp.check()

    def require_target(self, path: AnyPath) -> None:
        member = self._tree.find(self._name_in(path))
        if member is not None and member.kind == Kind.LINK:
            raise unreadable(member.kind, Path(path))

    def notes(self) -> Iterator[str]:
        """Where its content differs from what its members' names promise."""
        if links := self._tree.links():
            verb = "is" if len(links) == 1 else "are"
            yield f"{pluralize(len(links), 'link')} {verb} not followed: {_listed_names(links)}"
        if repeated := self._tree.repeated_names():
            yield f"only the last member of each name is read: {_listed_names(repeated)}"
        for name in self._tree.outward:
            yield f"'..' is left out of names such as {shown(name)}"

    def _name_in(self, path: AnyPath) -> bytes:
        name = os.path.normpath(os.fspath(path)[self._prefix :].lstrip("/"))
        return b"" if name == "." else os.fsencode(name)

    def _find(self, path: AnyPath) -> Member:
        member = self._tree.find(self._name_in(path))
        if member is None:
            raise _os_error(errno.ENOENT, path)
        return member


class _Entry(NamedTuple):
    name: str
    path: str
    kind: int

    def is_file(self) -> bool:
        return self.kind not in (Kind.FOLDER, Kind.LINK)

    def is_dir(self) -> bool:
        return self.kind == Kind.FOLDER

    def is_symlink(self) -> bool:
        return self.kind == Kind.LINK


class _TarMember(storage.File):
    def __init__(self, path: AnyPath, tar: Tar, member: Member) -> None:
        self.path, self._member, self._file = path, member, tar.open()

    def size(self) -> int:
        return self._member.size

    def read(self, offset: int, size: int) -> bytes:
        size = max(min(size, self._member.size - offset), 0)
        if isinstance(self._file, Inflated):
            limits.DECOMPRESSED_BYTES.check(size, Path(self.path))
        return self._file.read(self._member.offset + offset, size)

    def read_into(self, buffer: Any, offset: int) -> int:
        target = memoryview(buffer).cast("B")[: max(self._member.size - offset, 0)]
        return self._file.read_into(target, self._member.offset + offset) if target else 0

    def close(self) -> None:
        self._file.close()


def _listed_names(names: list[bytes]) -> str:
    return listed(map(shown, names), 3)


def _os_error(number: int, path: AnyPath) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))
