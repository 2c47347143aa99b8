"""The logical types and class names of columns, from Arrow types and Hugging Face features."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tensordb.core.interop.arrow import TEXTS, is_any, is_list, plain_list, storage_type
from tensordb.core.interop.logical_types import FILE_FEATURES, LogicalType

FEATURES_KEY = b"huggingface"

ColumnPath = tuple[str, ...]
"""The name of a column, and then that of a field in each level of its records."""

_LIST_FEATURES = ("List", "LargeList", "Sequence")
_CONVERTED_TYPES = ("timestamp", "date", "time", "duration", "decimal")
_CATEGORY_TYPES = ("string", "integer", "boolean", "float32", "float64", *_CONVERTED_TYPES)
_MOST_CATEGORIES = 1 << 16


def features_in(arrow_schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(arrow_schema.metadata[FEATURES_KEY])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def member_name(group: str, name: str) -> str:
    return f"{group}.{name}" if group else name


def below(name: str, inner: ColumnPath) -> ColumnPath:
    """The path of what is inside the lists of `name`, where the lists' items have no name."""
    return (name, *filter(None, inner))


def of_field(name: str, kind: Any, feature: Any) -> Iterator[tuple[ColumnPath, dict[str, Any]]]:
    """The attributes of the columns in a field, beyond their layout.

    A feature counts only if the type fits it, since other tools keep it as they change the field.
    """
    kind, feature = storage_type(kind), _without_lists(feature)
    if is_list(kind):
        for inner, attributes in of_field("", kind.field(0).type, feature):
            yield below(name, inner), attributes
    elif pa.types.is_struct(kind):
        is_file = feature.get("_type") in FILE_FEATURES
        for field in kind:
            member = member_name(name, field.name)
            if is_file and field.name in ("bytes", "path"):
                options = {key: value for key, value in feature.items() if key != "_type"}
                yield (member,), {"logical": LogicalType(feature["_type"], options=options)}
            else:
                yield from of_field(member, field.type, feature.get(field.name))
    elif feature.get("_type") == "ClassLabel" and pa.types.is_integer(kind):
        names = feature.get("names")
        if isinstance(names, list) and all(isinstance(each, str) for each in names):
            yield (name,), {"classes": names}
    elif is_any(kind, _CONVERTED_TYPES):
        yield (name,), {"logical": LogicalType(str(kind))}
    elif pa.types.is_dictionary(kind):
        values = pa.string() if is_any(kind.value_type, TEXTS) else kind.value_type
        if is_any(values, _CATEGORY_TYPES):
            logical = LogicalType(str(values), str(kind.index_type), bool(kind.ordered))
            yield (name,), {"logical": logical}


def _without_lists(feature: Any) -> dict[str, Any]:
    """Older versions of `datasets` store a list of structs as a struct of lists."""
    if isinstance(feature, list) and feature:
        return _without_lists(feature[0])
    if not isinstance(feature, dict):
        return {}
    is_wrapper = feature.get("_type") in _LIST_FEATURES
    return _without_lists(feature.get("feature")) if is_wrapper else feature


def dictionary_types(kind: Any) -> Iterator[Any]:
    kind = storage_type(kind)
    if pa.types.is_dictionary(kind):
        yield kind
    for at in range(kind.num_fields):
        yield from dictionary_types(kind.field(at).type)


def dictionaries_in(name: str, array: Any) -> Iterator[tuple[ColumnPath, Any]]:
    if pa.types.is_dictionary(array.type):
        yield (name,), array.dictionary
    elif is_list(array.type):
        for inner, dictionary in dictionaries_in("", array.values):
            yield below(name, inner), dictionary
    elif pa.types.is_struct(array.type):
        for at, field in enumerate(array.type):
            yield from dictionaries_in(member_name(name, field.name), array.field(at))


def with_categories(logical: LogicalType, dictionary: Any) -> LogicalType | None:
    """`logical` with these categories, or None if a manifest could not list them."""
    try:
        categories = plain_list(
            dictionary.slice(0, None if logical.ordered else _MOST_CATEGORIES + 1)
        )
        json.dumps(categories, allow_nan=False)
    except ValueError:
        return None
    return within_limit(dataclasses.replace(logical, categories=tuple(categories)))


def within_limit(logical: LogicalType | None) -> LogicalType | None:
    """A schema is copied often, so a long list is left out unless its order has a meaning."""
    if logical is None or logical.ordered or len(logical.categories) <= _MOST_CATEGORIES:
        return logical
    return dataclasses.replace(logical, categories=())
