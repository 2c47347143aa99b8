"""The SQLite index beside a shard, which MindSpore needs. It is derived from the data alone."""

from __future__ import annotations

import sqlite3
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from tensordb.codecs.mindrecord import scalars
from tensordb.core.arrays import Array, runs_of
from tensordb.core.errors import OutputError, located
from tensordb.core.location import Location
from tensordb.core.schema import Column
from tensordb.formats.mindrecord.header import Fields
from tensordb.formats.mindrecord.pages import Group
from tensordb.formats.mindrecord.records import Records
from tensordb.formats.mindrecord.shards import Shard
from tensordb.io import storage
from tensordb.io.files import local_copy

TABLES = frozenset({"SHARD_NAME", "INDEXES"})
PLACE_COLUMNS = (
    "ROW_ID",
    "PAGE_ID_RAW",
    "PAGE_OFFSET_RAW",
    "PAGE_OFFSET_RAW_END",
    "ROW_GROUP_ID",
    "PAGE_ID_BLOB",
    "PAGE_OFFSET_BLOB",
    "PAGE_OFFSET_BLOB_END",
)
Entries = dict[str, Array | int]
"""Consecutive rows of the index, by column. A number stands for the same value in all of them."""

_ROWS_AT_ONCE = 1 << 14
_MOST_VARIABLES = 999  # In a statement, before SQLite 3.32.
_MOST_FIELDS = 16


def choose_fields(fields: Fields) -> tuple[str, ...]:
    """The fields to index in a new set: integer scalars, above all `label`, for PKSampler.

    MindSpore serves indexed fields from the index when it can, which would change floats and
    strings. SQLite ignores case, and has no use for names that begin with a digit.
    """
    integers = [field.name for field in fields.scalars if field.is_integer]
    chosen: dict[str, str] = {}
    for name in sorted(integers, key=lambda name: name != "label"):
        if not name[0].isdigit() and name.upper() != "INC":
            chosen.setdefault(name.upper(), name)
    return tuple(sorted(list(chosen.values())[:_MOST_FIELDS]))


def value_column(field: str) -> str:
    return f"{field}_0"


def quoted(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def open_index(path: Path) -> sqlite3.Connection:
    """Open it as immutable, which takes no lock and leaves no journal."""
    with local_copy(path) as local:  # SQLite keeps the file open, so a copy may go at once.
        database = sqlite3.connect(f"{local.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
    database.text_factory = lambda text: text.decode(errors="replace")
    return database


def table_names(database: sqlite3.Connection) -> set[str]:
    """The names of its tables in upper case, without SQLite's own."""
    rows = database.execute("SELECT upper(name) FROM sqlite_master WHERE type = 'table'")
    return {name for [name] in rows if not name.startswith("SQLITE_")}


def entries_of(
    path: Path, group: Group, fields: Fields, indexed: Sequence[str]
) -> Iterator[Entries]:
    """Compute the index entries for a group's rows."""
    raws, blobs = Records(group.raw, group.rows), Records(group.blob, group.rows)
    for rows in runs_of(group.rows, _ROWS_AT_ONCE):
        numbers, values = rows + group.first_row, {}
        place = Location.of(path, text=f"{path}, rows {numbers[0]} to {numbers[-1]}")
        with storage.open_file(path) as file, located(place):
            if indexed:
                values = scalars.decode(raws.read(file, rows), fields.scalars, indexed)
            raw, blob = raws.locate(file, rows), blobs.locate(file, rows)
        places = (numbers, group.raw.page, *raw, group.id, group.blob.page, *blob)
        entries: Entries = dict(zip(PLACE_COLUMNS, places, strict=True))
        for number, name in enumerate(indexed):
            entries |= {f"INC_{number}": 0, value_column(name): values[name]}
        yield entries


def write_index(
    target: Path, name: str, shard: Shard, fields: Fields, indexed: Sequence[str]
) -> None:
    """Build at `target` the index for a data file that is, or will be, called `name`."""
    schema = fields.schema
    # Made here so that it gets the user's umask, which SQLite would narrow.
    target.write_bytes(b"")
    try:
        with closing(sqlite3.connect(target.absolute(), isolation_level=None)) as database:
            database.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
                "CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL);"
                f"{_create_table([schema[field] for field in indexed])};"
            )
            database.execute("INSERT INTO SHARD_NAME VALUES (?)", (name,))
            for group in shard.groups:
                for entries in entries_of(shard.path, group, fields, indexed):
                    _insert(database, entries)
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise OutputError(
            f"cannot write the index: {error}",
            place=Path(name),
            hint="Check that the disk has room, and that its file system can lock files",
        ) from error


def _create_table(indexed: Sequence[Column]) -> str:
    columns = [f"{name} INT NOT NULL" for name in PLACE_COLUMNS]
    for number, field in enumerate(indexed):
        sql_type = "INTEGER" if field.is_integer else "REAL" if field.is_float else "TEXT"
        columns += f"INC_{number} INT", f"{quoted(value_column(field.name))} {sql_type}"
    key = ["ROW_ID", *(f"INC_{number}" for number in range(len(indexed)))]
    # Without a rowid there is one tree to fill instead of two.
    return (
        f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({', '.join(key)})) WITHOUT ROWID"
    )


def _insert(database: sqlite3.Connection, entries: Entries) -> None:
    """Insert many rows a statement, with constants as literals: binding is most of the cost."""
    row = ",".join(str(column) if isinstance(column, int) else "?" for column in entries.values())
    arrays = [column for column in entries.values() if not isinstance(column, int)]
    alike = all(array.dtype.kind == "i" for array in arrays)
    table = np.stack(arrays if alike else [array.astype(object) for array in arrays], axis=1)
    step = max(_MOST_VARIABLES // len(arrays), 1)
    for first in range(0, len(table), step):
        block = table[first : first + step]
        statement = f"INSERT INTO INDEXES VALUES {','.join([f'({row})'] * len(block))}"
        database.execute(statement, block.ravel().tolist())


def check_size(index: Path) -> None:
    """Raise if an index is shorter than its SQLite header says: pages times the page size."""
    with storage.open_file(index) as file:
        page_size, pages = struct.unpack_from(">H10xI", file.read_array(16, 16).data)
        if file.size() < page_size * pages:
            raise storage.truncated(index, file.size(), page_size * pages)
