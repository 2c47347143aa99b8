"""Working out a schema from the values themselves, for data that declares none."""

from tensordb.core.inference.python_values import ColumnGuess, flatten, infer_column, infer_schema

__all__ = ["ColumnGuess", "flatten", "infer_column", "infer_schema"]
