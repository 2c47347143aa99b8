"""Standard input as a source. It is copied to a file, because sources are read more than once."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import BinaryIO

from tensordb.core import urls
from tensordb.core.errors import OutputError, UsageError
from tensordb.io.probe import Probe, has_tar_magic

_NAME = "standard input"


def is_standard_input(source: str) -> bool:
    return source == "-" and not os.path.lexists(source)


def saved_copy() -> str:
    """The path of the copy, which lasts until the program ends."""
    if sys.stdin is None or sys.stdin.isatty():
        hint = "Pipe the data in, as in: cat rows.jsonl | tensordb inspect -"
        raise UsageError("nothing is piped in", place=_NAME, hint=hint)
    return _copy_of(sys.stdin.buffer)


@cache
def _copy_of(stream: BinaryIO) -> str:
    import tempfile

    try:
        # In a folder of its own, where nothing could pass for its index or for another shard.
        folder = tempfile.mkdtemp(prefix="tensordb-")
        atexit.register(_remove, folder, os.getpid())
        path = os.path.join(folder, "input")
        with open(path, "wb") as file:
            shutil.copyfileobj(stream, file, 1 << 20)
    except OSError as error:
        raise OutputError(
            f"cannot write a temporary copy of it: {error.strerror or error}",
            place=_NAME,
            hint=f"Make room in {tempfile.tempdir}, or set TMPDIR to another folder",
        ) from error
    # An archive is known by the ending of its name.
    probe = Probe(Path(path))
    if probe.head.startswith(b"PK\x03\x04") or has_tar_magic(probe.unzipped_head):
        ending = ".zip" if probe.head.startswith(b"PK") else ".tgz" if probe.is_gzip else ".tar"
        path = os.fspath(probe.path.rename(path + ending))
    urls.aliases[path] = _NAME
    return path


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked process inherits this call.
        shutil.rmtree(folder, ignore_errors=True)
