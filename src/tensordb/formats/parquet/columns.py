"""The schema of a Parquet file: the one that we stored in it, or else what its types suggest."""

from __future__ import annotations

import json
from typing import Any

from tensordb.codecs.arrow_columns import arrow_field, column_of, leaves
from tensordb.core.errors import SchemaError
from tensordb.core.schema import Column, Schema

METADATA_KEY = b"tensordb"

ELEMENT_BYTES = 12
"""What pyarrow spends on an element of any dtype, with its levels of nesting."""


def stored_schema(arrow_schema: Any) -> Schema:
    """The stored columns that are still true. Other tools keep metadata as they change a table."""
    try:
        stored = Schema.from_json(json.loads(arrow_schema.metadata[METADATA_KEY])["schema"])
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        return Schema()
    fields = {field.name: field for field in arrow_schema}
    return Schema(
        column
        for column in stored
        if column.name in fields and arrow_field(column).equals(fields[column.name])
    )


def describe(name: str, array: Any) -> dict[str, Column | SchemaError]:
    """The columns in one of the file's top-level arrays, or why one cannot be read."""
    described: dict[str, Column | SchemaError] = {}
    for leaf, member in leaves(name, array):
        try:
            described[leaf] = column_of(leaf, member)
        except SchemaError as error:
            described[leaf] = error
    return described


def loosened(column: Column, other: Column) -> Column:
    """`column`, optional wherever it or `other` is."""
    fields = column.fields
    if fields is not None and other.fields is not None:
        fields = Schema(map(loosened, fields, other.fields))
    return column.replace(optional=column.optional or other.optional, fields=fields)
