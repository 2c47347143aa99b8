"""The formats by name: the built-in ones, and those of the entry point group ``tensordb.formats``.

Looking for entry points takes longer than opening a small dataset, so it is put off until no
built-in format will do.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tensordb.core.errors import UsageError, did_you_mean, notify
from tensordb.core.options import Option, is_given
from tensordb.core.wording import option
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import Source

ENTRY_POINT_GROUP = "tensordb.formats"
Direction = Literal["read", "write"]

# In the order of detection. Plugins come before the text formats, which accept almost anything.
_BEFORE_PLUGINS = {
    "lmdb": "lmdb.format:Lmdb",
    "mindrecord": "mindrecord.format:MindRecord",
    "npy": "npy.format:Npy",
    "npz": "npy.format:Npz",
    "parquet": "parquet.format:Parquet",
    "arrow": "arrow.format:Arrow",
    "hdf5": "hdf5.format:Hdf5",
    "webdataset": "webdataset.format:WebDataset",
    "tfrecord": "tfrecord.format:TFRecord",
    "mnist": "mnist.format:Mnist",
    "cifar": "cifar.format:Cifar",
    "pickle": "pickle.format:Pickle",
    "results": "results.format:Results",
    "bin": "bin.format:Bin",
    "voc": "voc.format:Voc",
    "images": "images.format:Images",
}
_AFTER_PLUGINS = {
    "coco": "coco.format:Coco",
    "jsonl": "jsonl.format:JsonLines",
    "csv": "csv.format:Csv",
    "json": "json.format:Json",
    "lines": "lines.format:Lines",
}
_WITHOUT_FILES = {"sample": "sample:SampleFormat", "python": "memory:InMemoryFormat"}
_BUILT_IN = _BEFORE_PLUGINS | _AFTER_PLUGINS | _WITHOUT_FILES

_READING_KEYWORDS = ("by_position", "join", "key_replace", "files", "classes", "checksums")
SHARED_OPTIONS = (
    *_READING_KEYWORDS, "append", "cluster", "columns", "debug", "dialect", "dry_run", "format",
    "from", "help", "json", "max_errors", "no_checksums", "on_error", "output", "overwrite", "part",
    "path", "plugin", "plugins", "quiet", "read_back", "resume", "rows", "save_pipeline", "schema",
    "seed", "step", "steps", "sync", "to", "workers",
)  # fmt: skip
"""Flags and keywords of all formats. A format's own option of such a name could never be given."""
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zz", ".zip", ".tar", ".tgz", ".7z")


def file_formats(with_plugins: bool = True) -> Iterator[Format]:
    """The formats that are stored in files, in the order of detection, each loaded when reached."""
    yield from map(_built_in, _BEFORE_PLUGINS)
    if with_plugins:
        yield from _plugins().values()
    yield from map(_built_in, _AFTER_PLUGINS)


def _built_in_first(with_plugins: bool = True) -> Iterator[Format]:
    yield from file_formats(with_plugins=False)
    if with_plugins:
        yield from _plugins().values()


@cache
def _built_in(name: str) -> Format:
    module, _, attribute = _BUILT_IN[name].partition(":")
    format: Format = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)()
    return format


@cache
def _plugins() -> dict[str, Format]:
    """A plugin that is broken gets a note, so that it cannot stop work with other formats."""
    from importlib.metadata import entry_points

    plugins = {}
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            format = entry.load()()
            if not isinstance(format, Format) or format.name != entry.name.lower():
                raise TypeError(f"it is not a subclass of Format named {entry.name.lower()!r}")
            if format.name in _BUILT_IN or format.name in plugins:
                raise ValueError("another format has this name")
            own = {*options_of(format, "read"), *options_of(format, "write")}
            if taken := own.intersection(SHARED_OPTIONS):
                raise ValueError(
                    f"its option {min(taken)!r} has the name of a shared one, which tensordb "
                    "uses for all formats. Rename the option in that package"
                )
        except Exception as error:
            notify(f"the format {entry.name!r} ({entry.value}) cannot be loaded: {error}")
        else:
            plugins[format.name] = format
    return plugins


def forget_plugins() -> None:
    """Look for entry points again, as after installing a package in a running program."""
    _plugins.cache_clear()
    _with_companions.cache_clear()


def plugin_that_raised(error: BaseException) -> Format | None:
    """The format of another package whose code was running when `error` was raised."""
    from traceback import walk_tb

    modules = {frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)}
    packages = {module.partition(".")[0] for module in modules}
    owners = (f for f in _plugins().values() if type(f).__module__.partition(".")[0] in packages)
    return next(owners, None)


def format_called(name: str) -> Format | None:
    return _built_in(name) if name in _BUILT_IN else _plugins().get(name)


def is_plugin(format: Format) -> bool:
    return format.name not in _BUILT_IN


def formats_of(source: Source) -> list[Format]:
    """The formats that the rows of `source` are stored in."""
    return list(filter(None, map(format_called, source.format.split("+"))))


def parse_format(text: str) -> tuple[Format, str | None]:
    """The format and dialect that ``lmdb`` or ``lmdb:datum`` names."""
    name, _, dialect = text.strip().lower().partition(":")
    if format := format_called(name):
        if dialect and not format.has_dialects:
            raise UsageError(f"{name} has no dialects", hint=f"Leave out ':{dialect}'")
        return format, dialect or None
    for format in file_formats():
        if name in format.aliases and not dialect:
            return format, format.aliases[name]
    names = [format.name for format in file_formats()]
    raise UsageError(
        f"there is no format {name!r}",
        hint=did_you_mean(name, names) or f"Use one of {', '.join(names)}",
    )


def format_named(path: Path, with_plugins: bool = True) -> Format | None:
    """The format that the ending of a name stands for."""
    name, suffix = path.name.lower(), path.suffix.lower()
    for format in _built_in_first(with_plugins):
        plain = name.removesuffix(suffix) if suffix in format.compressions else name
        if plain.endswith(format.suffixes):
            return format
    return None


def companion_of(path: Path, with_plugins: bool = True) -> tuple[Format, Path] | None:
    """The format and the file that `path` serves, if it is an index, a lock or the like."""
    for format in _with_companions(with_plugins):
        if path.name.endswith(format.companion_endings) and (main := format.main_file(path)):
            return format, main
    return None


@cache
def _with_companions(with_plugins: bool) -> list[Format]:
    return [format for format in file_formats(with_plugins) if format.companion_endings]


def format_for_output(path: Path, default: str | None = None) -> Format:
    if format := format_named(path):
        return format
    if default is not None:
        return parse_format(default)[0]
    raise UsageError(
        "the name does not say which format to write",
        place=path,
        hint=f"Add {option('--to', 'FORMAT')}, or an extension such as .mindrecord or .lmdb",
    )


def check_writable(format: Format, path: Path) -> None:
    """Refuse a read-only format, and a name such as ``x.zip`` for output that is not packed."""
    suffix = path.suffix.lower()
    if suffix in PACKED_SUFFIXES and suffix not in (*format.suffixes, *format.compressions):
        unpacked = f"Leave {suffix} out, and pack the output afterwards"
        hint = f"Use {' or '.join(format.compressions)}" if format.compressions else unpacked
        raise UsageError(f"{format.name} cannot be written as {suffix}", place=path, hint=hint)
    if not format.is_writable:
        writable = ", ".join(other.name for other in file_formats() if other.is_writable)
        raise UsageError(
            f"{format.name} can be read but not written", hint=f"Use one of {writable}"
        )


def options_of(format: Format, direction: Direction) -> dict[str, Option[Any]]:
    return (format.read_options if direction == "read" else format.write_options).declared()


def find_option(name: str, direction: Direction) -> tuple[Format, Option[Any]]:
    """The first format that declares an option of this name, and its declaration."""
    for format in _built_in_first():
        if declared := options_of(format, direction).get(name):
            return format, declared
    raise KeyError(name)


def all_options(direction: Direction) -> dict[str, Option[Any]]:
    return {n: o for format in file_formats() for n, o in options_of(format, direction).items()}


def given_options(
    values: Mapping[str, Any], direction: Direction, other_keywords: Iterable[str] = ()
) -> dict[str, Any]:
    """The checked values that are not defaults. A keyword that no format has is a TypeError."""
    given = {}
    for name, value in values.items():
        try:
            _, declared = find_option(name, direction)
        except KeyError:
            guess = did_you_mean(name, [*other_keywords, *all_options(direction)])
            if direction == "write" and name in (*all_options("read"), *_READING_KEYWORDS):
                guess = "Give it to tensordb.open or tensordb.Job, where the sources are named"
            raise TypeError(f"unexpected keyword argument {name!r}. {guess}".strip()) from None
        if is_given(value) and (checked := declared.check(value)) != declared.default:
            given[name] = checked
    return given
