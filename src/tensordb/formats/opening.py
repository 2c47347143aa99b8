"""The SOURCE arguments of a job, and the one source that they make."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tensordb.core.errors import SchemaError, UsageError, located
from tensordb.core.schema import Column, Schema
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.conform import conform
from tensordb.formats.discovery import Finder
from tensordb.formats.joins import SideBySide, end_to_end, pair_by_key
from tensordb.formats.views import Renamed, WithFiles, keyed_by_column


class Opened(NamedTuple):
    source: Source
    starts: tuple[int, ...] = (0,)
    """The first row of each SOURCE, where they are joined end to end."""


class Argument(NamedTuple):
    """One SOURCE: ``PATH``, ``NAME=PATH`` or ``NAME=PATH::COLUMN``."""

    pattern: str
    name: str | None = None
    column: str | None = None

    @classmethod
    def parse(cls, text: str, folder: str = "") -> Argument:
        def exists(path: str) -> bool:
            return os.path.exists(os.path.join(folder, path))

        name, equals, rest = text.partition("=")
        if exists(text) or not (name and equals) or any(mark in name for mark in "/\\*?"):
            return cls(text)
        pattern, colons, column = rest.rpartition("::")
        return cls(pattern, name, column) if colons and not exists(rest) else cls(rest, name)

    def __str__(self) -> str:
        name = f"{self.name}=" if self.name else ""
        return name + self.pattern + (f"::{self.column}" if self.column else "")


@dataclass(frozen=True)
class Sources:
    """Where a job's rows come from. Each field is a flag of the command line."""

    patterns: tuple[str, ...]
    format: str | None = None
    schema: tuple[str, ...] = ()
    by_position: bool = False
    join: str = "position"
    key_replace: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    only_shards: bool = False
    engine: str = "native"
    checksums: bool = True

    def moved(self, move: Callable[[str], str], folder: str = "") -> Sources:
        """The same sources with `move` applied to each path, which is now relative to `folder`."""
        if self.format == "sample":
            return self  # Practice data is named by its kind, and has no path.
        arguments = (Argument.parse(text, folder) for text in self.patterns)
        patterns = tuple(str(arg._replace(pattern=move(arg.pattern))) for arg in arguments)
        return dataclasses.replace(self, patterns=patterns)

    def absolute(self) -> Sources:
        """The same sources from any current folder."""
        here = os.getcwd()
        return self.moved(lambda path: path if path.startswith("~/") else os.path.join(here, path))

    def open(self, *, skipping: bool = False) -> Opened:
        """With `skipping`, a row without a partner is a bad row rather than an error now."""
        self._check()
        declared = Schema(self.schema)
        arguments = [Argument.parse(text) for text in self.patterns]
        if self.join == "key" or any(argument.name for argument in arguments):
            sides = [self._open_side(argument, declared) for argument in arguments]
            if self.join == "key":
                opened = Opened(pair_by_key(sides, self.key_replace, skipping))
            else:
                opened = Opened(SideBySide(sides) if len(sides) > 1 else sides[0])
        else:
            finder = self._finder(declared)
            groups = [self._open_group(finder, arg.pattern, declared) for arg in arguments]
            finder.mention_unread_siblings()
            starts = accumulate((sum(map(len, group)) for group in groups[:-1]), initial=0)
            sources = [source for group in groups for source in group]
            opened = Opened(end_to_end(sources, self.by_position), tuple(starts))
        for flag, names in (("--schema", declared.names), ("--files", self.files)):
            with located(flag):
                opened.source.schema.select(names)
        return opened

    def _check(self) -> None:
        if not self.patterns:
            raise UsageError("no source is given", cure="Name a file, a folder or a glob")
        for flag, value, choices in (
            ("--join", self.join, ("position", "key")),
            ("--engine", self.engine, ("native", "mindspore")),
        ):
            if value not in choices:
                raise UsageError(
                    f"{value!r} is no choice", place=flag, cure=f"Use one of {choices}"
                )
        if self.key_replace and self.join != "key":
            raise UsageError("it only serves --join key", place="--key-replace", cure="Add that")

    def _finder(self, declared: Schema) -> Finder:
        options = ReadOptions(None, declared, self.checksums, self.only_shards, self.engine)
        return Finder(self.format, options)

    def _open_group(self, finder: Finder, pattern: str, declared: Schema) -> list[Source]:
        sources = []
        for source in finder.open(pattern):
            source = keyed_by_column(source)
            if linked := [name for name in self.files if name in source.schema]:
                source = WithFiles(source, linked)
            sources.append(conform(source, declared))
        return sources

    def _open_side(self, argument: Argument, declared: Schema) -> Source:
        wanted: Column | None = declared.get(argument.name or "")
        if argument.name:
            inner = [wanted.replace(name=argument.column or wanted.name)] if wanted else []
            finder, early = self._finder(Schema(inner)), Schema()
        else:
            finder, early = self._finder(declared), declared
        source = end_to_end(self._open_group(finder, argument.pattern, early), self.by_position)
        finder.mention_unread_siblings()
        if not argument.name:
            return source
        with located(argument.pattern):
            column = source.schema[argument.column or _main_column(source, argument)].name
        return conform(Renamed(source, {argument.name: column}), declared)


def _main_column(source: Source, argument: Argument) -> str:
    names = source.schema.names
    beside_key = [name for name in names if name != "key"] or names
    if len(beside_key) == 1:
        return beside_key[0]
    if source.format == "images":
        return "image"
    raise SchemaError(
        f"it has {len(names)} columns ({', '.join(names)}), and {argument.name}= takes one",
        cure=f"Choose it, as in {argument}::{names[0] if names else 'COLUMN'}",
    )
