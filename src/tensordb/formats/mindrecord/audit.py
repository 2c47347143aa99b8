"""Checking each shard's hash, index and list of shards against the data."""

from __future__ import annotations

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import FormatError, RecordError, TensorDBError, UncheckableError
from tensordb.core.text import pluralize
from tensordb.formats.mindrecord import index
from tensordb.formats.mindrecord.format import index_of, repair_command
from tensordb.formats.mindrecord.hashes import hash_problems, index_trailer
from tensordb.formats.mindrecord.header import SetHeader, read_header
from tensordb.formats.mindrecord.index import Entries
from tensordb.formats.mindrecord.shards import Shard, member_paths
from tensordb.io import storage


class DisagreementError(FormatError):
    """An index and its data that both look valid, but differ."""


def audit(common: SetHeader, shards: Sequence[Shard]) -> Iterator[TensorDBError]:
    for shard, addresses in zip(shards, wanted_addresses(shards), strict=True):
        stored = read_header(shard.path).addresses
        if stored != addresses:
            old, new = next((a, b) for a, b in zip(stored, addresses, strict=True) if a != b)
            yield FormatError(
                f"its header lists the file {new!r} as {old!r}, so MindSpore will not find it",
                place=shard.path,
                hint=f"Correct it with: {repair_command()}",
            )
        yield from hash_problems(shard)
        yield from index_problems(common, shard)


def wanted_addresses(shards: Sequence[Shard]) -> list[list[str]]:
    """For each shard, the names by which its header should know the set."""
    if len(shards) > 1:
        return [[shard.path.name for shard in shards]] * len(shards)
    path = shards[0].path
    return [[member.name for member in member_paths(path, read_header(path))]]


def index_problems(common: SetHeader, shard: Shard) -> Iterator[TensorDBError]:
    path = index_of(shard.path)
    if not storage.is_file(path):
        yield _bad_index("the index is missing, and MindSpore needs it").at(path)
        return
    try:
        if (trailer := index_trailer(path)) and trailer.checkable:
            trailer.verify()
    except FormatError as error:
        yield _bad_index(error.cause).at(path)
    try:
        with closing(index.open_index(path)) as database:
            for problem in _compare(database, common, shard):
                yield problem.at(path)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        yield _bad_index(f"the index cannot be read: {error}").at(path)
    except RecordError as error:
        yield UncheckableError(
            f"the index cannot be checked against damaged data ({error.place})",
            place=path,
            hint="Restore the data file from a copy",
        )


def _compare(
    database: sqlite3.Connection, common: SetHeader, shard: Shard
) -> Iterator[FormatError]:
    if not index.table_names(database) >= index.TABLES:
        yield _bad_index("the index lacks its tables")
        return
    [name] = database.execute("SELECT NAME FROM SHARD_NAME").fetchone() or [None]
    if name != shard.path.name:
        yield _bad_index(f"the index was made for a file called {name!r:.80}")
    [count] = database.execute("SELECT count(*) FROM INDEXES").fetchone()
    if count != shard.rows:
        cause = f"the index is stale: it has {pluralize(count, 'row')}, and the data {shard.rows:,}"
        yield _bad_index(cause)
        return
    first, wrong = "", 0
    for expected, stored in _expected_and_stored(database, common, shard):
        if len(stored[0]) < len(_rows(expected)):
            raise sqlite3.DatabaseError("its rows end early")
        differs = np.zeros(len(stored[0]), bool)
        for (column, wanted), found in zip(expected.items(), stored, strict=True):
            if (mismatch := _mismatch(wanted, found)).any() and not first:
                at = int(mismatch.argmax())
                right = wanted if isinstance(wanted, int) else wanted.item(at)
                row = _rows(expected)[at]
                first = f"row {row} has {column} {found[at]!r:.40}, not {right!r:.40}"
            differs |= mismatch
        wrong += int(differs.sum())
    if wrong:
        yield DisagreementError(
            f"the index disagrees with the data in {pluralize(wrong, 'row')}: {first}",
            hint="Either may be the damaged one, so compare with a copy. If the data is right, "
            f"rebuild the index with: {repair_command()}",
        )


def _bad_index(cause: str) -> FormatError:
    return FormatError(cause, hint=f"Rebuild it with: {repair_command()}")


def _expected_and_stored(
    database: sqlite3.Connection, common: SetHeader, shard: Shard
) -> Iterator[tuple[Entries, Array]]:
    """What the index should hold and what it does hold, the latter as objects [column, row]."""
    cursor = None
    for group in shard.groups:
        for expected in index.entries_of(shard.path, group, common.fields, common.index_fields):
            if cursor is None:
                columns = ", ".join(map(index.quoted, expected))
                cursor = database.execute(f"SELECT {columns} FROM INDEXES ORDER BY ROW_ID")
            stored = np.array(cursor.fetchmany(len(_rows(expected))), object)
            yield expected, stored.reshape(-1, len(expected)).T


def _rows(entries: Entries) -> Array:
    return np.asarray(entries["ROW_ID"])


def _mismatch(wanted: Array | int, found: Array) -> Array:
    differs: Array = found != wanted
    if not isinstance(wanted, int) and wanted.dtype.kind != "i":
        for at in np.flatnonzero(differs):
            differs[at] = not _as_indexed(wanted[at], found[at])
    return differs


def _as_indexed(value: Any, found: Any) -> bool:
    """Allow for what FileWriter does to floats and strings on their way into the index."""
    if isinstance(value, str):
        return found in (value.partition("\0")[0], json.dumps(value, ensure_ascii=False))
    if not isinstance(found, int | float):
        return found is None and bool(np.isnan(value))
    precision = np.finfo(value.dtype)
    tolerance = max(float(precision.eps), 1e-14)
    return math.isclose(found, value, rel_tol=tolerance, abs_tol=float(precision.tiny))
