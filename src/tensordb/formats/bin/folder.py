"""Reading and checking the files of one input folder, ours or another tool's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from tensordb.core.errors import FormatError, RecordError, TensorDBError
from tensordb.core.schema import Column
from tensordb.formats.bin.expect import likely_cause

# Up to this size a file is read without first asking for its length.
_SMALL_FILE = 1 << 24


def read_file(folder: int, path: Path, name: str, size: int | None, column: Column) -> bytes:
    """The file `name` of the folder that is open as `folder`, which must have `size` bytes."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder)
        try:
            if size is not None and size <= _SMALL_FILE:
                content = os.read(descriptor, size + 1)
                if len(content) == size:
                    return content
            found = os.fstat(descriptor).st_size
            if size in (None, found):
                os.lseek(descriptor, 0, os.SEEK_SET)
                with open(descriptor, "rb", closefd=False) as file:
                    return file.read()
        finally:
            os.close(descriptor)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        raise RecordError(
            "the file is missing" if missing else f"the file cannot be read: {error.strerror}",
            place=path / name,
            hint="Restore it, or write the folder again",
        ) from error
    assert size is not None
    guess = likely_cause(found, size, column) if column.numeric else ""
    raise RecordError(
        f"it has {found:,} bytes where {column} calls for {size:,}{guess}",
        place=path / name,
        hint="Check the dtype and shape, or write the file again",
    )


def audit_entry(entry: os.DirEntry[str], expected: bool) -> Iterator[TensorDBError]:
    if not expected:
        yield FormatError(
            "a stray in an input folder, which a runner would take for an input",
            place=Path(entry.path),
            hint="Move it out",
        )
    elif entry.is_symlink():
        yield FormatError(
            "a symlink, which the zoo's main passes over",
            place=Path(entry.path),
            hint="Replace it with the file itself",
        )
