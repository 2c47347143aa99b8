"""LMDB databases: a folder with a `data.mdb`, one file, or a folder of shards."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.errors import FormatError, UsageError
from tensordb.core.options import Options, Switch, Text
from tensordb.core.wording import option
from tensordb.formats import manifest
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format
from tensordb.io import storage
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source


DATA_FILE, LOCK_FILE = "data.mdb", "lock.mdb"
MAGIC = b"\xde\xc0\xef\xbe"
MAGIC_ON_32_BITS = 12
HEADER_SIZES = {1: 16, 3: 24}
"""The size of a page's header, by format version. The magic follows the first page's."""

_SHARD_NAME = re.compile(r"shard-\d{5}")


class LmdbReading(Options):
    database = Text("Read this named database, instead of the main one.", metavar="NAME")


class LmdbOptions(Sharding):
    key_format = Text("The LMDB keys. [default: {index}]", metavar="PATTERN")
    compact = Switch("Store integer arrays as raw bytes; the classic loader cannot read those.")


class Lmdb(Format):
    name, title = "lmdb", "LMDB"
    suffixes = (".lmdb", "_lmdb", "-lmdb", ".mdb")
    has_dialects = has_manifest = True
    companion_endings = (LOCK_FILE, "-lock")
    read_options, write_options = LmdbReading, LmdbOptions

    def detect(self, probe: Probe) -> bool:
        if probe.is_dir:
            return storage.is_file(probe.path / DATA_FILE) or is_shard_set(probe.path)
        return has_magic(probe.head)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.lmdb.dialects.registry import open_database
        from tensordb.formats.lmdb.shards import ShardSet

        return ShardSet(path, options) if is_shard_set(path) else open_database(path, options)

    def main_file(self, companion: Path) -> Path | None:
        name = companion.name
        data = companion.with_name(DATA_FILE if name == LOCK_FILE else name[:-5] or name)
        if (name == LOCK_FILE or name.endswith(".mdb-lock")) and not storage.exists(data):
            raise FormatError(
                f"{data.name} is missing: {name} is only the lock file of an LMDB",
                place=companion.parent,
                hint=f"Copy or download {data.name} too",
            )
        is_lock = name == LOCK_FILE or name.endswith("-lock")
        return data if is_lock and storage.is_file(data) else None

    def check_folder(self, folder: Probe) -> None:
        for entry in folder.entries:
            if is_shard_name(entry.name) and storage.exists(Path(entry.path, DATA_FILE)):
                raise manifest.missing(folder.path, entry.name, "a set of LMDB shards")

    def sink(self, path: Path, spec: OutputSpec, options: LmdbOptions) -> Sink:
        from tensordb.formats.lmdb.sink import LmdbSink

        return LmdbSink(path, spec, options)

    def needs_row_count(self, options: LmdbOptions) -> bool:
        return options.shards is not None

    def check_distributable(self, path: Path, options: LmdbOptions) -> None:
        if options.shards is None:
            raise UsageError(
                "an LMDB has one writer, so it cannot be spread over machines",
                place=path,
                hint=f"Add {option('--shards')} for a folder of databases that opens as one",
            )

    def owned_files(self, path: Path) -> Iterable[Path]:
        from tensordb.formats.lmdb.owned import database_files

        return database_files(path) if storage.is_dir(path) else [path]

    def files_in_use(self, path: Path) -> Iterable[Path]:
        from tensordb.formats.lmdb.owned import databases_in_use

        return databases_in_use(path)

    def keeps_history(self, dialect: str | None) -> bool:
        from tensordb.formats.lmdb.dialects.registry import find_dialect

        packer = find_dialect(dialect or "tensorprotos").packer
        return packer is not None and packer.has_checksums

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.lmdb.own_output import own_database

        return (
            own_database(path, options)
            if storage.exists(path) and self.detect(Probe(path))
            else None
        )

    def shards(self, path: Path) -> list[Path]:
        names = storage.names(path) if storage.is_dir(path) else []
        folders = (path / name for name in sorted(names) if name.startswith("shard-"))
        return [folder for folder in folders if storage.exists(folder / DATA_FILE)]


def has_magic(head: bytes) -> bool:
    return any(head.startswith(MAGIC, at) for at in (*HEADER_SIZES.values(), MAGIC_ON_32_BITS))


def is_shard_name(name: str) -> bool:
    return _SHARD_NAME.fullmatch(name) is not None


def is_shard_set(path: Path) -> bool:
    described = manifest.peek_manifest(path / manifest.FILE_NAME)
    return described.get("format") == "lmdb" and not storage.exists(path / DATA_FILE)
