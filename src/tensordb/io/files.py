"""Writing and checking the files of an output, which is built on the local file system."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensordb.core.arrays import Buffer
from tensordb.core.errors import FormatError, OutputError, Place
from tensordb.core.urls import url_in
from tensordb.core.wording import command, option
from tensordb.io import storage

STAGE_SUFFIX = ".tensordb-partial"
"""Ends the name of the hidden folder in which an output is built."""


@contextmanager
def opened(path: Path | str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """A file descriptor for the length of a block."""
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def replacing(target: Path, folder: Path) -> Iterator[Path]:
    """A new name in `folder` for a file that takes the place of `target` once it is complete."""
    temporary = folder / f".tensordb-{os.urandom(8).hex()}"
    try:
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def is_local(path: Path) -> bool:
    """Whether the operating system can open it, unlike a URL or a member of an archive."""
    return isinstance(storage.storage_of(path), storage.LocalStorage)


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """The file itself if it is local, or else a temporary copy, for a library that needs one."""
    if is_local(path):
        yield path
        return
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="tensordb-", suffix=path.suffix) as copy:
        shutil.copyfileobj(storage.open_stream(path), copy, 1 << 20)
        copy.flush()
        yield Path(copy.name)


def write_all(descriptor: int, data: Buffer, offset: int) -> None:
    """A write may stop early, as on a disk that fills up; the next one then says why."""
    view = memoryview(data)
    while view.nbytes:
        count = os.pwrite(descriptor, view, offset)
        view, offset = view[count:], offset + count


def usage_below(top: Path) -> tuple[int, int]:
    """How many files a file or a folder amounts to, and their bytes."""
    if top.is_file():
        return 1, top.stat().st_size
    files = size = 0
    for folder, _, names in os.walk(top):
        files += len(names)
        size += sum(os.path.getsize(os.path.join(folder, name)) for name in names)
    return files, size


def is_taken(path: Path | str) -> bool:
    """Whether anything has this name, even a broken link."""
    return os.path.lexists(path) or storage.exists(path)


def entries_below(top: str | Path) -> Iterator[tuple[str, bool]]:
    """Every path that deleting `top` would lose, apart from folders that hold something.

    Each comes with whether it is a regular file or an empty folder, as opposed to a link or a pipe.
    """
    top = os.fspath(top)
    if os.path.islink(top) or not storage.is_dir(top):
        yield top, not os.path.islink(top) and storage.is_file(top)
        return
    is_empty = True
    for entry in storage.entries(top):
        is_empty = False
        if not entry.is_symlink() and entry.is_file():
            yield entry.path, True
        else:
            yield from entries_below(entry.path)
    if is_empty:
        yield top, True


def require_kept(path: Path | str, size: int) -> None:
    """Writing on past the end of a staged file that was cut would fill the gap with zeros."""
    if size and (not os.path.exists(path) or os.path.getsize(path) < size):
        raise no_longer_complete(Path(path), "this file is missing or cut short")


def require_all_kept(folder: Path, files: int, size: int) -> None:
    found_files, found_size = usage_below(folder)
    if found_files < files or found_size < size:
        raise no_longer_complete(folder, "some of its files are missing or cut short")


def unfinished_output(path: Path) -> FormatError:
    if url_in(path) is None:
        other = f"if it was written in slices, run {command('finalize', path)}"
    else:
        other = f"to discard it, run {command('clean', path)}"
    return FormatError(
        "this output is unfinished: its job is still running, or was stopped",
        place=path,
        hint=f"Wait for it, run it again with {option('--resume', True)}, or, {other}",
    )


def no_longer_complete(place: Place, cause: str) -> OutputError:
    return OutputError(
        f"what was written earlier is no longer complete: {cause}",
        place=place,
        hint=f"Run '{command('clean')}' on the output, and start again",
    )
