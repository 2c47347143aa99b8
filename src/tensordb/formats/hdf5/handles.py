"""Letting h5py read through `storage`, from any thread or process, with our errors."""

from __future__ import annotations

import atexit
import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tensordb.core.errors import FormatError, Place, TensorDBError
from tensordb.io import storage

with suppress(ImportError):
    importlib.import_module("hdf5plugin")  # This registers Blosc, Zstandard and other filters.

_MOST_OPEN = 16
_CHUNK_SLOTS = 521
_LIBRARY_ERRORS = (OSError, RuntimeError, LookupError, ValueError, TypeError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class Hdf5File:
    """One source's file. It can be pickled, as each process opens its own `Handle` for it."""

    path: Path
    size: int
    """What the library is told. It would refuse a cut file without saying what is lost."""

    @contextmanager
    def opened(self, place: Place) -> Iterator[Handle]:
        """Only use h5py inside this block, in which its errors are damage at `place`."""
        with _lock, storage.open_file(self.path) as stored:
            handle = _handles.pop(self, None) or Handle(self.size)
            _handles[self] = handle
            if len(_handles) > _MOST_OPEN:
                _handles.pop(next(iter(_handles))).close()
            handle.input.stored, handle.input.failure = stored, None
            with handle.reading(place):
                yield handle


class Handle:
    """The library's state for one file. It holds no descriptor between reads."""

    def __init__(self, size: int) -> None:
        self.input = _Input(size)
        self._file: Any = None
        self._datasets: dict[bytes, Any] = {}

    @property
    def file(self) -> Any:
        if self._file is None:
            self._file = h5py.File(self.input, "r")
            keep_metadata_cache_small(self._file.id)
        return self._file

    def dataset(self, path: bytes, cache_bytes: int) -> Any:
        if path not in self._datasets:
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_chunk_cache(_CHUNK_SLOTS, cache_bytes, 1.0)
            self._datasets[path] = h5py.h5d.open(self.file.id, path, access)
        return self._datasets[path]

    @contextmanager
    def reading(self, place: Place) -> Iterator[None]:
        try:
            yield
        except TensorDBError:
            raise
        except (*_LIBRARY_ERRORS, SystemError, MemoryError) as error:
            failure = self.input.failure  # The library may hide it behind an error of its own.
            if isinstance(failure, EOFError):
                raise storage.truncated(place, *failure.args) from None
            if failure is not None:
                raise failure from None
            raise damaged(str(error).strip("'\""), place) from None

    def close(self) -> None:
        self._datasets.clear()
        if self._file is not None:
            with suppress(*_LIBRARY_ERRORS):
                self._file.close()


class _Input:
    """The file object for h5py, which would take a short read for a complete one."""

    stored: storage.File

    def __init__(self, size: int) -> None:
        self._size, self._offset = size, 0
        self.failure: BaseException | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._offset = offset + (self._size if whence == os.SEEK_END else 0)

    def tell(self) -> int:
        return self._offset

    def read(self, size: int) -> bytes:
        raise NotImplementedError  # h5py knows a file object by this, and calls `readinto`.

    def readinto(self, buffer: Any) -> int:
        target = np.frombuffer(buffer, np.uint8)
        inside = max(self._size - self._offset, 0)
        target[inside:] = 0
        try:
            self.stored.fill(target[:inside], self._offset)
        except BaseException as error:
            is_cut = isinstance(error, FormatError) and self.stored.size() < self._size
            self.failure = EOFError(self.stored.size(), self._size) if is_cut else error
            raise OSError("the read failed") from None
        return len(target)


def keep_metadata_cache_small(file_id: Any) -> None:
    """It also holds variable-length values, and would grow to many times its nominal 32 MB."""
    config = file_id.get_mdc_config()
    config.max_size = config.initial_size
    file_id.set_mdc_config(config)


def damaged(detail: str, place: Place | None = None) -> FormatError:
    return FormatError(
        f"it is damaged ({detail})", place=place, hint="Copy or write the file again"
    )


@atexit.register
def _close_all() -> None:
    """The library would close its files after Python has gone, and crash in our file objects."""
    with _lock:
        while _handles:
            _handles.popitem()[1].close()


# Sources do not own their handles. The garbage collector would free those in any thread, where it
# could wait for h5py's lock while the lock's holder waits for that thread to fetch bytes.
_handles: dict[Hdf5File, Handle] = {}
"""The most recently used last."""
_lock = threading.RLock()
# A fork must not copy a lock that another thread holds, and older h5py does not see to its own.
for _each in (h5py._objects.phil, _lock):
    os.register_at_fork(
        before=_each.acquire, after_in_parent=_each.release, after_in_child=_each.release
    )
