"""`.bin` files without a manifest, such as a model's results: one file is one row."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from pathlib import Path

import numpy as np

from tensordb.codecs import npy, raw
from tensordb.core.arrays import Indices, objects
from tensordb.core.bad_rows import rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    RecordError,
    TensorDBError,
    UnsupportedError,
    UsageError,
    located,
    notify,
)
from tensordb.core.location import Location
from tensordb.core.schema import Column, Schema
from tensordb.core.text import listed, natural_order
from tensordb.core.values import Values, from_stacked, stack
from tensordb.core.wording import option, worded
from tensordb.formats import manifest
from tensordb.formats.base.raw_files import bin_folders_in, is_bin_name, read_files
from tensordb.formats.base.signatures import UNMISTAKABLE
from tensordb.formats.base.unrecognised import not_supported, placeholder_error
from tensordb.formats.base.views import Renamed
from tensordb.formats.bin.export import Export, open_export
from tensordb.formats.bin.runners import audit_folder
from tensordb.formats.source import BatchFiles, ReadOptions, Source
from tensordb.io import storage
from tensordb.io.probe import Probe

_NUMBER = re.compile(r"[0-9]{1,18}")
_PNG_OR_JPEG = rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff[\xe0\xe1]..(JFIF|Exif)\0"
_LFS_POINTER = b"version https://git-lfs"
_HAS_HEADER = re.compile(
    b"|".join([npy.MAGIC, _LFS_POINTER, _PNG_OR_JPEG, *(known.magic for known in UNMISTAKABLE)]),
    re.DOTALL,
)
_HEADER_BYTES = 1024


def open_plain(path: Path, options: ReadOptions) -> Source:
    declared = options.schema
    if not storage.is_dir(path):
        return PlainFiles.of_files([path], declared)
    parent = Path(os.path.abspath(path)).parent
    if not len(declared) and storage.exists(parent / manifest.FILE_NAME):
        export = open_export(parent, options)
        placements = export.layout.placements if isinstance(export, Export) else ()
        for placement in placements:
            if placement.entry == path.name:
                return Renamed(export, {placement.column.name: placement.column.name})
    folders = bin_folders_in(Probe(path)) or [path]
    names = [_bin_names(folder) for folder in folders]
    if not names[0]:
        raise UnsupportedError("the folder holds no .bin file", place=path, hint="Check the path")
    # msame and ais_bench put a run's results in a subfolder that is named after the time.
    if folders == [path] or len(folders) == len(declared) == 1:
        [folder] = folders
        column = _only_column(declared, folder, folder / names[0][0])
        return PlainFiles(path, Schema([column]), {column.name: (folder, names[0])})
    found = {folder.name: (folder, files) for folder, files in zip(folders, names, strict=True)}
    schema = Schema(column for column in declared if column.name in found)
    if not len(schema):
        raise _needs_schema(path, {name: at / files[0] for name, (at, files) in found.items()})
    if left_out := [name for name in found if name not in schema]:
        notify(f"{path}: no {option('--schema')} is given for {listed(left_out)}, left out")
    return PlainFiles(path, schema, {name: found[name] for name in schema.names})


class PlainFiles(Source):
    """Folders that share names are paired by name, and others by their natural order."""

    format = "bin"
    has_keys = checks_room = True

    def __init__(
        self,
        path: Path,
        schema: Schema,
        folders: Mapping[str, tuple[Path, list[str]]],
        lists_folder: bool = True,
    ) -> None:
        self.path, self.schema = path, schema
        self._folders = {column: folder for column, (folder, _) in folders.items()}
        self._names = {column: names for column, (_, names) in folders.items()}
        self.lists_folder = lists_folder
        if len(folders) > 1:
            uses = Counter(name for names in self._names.values() for name in names)
            if max(uses.values()) == len(folders):
                self._names = dict.fromkeys(folders, sorted(uses, key=natural_order))
        self._keys = max(self._names.values(), key=len)

    @classmethod
    def of_files(cls, paths: Sequence[Path], declared: Schema) -> PlainFiles:
        folder = Path(os.path.commonpath([path.parent for path in paths]))
        column = _only_column(declared, paths[0], paths[0])
        names = [os.fspath(path.relative_to(folder)) for path in paths]
        return cls(folder, Schema([column]), {column.name: (folder, names)}, lists_folder=False)

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        numbers = rows.tolist()
        values = {name: self._read_column(self.schema[name], rows) for name in columns}
        keys = objects(self._keys[row] for row in numbers)
        return Batch.of(self.schema.select(columns), values, len(rows), keys)

    def files(self) -> Iterator[Path]:
        for column, folder in self._folders.items():
            yield from map(folder.joinpath, self._names[column])

    def batch_files(self) -> BatchFiles:
        return BatchFiles(named_by_key=True)

    def locate(self, row: int) -> Location:
        key = self._keys[row]
        return Location.of(self.path, row=row, key=key, text=f"{self.path}, row {row} ({key})")

    def audit(self) -> Iterator[TensorDBError]:
        if not self.lists_folder:
            return
        for column, folder in self._folders.items():
            yield from audit_folder(folder, set(self._names[column]))
            yield from _gaps(folder, self._names[column])
            if self._names[column] != self._keys:
                yield FormatError(
                    f"its names differ from another folder's ({self._names[column][0]} against "
                    f"{self._keys[0]}), and msame opens the same names in every folder",
                    place=folder,
                    hint="Name the files alike in all folders",
                )

    def unchecked(self) -> list[str]:
        return [
            "these .bin files have no checksums, so a changed value passes",
            "a missing file shows only as a gap in names that otherwise count up",
        ]

    def _read_column(self, column: Column, rows: Indices) -> Values:
        folder, names = self._folders[column.name], self._names[column.name]
        if rows.max() >= len(names):
            raise RecordError(
                f"it has {len(names):,} files where another folder has {len(self):,}",
                place=folder,
                hint="Restore the missing files, or write the folders again",
            )
        names = [names[row] for row in rows.tolist()]
        try:
            contents = read_files(folder, names, repeat(column.nbytes), column)
        except RecordError as error:
            rename_rows(error, names, rows)
            raise
        for name, content in zip(names, contents, strict=True):
            if _HAS_HEADER.match(content, 0, _HEADER_BYTES) and (
                refusal := _not_raw(content, column)
            ):
                raise RecordError.from_error(refusal).at(folder / name)
        if column.nbytes is not None:
            elements = raw.decode_elements(column.numpy, bytearray().join(contents))
            return from_stacked(column, elements.reshape(len(rows), *column.shape))
        cells = []
        for name, content in zip(names, contents, strict=True):
            with located(folder / name):
                cells.append(raw.decode_value(column, bytearray(content)))
        return stack(column, cells)


def _not_raw(content: bytes, column: Column | None) -> TensorDBError | None:
    """The error for a file whose header would otherwise be read as values of `column`."""
    if content.startswith(_LFS_POINTER):
        return placeholder_error(content)
    if column is not None and not column.numeric:
        return None
    if content.startswith(npy.MAGIC):
        return UnsupportedError(
            "this is a .npy file, and its header would be read as values",
            hint=f"Rename such files to .npy, and leave out {option('--schema')}",
        )
    if column is not None and column.dtype == "uint8":
        return None  # Some models take an encoded file, such as a JPEG, as their input.
    if re.match(_PNG_OR_JPEG, content, re.DOTALL):
        return UnsupportedError(
            "this is an encoded picture, not raw values",
            hint="Declare it as bytes, and add a decode step",
        )
    return next((not_supported(k) for k in UNMISTAKABLE if k.matches("", content)), None)


def _bin_names(folder: Path) -> list[str]:
    entries = Probe(folder).entries
    others = (Path(entry.path) for entry in entries if entry.is_dir())
    if below := sorted(path.name for path in others if _has_bin_file(path)):
        notify(f"{folder}: only its own .bin files are read, and not those in {listed(below, 5)}")
    return sorted((entry.name for entry in entries if is_bin_name(entry.name)), key=natural_order)


def _has_bin_file(folder: Path) -> bool:
    try:
        return any(entry.name.endswith(".bin") for entry in storage.entries(folder))
    except PermissionError:
        return False


def _only_column(declared: Schema, path: Path, example: Path) -> Column:
    column = declared.get(path.name) or (declared[0] if len(declared) == 1 else None)
    if column is None:
        raise _needs_schema(path, {"data": example})
    if not column.numeric and column.shape:
        raise UsageError(
            f"a .bin file cannot hold {column}", place=path, hint="Leave out the shape"
        )
    return column


def _needs_schema(path: Path, examples: Mapping[str, Path]) -> TensorDBError:
    """Suggest a layout for each column from one of its files, unless that is not a raw tensor."""
    guesses = []
    for name, file in examples.items():
        if storage.is_file(file) and (error := _not_raw(Probe(file).read(0, _HEADER_BYTES), None)):
            return error.at(file)
        size = storage.size(file) if storage.exists(file) else 0
        guesses.append(f"{name}=uint8[{size}]" if size % 4 else f"{name}=float32[{size // 4}]")
    flags = " ".join(option("--schema", guess) for guess in guesses)
    declared = worded(flags, option("--schema", guesses))
    return UsageError(
        f".bin files store no dtype or shape, and there is no {manifest.FILE_NAME}",
        place=path,
        hint=f"Declare them; by the size of the first file, perhaps {declared}",
    )


def _gaps(folder: Path, names: Sequence[str]) -> Iterator[TensorDBError]:
    """Report gaps in the one number that counts through the names, if there is such a number."""
    numbers = [_NUMBER.findall(name) for name in names]
    if len({_NUMBER.sub("#", name) for name in names}) != 1:
        return
    table = np.array(numbers, dtype=np.int64).reshape(len(names), -1)
    counting = np.flatnonzero((table != table[0]).any(axis=0))
    if len(counting) != 1 or np.ptp(table[:, counting[0]]) > 4 * len(names):
        return
    for (before, low), (after, high) in pairwise(zip(names, table[:, counting[0]], strict=True)):
        if high - low > 1:
            missing = f"{low + 1}" if high - low == 2 else f"{low + 1} to {high - 1}"
            yield FormatError(
                f"a gap in the numbering: {missing} is missing between {before} and {after}",
                place=folder,
                hint="Restore the missing files, or write the folder again",
            )
