"""One row's value as an array, where ``np.asarray`` alone would change it without a word."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensordb.core.arrays import Array, to_numpy
from tensordb.core.errors import RecordError
from tensordb.core.interop import tables

_PLAIN = {bool, int, float, str, bytes, np.ndarray, *np.sctypeDict.values()}


def is_nan(value: Any) -> bool:
    """Whether a row's value is a single NaN."""
    if isinstance(value, np.ndarray):
        return not value.ndim and value.dtype.kind == "f" and bool(value != value)
    return isinstance(value, float) and value != value


def cell_array(value: Any) -> Array:
    """As `to_numpy`, but a null that would become NaN, or a rounded integer, is an error."""
    if type(value) not in _PLAIN:
        _check(value)
    return to_numpy(value)


def _check(value: Any) -> None:
    if isinstance(value, list | tuple):
        if not _PLAIN.issuperset(map(type, value)):
            for item in value:
                _check(item)
    elif tables.is_frame(value) or tables.is_from(value, "pyarrow", "Table", "RecordBatch"):
        _check_table(value)
    elif _has_missing(value):
        raise RecordError(
            "the value has missing or masked elements",
            hint="Fill them in, as with fillna(…) or filled(…)",
            kind="unsupported",
        )


def _check_table(table: Any) -> None:
    becomes_float = np.asarray(table).dtype.kind == "f"
    for name, column in tables.table_columns(table, with_index=False).items():
        array = cell_array(column)
        if becomes_float and array.dtype.kind in "iu" and (np.abs(array * 1.0) >= 2**53).any():
            raise RecordError(
                f"as one array of floats, the table would round its column {name!r}",
                hint="Give its columns one by one, as dict(frame) does",
                kind="unsupported",
            )


def _has_missing(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return hasattr(value, "filled") and bool(np.ma.is_masked(value))
    if tables.is_from(value, "pyarrow", "Array", "ChunkedArray"):
        return bool(value.null_count)
    if tables.is_from(value, "polars", "Series"):
        return bool(value.null_count())
    is_nullable = tables.is_pandas_column(value) and not isinstance(value.dtype, np.dtype)
    return is_nullable and bool(value.isna().any())
