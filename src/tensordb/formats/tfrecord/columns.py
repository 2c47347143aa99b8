"""How tensordb's columns are stored as features, and the manifest that says what they were.

The manifest is a protobuf field that tf.Example does not declare, so other readers skip it. It
stands at the very start of a file's first record. A program that parses a record, changes it and
serialises it again moves such a field to the end, where it no longer counts.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path

from tensordb.codecs import varints
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.formats.manifest import dump_manifest, load_manifest, manifest_errors

_MANIFEST_TAG = varints.encode_one(29796 << 3 | 2)
_MANIFEST = re.compile(
    re.escape(_MANIFEST_TAG) + rb'(%b)(?=\{"format":"tfrecord")' % varints.LENGTH
)


def is_raw(column: Column) -> bool:
    """Whether numbers are stored as one string of bytes, for `tf.io.decode_raw`.

    No list holds every float64 or uint64, and arrays of bytes would grow in a list of integers.
    """
    is_byte_array = column.dtype in ("uint8", "int8") and bool(column.shape)
    return is_byte_array or column.dtype in ("float64", "uint64")


def list_dtype(column: Column) -> str:
    """The dtype of the list that holds a column's values."""
    if is_raw(column) or not column.numeric:
        return "bytes"
    return "float32" if column.is_float else "int64"


def shape_column(column: Column) -> Column | None:
    """The feature with each row's shape, where the number of values does not tell it."""
    if column.shape.count(VARIES) > 1 or (column.varies and 0 in column.shape):
        return Column(f"{column.name}/shape", "int64", (len(column.shape),), column.optional)
    return None


def manifest_field(schema: Schema) -> bytes:
    manifest = dump_manifest("tfrecord", (), {"columns": schema.to_json()})
    return _MANIFEST_TAG + varints.encode_one(len(manifest)) + manifest


def manifests_in(records: Iterable[bytes]) -> set[bytes]:
    matches = filter(None, map(_MANIFEST.match, records))
    return {match.string[match.end() :][: varints.decode_one(match[1])] for match in matches}


def written_schema(manifests: set[bytes], found: Schema, path: Path, check: bool) -> Schema | None:
    """The columns that were written, unless other records have been mixed in since."""
    schemas = []
    for data in manifests:
        manifest = load_manifest(data, path, (), check)
        with manifest_errors(path):
            schemas.append(Schema.from_json(manifest["columns"]))
    return schemas[0] if len(schemas) == 1 and _describes(schemas[0], found) else None


def _describes(schema: Schema, found: Schema) -> bool:
    written = Schema([*schema, *filter(None, map(shape_column, schema))])
    return all(name in written for name in found.names) and all(
        _holds(column, found.get(column.name)) for column in written
    )


def _holds(column: Column, feature: Column | None) -> bool:
    if feature is None:
        return column.optional
    count = 1 if is_raw(column) else math.prod(column.shape)
    is_counted = count > 0 and (is_raw(column) or not column.varies)
    return (
        column.fields is None
        and feature.dtype == list_dtype(column)
        and feature.optional <= column.optional
        and (not is_counted or math.prod(feature.shape) == count)
    )
