"""Finding and reading a pair of IDX files: one of pictures and one of their labels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensordb.codecs.idx import Header
from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, UnsupportedError, UsageError, located, notify
from tensordb.core.schema import Column, Schema
from tensordb.core.text import listed, pluralize
from tensordb.formats.base.streams import Block, StreamSource
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.fixed_records import read_records
from tensordb.io.globs import require_target
from tensordb.io.gzipped import ForwardReader
from tensordb.io.probe import Probe

_USUAL_NAME = re.compile(
    r"(?P<prefix>.*)(?P<kind>image|label)s[-._]idx\d(?:[-._](?:u?byte|short|int|float|double))?"
    r"(?P<rest>.*?)(?:\.gz|\.zst)?"
)
# QMNIST gives each digit eight integers: its class, these six, and one that is unused.
_QMNIST_LABELS = "int32[8]"
_QMNIST_EXTRAS = ("series", "writer", "writer_index", "nist_class", "nist_index", "duplicate")
_QMNIST_FIELDS = ("label", *_QMNIST_EXTRAS)
_BLOCK_BYTES = 1 << 20


def detect(probe: Probe) -> bool:
    """Whether a path is an IDX file, or a folder that holds some under their usual names."""
    if probe.is_dir:
        return bool(_sets_in(probe))
    header = Header.parse(probe.unzipped_head)
    # The magic is weak, so the name or the size has to agree with it.
    return header is not None and (
        "idx" in probe.path.name.lower()
        or probe.compression is not None
        or probe.size == header.file_bytes
    )


def open_source(path: Path) -> Source:
    """Open an IDX file with its partner, or the only such pair in a folder."""
    probe = Probe(path)
    if not probe.is_dir:
        return MnistSource(path)
    sets = _sets_in(probe)
    if not sets:
        raise UnsupportedError("it holds no IDX files", place=path, hint="Name the file itself")
    if len(sets) > 1:
        raise UsageError(
            f"it holds more than one split ({listed(f'{prefix}*' for prefix in sets)})",
            place=path,
            hint=f"Pick one with a glob, such as '{path / max(sets)}*'",
        )
    return MnistSource(*sets.values())


class MnistSource(Source):
    """The column of the named file, joined with that of its partner if there is one."""

    format = "mnist"

    def __init__(self, path: Path) -> None:
        self.path = path
        match = _USUAL_NAME.fullmatch(path.name)
        named = _IdxFile(path, match["kind"] if match else None)
        self._files = {named.column.name: named}
        self._paths = [path]
        if match:
            for kind, other in _same_set(path, match):
                self._paths.append(other)
                if kind not in self._files:
                    self._files[kind] = _IdxFile(other, kind)
            if len(self._files) == 1:
                notify(f"{path}: its partner is not beside it, so it gives {named.column} alone")
        if len({len(file) for file in self._files.values()}) > 1:
            sizes = (f"{f.path.name} has {pluralize(len(f), 'row')}" for f in self._files.values())
            cause = f"the pair disagrees: {listed(sizes)}"
            raise FormatError(cause, place=path, hint="Download both again")
        self.schema = Schema(self._files[name].column for name in sorted(self._files))
        label = self.schema.get("label")
        if match and label is not None and label.layout == _QMNIST_LABELS:
            self.schema = self.schema.with_column(Column("label", "int32"))
            self.hidden = Schema(Column(name, "int32") for name in _QMNIST_EXTRAS)
            # The same labels as text, which a glob for the split matches too.
            names, start = storage.names(path.parent), f"{match['prefix']}labels.tsv"
            self._paths += (path.with_name(name) for name in names if name.startswith(start))
        self.sequential = any(file.zipped for file in self._files.values())

    def __len__(self) -> int:
        return len(self._files[self.schema.names[0]])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        values = {name: self._read_column(rows, name) for name in columns}
        return Batch.of(Schema([*self.schema, *self.hidden]).select(columns), values, len(rows))

    def _read_column(self, rows: Indices, name: str) -> Any:
        if len(self.hidden) and name in _QMNIST_FIELDS:
            table = self._files["label"].read(rows, ["label"]).columns["label"]
            return table[:, _QMNIST_FIELDS.index(name)].copy()
        return self._files[name].read(rows, [name]).columns[name]

    def files(self) -> Iterator[Path]:
        """Include the unpacked copies that torchvision keeps beside the archives."""
        return iter(self._paths)

    def details(self) -> dict[str, Any]:
        return {f"{name}_file": file.path.name for name, file in sorted(self._files.items())}


class _IdxFile(StreamSource):
    """One file as one column. Only a compressed one is read as a stream."""

    format = "mnist"

    def __init__(self, path: Path, name: str | None = None) -> None:
        probe = Probe(path)
        header = Header.parse(probe.unzipped_head)
        if header is None:
            hint = "Copy or download it again"
            raise probe.unzip_error or FormatError("it has no IDX header", place=path, hint=hint)
        self.path, self._header = path, header
        self.zipped = probe.compression is not None
        ratio = probe.compression.greatest_ratio if probe.compression else 1
        if header.file_bytes > probe.size * ratio:
            raise storage.truncated(path, probe.size, header.file_bytes)
        if not self.zipped and probe.size > header.file_bytes:
            raise self._too_long()
        name = name or ("image" if header.shape else "label")
        dtype = "int32" if name == "label" and "int" in header.dtype else header.dtype
        with located(path):
            self.column = Column(name, dtype, header.shape)
        self.schema = Schema([self.column])

    def __len__(self) -> int:
        return self._header.rows

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        if self.zipped:
            return super().read(rows, columns)
        return self._batch(read_records(self.path, self._header.size, self._header.row_bytes, rows))

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        header, reader = self._header, ForwardReader(self.path, self.zipped)
        reader.read(header.size)
        step = max(_BLOCK_BYTES // header.row_bytes, 1)
        for first in range(0, header.rows, step):
            size = min(step, header.rows - first) * header.row_bytes
            data = reader.read(size)
            # Looking past the end also checks the checksum of the stream.
            if reader.position == header.file_bytes and reader.peek(1):
                raise self._too_long()
            if reader.damage is not None or len(data) < size:
                raise reader.damage or storage.truncated(
                    self.path, reader.position, header.file_bytes
                )
            yield first, self._batch(data)

    def _batch(self, data: Any) -> Batch:
        values = self._header.decode(data, self.column.dtype)
        return Batch.of(self.schema, {self.column.name: values}, len(values))

    def _too_long(self) -> FormatError:
        cause = f"it goes on after the {pluralize(len(self), 'row')} that its header counts"
        return FormatError(cause, place=self.path, hint="Copy or download it again")


def _same_set(path: Path, match: re.Match[str]) -> Iterator[tuple[str, Path]]:
    """The other files that are named as `path` is, each with its kind, unpacked ones first."""
    for name in sorted(name for name in storage.names(path.parent) if "idx" in name):
        other, file = _USUAL_NAME.fullmatch(name), path.with_name(name)
        if other and other.group("prefix", "rest") == match.group("prefix", "rest"):
            require_target(file)
            if file != path and storage.is_file(file):
                yield other["kind"], file


def _sets_in(folder: Probe) -> dict[str, Path]:
    """A file for each prefix such as ``train-``: by preference the unpacked pictures."""
    sets: dict[str, Path] = {}
    for name in sorted(entry.name for entry in folder.entries if "idx" in entry.name):
        match, path = _USUAL_NAME.fullmatch(name), folder.path / name
        if match and storage.is_file(path) and detect(Probe(path)):
            sets.setdefault(match["prefix"], path)
    return sets
