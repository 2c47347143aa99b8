"""Recognising the tables of other libraries, and splitting them into named columns.

No library is imported to find out: an object can only be a DataFrame once pandas is loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tensordb.core.errors import SchemaError, notify
from tensordb.core.extras import require
from tensordb.core.schema import named_twice

Table = Any
"""A pandas or polars DataFrame, a structured array, or a table with the Arrow interface."""


def is_from(value: object, library: str, *class_names: str) -> bool:
    module = sys.modules.get(library)
    return isinstance(value, tuple(getattr(module, name, ()) for name in class_names))


def is_table(value: object) -> bool:
    return is_frame(value) or is_structured(value) or is_arrow_table(value)


def is_frame(value: object) -> bool:
    return is_from(value, "pandas", "DataFrame") or is_from(value, "polars", "DataFrame")


def is_pandas_column(value: object) -> bool:
    if is_from(value, "pandas", "Series", "Index"):
        return not is_from(value, "pandas", "MultiIndex")
    return is_from(value, "pandas.api.extensions", "ExtensionArray")


def is_structured(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.names is not None


def is_arrow(value: object) -> bool:
    """Whether `value` offers its data through the Arrow interface, as a table or one column."""
    kind = type(value)
    offers = hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "__arrow_c_array__")
    return offers or is_from(value, "pyarrow", "ChunkedArray")


def is_arrow_table(value: object) -> bool:
    """Whether `value` is a table that can only be read through pyarrow."""
    is_column = (
        is_from(value, "pyarrow", "Array", "ChunkedArray")
        or is_from(value, "pandas", "Series")
        or is_from(value, "polars", "Series")
    )
    return is_arrow(value) and not is_column and not is_frame(value)


def is_missing(value: object) -> bool:
    """Whether a single value is one of pandas' markers for a missing one."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def require_pyarrow() -> Any:
    return require("pyarrow", extra="parquet", purpose="reading Arrow data")


def arrow_reader(table: Any) -> Any:
    """A `pyarrow.RecordBatchReader` over any table with the Arrow interface."""
    pa = require_pyarrow()
    if isinstance(table, pa.RecordBatchReader):
        return table
    try:
        if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pa.RecordBatch):
            is_own = isinstance(table, pa.Table)
            return table.to_reader() if is_own else pa.RecordBatchReader.from_stream(table)
        batch = pa.record_batch(table)
    except pa.ArrowException as error:
        raise SchemaError(
            f"this {type(table).__name__} is not an Arrow table ({error})",
            hint="If it is one column, give it a name, as in {'x': column}",
        ) from error
    return pa.RecordBatchReader.from_batches(batch.schema, [batch])


def table_columns(table: Table, with_index: bool = True) -> dict[str, Any]:
    """A table's columns by name, each still in its library's own form."""
    if is_from(table, "pandas", "DataFrame"):
        pairs = [(_name(label), series) for label, series in table.items()]
        if with_index:
            pairs = [*_index_columns(table.index, dict(pairs)), *pairs]
    elif is_frame(table):
        pairs = [(series.name, series) for series in table.get_columns()]
    elif is_structured(table):
        pairs = [(name, table[name]) for name in table.dtype.names]
    else:
        arrow_table = arrow_reader(table).read_all()
        mention_range_index(arrow_table.schema)
        pairs = list(zip(arrow_table.column_names, arrow_table.columns, strict=True))
    columns = dict(pairs)
    if len(columns) < len(pairs):
        raise named_twice(name for name, _ in pairs)
    return columns


def mention_unused_index(column: Any) -> None:
    if is_from(column, "pandas", "Series") and _has_labels(column.index):
        notify("the index of the Series is not written. To keep it, call reset_index() first")


def mention_range_index(arrow_schema: Any, prefix: str = "") -> None:
    """pandas stores an index of evenly spaced integers as metadata, and not as a column."""
    with suppress(KeyError, TypeError, ValueError, RecursionError):  # Any tool may write metadata.
        for index in arrow_schema.pandas_metadata["index_columns"]:
            name = index["name"] if isinstance(index, dict) else None
            if name is not None and _name(name) not in arrow_schema.names:
                notify(
                    f"{prefix}the pandas index {name!r} is not read, because pandas stored it as "
                    "a range and not as a column. To keep it, call reset_index() first"
                )


def check_indexes(columns: Iterable[tuple[str, Any]]) -> None:
    """pandas pairs rows by their index, and tensordb by position. Say where the two differ."""
    indexed = [(n, v.index) for n, v in columns if is_from(v, "pandas", "Series", "DataFrame")]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) != len(first) or index.equals(first):
            continue
        pair = f"columns {first_name!r} and {name!r}"
        if set(index) == set(first):
            raise SchemaError(
                f"{pair} have the same pandas index in different orders",
                hint="Put them in a DataFrame to pair rows by index, or call "
                "reset_index(drop=True) on each to pair them by position",
            )
        notify(f"{pair} have different pandas indexes; their rows are paired by position")


def _name(label: object) -> str:
    """The levels of a MultiIndex make a dotted name."""
    if isinstance(label, tuple):
        return ".".join(str(part) for part in label if part != "")
    return str(label)


def _has_labels(index: Any) -> bool:
    """Whether an index is more than the row numbers that filtering and sorting leave behind."""
    return any(name is not None for name in index.names) or index.dtype.kind not in "iu"


def _index_columns(index: Any, columns: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The columns that `reset_index` would add, unless the index only numbers the rows."""
    if not _has_labels(index) or (not len(index) and index.names == [None]):
        if not is_from(index, "pandas", "RangeIndex") and (index != np.arange(len(index))).any():
            notify("the DataFrame's unnamed integer index is not written. To keep it, name it")
        return
    for level, label in enumerate(index.names):
        usual = "index" if index.nlevels == 1 and "index" not in columns else f"level_{level}"
        name = usual if label is None else _name(label)
        series = index.get_level_values(level).to_series(index=index)
        # set_index(drop=False) leaves the same values in a column.
        if name not in columns or not series.equals(columns[name]):
            yield name, series
