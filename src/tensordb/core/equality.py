"""Whether values are the same, for columns and for single values alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, raw_bytes
from tensordb.core.ragged import Ragged


def same(expected: Any, found: Any) -> bool:
    """`found` may have a wider dtype. All NaNs are alike, as they are in text; -0.0 is not 0.0."""
    if expected is None or found is None or isinstance(expected, str | bytes):
        return type(expected) is type(found) and expected == found
    if isinstance(found, str | bytes):
        return False
    if isinstance(getattr(expected, "columns", None), Mapping):  # A list of records.
        return len(expected) == len(found) and all(
            not len(values) or same(values, found.columns.get(name))
            for name, values in expected.columns.items()
        )
    if isinstance(expected, Ragged) and isinstance(found, Ragged):
        return same(expected.shapes, found.shapes) and same(expected.values, found.values)
    if any(isinstance(side, Ragged) or side.dtype == object for side in (expected, found)):
        return len(expected) == len(found) and all(map(same, expected, found))
    return _same_numbers(np.asarray(expected), np.asarray(found))


def _same_numbers(expected: Array, found: Array) -> bool:
    with np.errstate(all="ignore"):
        widened = expected.astype(found.dtype, copy=False)
    if widened.shape != found.shape:
        return False
    if np.array_equal(raw_bytes(widened), raw_bytes(found)):
        return True
    equal = (widened == found) & (np.signbit(widened) == np.signbit(found))
    return bool((equal | (np.isnan(widened) & np.isnan(found))).all())
