"""The table of LMDB dialects, and opening a database in the one that fits it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from tensordb.core.errors import RecordError, UnsupportedError, UsageError, did_you_mean, notify
from tensordb.core.text import listed, pluralize, printable
from tensordb.core.wording import option
from tensordb.formats.lmdb.bookkeeping import Bookkeeping, find_bookkeeping, find_named_databases
from tensordb.formats.lmdb.database import Database, key_text, name_text
from tensordb.formats.lmdb.dialects import tensorprotos
from tensordb.formats.lmdb.dialects.common import LmdbSource, Packer
from tensordb.formats.lmdb.format import LmdbReading
from tensordb.formats.source import ReadOptions


class Dialect(NamedTuple):
    """One way to lay out rows. Its functions get the database without its bookkeeping entries."""

    matches: Callable[[Database], bool]
    """Detects the dialect from marker keys and a few values."""
    open: Callable[[Database, ReadOptions], LmdbSource]
    packer: type[Packer] | None = None
    """None for a dialect that cannot be written."""


_TENSORPROTOS = Dialect(
    tensorprotos.matches, tensorprotos.open_source, tensorprotos.TensorProtosPacker
)
_ALIASES = {"caffe2": "tensorprotos", "classic": "tensorprotos", "caffe": "datum", "lsun": "images"}


def _dialects() -> dict[str, Dialect]:
    """In the order of detection: marker keys, then values. The last one matches anything."""
    # Here, because they take longer to import than a database of tensordb's takes to open.
    from tensordb.formats.lmdb.dialects import basicsr, datum, families, serialized, undecoded

    return {
        "tensorprotos": _TENSORPROTOS,
        "ocr": Dialect(families.is_ocr, families.open_ocr),
        "stylegan2": Dialect(families.is_stylegan2, families.open_stylegan2),
        "basicsr": Dialect(basicsr.matches, basicsr.open_source),
        "datum": Dialect(datum.matches, datum.open_source, datum.DatumPacker),
        "pickle": Dialect(serialized.is_pickle, serialized.open_pickle),
        "msgpack": Dialect(serialized.is_msgpack, serialized.open_msgpack),
        "json": Dialect(lambda database: False, serialized.open_json),
        "images": Dialect(undecoded.holds_pictures, undecoded.open_images),
        "raw": Dialect(lambda database: True, undecoded.open_raw),
    }


def find_dialect(name: str) -> Dialect:
    name = _ALIASES.get(name, name)
    dialects = {name: _TENSORPROTOS} if name == "tensorprotos" else _dialects()
    if name not in dialects:
        raise UsageError(
            f"there is no LMDB dialect {name!r}",
            hint=did_you_mean(name, dialects) or f"Use one of {', '.join(dialects)}",
        )
    return dialects[name]


def open_database(path: Path, options: ReadOptions) -> LmdbSource:
    database, name = Database(path), LmdbReading(**options.own).database
    try:
        if name is not None:
            with database.file.being_opened():
                database = Database(path, _key_of_named(database, name))
        with database.file.being_opened():
            return _open(database, options)
    except RecordError as error:
        raise error.at(path) from None


def _key_of_named(main: Database, name: str) -> bytes:
    usual = (name.encode(errors="surrogateescape") + end for end in (b"", b"\0"))
    if key := next(filter(main.is_named_database, usual), None):
        return key
    keys = {name_text(key): key for key in find_named_databases(main)}
    if name not in keys:
        choose = f"Choose one of {listed(map(printable, keys))}"
        raise UsageError(
            f"it has no named database {name!r}",
            place=main.path,
            hint=choose if keys else f"It has none, so leave out {LmdbReading.database}",
        )
    return keys[name]


def _open(database: Database, options: ReadOptions) -> LmdbSource:
    if tensorprotos.has_only_rows(database):
        return find_dialect(options.dialect or "tensorprotos").open(database, options)
    path, named = database.path, [] if database.name else find_named_databases(database)
    database = database.without(named)
    found = Bookkeeping() if options.dialect == "raw" else find_bookkeeping(database)
    database = database.without(found.keys)
    names = [printable(name_text(key)) for key in named]
    if named and not len(database):
        raise UnsupportedError(
            f"its data is in named sub-databases ({listed(names)})",
            place=path,
            hint=f"Choose one, as in {option('--database', names[0])}",
        )
    if options.dialect:
        dialect = find_dialect(options.dialect)
    else:
        dialect = next(dialect for dialect in _dialects().values() if dialect.matches(database))
    source = dialect.open(database, options)
    if named:
        notify(
            f"{path}: left out {pluralize(len(named), 'named database')}: "
            f"{listed(map(repr, names))}. {option('--database', names[0])} reads one"
        )
    if keys := set(source.left_out()).difference(named, source.expected_keys):
        notify(
            f"{path}: left out {pluralize(len(keys), 'entry', 'entries')} unlike the rows: "
            f"{_quoted(keys)}. {option('--from', 'lmdb:raw')} shows every entry"
        )
    if keys := set(found.suspect).difference(source.left_out()):
        notify(
            f"{path}: read as rows, since only their keys are unlike the others: {_quoted(keys)}. "
            "The rows are in the bytewise order of their keys"
        )
    return source


def _quoted(keys: Iterable[bytes]) -> str:
    return listed(f"'{printable(key_text(key))}'" for key in sorted(keys))
