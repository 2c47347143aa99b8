"""Where the bytes of a source come from.

Formats name files by path, and read them only through the functions here. A path is on the local
disk unless it leads into an archive, is a URL, or has a `Storage` mounted above it.

Files are read with ``pread`` rather than mapped: one that is cut short then gives an error instead
of SIGBUS, and pages that were read do not count against the process's memory.
"""

from __future__ import annotations

import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import repeat
from operator import add
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, offsets_of
from tensordb.core.errors import FormatError, MissingError, Place
from tensordb.core.urls import url_in
from tensordb.io.archives.paths import ABOVE_MEMBER

AnyPath = str | os.PathLike[str]

ReadFile = Callable[[str, int | None], bytes | None]
"""Given a name and an expected size, if any: the file's content, or None if its size differs."""

_BUFFER_BYTES = 1 << 16
# Reading this many bytes that nobody wants costs about as much as one more system call.
_SEEK_BYTES = 8 << 10
# Up to this size a file is read without first asking for its length.
_SMALL_FILE = 1 << 24


class Status(NamedTuple):
    """What is at a path, with links followed. A pipe is neither a file nor a folder."""

    is_file: bool
    is_dir: bool
    size: int = 0
    modified_ns: int = 0
    version: str = ""
    """Where times are coarse, as in an object store: a text that changes with the content."""


class Entry(Protocol):
    """One name in a folder. `os.DirEntry` is such a thing."""

    @property
    def name(self) -> str: ...
    @property
    def path(self) -> str: ...
    def is_file(self) -> bool: ...
    def is_dir(self) -> bool: ...
    def is_symlink(self) -> bool: ...


class File(ABC):
    """An open file that any thread can read at any offset. Use it in a ``with`` block."""

    path: AnyPath

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def read_into(self, buffer: Any, offset: int) -> int:
        """Read into a writable buffer, and return the count, which is 0 only at the end."""

    def close(self) -> None:  # noqa: B027
        """Release the file."""

    def read(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, or as many as there are."""
        buffer, done = memoryview(bytearray(size)), 0
        while done < size and (count := self.read_into(buffer[done:], offset + done)):
            done += count
        return bytes(buffer[:done])

    def read_each(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """Exactly these spans."""
        pieces = list(map(self.read, offsets, sizes))
        if list(map(len, pieces)) != sizes:
            raise truncated(Path(self.path), self.size(), max(map(add, offsets, sizes)))
        return pieces

    def read_spans(self, offsets: Indices, sizes: Indices) -> Spans:
        """Exactly these spans, in one buffer. Those that lie close are read together."""
        order = offsets.argsort()
        windows, window_sizes, places = _windows(offsets[order], sizes[order])
        data, starts = np.empty(window_sizes.sum(), np.uint8), np.empty_like(places)
        starts[order] = places
        view, start = data.data, 0
        for offset, size in zip(windows.tolist(), window_sizes.tolist(), strict=True):
            if self.read_into(view[start : start + size], offset) < size:
                self.fill(data[start : start + size], offset)
            start += size
        return Spans(data, starts, sizes)

    def fill(self, target: Array, offset: int, place: Place | None = None) -> None:
        """Fill a one-dimensional uint8 array from `offset`, or say that the file is cut short."""
        done = 0
        while done < len(target):
            count = self.read_into(target[done:].data, offset + done)
            if not count:
                raise truncated(place or Path(self.path), self.size(), offset + len(target))
            done += count

    def read_array(self, offset: int, size: int, place: Place | None = None) -> Array:
        """Exactly `size` bytes, as a new uint8 array."""
        data = np.empty(size, dtype=np.uint8)
        self.fill(data, offset, place)
        return data

    def __enter__(self) -> File:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _windows(offsets: Indices, sizes: Indices) -> tuple[Indices, Indices, Indices]:
    """Cover ascending spans: each window's offset and size, and each span's start among them."""
    stops = np.maximum.accumulate(offsets + sizes)
    is_first = np.ones(len(offsets), bool)
    is_first[1:] = offsets[1:] - stops[:-1] > np.minimum(2 * sizes[1:], _SEEK_BYTES)
    windows, owners = offsets[is_first], is_first.cumsum() - 1
    window_sizes = stops[np.append(is_first[1:], True)] - windows
    return windows, window_sizes, offsets + (offsets_of(window_sizes)[:-1] - windows)[owners]


class Storage(ABC):
    """A tree of files. Each method raises `OSError` as the operating system would."""

    container: Path | None = None
    """The file that holds this tree, if it is an archive."""

    @abstractmethod
    def status(self, path: AnyPath) -> Status: ...

    @abstractmethod
    def entries(self, folder: AnyPath) -> Iterator[Entry]:
        """What is directly in a folder, in any order."""

    @abstractmethod
    def open(self, path: AnyPath) -> File: ...

    def identity(self, path: AnyPath) -> Hashable:
        """A value that changes when the file does."""
        return self.status(path)

    def require_target(self, path: AnyPath) -> None:  # noqa: B027
        """Raise if `path` is a link that cannot be followed."""

    def notes(self) -> Iterator[str]:
        """What someone who reads from this tree should be told."""
        return iter(())

    @contextmanager
    def file_reader(self, folder: AnyPath) -> Iterator[ReadFile]:
        """A function that reads complete files of one folder. Override it to read many faster."""

        def read(name: str, size: int | None) -> bytes | None:
            with self.open(os.path.join(folder, name)) as file:
                found = file.size()
                return file.read(0, found) if size in (None, found) else None

        yield read


class LocalFile(File):
    def __init__(self, path: AnyPath) -> None:
        self.path, self.descriptor = path, os.open(path, os.O_RDONLY)

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def read_into(self, buffer: Any, offset: int) -> int:
        return os.preadv(self.descriptor, [buffer], offset)

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self.descriptor, size, offset)
        # One call gives at most 2 GB, and a network file system may give less.
        while len(data) < size and (
            more := os.pread(self.descriptor, size - len(data), offset + len(data))
        ):
            data += more
        return data

    def close(self) -> None:
        os.close(self.descriptor)

    def read_each(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        pieces = list(map(os.pread, repeat(self.descriptor), sizes, offsets))
        return pieces if list(map(len, pieces)) == sizes else super().read_each(offsets, sizes)


class LocalStorage(Storage):
    def status(self, path: AnyPath) -> Status:
        found = os.stat(path)
        mode = found.st_mode
        return Status(stat.S_ISREG(mode), stat.S_ISDIR(mode), found.st_size, found.st_mtime_ns)

    def entries(self, folder: AnyPath) -> Iterator[Entry]:
        with os.scandir(folder) as listing:
            yield from listing

    def open(self, path: AnyPath) -> File:
        return LocalFile(path)

    def identity(self, path: AnyPath | int) -> Hashable:
        found = os.stat(path)
        return found.st_ino, found.st_size, found.st_mtime_ns

    def require_target(self, path: AnyPath) -> None:
        if os.path.islink(path) and not os.path.exists(path):
            raise MissingError(
                f"this is a link to {os.readlink(path)}, which cannot be reached",
                place=Path(path),
                hint="Restore what it points to, or remove the link",
            )

    @contextmanager
    def file_reader(self, folder: AnyPath) -> Iterator[ReadFile]:
        with closing(LocalFile(folder)) as opened:
            yield partial(_read_local_file, opened.descriptor)


def _read_local_file(folder: int, name: str, size: int | None) -> bytes | None:
    # Without O_NONBLOCK, a pipe among the files would wait for a writer.
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder)
    try:
        if size is not None and size <= _SMALL_FILE:
            content = os.read(descriptor, size + 1)
            if len(content) == size:
                return content
        if size not in (None, os.fstat(descriptor).st_size):
            return None
        os.lseek(descriptor, 0, os.SEEK_SET)
        with open(descriptor, "rb", closefd=False) as file:
            return file.read()
    finally:
        os.close(descriptor)


_LOCAL = LocalStorage()
_NOTHING = Status(is_file=False, is_dir=False)
_mounts: dict[str, Storage] = {}


@contextmanager
def mounted(top: Path, storage: Storage) -> Iterator[None]:
    """Let `storage` serve `top` and every path below it."""
    prefix = os.path.join(os.path.abspath(top), "")
    _mounts[prefix] = storage
    try:
        yield
    finally:
        del _mounts[prefix]


def storage_of(path: AnyPath) -> Storage:
    text = os.fspath(path)
    if ABOVE_MEMBER.search(text):
        from tensordb.io.archives.archive import archive_above

        if archive := archive_above(text):
            return archive
    for prefix, storage in _mounts.items():
        if os.path.join(os.path.abspath(path), "").startswith(prefix):
            return storage
    if ":" in text and url_in(text) is not None:
        from tensordb.io.remote.storage import current

        return current()
    return _LOCAL


def _storage_inside(folder: AnyPath) -> Storage:
    """An archive counts as a folder here, since it is the parent of its members."""
    return storage_of(os.path.join(folder, ""))


def status(path: AnyPath) -> Status:
    return storage_of(path).status(path)


def entries(folder: AnyPath) -> Iterator[Entry]:
    return _storage_inside(folder).entries(folder)


def open_file(path: AnyPath) -> File:
    return storage_of(path).open(path)


def file_reader(folder: AnyPath) -> AbstractContextManager[ReadFile]:
    return _storage_inside(folder).file_reader(folder)


def names(folder: AnyPath) -> list[str]:
    return [entry.name for entry in entries(folder)]


def size(path: AnyPath) -> int:
    return status(path).size


def stored_size(path: AnyPath) -> int:
    """The size of a file, or of the outermost archive that it lies in."""
    container = storage_of(path).container
    return size(path) if container is None else stored_size(container)


def exists(path: AnyPath) -> bool:
    """As `os.path.exists`, this is False where a folder may not be searched."""
    try:
        return _status_if_any(path) is not _NOTHING
    except PermissionError:
        return False


def is_file(path: AnyPath) -> bool:
    return _status_if_any(path).is_file


def is_reachable_file(path: AnyPath) -> bool:
    """Like `is_file`, but False rather than an error where a folder may not be searched."""
    try:
        return is_file(path)
    except PermissionError:
        return False


def is_dir(path: AnyPath) -> bool:
    return _status_if_any(path).is_dir


def _status_if_any(path: AnyPath) -> Status:
    """A folder that may not be searched is an error, since it does not show what is in it."""
    try:
        return status(path)
    except PermissionError:
        raise
    except (OSError, ValueError):
        return _NOTHING


def read_bytes(path: AnyPath) -> bytes:
    with open_file(path) as file:
        return file.read(0, file.size())


def read_header_file(path: Path) -> bytes:
    """All of a file that only describes data, such as a manifest, within the limit on headers."""
    limits.HEADER_BYTES.check(size(path), path)
    return read_bytes(path)


def open_stream(path: AnyPath, offset: int = 0) -> io.BufferedReader:
    """A seekable binary file object, for libraries that want one.

    It holds no descriptor between reads, because a job may have a reader in each of thousands of
    files, which is more than the usual limit of 1,024 open files.
    """
    return io.BufferedReader(_Stream(path, offset), _BUFFER_BYTES)


class _Stream(io.RawIOBase):
    def __init__(self, path: AnyPath, offset: int) -> None:
        self._path, self._offset = path, offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._offset if whence == os.SEEK_CUR else size(self._path)
        if offset < 0:
            raise OSError("cannot seek to before the start of the file")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        with open_file(self._path) as file:
            count = file.read_into(buffer, self._offset)
        self._offset += count
        return count


def truncated(place: Place, size: int, needed: int) -> FormatError:
    return FormatError(
        f"the file is truncated: it has {size:,} bytes and needs {needed:,}",
        place=place,
        hint="Copy or download it again",
    )
