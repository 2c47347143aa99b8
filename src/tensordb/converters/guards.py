"""What must hold before an output is written."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tensordb.core.errors import OutputError, OutputExistsError, TensorDBError, notify
from tensordb.core.text import size_text
from tensordb.core.urls import url_in
from tensordb.core.wording import option
from tensordb.formats.sink import Sink
from tensordb.formats.source import Source, stored_sources

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_HINTS: dict[int | None, str] = {
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS),
        "Check that its folder is one that you may write to",
    ),
    errno.EMFILE: "Raise the limit on open files with ulimit -n",
    errno.ENAMETOOLONG: "Choose a shorter name",
}


def already_exists(path: Path) -> OutputExistsError:
    return OutputExistsError(
        "this output already exists",
        place=path,
        hint=overwrite_hint(),
    )


def overwrite_hint() -> str:
    return f"Add {option('--overwrite', True)} to replace it, or choose another output"


def check_not_a_source(sink: Sink, files: Iterable[Path]) -> None:
    doomed = [os.path.join(os.path.realpath(path), "") for path in sink.existing()]
    folders: dict[Path, str] = {}
    for file in files if doomed else ():
        if file.parent not in folders:
            folders[file.parent] = os.path.realpath(file.parent)
        real = (
            os.path.realpath(file) if file.is_symlink() else f"{folders[file.parent]}/{file.name}"
        )
        if f"{real}/".startswith(tuple(doomed)):
            raise OutputError(
                f"writing it would replace {file}, a source of this job",
                place=sink.path,
                hint="Choose another output",
            )


def mention_output_inside_source(path: Path, source: Source) -> None:
    """A folder that is read by listing it takes in whatever is written into it."""
    for folder in dict.fromkeys(s.path for s in stored_sources(source) if s.lists_folder):
        if folder.resolve() in path.resolve().parents:
            notify(
                f"{path} is inside the source {folder}, which will not read the same afterwards: "
                "a new folder in it becomes a class or a column. Consider writing beside it"
            )


def check_outside(file: Path, sink: Sink) -> None:
    """Only an export shares its folder with other files."""
    if sink.root_of(sink.path) != sink.path and file.resolve().is_relative_to(sink.path.resolve()):
        raise OutputError(
            f"this is in the way of the output {sink.path}", place=file, hint="Put it beside that"
        )


def check_room(sink: Sink, staging: Path) -> None:
    size, files = sink.footprint()
    room = _room_at(staging)
    free = room.f_bavail * room.f_frsize
    if size > free and room.f_blocks:
        lack = f"at least {size_text(size)} of disk space, and {size_text(free)} is free"
    elif files > room.f_favail and room.f_files:
        lack = f"{files:,} files, and the disk has inodes for {room.f_favail:,}"
    else:
        return
    raise OutputError(f"it needs {lack}", place=sink.path, hint=_room_hint(sink.path))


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
                hint=_room_hint(path),
            ) from error
        hint = _HINTS.get(error.errno, "Check the path and the disk")
        raise OutputError(f"cannot be written: {reason.lower()}", place=path, hint=hint) from error


def _room_hint(output: Path) -> str:
    if url_in(output) is None:
        return "Make room, or write elsewhere"
    return "It is built on the local disk first. Make room, or set TENSORDB_STAGING_DIR"


def _room_at(path: Path) -> os.statvfs_result:
    nearest: Sequence[Path] = [path, *path.absolute().parents]
    return os.statvfs(next(folder for folder in nearest if folder.exists()))
