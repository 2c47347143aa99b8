"""What an HDF5 file can hold, and each column as the datasets that stand for it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py
import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema, groups_above
from tensordb.core.wording import option
from tensordb.formats.base.sink_checks import required_values
from tensordb.formats.hdf5.columns import SHAPES_SUFFIX
from tensordb.formats.hdf5.format import Hdf5
from tensordb.formats.hdf5.writer import DatasetPlan, Hdf5Writer
from tensordb.formats.history import history_text
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, Writer

_TARGET = "HDF5"


class Hdf5Sink(Sink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        for column in spec.schema:
            _check_column(column, spec.schema)

    def owned_files(self) -> Iterable[str | Path]:
        return Hdf5().owned_files(self.path)

    def encode(self, batch: Batch) -> list[Array | Ragged]:
        """The rows of each dataset."""
        return [values for column in self.spec.schema for values in _encoded(batch, column)]

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        plans, history = list(_plans(self.spec.schema)), history_text(self.spec.history)
        return Hdf5Writer(stage.out / self.path.name, plans, self.spec.rows, history)


def _has_shapes(column: Column) -> bool:
    return column.varies and len(column.shape) > 1


def _check_column(column: Column, schema: Schema) -> None:
    if column.fields is not None or (column.varies and not column.numeric):
        what = "records" if column.fields is not None else f"{column.dtype} that vary in length"
        raise SchemaError(
            f"{_TARGET} cannot hold lists of {what}",
            place=column.place,
            hint=f"Leave it out with {option('-c')}, or write LMDB or Parquet",
        )
    shapes = column.name + SHAPES_SUFFIX
    if "/" in column.name or column.name == "." or not column.name.isprintable():
        cause = f"this is not a name for an {_TARGET} dataset"
    elif _has_shapes(column) and (shapes in schema or schema.group(shapes)):
        cause = f"its shapes need the name {shapes!r}, which another column has"
    else:
        return
    raise SchemaError(cause, place=column.place, hint="Give it another with the rename step")


def _plans(schema: Schema) -> Iterator[DatasetPlan]:
    for position, column in enumerate(schema):
        # The dots stay in the name where a group would have no name, or that of a dataset.
        is_flat = "" in column.name.split(".") or any(
            g in schema for g in groups_above(column.name)
        )
        path = column.name if is_flat else column.name.replace(".", "/")
        note = json.dumps({"position": position, **column.replace(optional=False).to_json()})
        if column.varies:
            yield DatasetPlan(path, h5py.vlen_dtype(column.numpy), (), note)
        elif column.numeric:
            yield DatasetPlan(path, column.numpy.newbyteorder("<"), column.shape, note)
        else:
            dtype = h5py.string_dtype() if column.dtype == "string" else h5py.vlen_dtype(np.uint8)
            yield DatasetPlan(path, dtype, column.shape, note)
        if _has_shapes(column):
            yield DatasetPlan(path + SHAPES_SUFFIX, np.dtype("<i8"), (len(column.shape),), None)


def _encoded(batch: Batch, column: Column) -> list[Array | Ragged]:
    values = required_values(batch, column, _TARGET)
    if isinstance(values, Ragged):
        flat = Ragged(values.values, values.sizes[:, None])
        return [flat, values.shapes] if _has_shapes(column) else [flat]
    if column.dtype != "string":
        return [values]
    texts = values.ravel().tolist()
    if not _is_storable("".join(texts)):
        index = next(at for at, text in enumerate(texts) if not _is_storable(text))
        raise SchemaError(
            f"{_TARGET} cannot hold the text {texts[index]!r:.40}, "
            "which has a zero byte or is not valid Unicode",
            place=column.place.within(batch.place_of(index * len(batch) // len(texts))),
            hint="Keep such values in a bytes column",
        )
    return [objects(map(str.encode, texts)).reshape(values.shape)]


def _is_storable(text: str) -> bool:
    try:
        return b"\0" not in text.encode()
    except UnicodeEncodeError:
        return False
