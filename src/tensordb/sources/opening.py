"""The SOURCE arguments of a job, and the one source that they make."""

from __future__ import annotations

import dataclasses
import glob
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from tensordb.core.errors import SchemaError, UsageError, located, notify, reading
from tensordb.core.interop.logical_types import path_column
from tensordb.core.location import Location
from tensordb.core.options import check_choice
from tensordb.core.schema import Schema
from tensordb.core.text import natural_order
from tensordb.core.urls import as_safe_path, url_in
from tensordb.core.wording import option
from tensordb.formats.base.conform import conform
from tensordb.formats.base.views import Renamed, WithFiles, keyed_by_column
from tensordb.formats.registry import find_option, formats_of, is_plugin, options_of, parse_format
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.globs import as_path
from tensordb.io.remote.refreshing import fresh_urls
from tensordb.io.standard_input import is_standard_input, saved_copy
from tensordb.sources.adapting import adapted
from tensordb.sources.class_list import LABEL, ClassList
from tensordb.sources.concatenation import concatenate
from tensordb.sources.discovery import Finder
from tensordb.sources.guessed_schemas import common_guesses
from tensordb.sources.joining import JoinedColumns, mention_crossed_keys, pair_by_key
from tensordb.sources.unchanging import unchanging


class Named(NamedTuple):
    """What one SOURCE stands for, as the history of an output records it."""

    argument: Argument | None
    rows: int
    sources: Sequence[Source] = ()


class Opened(NamedTuple):
    source: Source
    starts: tuple[int, ...] = (0,)
    """The first row of each SOURCE, where they are concatenated."""
    unused: Mapping[str, str] = MappingProxyType({})
    """The flags that were given but had no effect on these sources, each with the reason."""
    named: Sequence[Named] = ()
    class_list: Path | None = None
    """The file or dataset that was given as ``--classes``."""

    def with_classes(self, origin: str) -> Opened:
        """For data that was open before ``--classes`` could apply."""
        classes = _load_classes(origin)
        source = classes.apply(self.source)
        if not classes.is_used_by(source.schema):
            notify(f"{option('--classes')} has no effect: there is no integer column named {LABEL}")
        return self._replace(source=source, class_list=as_path(origin))


def mention_unused_flags(*opened: Opened) -> None:
    """Give a note for each flag that had no effect on any of these."""
    for flag, reason in opened[0].unused.items():
        if all(flag in other.unused for other in opened):
            notify(f"{flag} has no effect: {reason}")


class Argument(NamedTuple):
    """One SOURCE: ``PATH``, ``NAME=PATH`` or ``NAME=PATH::COLUMN``."""

    pattern: str
    name: str | None = None
    column: str | None = None

    @classmethod
    def parse(cls, text: str, folder: str = "") -> Argument:
        def exists(path: str) -> bool:
            return storage.exists(os.path.join(folder, path))

        name, equals, rest = text.partition("=")
        if exists(text) or not (name and equals) or any(mark in name for mark in "/\\*?"):
            return cls(text)
        # A glob may start at a folder such as year=2020, which is how Hive and Spark name theirs.
        start = text.partition("/")[0]
        if glob.has_magic(text) and (exists(start) or glob.glob(start, root_dir=folder or None)):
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
    checksums: bool = True
    classes: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The values that were given for the formats' own `read_options`."""
    by_name: bool = False
    """Whether the rows are wanted by name, as for a truth or a lookup. This is not a flag."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "patterns", tuple(map(_without_secrets, self.patterns)))

    @property
    def reads_standard_input(self) -> bool:
        return any(is_standard_input(Argument.parse(text).pattern) for text in self.patterns)

    @property
    def are_files(self) -> bool:
        return self.format is None or parse_format(self.format)[0].reads_files

    def moved(self, move: Callable[[str], str], folder: str = "") -> Sources:
        """The same sources with `move` applied to each path, which is now relative to `folder`."""
        if not self.are_files:
            return self
        classes = None if self.classes is None else move(self.classes)
        return dataclasses.replace(self, patterns=self.patterns_with(move, folder), classes=classes)

    def patterns_with(self, move: Callable[[str], str], folder: str = "") -> tuple[str, ...]:
        if not self.are_files:
            return self.patterns
        arguments = (Argument.parse(text, folder) for text in self.patterns)
        return tuple(str(arg._replace(pattern=move(arg.pattern))) for arg in arguments)

    def absolute(self) -> Sources:
        """The same sources from any current folder."""
        return self.moved(partial(inside, os.getcwd()))

    def open(
        self,
        *,
        skipping: bool = False,
        wanted: tuple[str, ...] = (),
        open_all: bool = False,
        mention_unused: bool = True,
        seed: int = 0,
    ) -> Opened:
        """With `skipping`, a row without a partner is a bad row rather than an error now.

        `wanted` are the columns to keep, if they are known. With `open_all`, which steps need, the
        schema has the others too. A caller that opens several datasets with the same options turns
        `mention_unused` off, and then calls `mention_unused_flags` on them all.
        """
        if self.format and not self.are_files:
            format, _ = parse_format(self.format)
            source = format.open(Path(" ".join(self.patterns)), ReadOptions(seed=seed))
            # What a plugin takes in place of a path may well hold a password.
            words = [format.name, *(() if is_plugin(format) else self.patterns)]
            return Opened(source, named=[Named(Argument(" ".join(words)), len(source))])
        self._check()
        with fresh_urls():
            opened = self._open(skipping, wanted, open_all)
        if mention_unused:
            mention_unused_flags(opened)
        return opened

    def _open(self, skipping: bool, wanted: tuple[str, ...], open_all: bool) -> Opened:
        declared = Schema(self.schema)
        arguments = [Argument.parse(text) for text in self.patterns]
        opener = _Opener(self, wanted)
        if self.join == "key":
            sides = [opener.side(argument, declared) for argument in arguments]
            opened = Opened(pair_by_key(sides, self.key_replace, skipping))
        elif any(argument.name for argument in arguments):
            sides = [opener.side(argument, declared) for argument in arguments]
            mention_crossed_keys(sides)
            opened = Opened(JoinedColumns(sides) if len(sides) > 1 else sides[0])
        else:
            _mention_odd_order(self.patterns)
            needed = () if open_all or self.by_position or len(declared) else wanted
            opened = opener.concatenation(self.patterns, declared, declared, needed)
        plain = [n for n in self.files if not path_column(opened.source.schema, f"{n}.bytes")]
        for flag, names in (("--schema", declared.names), ("--files", plain)):
            with located(option(flag)):
                opened.source.schema.require(names)
        unused = dict(opener.unused_flags(opened.source))
        pairs = zip(arguments, opener.found, strict=True)
        named = [Named(argument, *found) for argument, found in pairs]
        class_list = as_path(self.classes) if self.classes else None
        return Opened(unchanging(opened.source), opened.starts, unused, named, class_list)

    def _check(self) -> None:
        if not self.patterns:
            raise UsageError("no source is given", hint="Name a file, a folder or a glob")
        check_choice(self.join, option("--join"), ("position", "key"))
        if self.key_replace and self.join != "key":
            raise UsageError(
                f"it only applies with {option('--join', 'key')}",
                place=option("--key-replace"),
                hint="Add that",
            )


class _Opener:
    """One opening of `Sources`, which finds out on the way which flags had an effect."""

    def __init__(self, flags: Sources, chosen: tuple[str, ...]) -> None:
        self._flags, self._chosen = flags, chosen
        self._concatenated = False
        self.found: list[tuple[int, Sequence[Source]]] = []
        """The number of rows and the datasets of each pattern so far."""
        self._classes = None if flags.classes is None else _load_classes(flags.classes)

    def concatenation(
        self,
        patterns: Sequence[str],
        told: Schema,
        declared: Schema,
        wanted: tuple[str, ...],
        with_labels: bool = True,
    ) -> Opened:
        """Formats are `told` a schema, and their sources are then held to the `declared` one."""
        flags = self._flags
        names = () if self._classes is None else self._classes.names
        options = ReadOptions(
            schema=told,
            checksums=flags.checksums,
            own=flags.options,
            wanted=wanted,
            classes=names,
            chosen=self._chosen,
            by_name=flags.by_name,
        )
        finder = Finder(flags.format, options)
        patterns = [saved_copy() if is_standard_input(text) else text for text in patterns]
        # A glob that the shell has expanded should give what the quoted one does.
        with reading(patterns[0]):
            files = list(map(Path, patterns)) if all(map(storage.is_file, patterns)) else []
            together = finder.open_together(files)
        if together is not None and len(together) == len(files):
            found, starts = [together], tuple(range(len(files)))
            each: list[tuple[int, Sequence[Source]]] = [(1, ())] * len(files)
        else:
            groups = [finder.open(pattern) for pattern in patterns]
            found = [source for group in groups for source in group]
            starts = tuple(accumulate((sum(map(len, group)) for group in groups[:-1]), initial=0))
            each = [(sum(map(len, group)), group) for group in groups]
        if settled := [column for column in common_guesses(found) if column.name not in told]:
            told, declared = Schema([*told, *settled]), Schema([*declared, *settled])
            return self.concatenation(patterns, told, declared, wanted, with_labels)
        finder.finish()
        self.found += each
        self._concatenated |= len(found) > 1
        if with_labels and self._classes is not None:
            found = list(map(self._classes.apply, found))
        sources = [self._prepared(source, declared) for source in adapted(found, declared)]
        # Matching classes may have widened a label beyond its declared dtype, which is an error.
        return Opened(conform(concatenate(sources, flags.by_position, wanted), declared), starts)

    def side(self, argument: Argument, declared: Schema) -> Source:
        """One of the sources whose columns are joined."""
        if not argument.name:
            return self.concatenation([argument.pattern], declared, declared, ()).source
        own = declared.get(argument.name)
        told = Schema([own.replace(name=argument.column or own.name)] if own else [])
        wanted = (argument.column,) if argument.column else ()
        with_labels = argument.column == LABEL
        source = self.concatenation([argument.pattern], told, Schema(), wanted, with_labels).source
        with located(Location.of(argument.pattern)):
            column = source.schema[argument.column or _main_column(source, argument)].name
        source = Renamed(source, {argument.name: column})
        return conform(source if self._classes is None else self._classes.apply(source), declared)

    def unused_flags(self, source: Source) -> Iterator[tuple[str, str]]:
        flags = self._flags
        if flags.by_position and not self._concatenated:
            yield option("--by-position", True), "no sources are concatenated"
        if flags.join == "key" and len(flags.patterns) == 1:
            yield option("--join", "key"), "there is only one source"
        for name in flags.options:
            if not any(name in options_of(format, "read") for format in formats_of(source)):
                owner, declared = find_option(name, "read")
                yield str(declared), f"no source is in the {owner.title or owner.name} format"
        if self._classes is not None and not self._classes.is_used_by(source.schema):
            reason = f"no source has class folders, or an integer column named {LABEL}"
            yield option("--classes"), reason

    def _prepared(self, source: Source, declared: Schema) -> Source:
        source = keyed_by_column(source)
        schema, files = source.schema, self._flags.files
        if linked := [n for n in files if n in schema or path_column(schema, f"{n}.bytes")]:
            source = WithFiles(source, linked)
        return conform(source, declared)


def _load_classes(origin: str) -> ClassList:
    with located(option("--classes")):
        return ClassList.load(origin, lambda pattern: Sources((pattern,)).open().source)


def _without_secrets(text: str) -> str:
    """A SOURCE with any URL in it made safe to show."""
    if ":/" not in text:
        return text
    name, equals, rest = text.partition("=")
    if not equals or "/" in name:
        return as_safe_path(text)
    pattern, colons, column = rest.rpartition("::")
    if not colons or "/" in column:
        return f"{name}={as_safe_path(rest)}"
    return f"{name}={as_safe_path(pattern)}::{column}"


def is_relative(pattern: str) -> bool:
    """Whether a path or a glob counts from the current folder."""
    is_special = pattern.startswith("~/") or is_standard_input(pattern)
    return not (is_special or os.path.isabs(pattern) or url_in(as_safe_path(pattern)))


def inside(folder: str, pattern: str) -> str:
    """A path or glob that counted from `folder`, whose own name must not be taken for a glob."""
    if not is_relative(pattern):
        return pattern
    literal = os.path.join(folder, pattern)
    is_glob = glob.has_magic(pattern) and not storage.exists(literal)
    return os.path.join(glob.escape(folder), pattern) if is_glob else literal


def seen_from(folder: Path, pattern: str) -> str:
    """The inverse of `inside`. An absolute path stays one."""
    if not is_relative(pattern):
        return pattern
    parts = Path(pattern).parts
    magic = [at for at, part in enumerate(parts) if glob.has_magic(part)]
    plain = magic[0] if magic and not storage.exists(pattern) else len(parts)
    start = os.path.relpath(Path(*parts[:plain]), folder.resolve())
    return Path(glob.escape(start) if parts[plain:] else start, *parts[plain:]).as_posix()


def _mention_odd_order(patterns: Sequence[str]) -> None:
    """Sources are read as given, and a shell gives 10 before 2."""
    if len(patterns) > 2 and list(patterns) == sorted(patterns):
        for first, second in pairwise(patterns):
            if natural_order(first) > natural_order(second):
                notify(
                    f"reading {first} before {second}, as given; a quoted glob sorts 2 before 10"
                )
                return


def _main_column(source: Source, argument: Argument) -> str:
    names = source.schema.names
    beside_key = [name for name in names if name != "key"] or names
    if len(beside_key) == 1:
        return beside_key[0]
    if len(formats := formats_of(source)) == 1 and formats[0].main_column:
        return formats[0].main_column
    raise SchemaError(
        f"it has {len(names)} columns ({', '.join(names)}), and {argument.name}= takes one",
        hint=f"Choose it, as in {argument}::{names[0] if names else 'COLUMN'}",
    )
