"""Rebuilding the indexes and the lists of shards of a set. Each file is replaced atomically."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tensordb.core.errors import OutputError, OutputExistsError, UsageError, notify
from tensordb.core.wording import option
from tensordb.formats.mindrecord import hashes, header, page_sizes
from tensordb.formats.mindrecord.audit import DisagreementError, index_problems, wanted_addresses
from tensordb.formats.mindrecord.format import convert_command, index_of
from tensordb.formats.mindrecord.header import SetHeader
from tensordb.formats.mindrecord.index import TABLES, open_index, table_names, write_index
from tensordb.formats.mindrecord.shards import Shard, require_utf8_name
from tensordb.formats.mindrecord.source import MindRecordSource
from tensordb.formats.source import Source
from tensordb.io.files import is_local, opened, replacing, write_all


def repair(source: Source) -> list[Path]:
    if not is_local(source.path):
        hint = "Download or unpack it, and repair that copy"
        raise UsageError("only local files can be repaired", place=source.path, hint=hint)
    if not isinstance(source, MindRecordSource):
        raise UsageError(
            "there is no index here that can be rebuilt",
            place=source.path,
            hint=f"Use {option('--repair-index', True)} on an unencrypted MindRecord, "
            "with the native engine",
        )
    for shard in source.shards:
        require_utf8_name(shard.path)
    changed: list[Path] = []
    try:
        for shard, addresses in zip(source.shards, wanted_addresses(source.shards), strict=True):
            changed += _repair_shard(source.header, shard, addresses)
    except (PermissionError, IsADirectoryError) as error:
        raise OutputError(
            f"cannot repair it: {error.strerror}",
            place=source.path,
            hint="Copy the set to a folder that you may write to",
        ) from error
    return changed


def _repair_shard(common: SetHeader, shard: Shard, addresses: list[str]) -> Iterator[Path]:
    problems = list(index_problems(common, shard))
    renamed = header.read_header(shard.path).addresses != addresses
    if not (problems or renamed):
        return
    # A new hash over damaged data would hide the damage, so the old one is checked first.
    trailer = hashes.shard_trailer(shard)
    algorithm = trailer.verify() if trailer else None
    for problem in problems:
        if isinstance(problem, DisagreementError):
            notify(f"{problem.place}: {problem.cause}. The data is taken to be right")
    if problems:
        yield _rebuild_index(common, shard, algorithm)
    if renamed:
        yield _readdress(common, shard, addresses, algorithm)


def _finish(new: Path, algorithm: str | None) -> None:
    if algorithm:
        hashes.append_trailer(new, algorithm)
    with opened(new) as descriptor:
        os.fsync(descriptor)


def _rebuild_index(common: SetHeader, shard: Shard, algorithm: str | None) -> Path:
    index = index_of(shard.path)
    if index.is_dir() or _is_another_database(index):
        raise OutputExistsError(
            "the index belongs here, but this is not one", place=index, hint="Move it away first"
        )
    with replacing(index, index.parent) as new:
        write_index(new, shard.path.name, shard, common.fields, common.index_fields)
        _finish(new, algorithm)
    return index


def _is_another_database(path: Path) -> bool:
    try:
        with closing(open_index(path)) as database:
            return not table_names(database) <= TABLES
    except (sqlite3.Error, UnicodeDecodeError):  # A missing or damaged index.
        return False


def _readdress(
    common: SetHeader, shard: Shard, addresses: list[str], algorithm: str | None
) -> Path:
    """Rewrite the list of shards, in a copy: a half-written header would lose the shard."""
    document, _ = header.read_document(shard.path)
    front = header.to_bytes({**document, "shard_addresses": addresses})
    if len(front) > common.geometry.header_size:
        raise OutputError(
            "its header has no room for the new names of the shards",
            place=shard.path,
            hint=f"Give the files shorter names, or write the set anew with {convert_command()}",
        )
    with replacing(shard.path, shard.path.parent) as new:
        page_sizes.copy_pages(shard.path, shard.groups, new, common.geometry)
        with opened(new, os.O_WRONLY) as descriptor:
            write_all(descriptor, front, 0)
        _finish(new, algorithm)
    return shard.path
