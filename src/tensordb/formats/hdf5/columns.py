"""The columns that an HDF5 type gives, and their values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.errors import RecordError, UnsupportedError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import NUMERIC_DTYPES, VARIES, Column
from tensordb.core.values import Values, declaration

ATTRIBUTE = "tensordb"
"""A JSON object on each dataset that we write: its `position`, and its column's `to_json`."""
HISTORY_ATTRIBUTE = "tensordb_history"
SHAPES_SUFFIX = "__shape"
"""HDF5's variable-length arrays have one axis. A dataset with this suffix has the true shapes."""


@dataclass(frozen=True)
class Field:
    """A member of a compound type, or all of any other type."""

    names: tuple[str, ...]
    """The member's name, after those of the compounds that it is in."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int

    def of(self, stored: Array) -> Array:
        for name in self.names:
            stored = stored[name]
        return stored


def fields_of(dtype: np.dtype[Any]) -> Iterator[Field]:
    members = dtype.base.fields
    if members is None:
        yield Field((), dtype.base, dtype.shape, 0)
        return
    for name, (member, offset, *_) in members.items():
        for own in fields_of(member):
            yield Field((name, *own.names), own.dtype, dtype.shape + own.shape, offset + own.offset)


def column_of(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], as_bytes: bool) -> Column:
    """`as_bytes` asks for bytes in place of text or of a variable-length array of uint8."""
    if h5py.check_string_dtype(dtype):
        return Column(name, "bytes" if as_bytes else "string", shape)
    if dtype.kind == "V":
        return Column(name, "bytes", shape)
    if dtype.name in NUMERIC_DTYPES:
        labels = h5py.check_enum_dtype(dtype) or {}
        names = sorted(labels, key=labels.__getitem__)
        counts_up = [labels[name] for name in names] == list(range(len(names)))
        return Column(name, dtype.name, shape, classes=tuple(map(text, names)) if counts_up else ())
    element = h5py.check_vlen_dtype(dtype)
    if element is None:
        what = "references to objects" if h5py.check_ref_dtype(dtype) else f"the dtype {dtype}"
    elif as_bytes and element == np.uint8:
        return Column(name, "bytes", shape)
    elif element.name in NUMERIC_DTYPES and not shape:
        return Column(name, element.name, (VARIES,))
    else:
        what = "several variable-length arrays a row" if shape else "lists of anything but numbers"
    raise UnsupportedError(f"no column can hold {what}", hint="Save it as numbers or text")


def text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def to_values(column: Column, stored: Array) -> Values:
    """A field's values as h5py gives them, in the form that `column` holds."""
    if column.varies:
        arrays = stored.tolist()
        lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
        # h5py labels big-endian elements as native ones, without swapping their bytes.
        values = np.frombuffer(b"".join(arrays), h5py.check_vlen_dtype(stored.dtype))
        return Ragged(values.astype(column.numpy), lengths[:, None])
    if column.numeric:
        return np.require(stored, column.numpy, ["C", "A", "W"])
    convert: Any = bytes if column.dtype == "bytes" else bytes.decode
    try:
        return objects(map(convert, stored.ravel().tolist())).reshape(stored.shape)
    except UnicodeDecodeError as error:
        raise RecordError(
            f"the text {error.object!r:.40} is not UTF-8",
            place=column.place,
            hint=f"Read it as bytes, with {declaration(column.replace(dtype='bytes'))}",
        ) from None
