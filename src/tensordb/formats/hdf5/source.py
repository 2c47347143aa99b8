"""The datasets of an HDF5 file as the columns of one source."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    SchemaError,
    TensorDBError,
    UnsupportedError,
    located,
    notify,
)
from tensordb.core.schema import Column, Schema, groups_above
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option
from tensordb.formats.hdf5 import superblock
from tensordb.formats.hdf5.columns import HISTORY_ATTRIBUTE, SHAPES_SUFFIX
from tensordb.formats.hdf5.contents import Contents, Member
from tensordb.formats.hdf5.handles import Hdf5File
from tensordb.formats.hdf5.readers import Shaped, reader_of
from tensordb.formats.history import JobEntry, OwnOutput, cannot_rewrite, checked_history
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.probe import Probe
from tensordb.io.stamp import ReadGuard


def open_file(path: Path, options: ReadOptions) -> Source:
    contents = _contents(path, options.schema)
    members = _chosen_members(path, contents, set(options.wanted or options.chosen))
    if Probe(path).read(0, 6) == b"MATLAB":
        notify(f"{path}: MATLAB stores axes in reverse order, so its last axis is read as the rows")
    fields = (pair for member in members.values() for pair in member.fields.items())
    if enums := [c.name for c, own in fields if h5py.check_enum_dtype(own.dtype) and not c.classes]:
        notify(
            f"{path}: only an enum that counts from 0 has classes, "
            f"so it is read without the names of {listed(enums, 5)}"
        )
    with located(path):
        return Hdf5Source(contents.file, _readers(members))


def own_file(path: Path) -> OwnOutput | None:
    contents = _contents(path, Schema())
    if not (contents.has_history or any(member.written for member in contents.members.values())):
        return None
    if added := list(contents.additions()):
        raise cannot_rewrite(f"another program has added {listed(added, 5)}", path)
    return OwnOutput(path, open_file(path, ReadOptions()))


def holds_only_rows(path: Path) -> bool:
    """Whether converting the file would keep all that its groups hold."""
    contents = _contents(path, Schema())
    _chosen_members(path, contents, set())
    return not (contents.scalars or contents.repeated_groups or contents.groups_say_more)


class Hdf5Source(Source):
    format = "hdf5"

    def __init__(self, file: Hdf5File, readers: Sequence[Source]) -> None:
        self._file, self.path, self._length = file, file.path, len(readers[0])
        self._guard = ReadGuard(file.path)
        self.schema = Schema(column for reader in readers for column in reader.schema)
        self.sequential = any(reader.sequential for reader in readers)
        self._reader_of = {name: reader for reader in readers for name in reader.schema.names}

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        values: dict[str, Any] = dict.fromkeys(columns)
        with self._guard:
            for reader, names in self._by_reader(columns).items():
                values.update(reader.read(rows, names).columns)
        return Batch.of(self.schema.select(columns), values, len(rows))

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        total = np.zeros(len(rows), np.int64)
        for reader, names in self._by_reader(columns).items():
            if (sizes := reader.row_bytes(rows, names)) is None:
                return None
            total += sizes
        return total

    def history(self) -> list[JobEntry]:
        with self._file.opened(self.path) as handle:
            stored = handle.file.attrs.get(HISTORY_ATTRIBUTE)
        return checked_history(stored, self.path)

    def unchecked(self) -> list[str]:
        return ["HDF5 has checksums only for datasets with the fletcher32 or the gzip filter"]

    def _by_reader(self, columns: Sequence[str]) -> dict[Source, list[str]]:
        names: dict[Source, list[str]] = {}
        for name in columns:
            names.setdefault(self._reader_of[name], []).append(name)
        return names


def _contents(path: Path, declared: Schema) -> Contents:
    probe = Probe(path)
    size = superblock.declared_size(probe)
    contents = Contents(Hdf5File(path, max(size, probe.size)), declared)
    if size > probe.size:
        raise storage.truncated(_first_loss(contents, probe.size) or path, probe.size, size)
    return contents


def _first_loss(contents: Contents, size: int) -> str | None:
    """The place of a dataset whose end is missing from a cut file."""
    for member in contents.members.values():
        stored = member.stored
        if stored.extent and stored.extent.stop > size:
            return stored.place
        try:
            stored.read_box([slice(max(length - 1, 0), length) for length in stored.shape])
        except FormatError:
            return stored.place
    return next((error.place for error in contents.unreadable.values()), None)


def _chosen_members(path: Path, contents: Contents, asked: Collection[str]) -> dict[str, Member]:
    """Those with as many rows as the `asked` ones. Nothing else is left out without a note."""

    def is_asked(name: str) -> bool:
        return any(own in asked for own in (name, *groups_above(name)))

    named = {
        name: member
        for name, member in contents.members.items()
        if any(is_asked(column.name) for column in member.fields)
    }
    for name, error in contents.unreadable.items():
        if not asked or is_asked(name):
            raise _offering_to_leave_out(error) if contents.members else error
    if not contents.members:
        hint = "It may hold only settings or attributes. Name a dataset instead"
        raise UnsupportedError("it has no dataset with an axis of rows", place=path, hint=hint)
    lengths = {member.stored.shape[0] for member in (named or contents.members).values()}
    if len(lengths) > 1:
        raise _unequal_lengths(path, named or contents.members)
    for names, why in (
        (contents.scalars, "single values have no rows"),
        (contents.repeated_groups, "a group is read under only one of its names"),
        (contents.unreadable, "some datasets cannot be read"),
    ):
        if left_out := [name for name in names if not named or is_asked(name)]:
            notify(f"{path}: {why}, so it is read without {listed(left_out, 5)}")
    return {name: m for name, m in contents.members.items() if m.stored.shape[0] in lengths}


def _offering_to_leave_out(error: TensorDBError) -> TensorDBError:
    error.hint = f"{error.hint}, or choose other columns with {option('-c')}"
    return error


def _unequal_lengths(path: Path, members: Mapping[str, Member]) -> SchemaError:
    names: dict[int, list[str]] = {}
    for name, member in members.items():
        names.setdefault(member.stored.shape[0], []).append(name)
    longest_first = sorted(names.items(), reverse=True)
    sizes = [f"{pluralize(rows, 'row')} ({listed(own, 6)})" for rows, own in longest_first]
    example = longest_first[0][1]
    return SchemaError(
        f"its datasets differ in length: {listed(sizes, 8)}",
        place=path,
        hint=f"Choose some of one length, with {option('-c')} or as NAME={path}::{example[0]}",
    )


def _readers(members: Mapping[str, Member]) -> list[Source]:
    """In the order in which we wrote the columns, and else in the file's."""
    readers = {
        name: reader_of(member.stored, member.fields, len(members))
        for name, member in sorted(members.items(), key=lambda entry: entry[1].position)
    }
    for name, reader in list(readers.items()):
        written, shapes = members[name].written, readers.get(name + SHAPES_SUFFIX)
        if written is None or shapes is None:
            continue
        if _has_shapes(written, reader.schema[0], shapes.schema[0]):
            readers[name] = Shaped(reader.schema[0].replace(shape=written.shape), reader, shapes)
            del readers[name + SHAPES_SUFFIX]
    return list(readers.values())


def _has_shapes(written: Column, flat: Column, shapes: Column) -> bool:
    rank = len(written.shape)
    return flat.varies and rank > 1 and shapes.layout == f"int64[{rank}]"
