"""The ways in which people lay out rows in an LMDB.

A dialect is a module with ``matches(database) -> bool``, which looks at marker keys and a few
values, and ``open_source(database, options) -> LmdbSource``. One that can be written has a
`PACKER`. Dialects get the database with its bookkeeping entries already left out.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from tensordb.core.errors import (
    RecordError,
    UnsupportedError,
    UsageError,
    did_you_mean,
    notify,
)
from tensordb.core.text import listed, pluralize, printable
from tensordb.formats.lmdb.bookkeeping import Bookkeeping, find_bookkeeping
from tensordb.formats.lmdb.database import Database, key_text
from tensordb.formats.lmdb.dialects import tensorprotos
from tensordb.formats.lmdb.named_databases import find_named_databases
from tensordb.formats.lmdb.source import LmdbSource
from tensordb.formats.source import ReadOptions

# In the order of detection: marker keys, then values. The last one matches anything.
DIALECTS = (
    "tensorprotos",
    "ocr",
    "stylegan2",
    "basicsr",
    "datum",
    "pickle",
    "msgpack",
    "images",
    "raw",
)
_ALIASES = {"caffe2": "tensorprotos", "classic": "tensorprotos", "caffe": "datum", "lsun": "images"}


def dialect_module(name: str) -> ModuleType:
    name = _ALIASES.get(name, name)
    if name not in DIALECTS:
        raise UsageError(
            f"there is no LMDB dialect {name!r}",
            hint=did_you_mean(name, DIALECTS) or f"Use one of {', '.join(DIALECTS)}",
        )
    return importlib.import_module(f"{__package__}.{name}")


def open_database(path: Path, options: ReadOptions) -> LmdbSource:
    database = Database(path)
    try:
        with database.file.being_opened():
            return _open(database, options)
    except RecordError as error:
        raise error.at(path) from None


def _open(database: Database, options: ReadOptions) -> LmdbSource:
    if tensorprotos.has_only_rows(database):
        return _open_rows(database, replace(options, dialect=options.dialect or "tensorprotos"))
    path, named = database.path, find_named_databases(database)
    database = database.without(named)
    found = Bookkeeping() if options.dialect == "raw" else find_bookkeeping(database)
    database = database.without(found.keys)
    names = [name.removesuffix(b"\0") for name in named]  # LMDB 1.0 stores the terminator.
    if named and not len(database):
        raise UnsupportedError(
            f"its data is in named sub-databases ({listed(map(key_text, names))})",
            place=path,
            hint="Read them with py-lmdb, and pass their rows to tensordb.write",
        )
    source = _open_rows(database, options)
    if named:
        notify(f"{path}: left out {pluralize(len(named), 'named database')}: {_quoted(names)}")
    if keys := set(source.left_out()).difference(named, source.expected_keys):
        notify(
            f"{path}: left out {pluralize(len(keys), 'entry', 'entries')} unlike the rows: "
            f"{_quoted(keys)}. --from lmdb:raw shows every entry"
        )
    if keys := set(found.doubtful).difference(source.left_out()):
        notify(
            f"{path}: read as rows, since only their keys are unlike the others: {_quoted(keys)}. "
            "The rows are in the bytewise order of their keys"
        )
    return source


def _open_rows(database: Database, options: ReadOptions) -> LmdbSource:
    if options.dialect:
        module = dialect_module(options.dialect)
    else:
        module = next(m for m in map(dialect_module, DIALECTS) if m.matches(database))
    source: LmdbSource = module.open_source(database, options)
    return source


def _quoted(keys: Iterable[bytes]) -> str:
    return listed(f"'{printable(key_text(key))}'" for key in sorted(keys))
