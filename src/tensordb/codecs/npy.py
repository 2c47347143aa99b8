"""NumPy's `.npy` layout: a header that NumPy parses, and then bare elements."""

from __future__ import annotations

import io
import math
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from tensordb.core import limits
from tensordb.core.arrays import Array, Buffer
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, UnsupportedError
from tensordb.core.schema import NUMERIC_DTYPES, Column, Schema

MAGIC = b"\x93NUMPY"
_LAST_CODE_POINT = 0x10FFFF


@dataclass(frozen=True)
class Header:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    size: int
    """Of the header itself, and so where the elements start."""

    @property
    def file_size(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def view(self, data: Buffer | Array, shape: tuple[int, ...]) -> Array:
        """Elements in the stored dtype and order, as an array of `shape`."""
        return np.ndarray(shape, self.dtype, data, order="F" if self.fortran_order else "C")


def read_header(file: IO[bytes]) -> Header:
    start = file.read(10)
    if not start.startswith(MAGIC):
        raise FormatError("this is not a .npy array", cure="Check the path and that it is whole")
    start += b"" if start[6:7] == b"\x01" else file.read(2)
    size = int.from_bytes(start[8:], "little")
    limits.HEADER_BYTES.check(size)
    return _parse_header(start + file.read(size))


@lru_cache(maxsize=256)  # The files of a folder of samples mostly share theirs.
def _parse_header(data: bytes) -> Header:
    old = data[6:7] == b"\x01"
    parse = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shape, fortran_order, dtype = parse(io.BytesIO(data[8:]))
        if min(shape, default=0) < 0 or max(shape, default=0) >= 2**62 or dtype.subdtype:
            raise ValueError(f"shape {shape} of {dtype}")
    except Exception as error:  # NumPy lets through whatever its tokenizer and parser raise.
        raise FormatError(
            f"the .npy header is truncated or damaged ({str(error)[:60]})",
            cure="Copy or save the array again",
        ) from None
    if dtype.hasobject:
        raise UnsupportedError(
            "this is an object array, a pickle that could run code when read",
            cure="Save an array of numbers or text, or pass your rows to tensordb.write in Python",
        )
    limits.DECOMPRESSED_BYTES.check(dtype.itemsize)
    return Header(dtype, tuple(map(int, shape)), fortran_order, len(data))


def write_header(dtype: Any, shape: tuple[int, ...]) -> bytes:
    described = {
        "descr": npy_format.dtype_to_descr(np.dtype(dtype).newbyteorder("<")),
        "fortran_order": False,
        "shape": shape,
    }
    file = io.BytesIO()
    npy_format.write_array_header_1_0(file, described)
    return file.getvalue()


def columns_of(name: str, dtype: np.dtype[Any], row_shape: tuple[int, ...]) -> Schema:
    """One column, or one for each field of a structured dtype."""
    if dtype.names is None:
        return Schema([Column(name, _dtype_name(dtype), row_shape)])
    fields = ((field, dtype[field]) for field in dtype.names)
    return Schema(Column(f, _dtype_name(sub.base), row_shape + sub.shape) for f, sub in fields)


def to_batch(schema: Schema, stored: Array) -> Batch:
    """Rows in the stored dtype and order, as native C-ordered columns."""
    columns = {}
    for column in schema:
        values = stored if stored.dtype.names is None else stored[column.name]
        if column.dtype == "string":
            _check_code_points(column, values)
        columns[column.name] = np.require(values, column.numpy, ["C", "A", "W"])
    return Batch.of(schema, columns, len(stored))


def _check_code_points(column: Column, text: Array) -> None:
    codes = np.frombuffer(text.tobytes(), np.dtype("u4").newbyteorder(text.dtype.byteorder))
    if codes.max(initial=0) > _LAST_CODE_POINT:
        raise RecordError("the text is not Unicode", place=column.place, cure="Save it again")


def _dtype_name(dtype: np.dtype[Any]) -> str:
    name = {"U": "string", "S": "bytes"}.get(dtype.kind, dtype.name)
    if name not in (*NUMERIC_DTYPES, "string", "bytes") or not dtype.itemsize:
        raise UnsupportedError(
            f"no column can hold the dtype {dtype}",
            cure="Save it as integers, floats or text, with astype or view",
        )
    return name
