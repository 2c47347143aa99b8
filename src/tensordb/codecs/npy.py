"""NumPy's `.npy` layout: a header that NumPy parses, and then bare elements."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from tensordb.core import limits
from tensordb.core.arrays import Array, Buffer
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, UnsupportedError
from tensordb.core.location import Location
from tensordb.core.schema import NUMERIC_DTYPES, Column, Schema, groups_above
from tensordb.core.wording import option

MAGIC = b"\x93NUMPY"
# NumPy parses a header as Python, which takes a few hundred times its size in memory.
_HEADER_BYTES = limits.Limit("TENSORDB_MAX_NPY_HEADER_BYTES", 2 << 20, "bytes of .npy header")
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
        raise FormatError("this is not a .npy array", hint="Check the path and that it is complete")
    start += b"" if start[6:7] == b"\x01" else file.read(2)
    size = int.from_bytes(start[8:], "little")
    text = file.read(min(size, _HEADER_BYTES.value + 1))
    if len(text) > _HEADER_BYTES.value and text.startswith(b"{"):
        _HEADER_BYTES.check(size)
    return _parse_header(start, text)


@lru_cache(maxsize=256)  # The files of a folder of samples mostly share theirs.
def _parse_header(start: bytes, text: bytes) -> Header:
    try:
        if len(text) < int.from_bytes(start[8:], "little"):
            raise EOFError("it is shorter than its stated length")
        # Only version 3 is UTF-8, and NumPy has no public parser for that. With its characters
        # escaped, the text of any version is a valid header of version 2.
        decoded = text.decode("utf-8" if start[6] == 3 else "latin-1")
        escaped = decoded.encode("ascii", "backslashreplace")
        stream = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shape, fortran_order, dtype = npy_format.read_array_header_2_0(
                stream, max_header_size=len(escaped)
            )
        if min(shape, default=0) < 0 or max(shape, default=0) >= 2**62 or dtype.subdtype:
            raise ValueError(f"shape {shape} of {dtype}")
    except Exception as error:  # NumPy lets through whatever its tokenizer and parser raise.
        raise FormatError(
            f"the .npy header is truncated or damaged ({str(error)[:60]})",
            hint="Copy or save the array again",
        ) from None
    if dtype.hasobject:
        raise UnsupportedError(
            "this is an object array, a pickle that could run code when read",
            hint="Save an array of numbers or text, or pass your rows to tensordb.write in Python",
        )
    limits.DECOMPRESSED_BYTES.check(dtype.itemsize)
    return Header(dtype, tuple(map(int, shape)), fortran_order, len(start) + len(text))


def write_header(dtype: Any, shape: tuple[int, ...]) -> bytes:
    descr, file = npy_format.dtype_to_descr(np.dtype(dtype).newbyteorder("<")), io.BytesIO()
    described = {"descr": descr, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, described)
    return file.getvalue()


def columns_of(
    name: str, dtype: np.dtype[Any], row_shape: tuple[int, ...], wanted: Collection[str] = ()
) -> Schema:
    """One column, or one for each field of a structured dtype.

    If only some columns are `wanted`, other fields are left out where no column can hold them.
    """
    if dtype.names is None:
        return Schema([Column(name, _dtype_name(dtype), row_shape)])
    columns = []
    for field in dtype.names:
        stored = dtype[field]
        if _is_supported(stored.base):
            columns.append(Column(field, _dtype_name(stored.base), row_shape + stored.shape))
        elif not wanted or any(name in wanted for name in (field, *groups_above(field))):
            raise UnsupportedError(
                f"no column can hold the dtype {stored.base}",
                place=Location.of(column=field),
                hint=f"Leave the field out with {option('-c')}, "
                "or save it as integers, floats or text",
            )
    return Schema(columns)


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
        raise RecordError("the text is not Unicode", place=column.place, hint="Save it again")


def _is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize > 0 and (dtype.kind in "US" or dtype.name in NUMERIC_DTYPES)


def _dtype_name(dtype: np.dtype[Any]) -> str:
    if not _is_supported(dtype):
        raise UnsupportedError(
            f"no column can hold the dtype {dtype}",
            hint="Save it as integers, floats or text, with astype or view",
        )
    return {"U": "string", "S": "bytes"}.get(dtype.kind, dtype.name)
