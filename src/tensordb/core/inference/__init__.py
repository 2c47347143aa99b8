"""Working out a schema from the values themselves, for data that declares none."""

from tensordb.core.inference.python_values import (
    ColumnGuess,
    SchemaGuess,
    flat_row,
    flatten,
    infer_column,
    infer_schema,
)

__all__ = ["ColumnGuess", "SchemaGuess", "flat_row", "flatten", "infer_column", "infer_schema"]
