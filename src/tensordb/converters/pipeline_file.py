"""A job as versioned JSON. Loading one runs no code."""

from __future__ import annotations

import codecs
import dataclasses
import json
import os
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tensordb.converters import guards
from tensordb.converters.output import Output, given_fields, local_path
from tensordb.core.errors import (
    FormatError,
    OutputExistsError,
    UsageError,
    did_you_mean,
    located,
    reading,
)
from tensordb.core.sink import WriteOptions
from tensordb.engine.selection import Selection
from tensordb.formats.registry import format_for_output, format_named, parse_format
from tensordb.io.files import replacing
from tensordb.io.storage import read_header_file
from tensordb.sources.opening import Sources, inside, seen_from

VERSION = 1
_KEYS = {"patterns": "sources", "format": "from"}
"""Where a key in the file differs from the field that it fills."""
_Fields = TypeVar("_Fields")


@dataclass(frozen=True)
class _Running:
    batch_size: int | None = None
    workers: int | None = None


@dataclass(frozen=True)
class SavedJob:
    """Paths are as this process would open them; in a file they count from that file."""

    sources: Sources
    selection: Selection
    batch_size: int | None = None
    workers: int | None = None
    output: Output | None = None

    def overridden(self, batch_size: int | None, workers: int | None) -> SavedJob:
        return dataclasses.replace(
            self,
            batch_size=self.batch_size if batch_size is None else batch_size,
            workers=self.workers if workers is None else workers,
        )

    def output_to(self, path: Path | None, format: str | None, file: Path) -> Output:
        """The saved output, or another place or format for it."""
        saved = self.output or (None if path is None else Output(path))
        if saved is None:
            raise UsageError("this pipeline names no output", place=file, hint="Give one with -o")
        named = format_named(path) if path else None
        if saved.format and named in (None, parse_format(saved.format)[0]):
            format = format or saved.format
        path = path or saved.path
        format = format or format_for_output(path).name
        # The batch size also serves iteration, so it is no mistake where a format has no batches.
        batch_size = self.batch_size if parse_format(format)[0].name == "bin" else None
        return Output(path, format, dataclasses.replace(saved.options, batch_size=batch_size))

    def to_text(self, folder: Path | None = None) -> str:
        """With `folder`, relative paths are made to count from there."""

        def move(path: str) -> str:
            return path if folder is None else seen_from(folder, path)

        running = _Running(self.batch_size, self.workers)
        fields = {"version": VERSION} | _given(self.sources.moved(move))
        fields |= {"steps": self.selection.steps, **_given(self.selection), **_given(running)}
        fields["seed"] = self.selection.seed
        if self.output is not None:
            path = self.output.path
            if folder is not None and not path.is_absolute():
                path = Path(os.path.relpath(path, folder.resolve()))
            place = {"path": path.as_posix(), "to": self.output.format}
            options = _given(dataclasses.replace(self.output.options, batch_size=None))
            fields["output"] = {
                key: value for key, value in (place | options).items() if value is not None
            }
        return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"

    def save(self, path: Path) -> None:
        """Replaces a pipeline file, but nothing else."""
        path = local_path(path)
        text = self.to_text(path.parent)
        with guards.writing(path):
            if path.exists() and path.stat().st_size and not _is_pipeline(path):
                raise OutputExistsError(
                    "this exists and is no pipeline file", place=path, hint="Choose another name"
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, path.parent) as draft:
                draft.write_text(text, encoding="utf-8", errors="backslashreplace")

    @classmethod
    def load(cls, path: Path) -> SavedJob:
        with reading(path):
            data = read_header_file(path)
        with located(path):
            return cls.from_text(data, os.path.dirname(path))

    @classmethod
    def from_text(cls, text: str | bytes, folder: str = "") -> SavedJob:
        def move(path: str) -> str:
            # A file that was edited on Windows may have its backslashes.
            as_given = os.path.exists(os.path.join(folder, path))
            return inside(folder, path if as_given else path.replace("\\", "/"))

        fields = _parse(text)
        known = ["output"]
        sources, selection = _take(Sources, fields, known), _take(Selection, fields, known)
        running, output = _take(_Running, fields, known), fields.pop("output", None)
        _refuse_unknown(fields, known)
        if output is not None:
            with located("output"):
                output = _output(_checked("output", output, dict[str, Any]), folder)
        return cls(
            sources.moved(move, folder), selection, running.batch_size, running.workers, output
        )


def _output(fields: dict[str, Any], folder: str) -> Output:
    path = _checked("path", fields.pop("path", None), str)
    format = _checked("to", fields.pop("to", None), str | None)
    known = ["path", "to"]
    options = _take(WriteOptions, fields, known)
    _refuse_unknown(fields, known)
    return Output(Path(folder, local_path(Path(path.replace("\\", "/")))), format, options)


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
        bare = text.removeprefix(codecs.BOM_UTF8.decode()) if isinstance(text, str) else text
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
            'this is no pipeline file: it has no "version"', hint="Make one with --save-pipeline"
        )
    version = _checked("version", fields.pop("version"), int)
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


def _given(instance: Any) -> dict[str, Any]:
    return {_KEYS.get(name, name): value for name, value in given_fields(instance).items()}


def _take(kind: type[_Fields], fields: dict[str, Any], known: list[str]) -> _Fields:
    """Build a dataclass from the keys that are its own, which leave `fields` and join `known`."""
    arguments = {}
    for name, hint in typing.get_type_hints(kind).items():
        key = _KEYS.get(name, name)
        known.append(key)
        if key in fields or key == "sources":
            if key not in fields:
                _refuse_unknown({k: None for k in fields if did_you_mean(k, [key])}, [key])
            arguments[name] = _checked(key, fields.pop(key, None), hint)
    return kind(**arguments)


def _checked(key: str, value: Any, hint: Any) -> Any:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    options = typing.get_args(hint) if is_union else (hint,)
    for option in options:
        container = typing.get_origin(option)
        if container is None:
            if type(value) is option and not (isinstance(value, str) and "\0" in value):
                return value
        elif issubclass(container, Mapping):
            any_value = typing.get_args(option)[1] is Any
            if isinstance(value, dict) and (
                any_value or all(type(v) is str for v in value.values())
            ):
                return value
        elif isinstance(value, list) and all(
            type(item) is str and "\0" not in item for item in value
        ):
            return tuple(value)
    container = typing.get_origin(options[0])
    words = {int: "a whole number", str: "text", bool: "true or false"}
    wanted = words.get(options[0]) or (
        "an object" if issubclass(container, Mapping) else "a list of text"
    )
    raise FormatError(f"{key!r} cannot be {json.dumps(value)[:60]}", hint=f"Give it {wanted}")


def _refuse_unknown(fields: Mapping[str, Any], known: list[str]) -> None:
    for key in fields:
        raise FormatError(
            f"there is no key {key!r}", hint=did_you_mean(key, known) or f"Use: {', '.join(known)}"
        )
