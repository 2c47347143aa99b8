"""Finding where the values of two columns differ, whatever their dtypes, and showing them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices, blocks_of, objects, raw_bytes
from tensordb.core.errors import UsageError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column
from tensordb.core.values import stack
from tensordb.reports.readable import describe

_NO_ELEMENT = -1
"""Stands for an element where a null, a shape or a record is what differs."""

# A multiple of this has at most 53 significant bits in a 64-bit integer, so float64 holds it.
_COARSE = 1 << 11
_CONTEXT = 12


@dataclass(frozen=True)
class Tolerance:
    """Numbers agree if ``|a - b| <= atol + rtol * |b|``."""

    atol: float = 0.0
    rtol: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise UsageError(f"{name} cannot be {value}", hint="Give a number from 0 up")


@dataclass(frozen=True)
class Mismatch:
    """For each row, its first differing element, how many differ, and the greatest error."""

    firsts: Indices
    counts: Indices
    errors: Array

    @classmethod
    def none(cls, rows: int) -> Mismatch:
        return cls(np.full(rows, _NO_ELEMENT, np.int64), np.zeros(rows, np.int64), np.zeros(rows))

    def add(self, offsets: Indices, wrong: Array, errors: Array | None) -> None:
        """Take in the next block of elements. `offsets` say where rows start, counted from it."""
        bounds = np.searchsorted(wrong, offsets)
        counts = np.diff(bounds)
        is_first = (counts > 0) & (self.counts == 0)
        self.firsts[is_first] = wrong[bounds[:-1][is_first]] - offsets[:-1][is_first]
        self.counts[:] += counts
        if errors is not None and len(errors):
            inside = offsets.clip(0, len(errors))
            filled = np.diff(inside) > 0
            greatest = np.maximum.reduceat(errors, inside[:-1][filled])
            self.errors[filled] = np.maximum(self.errors[filled], greatest)

    def put(self, rows: Array, part: Mismatch | None) -> None:
        if part is not None:
            self.firsts[rows], self.counts[rows] = part.firsts, part.counts
            self.errors[rows] = part.errors


def comparable(a: Column, b: Column) -> bool:
    """Numbers compare with numbers, text with text or bytes, and records with like records."""
    if a.fields is None or b.fields is None:
        return a.numeric == b.numeric and a.fields is b.fields
    fields = b.fields
    return set(a.fields.names) == set(fields.names) and all(
        comparable(field, fields[field.name]) for field in a.fields
    )


def shapes_agree(a: Column, b: Column) -> bool:
    """Whether a row could have a shape that both columns allow."""
    return len(a.shape) == len(b.shape) and all(
        x == y or VARIES in (x, y) for x, y in zip(a.shape, b.shape, strict=True)
    )


def compare(a: Column, left: Any, b: Column, right: Any, tolerance: Tolerance) -> Mismatch | None:
    """The values of two `comparable` columns over the same rows. None if they are identical."""
    if a.optional or b.optional:
        return _compare_optional(a, left, b, right, tolerance)
    if a.fields is not None:
        return _compare_records(left, right, tolerance)
    left, right = (v if isinstance(v, Ragged) else Ragged.from_stacked(v) for v in (left, right))
    # Shapes that can never agree are reported once, with the schema; the elements still may.
    if shapes_agree(a, b):
        alike = (left.shapes == right.shapes).all(axis=1)
    else:
        alike = left.sizes == right.sizes
    if alike.all():
        return _compare_elements(left, right, a.dtype == b.dtype, tolerance)
    found = Mismatch.none(len(left))
    found.counts[~alike] = 1
    if alike.any():
        part = _compare_elements(left[alike], right[alike], a.dtype == b.dtype, tolerance)
        found.put(alike, part)
    return found


def _compare_optional(
    a: Column, left: Any, b: Column, right: Any, tolerance: Tolerance
) -> Mismatch:
    in_a, in_b = (np.array([value is not None for value in side], bool) for side in (left, right))
    found = Mismatch.none(len(left))
    found.counts[in_a != in_b] = 1
    if (both := in_a & in_b).any():
        a, b = a.replace(optional=False), b.replace(optional=False)
        left, right = stack(a, list(left[both])), stack(b, list(right[both]))
        found.put(both, compare(a, left, b, right, tolerance))
    return found


def _compare_records(left: Array, right: Array, tolerance: Tolerance) -> Mismatch:
    found = Mismatch.none(len(left))
    for row, (x, y) in enumerate(zip(left, right, strict=True)):
        found.counts[row] = len(x) != len(y)
        if not 0 < len(x) == len(y):
            continue
        for name in x.schema.names:
            inner = compare(x.schema[name], x[name], y.schema[name], y[name], tolerance)
            if inner is not None:
                found.counts[row] += inner.counts.sum()
                found.errors[row] = max(found.errors[row], inner.errors.max())
    return found


def _compare_elements(
    left: Ragged, right: Ragged, same_dtype: bool, tolerance: Tolerance
) -> Mismatch | None:
    """The rows of both sides have the same sizes."""
    found = None
    for block in blocks_of(len(left.values)):
        x, y = left.values[block], right.values[block]
        if (differences := _differences(x, y, same_dtype, tolerance)) is not None:
            found = found or Mismatch.none(len(left))
            found.add(left.offsets - block.start, *differences)
    return found


def _differences(
    x: Array, y: Array, same_dtype: bool, tolerance: Tolerance
) -> tuple[Array, Array | None] | None:
    """Where elements differ too much, and for numbers all errors. None if they are identical."""
    if x.dtype == object:
        if not same_dtype:
            x, y = _as_bytes(x), _as_bytes(y)
        unequal = np.flatnonzero(x != y)
        return (unequal, None) if len(unequal) else None
    with np.errstate(all="ignore"):
        if _identical(x, y):
            return None
        errors = _errors(x, y)
        allowed: Any = tolerance.atol
        if tolerance.rtol:
            allowed = allowed + tolerance.rtol * np.abs(y.astype(np.float64))
        wrong = (errors > allowed) | np.isinf(errors)
        if tolerance == Tolerance():
            wrong |= (x == 0) & (np.signbit(x) != np.signbit(y))
    return np.flatnonzero(wrong), errors


def _identical(x: Array, y: Array) -> bool:
    if x.dtype != y.dtype:
        if _is_wide(x) or _is_wide(y):
            return False
        common = np.promote_types(x.dtype, y.dtype)
        x, y = x.astype(common, copy=False), y.astype(common, copy=False)
    words = f"u{x.itemsize}"  # As integers, NaN equals itself and -0.0 is not 0.0.
    return np.array_equal(raw_bytes(x).view(words), raw_bytes(y).view(words))


def _is_wide(values: Array) -> bool:
    """Whether float64 might round them."""
    return values.dtype.kind in "iu" and values.itemsize == 8


def _errors(x: Array, y: Array) -> Array:
    """``|x - y|``: 0 only for equal numbers or two NaNs, and infinite for one NaN."""
    (x, x_rest), (y, y_rest) = _split(x), _split(y)
    errors: Array = np.abs((x - y) + (x_rest - y_rest))
    odd = np.flatnonzero(np.isnan(errors))
    x, y = x[odd], y[odd]
    errors[odd] = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.inf)
    return errors


def _split(values: Array) -> tuple[Array, Any]:
    """Two float64 parts whose sum is exactly `values`."""
    if not _is_wide(values):
        return values.astype(np.float64, copy=False), 0.0
    rest = np.fmod(values, values.dtype.type(_COARSE))
    return (values - rest).astype(np.float64), rest.astype(np.float64)


def _as_bytes(items: Iterable[Any]) -> Array:
    return objects(v.encode(errors="surrogatepass") if isinstance(v, str) else v for v in items)


def show(a: Column, x: Any, b: Column, y: Any, element: int) -> tuple[list[int] | None, str, str]:
    """Return the index of a differing element, and its value on each side as text."""
    if element == _NO_ELEMENT:
        if x is not None and y is not None and a.fields is None:
            return None, _shape_text(a, x), _shape_text(b, y)
        return None, describe(a, x)[1], describe(b, y)[1]
    index = [int(i) for i in np.unravel_index(element, x.shape)] if a.shape else None
    x, y = (v.flat[element] if column.shape else v for column, v in ((a, x), (b, y)))
    if not a.numeric:
        return index, *_excerpts(x, y)
    if a.dtype != b.dtype:  # The shortest text of a float32 may be another float64's too.
        x, y = x.item(), y.item()
    return index, str(x).lower(), str(y).lower()


def _shape_text(column: Column, value: Any) -> str:
    return f"shape {list(value.shape) if column.shape else []}"


def _excerpts(x: str | bytes, y: str | bytes) -> tuple[str, str]:
    """Return both texts around their first difference."""
    if type(x) is not type(y):
        x, y = _as_bytes((x, y))
    unequal = (at for at, (p, q) in enumerate(zip(x, y, strict=False)) if p != q)
    at = next(unequal, min(len(x), len(y)))
    reach = _CONTEXT if isinstance(x, str) else _CONTEXT // 4
    if max(len(x), len(y)) <= 3 * reach:
        return repr(x), repr(y)
    around = slice(max(at - reach, 0), at + reach)
    return f"{x[around]!r} at {at:,} of {len(x):,}", f"{y[around]!r} at {at:,} of {len(y):,}"
