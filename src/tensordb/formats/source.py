"""The contract for reading: a schema, a length, and any rows on demand."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices, segments
from tensordb.core.bad_rows import named_in, naming, rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, TensorDBError
from tensordb.core.location import Location
from tensordb.core.room import Filling, is_room_limited, require_room_for
from tensordb.core.schema import Schema
from tensordb.formats.base.naming import FileNames
from tensordb.formats.history import JobEntry
from tensordb.io import storage
from tensordb.io.probe import Probe

_ROWS_OF_UNKNOWN_SIZE = 32


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about how to read, as a format sees it."""

    dialect: str | None = None
    """The part after the colon in ``--from lmdb:datum``."""
    schema: Schema = field(default_factory=Schema)
    """Declared columns. A format that must guess a layout takes the declared one instead."""
    checksums: bool = True
    own: Mapping[str, Any] = field(default_factory=dict)
    """The values that were given for the format's `read_options`, by keyword."""
    seed: int = 0
    """For a format that makes its rows up."""
    wanted: tuple[str, ...] = ()
    """The only columns that will be read, if that is known. A format may leave the others out."""
    classes: tuple[str, ...] = ()
    """The names from ``--classes``, which settle that folders of these names are classes."""
    chosen: tuple[str, ...] = ()
    """The columns of ``-c``. Steps may need others, but one that cannot be read may be left out."""
    by_name: bool = False
    """Whether the rows are wanted by name, as for a truth or a lookup."""


@dataclass(frozen=True)
class BatchFiles:
    """How rows are stored as numbered files that a model reads, one batch a file.

    A model's results are named after those files, so this is what pairs them with the rows.
    """

    patterns: Sequence[FileNames] = ()
    """How the files of each column are named."""
    batch_size: int = 1
    first_index: int = 0
    padded: bool = False
    """Whether a short last batch was filled up."""
    named_by_key: bool = False
    """Whether each row is one file whose name is the row's key. If so, nothing else is known."""
    feeds: Mapping[str, str] = field(default_factory=dict)
    """The column for each of a model's inputs, if the files were written for one."""


class Source(ABC):
    """Rows that can be read by number.

    A source can be pickled, forked and read from several threads, so it keeps paths rather than
    open handles. Opening one reads headers; damage in a row shows when that row is read.
    """

    format: str
    """The name of its format, which is filled in when the format has opened it."""
    path: Path
    """The name to show in messages."""
    schema: Schema
    has_keys = False
    """Whether batches come with `row_keys`, whichever columns are asked for."""
    sequential = False
    """Whether reading out of order is slow, so that a second reading thread would do harm."""
    checks_room = False
    """Whether `read` reports sizes to `core/room.py` as it goes, so `row_bytes` need not know."""
    is_unordered = False
    """Whether only the keys tell which row is which, as in a map from names to labels."""
    lists_folder = False
    """Whether the rows are whatever lies in the folder `path`."""
    opened_with: Mapping[str, Any] = {}
    """A plugin's dialect and options for reading, which are filled in for job fingerprints."""
    hidden = Schema()
    """Columns that `read` gives by name although the schema does not list them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        """One or more rows, in any order and with repeats, holding just `columns` (maybe none).

        A bad row raises a `RecordError` that names the file and the row or key. The batch is the
        caller's to keep and to change.
        """

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        """One row's values by column name. Worth overriding where a batch of one is costly."""
        batch = self.read(np.array([row], dtype=np.int64), columns)
        return {name: batch.columns[name][0] for name in columns}

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        """Roughly the memory that reading each row would take, found without reading it.

        Chunks are cut by this. It is None where only reading would tell, and a chunk is then read
        a few rows at a time. A bad row is no error here: it may be given any size, and raises when
        it is read.
        """
        sizes = [(self.schema.get(name) or self.hidden[name]).nbytes for name in columns]
        if None in sizes and not self.checks_room:
            return None
        return np.full(len(rows), sum(filter(None, sizes)))

    def files(self) -> Iterator[Path]:
        """Every file that the data lives in. By default, `path` or all the files below it."""
        return _files_below(self.path)

    def fingerprint_files(self) -> Iterator[Path]:
        """The files that show whether the data has changed; a manifest may stand for the rest."""
        return self.files()

    def cache_key(self) -> Any:
        """JSON values that tell these rows from other rows that the same files could give."""
        return None

    def untyped(self) -> Collection[tuple[str, ...]]:
        """Where the format `guesses`: the columns and fields that had no value to guess from."""
        return ()

    def time_unit(self, name: str) -> str | None:
        """The unit, such as ``ms``, of a column of times. They are read as plain integers."""
        return None

    def batch_files(self) -> BatchFiles | None:
        """How the rows are batched and named, if they are stored as a model's input files.

        Only a stored source answers, since a `View` may have other rows or another order.
        """
        return None

    def siblings(self) -> list[Path]:
        """Files that are named as if they were of the same set, whether or not they are."""
        return []

    def disk_usage(self) -> tuple[int, int]:
        """How many files there are, and their bytes."""
        sizes = [storage.size(path) for path in self.files() if storage.exists(path)]
        return len(sizes), sum(sizes)

    def locate(self, row: int) -> Location:
        """The file and the place in it, for a message about `row`."""
        return Location.of(self.path, row=row)

    def details(self) -> dict[str, Any]:
        """Facts of this format for `inspect`, such as a version or a dialect, as JSON values."""
        return {}

    def history(self) -> list[JobEntry]:
        """The jobs that made this dataset, oldest first, if tensordb wrote it."""
        return []

    def audit(self) -> Iterator[TensorDBError]:
        """Damage that reading the rows would not show, as in an index or an unexpected file."""
        return iter(())

    def check_complete(self) -> None:  # noqa: B027
        """Raise if files are lost or cut in a way that opening did not show. Reads no rows."""

    def unchecked(self) -> list[str]:
        """What `verify` cannot vouch for in this source."""
        return [f"{self.format} stores no checksums, so a changed value that still parses passes"]


class View(Source):
    """A source made of others. It answers as the first of them does, unless it says otherwise."""

    def __init__(self, *inner: Source) -> None:
        self.inner = inner
        first = inner[0]
        self.path, self.schema, self.hidden = first.path, first.schema, first.hidden
        self.format = "+".join(dict.fromkeys(source.format for source in inner))
        self.has_keys = first.has_keys
        self.sequential = any(source.sequential for source in inner)

    def __len__(self) -> int:
        return len(self.inner[0])

    def files(self) -> Iterator[Path]:
        return chain.from_iterable(source.files() for source in self.inner)

    def fingerprint_files(self) -> Iterator[Path]:
        return chain.from_iterable(source.fingerprint_files() for source in self.inner)

    def cache_key(self) -> Any:
        return [source.cache_key() for source in self.inner]

    def disk_usage(self) -> tuple[int, int]:
        counts, sizes = zip(*(source.disk_usage() for source in self.inner), strict=True)
        return sum(counts), sum(sizes)

    def locate(self, row: int) -> Location:
        return self.inner[0].locate(row)

    def details(self) -> dict[str, Any]:
        first, *others = (source.details() for source in self.inner)
        return {
            key: value
            for key, value in first.items()
            if all(other.get(key) == value for other in others)
        }

    def audit(self) -> Iterator[TensorDBError]:
        return chain.from_iterable(source.audit() for source in self.inner)

    def time_unit(self, name: str) -> str | None:
        units = (source.time_unit(name) for source in self.inner if len(source))
        return next(filter(None, units), None) if name in self.schema else None

    def check_complete(self) -> None:
        for source in self.inner:
            source.check_complete()

    def unchecked(self) -> list[str]:
        return list(dict.fromkeys(note for source in self.inner for note in source.unchecked()))


class ColumnView(View):
    """A view that has the rows of one source, and changes some of their columns."""

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        [source] = self.inner
        stored = [name for name in columns if name in source.schema or name in source.hidden]
        return source.row_bytes(rows, stored)

    def history(self) -> list[JobEntry]:
        return self.inner[0].history()


def _files_below(path: Path) -> Iterator[Path]:
    if not storage.is_dir(path):
        yield path
        return
    for entry in sorted(Probe(path).entries, key=lambda entry: entry.name):
        if not (entry.is_symlink() and entry.is_dir()):  # It could lead in a circle.
            yield from _files_below(Path(entry.path))


def stored_sources(source: Source) -> Iterator[Source]:
    """The sources on disk that `source` is a view of."""
    if isinstance(source, View):
        for inner in source.inner:
            yield from stored_sources(inner)
    else:
        yield source


def read_in_room(source: Source, rows: Indices, columns: Sequence[str]) -> Batch:
    """Read `rows`, or raise `NoRoom` before they take much more memory than a chunk may."""
    if not is_room_limited():
        return source.read(rows, columns)
    if (sizes := source.row_bytes(rows, columns)) is not None:
        require_room_for(sizes)
        return source.read(rows, columns)
    starts = range(0, len(rows), _ROWS_OF_UNKNOWN_SIZE)
    return _read_pieces(rows, [(source, rows[at : at + starts.step]) for at in starts], columns)


def read_as(rows: Indices, source: Source, inner: Indices, columns: Sequence[str]) -> Batch:
    """Read the rows `inner` of `source`, which a view was asked for as its own `rows`."""
    try:
        return source.read(inner, columns)
    except ROW_ERRORS as error:
        rename_rows(error, inner, rows)
        raise


def in_row_order(rows: Indices, read_ascending: Callable[[Indices], Batch]) -> Batch:
    """Serve any `rows` through a reader that wants them ascending and distinct."""
    if (rows[1:] > rows[:-1]).all():
        return read_ascending(rows)
    distinct, places = np.unique(rows, return_inverse=True)
    try:
        return read_ascending(distinct).take(places)
    except ROW_ERRORS as error:
        rename_rows(error, distinct, rows, places)
        raise


def read_across(
    starts: Array, source_at: Callable[[int], Source], rows: Indices, columns: Sequence[str]
) -> Batch:
    """Any `rows` of numbered sources that are concatenated, and begin at `starts`."""

    def read_ascending(rows: Indices) -> Batch:
        pieces = [(source_at(number), inner) for number, inner in segments(starts, rows)]
        return _read_pieces(rows, pieces, columns)

    return in_row_order(rows, read_ascending)


def row_bytes_across(
    starts: Array, source_at: Callable[[int], Source], rows: Indices, columns: Sequence[str]
) -> Indices | None:
    """The `row_bytes` for `read_across`."""
    distinct, places = np.unique(rows, return_inverse=True)
    sizes = []
    for number, inner in segments(starts, distinct):
        if (own := source_at(number).row_bytes(inner, columns)) is None:
            return None
        sizes.append(own)
    return np.concatenate(sizes)[places]


def _read_pieces(
    rows: Indices, pieces: Sequence[tuple[Source, Indices]], columns: Sequence[str]
) -> Batch:
    """Read `rows` as consecutive pieces, each of which is some rows of some source."""
    batches: list[Batch] = []
    filling = Filling(len(rows)) if len(pieces) > 1 and is_room_limited() else None
    for source, inner in pieces:
        try:
            batches.append(source.read(inner, columns))
        except ROW_ERRORS as error:
            done = sum(map(len, batches))
            naming(rows, {done + at: own for at, own in named_in(error, inner).items()}, error)
            raise
        if filling is not None:
            filling.add(batches[-1].nbytes, len(inner))
    return Batch.concat(batches)
