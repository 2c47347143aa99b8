"""Columns as Python programs hold them, brought exactly into the form that a batch holds.

``np.asarray`` is not enough for a column that can have missing values: it turns nullable integers
into floats, and so rounds large ones. Such a column is split into a mask and its present values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.errors import SchemaError, notify
from tensordb.core.inference import flatten, infer_column
from tensordb.core.interop import tables
from tensordb.core.interop.tables import is_from
from tensordb.core.location import Location
from tensordb.core.schema import NUMERIC_DTYPES, Column, Schema
from tensordb.core.values import Values, to_values, with_gaps

Checked = tuple[Column, Values]


def checked_columns(data: Any, declared: Schema | None) -> Iterator[Checked]:
    """Each column of a table or of nested mappings, as declared or else as inferred."""
    if not isinstance(data, Mapping) and tables.is_table(data):
        index_names = data.index.names if is_from(data, "pandas", "DataFrame") else ()
        with_index = declared is None or any((n or "index") in declared for n in index_names)
        data = tables.table_columns(data, with_index)
    given = list(flatten(data))
    tables.check_indexes((name, values) for name, values in given if not _is_plain(values))
    declared = declared or Schema()
    for name, values in given:
        if _is_plain(values):
            yield _from_array(name, values, declared)
        else:
            yield from _columns(name, values, declared)


def time_units(columns: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The name and unit of each of a table's columns that `checked_columns` reads as times."""
    for name, values in columns.items():
        if tables.is_structured(values):
            members = tables.table_columns(values).items()
            yield from time_units({f"{name}.{field}": member for field, member in members})
        elif _needs_arrow(values):
            array = _arrow_array(values)
            from tensordb.core.interop import arrow

            yield from arrow.time_units(name, array.type).items()
        elif tables.is_pandas_column(values) or isinstance(values, np.ndarray):
            dtype = getattr(values.dtype, "categories", values).dtype
            if dtype.kind in "mM":
                unit, count = np.datetime_data(dtype.base)
                yield name, unit if count == 1 else f"{count}{unit}"


def _is_plain(values: Any) -> bool:
    return type(values) is list or (type(values) is np.ndarray and values.dtype.names is None)


def _columns(name: str, values: Any, declared: Schema) -> Iterator[Checked]:
    from tensordb.core.batch import Batch  # A batch is made of these columns.

    if isinstance(values, Batch):
        for column in values.schema:
            member = column.replace(name=f"{name}.{column.name}")
            yield _as_declared(member, values.columns[column.name], declared)
    elif values is None or np.isscalar(values):
        raise SchemaError(
            f"{values!r:.40} is a single value",
            place=Location.of(column=name),
            hint="Give a list or an array, with a value for each row",
        )
    elif tables.is_frame(values) or is_from(values, "pyarrow", "Table", "RecordBatch"):
        yield _from_array(name, _matrix(name, values), declared)
    elif tables.is_structured(values):
        for field, member in tables.table_columns(values).items():
            yield from _columns(f"{name}.{field}", member, declared)
    elif _needs_arrow(values):
        for column, held in _from_arrow(name, values):
            yield _as_declared(column, held, declared)
    elif tables.is_pandas_column(values):
        yield from _from_pandas(name, values, declared)
    elif is_from(values, "polars", "Series"):
        present = values.drop_nulls().to_numpy()
        yield _from_array(name, present, declared, values.is_null().to_numpy())
    elif isinstance(values, np.ndarray) and hasattr(values, "filled") and values.ndim:
        # Only a row that is masked throughout is missing. Any other mask is an error later.
        mask = np.ma.getmaskarray(values)
        missing = np.asarray(mask.all(axis=tuple(range(1, mask.ndim))) & bool(mask.size))
        yield _from_array(name, values[~missing] if missing.any() else values, declared, missing)
    else:
        yield _from_array(name, values, declared)


def _from_array(name: str, values: Any, declared: Schema, missing: Array | None = None) -> Checked:
    """`values` are those of the rows that are not `missing`."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.ndim == 1:
        notify(f"column {name!r} is {values.dtype}, read as whole numbers")
        is_time = ~np.isnat(values)
        missing = np.zeros(len(values), dtype=bool) if missing is None else missing.copy()
        missing[~missing] = ~is_time
        values = values[is_time].astype(np.int64)
    column = declared.get(name) or infer_column(name, values)
    if missing is None or not missing.any():
        return column, to_values(column, values)
    held = to_values(column.replace(optional=False), values) if len(values) else values
    return _as_declared(column.replace(optional=True), with_gaps(held, missing), declared)


def _as_declared(column: Column, held: Values, declared: Schema) -> Checked:
    wanted = declared.get(column.name) or column
    return wanted, held if wanted == column else to_values(wanted, held)


def _from_pandas(name: str, values: Any, declared: Schema) -> Iterator[Checked]:
    from tensordb.core.batch import Batch

    present, missing = _split_pandas(values)
    kinds = set(map(type, present)) if present.dtype == object else set()
    if kinds & {np.ndarray, dict}:
        present = objects(map(_as_lists, present))
    if any(issubclass(kind, Mapping) for kind in kinds):
        rows = Batch.from_rows({name: cell} for cell in with_gaps(present, missing))
        yield from (_as_declared(c, rows.columns[c.name], declared) for c in rows.schema)
    else:
        yield _from_array(name, present, declared, missing)


def _as_lists(cell: Any) -> Any:
    """pandas holds nested lists from Arrow or Parquet as arrays of arrays or of dicts."""
    if isinstance(cell, np.ndarray) and cell.dtype == object and cell.ndim == 1:
        return list(map(_as_lists, cell))
    if isinstance(cell, dict):
        return {name: _as_lists(member) for name, member in cell.items()}
    return cell


def _split_pandas(values: Any) -> tuple[Array, Array]:
    """The present values, and which rows are missing. NaN in a NumPy float column is a value."""
    if isinstance(values.dtype, np.dtype) and values.dtype != object:
        return np.asarray(values), np.zeros(len(values), dtype=bool)
    missing = np.asarray(values.isna())
    dtype = values.dtype
    if hasattr(dtype, "categories"):
        dtype = dtype.categories.dtype
    # Nullable numbers and zoned times would otherwise come out as Python objects.
    plain = dtype.base if dtype.kind == "M" else getattr(dtype, "numpy_dtype", None)
    return np.asarray(values[~missing].astype(dtype), dtype=plain), missing


def _needs_arrow(values: Any) -> bool:
    """Plain pandas and polars columns do without pyarrow."""
    if is_from(values, "polars", "Series"):
        return values.dtype.to_python() not in (bool, int, float, str, bytes)
    if is_from(getattr(values, "dtype", None), "pandas", "ArrowDtype"):
        return True
    return tables.is_arrow(values) and not is_from(values, "pandas", "Series")


def _arrow_array(values: Any) -> Any:
    pa = tables.require_pyarrow()
    if is_from(values, "polars", "Series"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        is_stream = hasattr(values, "__arrow_c_stream__") and not hasattr(values, "array")
        values = pa.chunked_array(values) if is_stream else pa.array(values)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks() if len(values) else pa.nulls(0, values.type)
    return values


def _from_arrow(name: str, values: Any) -> Iterator[Checked]:
    array = _arrow_array(values)
    from tensordb.core.interop.arrow import column_of, from_arrow, leaves, mention_times

    mention_times(name, array.type)
    for leaf, member in leaves(name, array):
        column = column_of(leaf, member)
        yield column, from_arrow(column, member)


def _matrix(name: str, frame: Any) -> Array:
    """A DataFrame that is given as one column, such as ``{"x": frame[features]}``."""
    members = [
        checked
        for label, series in tables.table_columns(frame, with_index=False).items()
        for checked in _columns(f"{name}.{label}", series, Schema())
    ]
    layouts = {column.layout for column, _ in members}
    if layouts != {"string"} and not (layouts and layouts <= set(NUMERIC_DTYPES)):
        raise SchemaError(
            "the DataFrame's columns do not fit in one array",
            place=Location.of(column=name),
            hint="Give its columns one by one, as dict(frame) does",
        )
    dtype = "string" if "string" in layouts else np.result_type(*layouts).name
    exact = [to_values(column.replace(dtype=dtype), held) for column, held in members]
    return np.stack([np.asarray(held) for held in exact], axis=1)
