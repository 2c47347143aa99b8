"""The numbers in one result file: raw bytes, a `.npy` array, or text."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from tensordb.codecs import npy
from tensordb.codecs.models import ModelTensor
from tensordb.core.arrays import Array, Buffer
from tensordb.core.errors import FormatError, RecordError
from tensordb.core.location import Location
from tensordb.core.schema import Column
from tensordb.core.values import to_elements
from tensordb.formats.base.models import read_model
from tensordb.formats.base.result_records import has_record, read_record
from tensordb.io import storage
from tensordb.io.text_files import read_lines

ARRAY_SUFFIXES, TEXT_SUFFIX = (".bin", ".npy"), ".txt"

# A device may be told to write float16, and it has no 64-bit integers.
_ON_A_DEVICE = {"float32": "float16", "float16": "float32", "float64": "float32", "int64": "int32"}


def known_outputs(model: Path | None, folder: Path) -> list[ModelTensor]:
    """The layout of each output's files, from a model or from what `infer` left in `folder`."""
    if model is not None:
        return read_model(model).outputs
    columns = read_record(folder).outputs if has_record(folder) else ()
    return [ModelTensor(column.name, column.dtype, column.shape) for column in columns]


def dtype_by_size(dtype: str, size: int, count: int) -> str:
    """The dtype in which `count` values of a model's `dtype` take `size` bytes on a device."""
    other = _ON_A_DEVICE.get(dtype, dtype)
    return other if size == count * np.dtype(other).itemsize else dtype


def npy_array(path: Path, content: Buffer) -> Array:
    try:
        header = npy.read_header(io.BytesIO(content))
        if len(content) < header.file_size:
            raise storage.truncated(path, len(content), header.file_size)
    except FormatError as error:
        error.place = Location.of(path)
        raise RecordError.from_error(error) from None
    check_numeric(header, path)
    return header.view(memoryview(content)[header.size :], header.shape)


def check_numeric(header: npy.Header, path: Path) -> None:
    if header.dtype.kind not in "biuf":
        cause = f"it holds {header.dtype}, not numbers"
        raise RecordError(cause, place=path, hint="Save a plain array", kind="unsupported")


def text_array(path: Path, dtype: str = "float64") -> Array:
    """All the numbers of a text file, in one flat array. Runners break its lines differently."""
    try:
        words = " ".join(read_lines(path)).split()
        numbers = np.array(words, dtype=object).astype(np.float64)
    except FormatError as error:
        raise RecordError.from_error(error) from None
    except ValueError as error:
        cause = f"it is not numbers with spaces between them ({error!s:.100})"
        raise RecordError(cause, place=path, hint="Run the model on its input again") from None
    column = Column("result", dtype)
    try:
        with np.errstate(over="ignore"):
            return numbers.astype(dtype) if column.is_float else to_elements(column, numbers)
    except RecordError as error:
        raise error.at(path) from None
