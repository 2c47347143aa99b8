"""Reading the samples of a shard, or of a folder of shards, by row number."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Indices, objects
from tensordb.core.bad_rows import call_naming
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, RecordError, UnsupportedError, located, reading
from tensordb.core.location import Location
from tensordb.core.schema import KEY
from tensordb.core.text import listed
from tensordb.core.values import Values
from tensordb.formats.base.unrecognised import unrecognised
from tensordb.formats.base.views import Concatenation
from tensordb.formats.history import JobEntry, checked_history
from tensordb.formats.source import ReadOptions, Source
from tensordb.formats.webdataset.decoding import decode_field, text_columns
from tensordb.formats.webdataset.detection import shards_in
from tensordb.formats.webdataset.index import MISSING, ShardIndex
from tensordb.formats.webdataset.layout import Field, Layout
from tensordb.formats.webdataset.naming import unescape_key
from tensordb.formats.webdataset.survey import Survey
from tensordb.io import storage
from tensordb.io.archives.members import unreadable
from tensordb.io.archives.tars import holds_tar
from tensordb.io.globs import require_target
from tensordb.io.numbered_shards import complete_set
from tensordb.io.probe import Probe

_OF_A_SET = re.compile(r"-\d{5,}-of-\d{5,}")


def open_shards(path: Path, options: ReadOptions) -> Source:
    return _ShardFolder(path, options) if storage.is_dir(path) else Shard(path, options)


class Shard(Source):
    format = "webdataset"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        require_target(path)
        if not holds_tar(probe := Probe(path)):
            raise unrecognised(probe, "a tar archive")
        self.path, self.options = path, options
        self.index = ShardIndex(path, options)
        self.is_guessed = self.index.stored_layout is None
        self._as_text = text_columns(options.schema) if self.is_guessed else set()
        with located(path):
            self.use(self.index.stored_layout or self.index.survey.layout())

    def use(self, layout: Layout) -> None:
        self._layout, self.schema, self.has_keys = layout, layout.schema, layout.has_keys

    def __len__(self) -> int:
        return len(self.index)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        try:
            with reading(self.path), self.index.tar.open() as file:
                return call_naming(lambda some: self._read(file, some, columns), rows)
        finally:
            self.index.tar.stamp.check()

    def _read(self, file: storage.File, rows: Indices, columns: Sequence[str]) -> Batch:
        values: dict[str, Values] = {}
        for field, names in self._fields_of(columns).items():
            try:
                contents = self._contents(file, field, rows)
                values |= decode_field(field, self.schema.select(names), contents, self._as_text)
            except ROW_ERRORS as error:
                if len(rows) == 1:
                    member = f"member {self.index.key(int(rows[0]))}.{field.extension}"
                    error.at(member).at(self.locate(int(rows[0])))
                raise
        keys = objects(map(self._key, rows.tolist())) if self.has_keys else None
        if KEY.name in columns and KEY.name not in values and keys is not None:
            values[KEY.name] = keys.copy()
        ordered = {name: values[name] for name in columns}
        return Batch.of(self.schema.select(columns), ordered, len(rows), keys)

    def _fields_of(self, columns: Sequence[str]) -> dict[Field, list[str]]:
        by_name: dict[str, tuple[Field, list[str]]] = {}
        for name in columns:
            if field := self._layout.field_by_column.get(name):
                by_name.setdefault(field.name, (field, []))[1].append(name)
        return dict(by_name.values())

    def _contents(self, file: storage.File, field: Field, rows: Indices) -> list[bytes | None]:
        if field.name not in self.index.members:
            return [None] * len(rows)
        offsets, sizes = self.index.members[field.name].of_rows(rows)
        if (least := int(sizes.min())) < MISSING:
            error = unreadable(MISSING - least, "")
            raise RecordError(error.cause, hint=error.hint, kind=error.kind, or_skip=True)
        if self.index.tar.is_gzip:
            limits.DECOMPRESSED_BYTES.check(int(sizes.max()))
        present = sizes != MISSING
        found = iter(file.read_each(offsets[present].tolist(), sizes[present].tolist()))
        return [next(found) if has_it else None for has_it in present.tolist()]

    def _key(self, row: int) -> str:
        key = self.index.key(row)
        return key if self.is_guessed else unescape_key(key)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        total = np.zeros(len(rows), np.int64)
        for field in self._fields_of(columns):
            if members := self.index.members.get(field.name):
                # Parsed JSON takes some ten times the room of its text.
                total += members.of_rows(rows)[1].clip(0) * (10 if field.codec == "json" else 1)
        return total

    def locate(self, row: int) -> Location:
        return Location.of(self.path, row=row, key=self._key(row) if self.has_keys else None)

    def details(self) -> dict[str, Any]:
        return {"compression": "gzip"} if self.index.tar.is_gzip else {}

    def history(self) -> list[JobEntry]:
        return checked_history(self.index.stored_history, self.path)

    def unchecked(self) -> list[str]:
        return [] if self.index.tar.is_gzip else super().unchecked()


class _ShardFolder(Concatenation):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        files = shards_in(Probe(path))
        sets = dict.fromkeys(re.sub(r"\d+", "*", file.name) for file in files)
        if len(sets) != 1:
            raise UnsupportedError(
                f"the folder holds {'several sets of' if sets else 'no'} shards"
                + (f": {listed(sets, 5)}" if sets else ""),
                place=path,
                hint=f"Name those to read with a glob, as in '{path / next(iter(sets), '*.tar')}'",
            )
        if _OF_A_SET.search(files[0].name):
            complete_set(files[0].with_name(_OF_A_SET.sub("", files[0].name)))
        self.shards = [Shard(file, options) for file in files]
        align(self.shards)
        if len({repr((shard.schema.to_json(), shard.has_keys)) for shard in self.shards}) > 1:
            raise UnsupportedError(
                "its shards were written with different columns or class names",
                place=path,
                hint=f"To match them up, name them with a glob, as in '{path / min(sets)}'",
            )
        super().__init__(self.shards)
        self.path = path

    def details(self) -> dict[str, Any]:
        return {**super().details(), "shards": len(self.shards)}


def align(sources: Sequence[Source]) -> None:
    """Give shards that have no manifest the columns that one shard with all their rows would."""
    folders = [source for source in sources if isinstance(source, _ShardFolder)]
    every = [*sources, *(shard for folder in folders for shard in folder.shards)]
    shards = [shard for shard in every if isinstance(shard, Shard) and shard.is_guessed]
    if len(shards) < 2:
        return
    survey = Survey(shards[0].options.schema)
    for shard in shards:
        survey.merge(shard.index.survey)
    layout = survey.layout()
    for shard in shards:
        shard.use(layout)
    for folder in folders:
        folder.schema = folder.shards[0].schema
