"""Writing through py-lmdb."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb

_FIRST_MAP_SIZE = 64 << 20


def open_environment(path: Path, *, lock: bool = False, sync: bool = False) -> lmdb.Environment:
    """Open a database's folder or single file for writing."""
    # py-lmdb 3 can also write LMDB 1.0's format, which no earlier release opens.
    can_choose = int(lmdb.__version__.split(".")[0]) >= 3
    old_format: dict[str, Any] = {"lib_version": 0} if can_choose else {}
    with _as_os_errors():
        return lmdb.open(
            os.fsencode(path),
            subdir=path.is_dir(),
            map_size=_FIRST_MAP_SIZE,
            mode=0o666,
            lock=lock,
            sync=sync,
            **old_format,
        )


def transact(environment: lmdb.Environment, work: Callable[[lmdb.Transaction], object]) -> None:
    """Do `work` in one transaction. It starts again whenever the map has to grow."""
    with _as_os_errors():
        while True:
            try:
                with environment.begin(write=True) as transaction:
                    work(transaction)
                return
            except lmdb.MapFullError:
                environment.set_mapsize(environment.info()["map_size"] * 2)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except lmdb.Error as error:
        # LMDB reports a write that stopped short as an I/O error.
        full = any(word in str(error) for word in ("Input/output", "space", "too large"))
        raise OSError(errno.ENOSPC if full else errno.EIO, str(error)) from error
