"""Pipeline files: a job's keywords as versioned JSON. Loading one runs no code."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

from tensordb.converters import guards
from tensordb.core.errors import FormatError, OutputExistsError, UsageError, did_you_mean, located
from tensordb.core.options import Option
from tensordb.core.urls import as_safe_path, url_in
from tensordb.core.wording import worded
from tensordb.formats.registry import Direction, all_options
from tensordb.io.files import replacing
from tensordb.steps.row_views import rows_text

VERSION = 1


class _Key(NamedTuple):
    keyword: str
    """The keyword of `Job`, or of `Job.with_output`, that takes its value."""
    types: tuple[type, ...]


# These keys are a stored format. The formats' own options join them, each under its keyword.
_KEYS = {
    "sources": _Key("source", (list,)),
    "from": _Key("format", (str, NoneType)),
    "schema": _Key("schema", (list,)),
    "by_position": _Key("by_position", (bool,)),
    "join": _Key("join", (str,)),
    "key_replace": _Key("key_replace", (list,)),
    "files": _Key("files", (list,)),
    "checksums": _Key("checksums", (bool,)),
    "classes": _Key("classes", (str, NoneType)),
    "steps": _Key("steps", (list,)),
    "columns": _Key("columns", (list, NoneType)),
    "rows": _Key("rows", (str, NoneType)),
    "seed": _Key("seed", (int,)),
    "on_error": _Key("on_error", (str,)),
    "max_errors": _Key("max_errors", (int, str, NoneType)),
    "batch_size": _Key("batch_size", (int, NoneType)),
    "drop_last": _Key("drop_last", (bool,)),
    "workers": _Key("workers", (int, NoneType)),
}
_OUTPUT_KEYS = {
    "path": _Key("path", (str,)),
    "to": _Key("format", (str, NoneType)),
    "dialect": _Key("dialect", (str, NoneType)),
    "append": _Key("append", (bool,)),
}
_TYPE_NAMES = {
    int: "a whole number",
    str: "text",
    bool: "true or false",
    list: "a list of text",
    dict: "an object",
}

Keywords = dict[str, Any]


def to_text(job: Keywords, output: Keywords | None) -> str:
    fields = {"version": VERSION, **_by_key(job, _KEYS)}
    if output is not None:
        fields["output"] = _by_key(output, _OUTPUT_KEYS)
    return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"


def as_saved(path: str) -> str:
    """A path as it is, and a URL as users write it, provided that it holds no secret."""
    url = url_in(as_safe_path(path))
    if url is not None and url.has_secrets:
        raise UsageError(
            "a URL with a login or a query is not saved in a pipeline, since that may be a secret",
            place=str(url),
            hint="Save the job with the plain URL, and name the complete one when you run it",
        )
    return path if url is None else url.with_secrets()


def from_text(text: str | bytes) -> tuple[Keywords, Keywords | None]:
    """The keywords of the job, and those of its output if it has one."""
    fields = _parse(text)
    output = fields.pop("output", None)
    if isinstance(fields.get("rows"), list):
        fields["rows"] = rows_text(fields["rows"])
    job = _by_keyword(fields, _KEYS, "read", required="sources")
    if output is None:
        return job, None
    with located("output"):
        if not isinstance(output, dict):
            raise _wrong_type("output", output, dict)
        return job, _by_keyword(output, _OUTPUT_KEYS, "write", required="path")


def save(path: Path, text: str) -> None:
    """Replaces a pipeline file, but nothing else."""
    with guards.writing(path):
        if path.exists() and path.stat().st_size and not _is_pipeline(path):
            raise OutputExistsError(
                "this exists and is not a pipeline file", place=path, hint="Choose another name"
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, path.parent) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def _by_key(keywords: Keywords, table: Mapping[str, _Key]) -> dict[str, Any]:
    keys = {entry.keyword: key for key, entry in table.items()}
    return {keys.get(name, name): value for name, value in keywords.items() if value is not None}


def _by_keyword(
    fields: dict[str, Any], table: Mapping[str, _Key], direction: Direction, required: str
) -> Keywords:
    if not fields.keys() <= table.keys():
        own = {name: _option_key(option) for name, option in all_options(direction).items()}
        table = {**own, **table}
    if unknown := [key for key in fields if key not in table]:
        known = [*table, "output"] if direction == "read" else list(table)
        hint = did_you_mean(unknown[0], known) or f"Use: {', '.join(known)}"
        raise FormatError(f"there is no key {unknown[0]!r}", hint=hint)
    for key, value in ({required: None} | fields).items():
        if type(value) not in table[key].types or not _holds_only_text(value):
            raise _wrong_type(key, value, table[key].types[0])
    return {table[key].keyword: value for key, value in fields.items() if value is not None}


def _option_key(option: Option[Any]) -> _Key:
    """A number or a text may be null, which leaves it unset."""
    kind = option.json_type
    return _Key(option.name, (kind, NoneType) if kind in (int, str) else (kind,))


def _holds_only_text(value: Any) -> bool:
    """Whether a list or an object holds only text. No path or pattern can hold a NUL."""
    if isinstance(value, int | None):
        return True
    items = [value] if isinstance(value, str) else value
    items = value.values() if isinstance(value, dict) else items
    return all(isinstance(item, str) and "\0" not in item for item in items)


def _wrong_type(key: str, value: Any, wanted: type) -> FormatError:
    return FormatError(
        f"{key!r} cannot be {json.dumps(value)[:60]}", hint=f"Give it {_TYPE_NAMES[wanted]}"
    )


def _parse(text: str | bytes) -> dict[str, Any]:
    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise FormatError(f"the key {key!r} is given twice", hint="Keep one")
            fields[key] = value
        return fields

    try:
        # Given bytes, json tells UTF-8, UTF-16 and their byte order marks apart by itself.
        bare = text.removeprefix("\ufeff") if isinstance(text, str) else text
        fields = json.loads(bare, object_pairs_hook=no_repeats)
    except json.JSONDecodeError as error:
        backslash = "escape" in error.msg
        raise FormatError(
            f"this is not valid JSON: {error.msg}",
            place=f"line {error.lineno}, column {error.colno}",
            hint="Write paths with / or with \\\\" if backslash else "Correct it there",
        ) from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"this is not JSON text ({error})", hint="Save it as UTF-8") from None
    if not isinstance(fields, dict) or "version" not in fields:
        raise FormatError(
            'this is not a pipeline file: it has no "version"',
            hint=f"Make one with {worded('--save-pipeline', 'Job.save')}",
        )
    if type(version := fields.pop("version")) is not int:
        raise _wrong_type("version", version, int)
    if not 1 <= version <= VERSION:
        raise FormatError(
            f"it is a pipeline of version {version}, and this tensordb reads up to {VERSION}",
            hint="Upgrade tensordb",
        )
    return fields


def _is_pipeline(path: Path) -> bool:
    try:
        return path.stat().st_size < 1 << 24 and "sources" in _parse(path.read_bytes())
    except FormatError:
        return False
