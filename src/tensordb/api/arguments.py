"""The loose spellings that Python callers may use, brought to the ones that jobs keep."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

from tensordb.core.errors import UsageError, did_you_mean
from tensordb.core.schema import Column, Schema
from tensordb.engine.selection import Selection
from tensordb.sources.opening import Sources
from tensordb.steps.row_views import rows_text

PathText = str | os.PathLike[str]
SourceArgument = PathText | Iterable[PathText] | Mapping[str, PathText]
SchemaArgument = str | Iterable[Column | str] | Mapping[str, str]
Texts = str | Iterable[str]
Rows = int | slice | range | str


class SourceOptions(TypedDict, total=False):
    """How to read sources: the command line's flags of the same names (`format` is ``--from``)."""

    format: str | None
    schema: SchemaArgument | None
    by_position: bool
    join: str
    key_replace: Texts | Mapping[str, str]
    files: Texts
    classes: PathText | None
    only_shards: bool
    engine: str
    checksums: bool


def texts(value: Any) -> tuple[str, ...]:
    """None, one item or several, as text. A mapping gives ``NAME=VALUE`` items."""
    if value is None:
        return ()
    if isinstance(value, Mapping):
        return tuple(f"{name}={_text(item)}" for name, item in value.items())
    single = isinstance(value, str | os.PathLike | Column) or hasattr(value, "schema")
    return (_text(value),) if single else tuple(map(_text, value))


def _text(item: Any) -> str:
    if not isinstance(item, str | os.PathLike | Column):
        raise UsageError(f"expected text or a path, not {item!r:.60}", hint="Check the arguments")
    return os.fspath(item) if isinstance(item, os.PathLike) else str(item)


def schema_of(value: SchemaArgument | None) -> Schema:
    """`Column` objects stay as they are, since their text would lose the class names."""
    if value is None or isinstance(value, str | Mapping):
        return Schema(texts(value))
    items = [value] if isinstance(value, Column) else value
    return Schema(item if isinstance(item, Column) else _text(item) for item in items)


def paths(value: PathText | Iterable[PathText]) -> list[Path]:
    return list(map(Path, texts(value)))


def sources_of(source: SourceArgument, options: Mapping[str, Any]) -> Sources:
    refuse_unknown(options, SourceOptions.__annotations__)
    listed = {name: texts(options.get(name)) for name in ("schema", "key_replace", "files")}
    given = {**options, **listed}
    if (classes := given.pop("classes", None)) is not None:
        given["classes"] = _text(classes)
    return Sources(texts(source), **given)


def selection_of(
    steps: Texts,
    columns: Texts | None,
    rows: Rows | None,
    seed: int,
    on_error: str,
    max_errors: int | str | None = None,
) -> Selection:
    if isinstance(max_errors, Integral):
        max_errors = int(max_errors)
    names = None if columns is None else texts(columns)
    return Selection(
        texts(steps),
        names,
        rows_text(rows),
        check_int(seed, "seed", -(2**63)) or 0,
        on_error,
        max_errors,
    )


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            raise TypeError(
                f"unexpected keyword argument {name!r}. {did_you_mean(name, known)}".strip()
            )


def check_int(number: Any, name: str, least: int = 0) -> int | None:
    """A plain int from any kind of integer. None stays None."""
    if number is not None and (not isinstance(number, Integral) or int(number) < least):
        raise UsageError(f"{name} cannot be {number!r}", hint=f"Give a whole number from {least}")
    return None if number is None else int(number)
