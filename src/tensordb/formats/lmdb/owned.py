"""Which files in a folder are one database's, and whether something is writing to them."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensordb.codecs.tensorprotos import checksum
from tensordb.core.errors import TensorDBError
from tensordb.formats import manifest
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.format import DATA_FILE, LOCK_FILE, has_magic
from tensordb.formats.lmdb.names import FEATURES, lock_file_of, shard_name, side_file_of
from tensordb.io import storage
from tensordb.io.files import opened
from tensordb.io.probe import Probe

_BASICSR_FILES = ("meta_info.txt", "meta_info.pkl")


def stored_manifest(database: Path) -> manifest.Manifest:
    """The manifest of a database or set of shards that tensordb wrote; empty for any other."""
    described = manifest.peek_manifest(side_file_of(database))
    with suppress(TensorDBError, OSError):
        if not described and (data := checksum.manifest_of(Database(database).first()[1])):
            described = manifest.load_manifest(data, database, FEATURES, True)
    return described if described.get("format") == "lmdb" else {}


def database_files(folder: Path) -> Iterator[Path]:
    described = stored_manifest(folder)
    if described:
        yield side_file_of(folder)
    if isinstance(shards := described.get("shards"), list):
        for shard in (folder / shard_name(number) for number in range(len(shards))):
            yield from (shard, shard / DATA_FILE, shard / LOCK_FILE, shard / manifest.FILE_NAME)
    elif _is_database(folder / DATA_FILE):
        yield from (folder / DATA_FILE, folder / LOCK_FILE)
        if not described:
            yield from (folder / name for name in _BASICSR_FILES)


def databases_in_use(path: Path) -> Iterator[Path]:
    """The data files at `path` that a program may be writing to."""
    files = [path / DATA_FILE, *path.glob(f"shard-*/{DATA_FILE}")] if path.is_dir() else [path]
    return (file for file in files if file.is_file() and _is_database(file) and _has_writer(file))


def _is_database(file: Path) -> bool:
    return storage.is_file(file) and has_magic(Probe(file).head)


def _has_writer(file: Path) -> bool:
    """Ask Linux for a read lease, which it refuses while any program has the file open to write."""
    if sys.platform == "linux":
        with suppress(OSError), opened(file) as descriptor:
            # A writer that arrives during the lease would otherwise kill us with SIGIO.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                # NFS gives the same answer whenever it cannot grant a lease.
                if _grants_leases(file.parent):
                    return True
            else:
                return False
    return _is_locked(file)


def _grants_leases(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as scratch:
        try:
            fcntl.fcntl(scratch, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError:
            return False
    return True


def _is_locked(file: Path) -> bool:
    """Test LMDB's own lock, for systems without leases. Readers hold it as well as writers."""
    with suppress(OSError), opened(lock_file_of(file), os.O_RDWR) as descriptor:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except (BlockingIOError, PermissionError):
            return True
    return False
