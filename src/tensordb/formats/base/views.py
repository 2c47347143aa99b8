"""Sources that show the rows or columns of other sources differently."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices, objects, offsets_of, runs_of, segment_of
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ColumnError, RecordError
from tensordb.core.inference.widening import with_common_types
from tensordb.core.interop.logical_types import path_column
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Schema
from tensordb.core.values import size_of
from tensordb.core.wording import option
from tensordb.formats.history import JobEntry
from tensordb.formats.source import ColumnView, Source, View, read_across, row_bytes_across
from tensordb.io import storage
from tensordb.io.numbered_shards import output_of_shard
from tensordb.io.phases import phase


def read_in_runs(source: Source, columns: Sequence[str]) -> Iterator[Batch]:
    """All rows of columns that are known to be small."""
    with phase("scanning rows") as progress:
        for rows in runs_of(len(source)):
            progress(int(rows[0]), len(source))
            yield source.read(rows, columns)


def history_of_set(sources: Sequence[Source]) -> list[JobEntry]:
    """The history of one source, or of different shards of one output. Any others have none."""
    if len(sources) == 1:
        return sources[0].history()
    paths = {source.path for source in sources}
    outputs = set(map(output_of_shard, paths))
    if len(paths) < len(sources) or len(outputs) != 1 or None in outputs:
        return []
    first = sources[0].history()
    return first if first and all(each.history() == first for each in sources[1:]) else []


class Concatenation(View):
    """The rows of sources that have one schema, one source after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__(*sources)
        self._starts = offsets_of(np.array([len(source) for source in sources]))
        with_rows = [source.schema for source in sources if len(source)] or [self.schema]
        self.schema = with_common_types(with_rows).select(self.schema.names)
        self.has_keys = all(source.has_keys for source in sources)
        if any(source.hidden != self.hidden for source in sources):
            self.hidden = Schema()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = read_across(self._starts, self.inner.__getitem__, rows, columns)
        if not self.has_keys:
            batch.row_keys = None
        return batch

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return row_bytes_across(self._starts, self.inner.__getitem__, rows, columns)

    def locate(self, row: int) -> Location:
        number, inner = segment_of(self._starts, row)
        return self.inner[number].locate(inner)

    def history(self) -> list[JobEntry]:
        return history_of_set(self.inner)


class Renamed(View):
    """Just the columns in `old_names`, which maps each new name to the old one."""

    def __init__(self, source: Source, old_names: Mapping[str, str]) -> None:
        super().__init__(source)
        self.old_names = old_names
        self.schema = Schema(source.schema[old].replace(name=new) for new, old in old_names.items())
        self.hidden = Schema()

    def time_unit(self, name: str) -> str | None:
        return self.inner[0].time_unit(self.old_names[name]) if name in self.schema else None

    def cache_key(self) -> Any:
        return [dict(self.old_names), *super().cache_key()]

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner[0].read(rows, [self.old_names[name] for name in columns])
        renamed = {name: batch.columns[self.old_names[name]] for name in columns}
        return batch.recast(self.schema.select(columns), renamed)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return self.inner[0].row_bytes(rows, [self.old_names[name] for name in columns])


class Revealed(ColumnView):
    """A source whose hidden columns are ordinary ones, so that steps and views pass them on."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.schema, self.hidden = Schema([*source.schema, *source.hidden]), Schema()

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self.inner[0].read(rows, columns)


class _KeyedByColumn(ColumnView):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.has_keys = True

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch = self.inner[0].read(rows, list(dict.fromkeys([*columns, KEY.name])))
        batch.row_keys = batch.columns[KEY.name].copy()
        return batch.select(columns)


def keyed_by_column(source: Source) -> Source:
    """Keys that were written out as a `key` column are keys again when they are read."""
    holds_keys = not source.has_keys and source.schema.get(KEY.name) == KEY
    return _KeyedByColumn(source) if holds_keys else source


class WithFiles(ColumnView):
    """Columns of paths, replaced by the bytes of the files. The first one's paths are the keys.

    A Hugging Face file keeps its path and any bytes that it has, and gives no keys.
    """

    def __init__(self, source: Source, linked: Sequence[str]) -> None:
        super().__init__(source)
        paths = {f"{name}.bytes": path_column(source.schema, f"{name}.bytes") for name in linked}
        self._paths = {name: path for name, path in paths.items() if path}
        self._linked = [name for name in linked if f"{name}.bytes" not in self._paths]
        self.has_keys = source.has_keys or bool(self._linked)
        for name in self._linked:
            column = source.schema[name]
            if column.dtype != "string" or column.shape:
                raise ColumnError(
                    f"{column} does not hold paths",
                    place=source.path,
                    hint=f"Give {option('--files')} a column of text",
                ).about(name)
            self.schema = self.schema.with_column(column.replace(dtype="bytes"))

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        filled = {name: path for name, path in self._paths.items() if name in columns}
        batch = self.inner[0].read(
            rows, list(dict.fromkeys([*columns, *self._linked[:1], *filled.values()]))
        )
        for name, path in filled.items():
            cells = batch.columns[name].copy()
            empty = np.flatnonzero([cell is None for cell in cells])
            cells[empty] = self._load_all(rows[empty], batch.columns[path][empty])
            batch = batch.with_column(self.schema[name], cells)
        if batch.row_keys is None and self._linked:
            batch.row_keys = objects(path or "" for path in batch.columns[self._linked[0]])
        for name in set(columns).intersection(self._linked):
            batch = batch.with_column(self.schema[name], self._load_all(rows, batch.columns[name]))
        return batch.select(columns)

    def files(self) -> Iterator[Path]:
        yield from super().files()
        try:
            for batch in read_in_runs(self.inner[0], [*self._linked, *self._paths.values()]):
                paths = (path for values in batch.columns.values() for path in values)
                yield from filter(storage.is_file, map(self._resolve, filter(None, paths)))
        except RecordError:
            return  # Reading the rows will report it.

    def fingerprint_files(self) -> Iterator[Path]:
        return self.files()

    def _resolve(self, path: str) -> Path:
        """Beside the table that names it, or failing that, in the current folder."""
        given = Path(path.strip().replace("\\", "/").replace("\0", ""))
        beside = self.path.parent / given
        return given if not storage.exists(beside) and storage.exists(given) else beside

    def _load_all(self, rows: Indices, paths: Array) -> Array:
        path_of = dict(zip(rows.tolist(), paths, strict=True))
        return objects(map_rows(lambda row: self._load(row, path_of[row]), rows, size_of))

    def _load(self, row: int, path: str | None) -> bytes | None:
        if path is None:
            return None
        try:
            file = self._resolve(path)
            if not storage.is_file(file):
                raise FileNotFoundError(0, "there is no such file")
            return storage.read_bytes(file)
        except OSError as error:
            raise RecordError(
                f"cannot load {path!r}: {error.strerror}",
                place=self.locate(row),
                hint=f"Correct the path, which counts from the folder of {self.path.name}",
                kind="damaged" if isinstance(error, FileNotFoundError) else "environment",
            ) from error
