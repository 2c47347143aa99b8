"""The Arrow fields that columns are written as, and the Hugging Face features for them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tensordb.core.schema import VARIES, Column, Schema


def field_groups(schema: Schema) -> dict[str, tuple[Column, ...]]:
    """The columns of each field: one, or the ``bytes`` and the ``path`` of a file feature."""
    groups, at = {}, 0
    while at < len(schema):
        name, columns = schema[at].name.removesuffix(".bytes"), schema.columns[at : at + 2]
        if name in schema or not name or not is_file_pair(columns, f"{name}."):
            name, columns = schema[at].name, columns[:1]
        groups[name] = columns
        at += len(columns)
    return groups


def is_file_pair(columns: Sequence[Column], prefix: str) -> bool:
    logical = columns[0].logical if columns else None
    if logical is None or not logical.is_file:
        return False
    found = [(column.name, column.dtype, column.shape, column.logical) for column in columns]
    wanted = (("bytes", "bytes"), ("path", "string"))
    return found == [(prefix + name, dtype, (), logical) for name, dtype in wanted]


def arrow_fields(schema: Schema, as_features: bool = False) -> list[Any]:
    """`datasets` knows a feature only in its own type: nullable throughout, with int64 labels."""
    fields = []
    for name, columns in field_groups(schema).items():
        if len(columns) > 1:
            fields.append(pa.field(name, _FILE))
        else:
            fields.append(_field(columns[0], as_features or _is_feature(columns)))
    return fields


def features_of(schema: Schema) -> dict[str, Any]:
    """The features that `datasets` cannot tell from the types of the fields, as it stores them."""
    groups = field_groups(schema).items()
    return {name: _feature(columns) for name, columns in groups if _is_feature(columns)}


_FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _field(column: Column, as_feature: bool) -> Any:
    if column.fields is None:
        kind = _element_type(column)
        for size in reversed(_list_sizes(column)):
            kind = _list_of(kind, size)
    elif is_file_pair(column.fields.columns, ""):
        kind = _list_of(_FILE)
    else:
        kind = _list_of(pa.struct(arrow_fields(column.fields, as_feature)))
    return pa.field(column.name, kind, nullable=column.optional or as_feature)


def _list_sizes(column: Column) -> list[int]:
    """pyarrow cannot read back fixed-size lists that are null or of size zero."""
    return [size if size > 0 and not column.optional else VARIES for size in column.shape]


def _list_of(kind: Any, size: int = VARIES) -> Any:
    return pa.list_(pa.field("element", kind), size)


def _element_type(column: Column) -> Any:
    if _is_class_label(column):
        return pa.int64()
    if column.numeric:
        kind = pa.from_numpy_dtype(column.numpy)
    else:
        kind = pa.string() if column.dtype == "string" else pa.binary()
    logical = column.logical
    if logical is None or logical.is_file:
        return kind
    kind = _type_named(logical.type)
    return (
        pa.dictionary(_type_named(logical.index), kind, logical.ordered) if logical.index else kind
    )


def _type_named(name: str) -> Any:
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"decimal(\d+)\((\d+), (-?\d+)\)", name):
        # Older versions of pyarrow lack the narrow ones.
        make = getattr(pa, f"decimal{decimal[1]}", pa.decimal128)
        return make(int(decimal[2]), int(decimal[3]))
    return pa.type_for_alias(name)


def _is_class_label(column: Column) -> bool:
    """Masks keep their narrow dtype, and `datasets` refuses a name that is repeated."""
    names = column.classes
    is_label = column.is_integer and column.dtype != "uint64" and len(column.shape) < 2
    return bool(names and is_label and len(set(names)) == len(names))


def _is_feature(columns: Sequence[Column]) -> bool:
    fields = columns[0].fields
    if fields is None:
        return len(columns) > 1 or _is_class_label(columns[0])
    return is_file_pair(fields.columns, "") or any(map(_is_feature, field_groups(fields).values()))


def _feature(columns: Sequence[Column]) -> Any:
    column = columns[0]
    if len(columns) > 1 and column.logical:
        return {**column.logical.options, "_type": column.logical.type}
    if column.fields is not None:
        if is_file_pair(column.fields.columns, ""):
            return [_feature(column.fields.columns)]
        return [{name: _feature(group) for name, group in field_groups(column.fields).items()}]
    feature: dict[str, Any] = {"names": column.classes, "_type": "ClassLabel"}
    if not _is_class_label(column):
        kind = _element_type(column)
        kind = getattr(kind, "value_type", kind)
        dtype = column.dtype if column.is_float else re.sub(r"(?<=^date\d\d).*", "", str(kind))
        feature = {"dtype": dtype, "_type": "Value"}
    for size in reversed(_list_sizes(column)):
        feature = {"feature": feature, "length": size, "_type": "Sequence"}
    return feature
