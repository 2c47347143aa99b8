"""The format table.

A format's module is imported on first use, keeps heavy imports inside its functions, and has:

``detect(probe) -> bool``
    Whether the content is this format's, damaged or not, so that its own errors get to speak.
``open_source(path, options) -> Source``
    Also called on what `detect` would refuse, when the user insists with ``--from``.
``open_files(paths, options) -> Source``
    Where a file is one row: all the files that a glob matched, as one source.
``SINK``
    Its `Sink` class, if it can be written. ``DIALECT_SINKS`` may name others by dialect.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tensordb.core.errors import UsageError, did_you_mean
from tensordb.core.sink import Sink


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...] = ()
    """Endings of an output's name that ask for this format."""
    in_sets: bool = False
    """Whether any one file stands for a set of them, which then counts once."""
    dialects: bool = False
    guesses: bool = False
    """Whether its schema is guessed from the values, so that files of one dataset may differ."""
    gzips: bool = False
    """Whether an output whose name ends in ``.gz`` is compressed."""
    keeps_classes: bool = False
    """Whether its usual dialect stores the names of a column's classes."""

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(
            f"tensordb.formats.{_HOMES.get(self.name, self.name + '.format')}"
        )

    def sink(self, dialect: str | None) -> type[Sink]:
        usual = getattr(self.module, "SINK", None)
        sink: type[Sink] | None = getattr(self.module, "DIALECT_SINKS", {}).get(dialect, usual)
        if sink is None:
            writable = [entry.name for entry in FORMATS if hasattr(entry.module, "SINK")]
            raise UsageError(
                f"{self.name} can be read but not written", hint=f"Use one of {', '.join(writable)}"
            )
        return sink


# In the order of detection: those with a firm signature first.
FORMATS = (
    Format("lmdb", (".lmdb", "_lmdb", "-lmdb", ".mdb"), dialects=True, keeps_classes=True),
    Format("mindrecord", (".mindrecord", ".mindrecords", ".mr"), in_sets=True, keeps_classes=True),
    Format("npy", (".npy",), dialects=True),
    Format("npz", (".npz",)),
    Format("parquet", (".parquet", ".pq"), keeps_classes=True),
    Format("tfrecord", (".tfrecord", ".tfrecords"), guesses=True),
    Format("mnist", in_sets=True),
    Format("cifar", dialects=True),
    Format("bin", keeps_classes=True),
    Format("images", keeps_classes=True),
    Format("jsonl", (".jsonl", ".ndjson"), guesses=True, gzips=True),
    Format("csv", (".csv", ".tsv"), dialects=True, guesses=True, gzips=True),
)

PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zz", ".zip", ".tar", ".tgz", ".7z")
_HOMES = {"npz": "npy.npz", **{n: f"{n}.source" for n in ("mnist", "cifar", "jsonl")}}
_ALIASES = {"tsv": "csv:tsv"}


def parse_format(text: str) -> tuple[Format, str | None]:
    """The format and dialect that ``lmdb`` or ``lmdb:datum`` names."""
    spelled = text.strip().lower()
    name, _, dialect = _ALIASES.get(spelled, spelled).partition(":")
    for entry in FORMATS:
        if entry.name == name:
            if dialect and not entry.dialects:
                raise UsageError(f"{name} has no dialects", hint=f"Leave out ':{dialect}'")
            return entry, dialect or None
    names = [entry.name for entry in FORMATS]
    raise UsageError(
        f"there is no format {name!r}",
        hint=did_you_mean(name, names) or f"Use one of {', '.join(names)}",
    )


def format_named(path: Path) -> Format | None:
    """The format that the ending of a name stands for."""
    name = path.name.lower()
    return next(
        (
            f
            for f in FORMATS
            if (name.removesuffix(".gz") if f.gzips else name).endswith(f.suffixes)
        ),
        None,
    )


def check_not_packed(path: Path, format: Format) -> None:
    """Refuse a name that promises an archive or a compression which would not be written."""
    suffix = path.suffix.lower()
    if suffix in PACKED_SUFFIXES and not (format.gzips and suffix == ".gz"):
        raise UsageError(
            f"{format.name} cannot be written as {suffix}",
            place=path,
            hint="Use .gz"
            if format.gzips
            else f"Leave {suffix} out, and pack the output afterwards",
        )


def format_for_output(path: Path, default: str | None = None) -> Format:
    if entry := format_named(path):
        return entry
    if default is not None:
        return parse_format(default)[0]
    raise UsageError(
        "the name does not say which format to write",
        place=path,
        hint="Add --to FORMAT (format= in Python), or an extension such as .mindrecord or .lmdb",
    )
