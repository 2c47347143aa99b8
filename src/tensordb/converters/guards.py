"""What must hold before an output is written or replaced."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tensordb.core.errors import OutputError, OutputExistsError, TensorDBError
from tensordb.core.sink import Sink
from tensordb.core.source import Source
from tensordb.core.text import size_text
from tensordb.formats.discovery import detect_format
from tensordb.formats.probe import Probe, is_clutter

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_replaceable(sink: Sink, overwrite: bool) -> list[Path]:
    """What the output will replace. An empty folder is in nobody's way."""
    existing = sink.existing()
    for path in existing:
        if os.path.ismount(path) or (path.is_dir() and path.samefile(".")):
            raise OutputError(
                "this is a mount point or the current folder, which an output cannot replace",
                place=path,
                cure="Name a new folder inside it",
            )
        if path.is_dir() and not path.is_symlink() and _is_empty(path):
            continue
        if not overwrite:
            raise already_exists(path)
        is_entry = sink.root_of(sink.path) == sink.path and path.is_file()
        if not (sink.owns(path) or (not is_entry and _is_dataset(path))):
            raise OutputExistsError(
                "--overwrite replaces only datasets, and this is, or holds, something else",
                place=path,
                cure="Remove it yourself, or choose another output",
            )
    return existing


def already_exists(path: Path) -> OutputExistsError:
    return OutputExistsError(
        "this output already exists",
        place=path,
        cure="Add --overwrite to replace it, or choose another output",
    )


def check_not_a_source(sink: Sink, source: Source) -> None:
    doomed = [os.path.join(os.path.realpath(path), "") for path in sink.existing()]
    folders: dict[Path, str] = {}
    for file in source.files() if doomed else ():
        if file.parent not in folders:
            folders[file.parent] = os.path.realpath(file.parent)
        real = (
            os.path.realpath(file) if file.is_symlink() else f"{folders[file.parent]}/{file.name}"
        )
        if f"{real}/".startswith(tuple(doomed)):
            raise OutputError(
                f"writing it would replace {file}, a source of this job",
                place=sink.path,
                cure="Choose another output",
            )


def check_outside(file: Path, sink: Sink) -> None:
    """Only an export shares its folder with other files."""
    if sink.root_of(sink.path) != sink.path and file.resolve().is_relative_to(sink.path.resolve()):
        raise OutputError(
            f"this is in the way of the output {sink.path}", place=file, cure="Put it beside that"
        )


def check_room(sink: Sink) -> None:
    size, files = sink.footprint()
    room = _room_at(sink.path)
    free = room.f_bavail * room.f_frsize
    if size > free and room.f_blocks:
        lack = f"at least {size_text(size)} of disk space, and {size_text(free)} is free"
    elif files > room.f_favail and room.f_files:
        lack = f"{files:,} files, and the disk has inodes for {room.f_favail:,}"
    else:
        return
    raise OutputError(f"it needs {lack}", place=sink.path, cure="Make room, or write elsewhere")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reword the operating system's complaints about an output."""
    try:
        yield
    except OSError as error:
        if isinstance(error, TensorDBError):
            raise
        reason = error.strerror or str(error)
        if error.errno in _NO_ROOM:
            raise OutputError(
                f"the disk is full, or a quota or file size limit is reached ({reason})",
                place=path,
                cure="Make room, or write elsewhere",
            ) from error
        raise OutputError(
            f"cannot be written: {reason.lower()}",
            place=path,
            cure="Check that its folder is one that you may write to",
        ) from error


def _is_empty(folder: Path) -> bool:
    with os.scandir(folder) as entries:
        return next(entries, None) is None


def _is_dataset(path: Path) -> bool:
    if not (path.is_file() or path.is_dir()):
        return False
    format = detect_format(Probe(path))
    if format is None or path.is_file():
        return format is not None or (path.is_file() and not path.stat().st_size)
    belongs = getattr(format.module, "belongs", None)
    return belongs is not None and all(map(belongs, _names_below(path)))


def _names_below(top: Path) -> Iterator[str]:
    for _, folders, names in os.walk(top):
        yield from (name for name in names if not _is_disposable(name))
        yield from (name for name in folders if name.startswith("."))


def _is_disposable(name: str) -> bool:
    """What file managers leave, but not a user's own hidden files."""
    return is_clutter(name) and (name == ".DS_Store" or name.startswith("._") or name[0] != ".")


def _room_at(path: Path) -> os.statvfs_result:
    nearest: Sequence[Path] = [path, *path.absolute().parents]
    return os.statvfs(next(folder for folder in nearest if folder.exists()))
