"""The ways in which people lay out rows in an LMDB.

A dialect is a module with ``matches(database) -> bool``, which looks at marker keys and a few
values, and ``open_source(database, options) -> Source``. One that can be written has a `PACKER`.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType

from tensordb.core.errors import RecordError, UnsupportedError, UsageError, did_you_mean
from tensordb.core.source import ReadOptions, Source
from tensordb.core.text import listed
from tensordb.formats.lmdb.database import Database, key_text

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
            cure=did_you_mean(name, DIALECTS) or f"Use one of {', '.join(DIALECTS)}",
        )
    return importlib.import_module(f"{__name__}.{name}")


def open_database(path: Path, options: ReadOptions) -> Source:
    database = Database(path)
    try:
        if names := database.sub_databases():
            raise UnsupportedError(
                f"its data is in named sub-databases ({listed(map(key_text, names))})",
                place=path,
                cure="Read them with py-lmdb, and pass their rows to tensordb.write",
            )
        if options.dialect:
            module = dialect_module(options.dialect)
        else:
            module = next(m for m in map(dialect_module, DIALECTS) if m.matches(database))
        source: Source = module.open_source(database, options)
    except RecordError as error:
        raise error.at(path) from None
    return source
