"""A folder with one `.npy` file a row."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordb.codecs import npy
from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    MissingError,
    RecordError,
    TensorDBError,
    UnsupportedError,
    UsageError,
    located,
    notify,
    reading,
)
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Column, Schema, merged_shape
from tensordb.core.text import listed, natural_order
from tensordb.core.values import Values, size_of, stack
from tensordb.core.wording import option
from tensordb.formats.npy.source import mention_trailing_data
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.probe import Probe

_COMPARED_FILES = 8
_UNDECODED = re.compile("[\udc80-\udcff]")
_DATASET_NAME = re.compile(
    r"(?:(?:[xy]|train|test|val|valid|validation|data|images|features|inputs|labels|targets)"
    r"[-_.])+npy",
    re.IGNORECASE,
)


def holds_samples(folder: Probe) -> bool:
    """Whether a folder mostly holds arrays of one dtype and rank, unlike `x.npy` and `y.npy`."""
    names = _names_in(folder)
    if len(names) < 2 or 2 * len(names) <= len(folder.entries):
        return False
    kinds = [_kind(column) for column in _readable(folder.path, names[:_COMPARED_FILES])]
    return len(kinds) > 1 and (len(set(kinds)) == 1 or len(names) > _COMPARED_FILES)


def refuse_separate_datasets(folder: Path) -> None:
    """Raise for names such as `x_train.npy` and `x_test.npy`, which are not two samples."""
    names = _names_in(Probe(folder))
    if len(names) > 1 and all(map(_DATASET_NAME.fullmatch, names)):
        raise UsageError(
            f"the folder seems to hold several datasets: {listed(names)}",
            place=folder,
            hint="Name one, join some as NAME=PATH, or for one row a file use "
            + option("--from", "npy:folder"),
        )


class SampleFolder(Source):
    format = "npy"
    has_keys = lists_folder = checks_room = True

    def __init__(self, path: Path) -> None:
        self.path = path
        folder = Probe(path)
        self._names = _names_in(folder)
        columns = _readable(path, self._names)
        first = next(columns, None)
        if first is None:
            cause = "it holds no readable .npy file"
            raise UnsupportedError(cause, place=path, hint="Check the path")
        if below := sorted(entry.name for entry in folder.entries if entry.is_dir()):
            notify(f"{path}: only its own .npy files are read, and not those in {listed(below, 5)}")
        shape = first.shape
        for column in columns:
            if column.shape != shape and _kind(column) == _kind(first):
                shape = merged_shape(shape, column.shape)
        self._data = first.replace(shape=shape)
        self.schema = Schema([self._data, KEY])

    def __len__(self) -> int:
        return len(self._names)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        keys = objects(_key_of(self._names[row]) for row in rows.tolist())
        values: dict[str, Values] = {}
        for name in columns:
            if name == KEY.name:
                values[name] = keys.copy()
            else:
                values[name] = stack(self._data, map_rows(self._load, rows, size_of))
        return Batch.of(self.schema.select(columns), values, len(rows), keys)

    def files(self) -> Iterator[Path]:
        return (self.path / name for name in self._names)

    def locate(self, row: int) -> Location:
        path = self.path / self._names[row]
        return Location.of(path, row=row, text=str(path))

    def _load(self, row: int) -> Array:
        path = self.path / self._names[row]
        try:
            with reading(path):
                data = storage.read_bytes(path)
            header = npy.read_header(io.BytesIO(data))
            if len(data) < header.file_size:
                raise storage.truncated(path, len(data), header.file_size)
            found = _column_of(header)
        except (FormatError, MissingError) as error:
            raise RecordError(error.cause, place=path, hint=error.hint, kind=error.kind) from None
        if found.dtype != self._data.dtype or not self._data.admits(found.shape):
            raise RecordError(
                f"it holds {found.layout}, but the other files hold {self._data.layout}",
                place=path,
                hint="Move it out of the folder",
                kind="unsupported",
                or_skip=True,
            )
        if len(data) > header.file_size:
            mention_trailing_data(self.path)
        stored = header.view(memoryview(data)[header.size :], header.shape)[None]
        with located(path):
            cell: Array = npy.to_batch(Schema([found]), stored).columns[found.name][0]
        return cell


def _key_of(name: str) -> str:
    """A key is text, so a byte that is not UTF-8 is written as in a URL: ``caf%E9.npy``."""
    return _UNDECODED.sub(lambda match: f"%{os.fsencode(match[0]).hex().upper()}", name)


def _names_in(folder: Probe) -> list[str]:
    names = (entry.name for entry in folder.entries if entry.name.lower().endswith(".npy"))
    return sorted(names, key=natural_order)


def _readable(folder: Path, names: Sequence[str]) -> Iterator[Column]:
    """What each file holds. A bad file is left for the reading of its row to report."""
    for name in names:
        try:
            with storage.open_stream(folder / name) as file:
                yield _column_of(npy.read_header(file))
        except (TensorDBError, OSError):
            continue


def _column_of(header: npy.Header) -> Column:
    if header.dtype.names is not None:
        raise UnsupportedError("a sample cannot be a structured array", hint="Save plain arrays")
    return npy.columns_of("data", header.dtype, header.shape)[0]


def _kind(column: Column) -> tuple[str, int]:
    return column.dtype, len(column.shape)
