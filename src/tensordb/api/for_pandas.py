"""A batch as a pandas DataFrame."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.extras import require
from tensordb.core.schema import Column, Schema

pandas: Any = require("pandas", extra="pandas", purpose="to_pandas()")


def to_pandas(batch: Batch) -> Any:
    columns = {column.name: _series(column, batch) for column in batch.schema}
    return pandas.DataFrame(columns, index=pandas.RangeIndex(len(batch)))


def _series(column: Column, batch: Batch) -> Any:
    values = batch.columns[column.name]
    if column.fields is not None:
        lists = (None if records is None else records.to_rows() for records in values)
        return pandas.Series(objects(lists), dtype=object)
    if column.shape:
        return pandas.Series(objects(values), dtype=object)
    if column.logical is not None and not column.logical.is_file:
        return _through_arrow(column.replace(classes=None), batch)
    if not (column.optional and column.numeric) or column.dtype == "float16":
        return pandas.Series(values)
    missing = np.array([value is None for value in values], bool)
    numbers = np.where(missing, column.numpy.type(0), values).astype(column.numpy)
    arrays = pandas.arrays
    nullable = arrays.FloatingArray if column.is_float else arrays.IntegerArray
    return pandas.Series(
        (arrays.BooleanArray if column.dtype == "bool" else nullable)(numbers, missing)
    )


def _through_arrow(column: Column, batch: Batch) -> Any:
    """Times, decimals and categories, which a batch holds as plain numbers and text."""
    require("pyarrow", extra="parquet", purpose=f"converting {column.logical} for pandas")
    from tensordb.codecs.arrow_columns import to_arrow
    from tensordb.codecs.arrow_types import arrow_fields

    [field] = arrow_fields(Schema([column]))
    return to_arrow([column], batch, field.type).to_pandas()
