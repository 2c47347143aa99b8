"""What an output may replace: only files that can be shown to be the old output."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from tensordb.converters.guards import already_exists
from tensordb.core.errors import OutputError, OutputExistsError
from tensordb.core.text import listed
from tensordb.formats.registry import file_formats, format_named
from tensordb.formats.sink import Sink
from tensordb.io import storage
from tensordb.io.files import entries_below
from tensordb.io.probe import Probe
from tensordb.sources.discovery import detect_format

NewFiles = Callable[[], Iterable[str | Path]]
"""Lists the files that a job writes, under their final paths."""

_MOST_NAMED = 3


def check_replaceable(sink: Sink, format: str, overwrite: bool, new_files: NewFiles) -> list[Path]:
    """What the output will replace. An empty folder may always be replaced."""
    existing = sink.existing()
    for path in existing:
        if os.path.ismount(path) or (path.is_dir() and path.samefile(".")):
            raise OutputError(
                "this is a mount point or the current folder, which an output cannot replace",
                place=path,
                hint="Name a new folder inside it",
            )
    occupied = [path for path in existing if not _is_empty_folder(path)]
    if not occupied:
        return existing
    if unexpected := _unexpected_files(sink, format, occupied, new_files):
        raise _not_ours(sink.path, unexpected)
    if protected := [path for path in occupied if path.is_dir() and not os.access(path, os.W_OK)]:
        raise OutputError(
            "this already exists, and is write-protected",
            place=protected[0],
            hint="Choose another output, or make it writable",
        )
    check_not_in_use(sink.path)
    if not overwrite:
        raise already_exists(occupied[0])
    return existing


def check_not_in_use(path: Path) -> None:
    if in_use := [file for each in file_formats() for file in each.files_in_use(path)]:
        raise OutputError(
            "a program has this database open, and what it writes would be lost",
            place=in_use[0],
            hint="Let it close the database first, or choose another output",
        )


def _unexpected_files(
    sink: Sink, format: str, doomed: Sequence[Path], new_files: NewFiles
) -> list[str]:
    """The first few things in `doomed` that are not part of the old output."""
    owned = set(map(str, sink.owned_files()))
    if sink.root_of(sink.path) != sink.path:
        owned.update(map(str, _dataset_files(sink.path, format)))

    def unexpected() -> Iterator[str]:
        for top in doomed:
            yield from (path for path, plain in entries_below(top) if not (plain and path in owned))

    found = list(islice(unexpected(), _MOST_NAMED + 1))
    if found and sink.replaces_namesakes:
        owned.update(set(unexpected()).intersection(map(str, new_files())))
        found = list(islice(unexpected(), _MOST_NAMED + 1))
    return sorted(found)


def _dataset_files(path: Path, new_format: str) -> Iterable[str | Path]:
    """The files of the one dataset at `path`, in any format, if there is one."""
    if storage.is_dir(path):
        return (file for format in file_formats() for file in format.owned_files(path))
    if not storage.is_file(path):
        return ()
    probe = Probe(path)
    if not probe.size:
        return [path]  # As mktemp leaves it, or a text format with no rows.
    format = detect_format(probe)
    if format is None:
        return ()
    may_be_a_note = format.is_text and format.name != new_format and format != format_named(path)
    return () if may_be_a_note else format.owned_files(path)


def _not_ours(output: Path, unexpected: Sequence[str]) -> OutputExistsError:
    if unexpected == [os.fspath(output)]:
        cause = "this already exists, and is not a complete dataset that an output may replace"
    else:
        names = listed(unexpected[:_MOST_NAMED]) + (" and more" if unexpected[_MOST_NAMED:] else "")
        cause = f"this already exists, and replacing it would delete {names}, "
        cause += "which tensordb cannot show to be part of an old output"
    return OutputExistsError(
        cause, place=output, hint="Choose another output, or move that away yourself"
    )


def _is_empty_folder(path: Path) -> bool:
    if path.is_symlink() or not storage.is_dir(path):
        return False
    return next(storage.entries(path), None) is None
