"""The rules for widening two columns into one that holds the values of both.

There is a rule for each thing that a dtype can mean. A declared dtype is a promise and never
changes, NumPy's dtypes have a width, and text has only a range of values. Inferred schemas are
hashed into job fingerprints, so none of these rules may change its result.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from tensordb.core.interop.logical_types import common_type
from tensordb.core.schema import NUMERIC_DTYPES, RECORDS, VARIES, Column, Schema, merged_shape

Shape = tuple[int, ...]

HOLDS = {
    "bool": {"bool"},
    "natural": {"natural"},
    "int64": {"natural", "int64"},
    "uint64": {"natural", "uint64"},
    "non-finite": {"non-finite"},
    "float64": {"natural", "int64", "uint64", "non-finite", "float64"},
    "string": {"non-finite", "string"},
    RECORDS: {RECORDS},
}
"""The dtypes of values in text, narrowest first, each with those that it holds."""

UNDECIDED = {"natural": "int64", "non-finite": "float64"}
"""What fits two dtypes, and the one that it gets unless other values decide. A natural number
fits both int64 and uint64, and ``"NaN"`` may be a float or a string."""


def text_dtype(*dtypes: str) -> str | None:
    """The narrowest key of `HOLDS` that holds values of all these dtypes, if there is one."""
    return next((dtype for dtype, held in HOLDS.items() if held.issuperset(dtypes)), None)


def python_dtype(one: str, other: str) -> str | None:
    """The dtype for Python or NumPy values of two different dtypes, if there is one."""
    if {one, other} == {"int64", "uint64"}:
        return "uint64"  # Python's integers are int64 until one is too large for that.
    if one in NUMERIC_DTYPES[1:] and other in NUMERIC_DTYPES[1:]:
        return np.promote_types(one, other).name
    return None


def label_dtype(columns: Sequence[Column]) -> str:
    """The dtype for the labels of all these numeric columns."""
    common = np.result_type(*{column.numpy for column in columns})
    # NumPy makes a float of uint64 and a signed integer.
    stays_integer = common.kind == "f" and not any(column.is_float for column in columns)
    return "int64" if stays_integer else common.name


def dtype_across_files(dtypes: set[str]) -> str | None:
    """The dtype with which to read again files that have each guessed their own."""
    if len(dtypes) == 1:
        return min(dtypes)
    if dtypes <= {"int64", "uint64", "float64"}:
        return "float64" if "float64" in dtypes else "uint64"
    return "string" if "string" in dtypes and RECORDS not in dtypes else None


def shape_across_files(shapes: Collection[Shape]) -> Shape:
    """The shape with which to read again files that have each guessed their own.

    An empty list does not show the axes behind the empty one. Any other missing axis varies.
    """
    longest = max(shapes, key=len)
    varying = (VARIES,) * len(longest)
    return merged_shape(*(s + (longest if 0 in s else varying)[len(s) :] for s in shapes))


def concatenated(one: Column, other: Column) -> Column | None:
    """The column for the rows of two sources, or None if a dtype or a fixed size differs."""
    if (one.dtype, one.fields, len(one.shape)) != (other.dtype, other.fields, len(other.shape)):
        return None
    if any(a != b and VARIES not in (a, b) for a, b in zip(one.shape, other.shape, strict=True)):
        return None
    shape = merged_shape(one.shape, other.shape)
    return one.replace(shape=shape, optional=one.optional or other.optional)


def with_common_types(schemas: Sequence[Schema]) -> Schema:
    """The first of these equal schemas, with the logical types that are true of them all."""
    first = schemas[0]
    typed = [
        reduce(_with_common_type, (schema[column.name] for schema in schemas))
        for column in first
        if column.logical or column.fields
    ]
    return first.with_columns(typed) if typed else first


def _with_common_type(one: Column, other: Column) -> Column:
    if one is other:
        return one
    if one.fields is None or other.fields is None:
        return one.replace(logical=common_type(one.logical, other.logical))
    # Labels inside records are not matched, so class names that differ would be wrong.
    fields = (
        own if own.classes == theirs.classes else own.replace(classes=None)
        for own, theirs in zip(one.fields, other.fields, strict=True)
    )
    return one.replace(fields=Schema(map(_with_common_type, fields, other.fields)))


def promoted(one: Column, other: Column) -> Column | None:
    """`one`, with any dtype and shape that `other` also needs, or None if there are none."""
    if one.fields is not None or len(one.shape) != len(other.shape):
        return None
    shape = merged_shape(one.shape, other.shape)
    if one.numeric and other.numeric:
        return one.replace(dtype=np.promote_types(one.dtype, other.dtype).name, shape=shape)
    return one.replace(shape=shape) if one.dtype == other.dtype else None


def optional_as_either(one: Column, other: Column) -> Column:
    """`one`, with itself and each of its fields optional wherever `other` is."""
    fields = one.fields
    if fields is not None and other.fields is not None:
        fields = Schema(map(optional_as_either, fields, other.fields))
    return one.replace(optional=one.optional or other.optional, fields=fields)
