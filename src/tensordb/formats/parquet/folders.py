"""Folders of Parquet files that are one table, with Hive's ``year=2020`` subfolders or without."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from tensordb.core import limits
from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.core.text import listed, natural_order
from tensordb.io import storage
from tensordb.io.globs import require_target
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.core.schema import Column

Partition = Sequence[tuple["Column", Any]]
"""The columns that the folders above a file name, each with its value."""

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TABLE_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")
# Their logs tell which files are current, so reading all would bring back deleted rows.
_TABLE_LOGS = ("_delta_log", ".hoodie")
_SERIAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|\d+")


def parts_of(folder: Probe, is_parquet: Callable[[Probe], bool]) -> list[Path]:
    """The files of the table in order, or none if the folder is not one table."""
    entries = _data_entries(folder)
    is_partitioned = all(map(_is_partition, entries))
    if not entries or not (is_partitioned or _are_parts(folder, entries)):
        return []
    files = _files_in(entries)
    first = next(files, None)
    if first is None or not is_parquet(Probe(first)):
        return []
    if any(storage.exists(folder.path / name) for name in _TABLE_LOGS):
        return []
    if storage.exists(folder.path / "_temporary") and not storage.exists(folder.path / "_SUCCESS"):
        raise FormatError(
            "the job that writes this table has not finished: _temporary is still there",
            place=folder.path,
            hint="Wait for it, or name the files with a glob",
        )
    return [first, *files]


def partitions_of(top: Path, parts: Sequence[Path]) -> list[Partition]:
    rows = [_named_values(part.parent.relative_to(top)) for part in parts]
    for part, row in zip(parts, rows, strict=True):
        if row.keys() != rows[0].keys():
            raise UnsupportedError(
                f"it is partitioned by {listed(row)}, and {parts[0]} by {listed(rows[0])}",
                place=part,
                hint="Move one of them out of the folder",
            )
    columns = [_typed(name, [row[name] for row in rows]) for name in rows[0]]
    return [[(column, values[at]) for column, values in columns] for at in range(len(parts))]


def _data_entries(folder: Probe) -> list[storage.Entry]:
    """Writers begin the names of their own notes with an underscore."""
    entries = (
        entry
        for entry in folder.entries
        if _is_partition(entry) or not entry.name.upper().startswith(("_", "README", "LICENSE"))
    )
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def _is_partition(entry: storage.Entry) -> bool:
    return entry.name.find("=") > 0 and entry.is_dir()


def _are_parts(folder: Probe, entries: Sequence[storage.Entry]) -> bool:
    """``train.parquet`` and ``test.parquet`` are two tables, and one file opens as it is."""
    if any(entry.is_dir() for entry in entries):
        return False
    if any(storage.exists(folder.path / marker) for marker in _TABLE_MARKERS):
        return True
    return len(entries) > 1 and len({_SERIAL.sub("0", entry.name) for entry in entries}) == 1


def _files_in(entries: Sequence[storage.Entry], depth: int = 0) -> Iterator[Path]:
    for entry in entries:
        path = Path(entry.path)
        if entry.is_dir():
            limits.NESTING.check(depth, path)
            yield from _files_in(_data_entries(Probe(path)), depth + 1)
        else:
            require_target(entry.path)
            yield path


def _named_values(folders: Path) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in folders.parts)
    return {
        unquote(name): None if value == _NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _typed(name: str, texts: list[str | None]) -> tuple[Column, list[Any]]:
    """As in pyarrow: a category of int32 if every value is one, or else of text."""
    import pyarrow as pa

    from tensordb.core.interop.logical_types import LogicalType
    from tensordb.core.schema import Column

    values: list[Any] = texts
    dtype = "string"
    if any(text is not None for text in texts):
        with suppress(pa.ArrowInvalid, UnicodeEncodeError):
            values, dtype = pa.array(texts).cast(pa.int32()).to_pylist(), "int32"
    categories = tuple(value for value in dict.fromkeys(values) if value is not None)
    logical = LogicalType(dtype, "int32", categories=categories)
    return Column(name, dtype, optional=None in values, logical=logical), values
