"""Writing the datasets of one HDF5 file, whose bytes depend on the rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5f, h5g, h5p, h5s, h5t

from tensordb.core.arrays import Array, Indices, objects, raw_bytes
from tensordb.core.ragged import Ragged
from tensordb.core.values import Values, concatenate
from tensordb.formats.hdf5.columns import ATTRIBUTE, HISTORY_ATTRIBUTE
from tensordb.formats.hdf5.handles import keep_metadata_cache_small
from tensordb.formats.hdf5.output_file import OutputFile
from tensordb.formats.sink import State, Writer

_BLOCK_BYTES = 4 << 20
_CHUNK_BYTES = 64 << 10
_OBJECT_BYTES = 128


class DatasetPlan(NamedTuple):
    path: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """That of one row."""
    attribute: str | None

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Hdf5Writer(Writer):
    """Datasets are contiguous if the number of `rows` is known, and otherwise grow in chunks.

    Contiguous numbers go straight to their place. For all else the library allocates space as it
    is asked to, so those rows are handed over in blocks that do not depend on the batches.
    """

    def __init__(
        self, path: Path, plans: Sequence[DatasetPlan], rows: int | None, history: str
    ) -> None:
        self._plans, self._grows = plans, rows is None
        self._output = OutputFile(path)
        self._file = _create_file(self._output)
        self._datasets = [_create_dataset(self._file, plan, rows) for plan in plans]
        self._file.attrs[HISTORY_ATTRIBUTE] = history
        self._file.flush()
        self._offsets = {
            at: self._datasets[at].id.get_offset()
            for at, plan in enumerate(plans)
            if rows and not plan.dtype.hasobject
        }
        self._waiting: dict[int, list[Values]] = {
            at: [] for at in range(len(plans)) if at not in self._offsets
        }
        self._waiting_bytes = self._received = self._stored = 0

    def write(self, encoded: Sequence[Values]) -> None:
        self._output.check()
        for at, offset in self._offsets.items():
            if size := self._plans[at].row_bytes:
                data = raw_bytes(np.asarray(encoded[at])).data
                self._output.write_at(data, offset + self._received * size)
        self._received += len(encoded[0])
        if self._waiting:
            self._add(encoded)

    def finish(self) -> State:
        self._store()
        self._file.close()
        self._output.check()
        return {}

    def close(self) -> None:
        # Only after a failure is the file still open, and that failure is reported.
        with suppress(OSError, RuntimeError):
            self._file.close()
        self._output.close()

    def _add(self, encoded: Sequence[Values]) -> None:
        totals = np.sum([_costs(encoded[at]) for at in self._waiting], axis=0).cumsum()
        start = spent = 0
        while start < len(totals):
            room = _BLOCK_BYTES - self._waiting_bytes
            stop = min(int(totals.searchsorted(spent + room)) + 1, len(totals))
            for at, pieces in self._waiting.items():
                # Joining copies the rows, which the caller is free to change.
                pieces.append(concatenate([encoded[at][start:stop]]))
            self._waiting_bytes += int(totals[stop - 1]) - spent
            start, spent = stop, int(totals[stop - 1])
            if self._waiting_bytes >= _BLOCK_BYTES:
                self._store()

    def _store(self) -> None:
        count = 0
        for at, pieces in self._waiting.items():
            if pieces:
                values = concatenate(pieces) if len(pieces) > 1 else pieces[0]
                count, dataset = len(values), self._datasets[at]
                pieces.clear()
                if self._grows:
                    dataset.resize(self._stored + count, axis=0)
                _write_rows(dataset, self._stored, _for_library(values, self._plans[at].dtype))
                self._output.check()
        self._stored, self._waiting_bytes = self._stored + count, 0


def _costs(values: Values) -> Indices:
    """The memory of each row. This decides where blocks end, and so the bytes of the file."""
    if isinstance(values, Ragged):
        return values.sizes * values.dtype.itemsize + _OBJECT_BYTES
    if values.dtype != object:
        return np.full(len(values), values[:1].nbytes + 1)
    lengths = np.fromiter(map(len, values.ravel().tolist()), np.int64, values.size)
    costs: Indices = (lengths.reshape(len(values), -1) + _OBJECT_BYTES).sum(axis=1) + 1
    return costs


def _for_library(values: Values, dtype: np.dtype[Any]) -> Array:
    if isinstance(values, Ragged):
        return objects(values).view(dtype)
    if h5py.check_vlen_dtype(dtype) == np.uint8:
        arrays = (np.frombuffer(value, np.uint8) for value in values.ravel().tolist())
        values = objects(arrays).reshape(values.shape)
    return np.ascontiguousarray(values, dtype)


def _write_rows(dataset: Any, first: int, rows: Array) -> None:
    """Indexing would turn variable-length arrays that have one length into a matrix."""
    if rows.size:
        space = dataset.id.get_space()
        space.select_hyperslab((first, *(0 for _ in rows.shape[1:])), rows.shape)
        dataset.id.write(h5s.create_simple(rows.shape), space, rows, h5t.py_create(dataset.dtype))


def _ordered_and_timeless(kind: Any) -> Any:
    """Older versions of h5py cannot turn off the timestamps of groups in any other way."""
    creation = h5p.create(kind)
    creation.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    creation.set_obj_track_times(False)
    return creation


def _create_file(output: OutputFile) -> Any:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5py.h5fd.fileobj_driver, output)
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
    name = repr(output).encode()
    file_id = h5f.create(name, h5f.ACC_TRUNC, _ordered_and_timeless(h5p.FILE_CREATE), access)
    keep_metadata_cache_small(file_id)
    return h5py.File(file_id)


def _create_dataset(file: Any, plan: DatasetPlan, rows: int | None) -> Any:
    *groups, name = plan.path.split("/")
    parent, link = file, h5p.create(h5p.LINK_CREATE)
    link.set_char_encoding(h5t.CSET_UTF8)
    for group in groups:
        if group not in parent:
            h5g.create(parent.id, group.encode(), link, _ordered_and_timeless(h5p.GROUP_CREATE))
        parent = parent[group]
    creation, access = h5p.create(h5p.DATASET_CREATE), h5p.create(h5p.DATASET_ACCESS)
    creation.set_obj_track_times(False)
    access.set_chunk_cache(1, 0, 1.0)  # A cache for each of many columns would add up.
    shape = most = (rows or 0, *plan.shape)
    if rows is None:
        height = max(_CHUNK_BYTES // max(plan.row_bytes, 1), 1)
        creation.set_chunk((height, *(size or 1 for size in plan.shape)))
        most = (h5s.UNLIMITED, *(size or h5s.UNLIMITED for size in plan.shape))
    else:
        creation.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    kind, space = h5t.py_create(plan.dtype, logical=True), h5s.create_simple(shape, most)
    dataset = h5py.Dataset(
        h5d.create(parent.id, name.encode(), kind, space, creation, link, access)
    )
    if plan.attribute is not None:
        dataset.attrs[ATTRIBUTE] = plan.attribute
    return dataset
