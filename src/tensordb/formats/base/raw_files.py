"""Finding and reading raw tensor files: a model's `.bin` inputs and results, with no header."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from tensordb.codecs.raw import likely_cause
from tensordb.core.bad_rows import map_rows, rename_rows
from tensordb.core.errors import RecordError
from tensordb.core.schema import Column
from tensordb.core.text import natural_order
from tensordb.io import storage
from tensordb.io.probe import Probe, is_clutter

DEFAULT_NAMES = "{index:07d}.bin"


def is_bin_name(name: str) -> bool:
    return name.lower().endswith(".bin")


def mostly_end_in(suffix: str, entries: Iterable[storage.Entry]) -> bool:
    """Whether at least half of the entries, not counting clutter, have this suffix."""
    found = [entry.name.lower().endswith(suffix) for entry in entries if not is_clutter(entry.name)]
    return 2 * sum(found) >= max(len(found), 1)


def bin_folders_in(probe: Probe) -> list[Path]:
    """The folder itself if it is mostly `.bin` files, or else those of its subfolders that are."""
    if mostly_end_in(".bin", probe.entries):
        return [probe.path]
    folders = (Path(entry.path) for entry in probe.entries if entry.is_dir())
    found = (path for path in folders if mostly_end_in(".bin", islice(storage.entries(path), 8)))
    return sorted(found, key=natural_order)


def read_files(
    folder: Path, names: Iterable[str], sizes: Iterable[int | None], column: Column
) -> list[bytes]:
    """Read files that hold values of `column`. Each must have its size, unless that is None.

    An error names the bad files among `names`.
    """
    files = list(zip(names, sizes, strict=False))
    with storage.file_reader(folder) as read:

        def content_of(file: tuple[str, int | None]) -> bytes:
            name, size = file
            try:
                content = read(name, size)
                if content is None:
                    raise _wrong_size(folder / name, size or 0, column)
            except OSError as error:
                raise unreadable(folder / name, error) from error
            return content

        is_known = all(size is not None for _, size in files)
        try:
            return map_rows(content_of, files, None if is_known else len)
        except RecordError as error:
            rename_rows(error, files, names)
            raise


def unreadable(path: Path, error: OSError) -> RecordError:
    missing = isinstance(error, FileNotFoundError)
    return RecordError(
        "the file is missing" if missing else f"the file cannot be read: {error.strerror}",
        place=path,
        hint="Restore it, or write the folder again",
    )


def _wrong_size(path: Path, wanted: int, column: Column) -> RecordError:
    found = storage.size(path)
    guess = likely_cause(found, wanted, column) if column.numeric else ""
    return RecordError(
        f"it has {found:,} bytes where {column} calls for {wanted:,}{guess}",
        place=path,
        hint="Check the dtype and shape, or write the file again",
    )
