"""Telling from their values that `.bin` results are read in the wrong dtype."""

from __future__ import annotations

import numpy as np

from tensordb.core.arrays import Array, raw_bytes
from tensordb.core.schema import Column

DTYPES = ("float32", "float64", "float16", "int64", "int32", "int16", "uint8", "int8")
"""Those that models give, the likeliest first."""

_LARGEST_INTEGER = 1 << 24
_LARGEST_FLOAT = {2: 1e4, 4: 1e12, 8: 1e12}
_VALUES_LOOKED_AT = 1 << 16
_WILD_SHARE = 0.03
_LARGEST_HALF = 64
_HALVES_THAT_PROVE = 24


def likelier_dtype(
    values: Array, row_bytes: int, count: int | None, declared: Column | None
) -> str | None:
    """A dtype in which these bytes are ordinary numbers, if they are not in their own.

    Every row's size is a multiple of `row_bytes`. `count` is the size of a row's truth. What the
    user `declared` overrules the signs that could be a coincidence.
    """
    data, size = raw_bytes(values), values.itemsize
    if not data.any():
        return None
    one_a_label = row_bytes // count if count and row_bytes % count == 0 else None
    may_be_wider = values.dtype.kind in "iu" and not (declared and declared.shape)
    if may_be_wider and one_a_label in (4, 8) and one_a_label > size:
        # Class scores of which all but the first are zero are the bytes of wider class numbers.
        wide = data.view(f"<u{one_a_label}")
        if wide.max() < min(1 << 8 * size, _LARGEST_INTEGER):
            return f"int{8 * one_a_label}"
    if is_ordinary(values):
        if values.dtype == np.float32 and not declared and _are_pairs_of_halves(data, row_bytes):
            return "float16"
        is_split = values.dtype.kind == "f" and size < 8 and row_bytes % (2 * size) == 0
        return f"float{16 * size}" if is_split and _are_split_whole_numbers(values) else None
    sizes = {size} if one_a_label == size and count != 1 else {one_a_label, 2, 4, 8}
    others = [
        dtype
        for dtype in map(np.dtype, DTYPES)
        if dtype.itemsize in sizes
        and row_bytes % dtype.itemsize == 0
        # Any bytes are ordinary as narrow integers, so only their number can speak for those.
        and (dtype.kind == "f" or dtype.itemsize > 2 or dtype.itemsize == one_a_label != size)
    ]
    others.sort(
        key=lambda dtype: (dtype.kind != "f", dtype.kind != "f" and dtype.itemsize != one_a_label)
    )
    return next((dtype.name for dtype in others if is_ordinary(data.view(dtype))), None)


def is_ordinary(values: Array) -> bool:
    """Whether a model might give these, as opposed to their being the bits of another dtype."""
    with np.errstate(all="ignore"):
        sizes = np.abs(values[values != 0][:_VALUES_LOOKED_AT].astype(np.float64))
    sizes = sizes[np.isfinite(sizes)]
    if not len(sizes):
        return True
    if values.dtype.kind != "f":
        return bool(np.median(sizes) < _LARGEST_INTEGER)
    if sizes.max() < np.finfo(values.dtype).tiny:
        return False  # The bits of small integers.
    # The low half of a wider float is random bits. One huge value may just mask classes out.
    wild = sizes[sizes > _LARGEST_FLOAT[values.itemsize]]
    return len(wild) < _WILD_SHARE * len(sizes) or len(np.unique(wild)) < 2


def are_halves_of_floats(values: Array) -> bool:
    """Whether every other value looks like the low half of a float that is twice as wide."""
    low = values[::2]
    return not is_ordinary(values) or len(np.unique(np.abs(low))) == 1 or np.abs(low).max() > 1e3


def _are_pairs_of_halves(data: Array, row_bytes: int) -> bool:
    """The low half of a true float32 is random bits, and as a float16 is often huge or NaN."""
    halves = data.view("<f2")
    if not (np.abs(halves[:_VALUES_LOOKED_AT]) < _LARGEST_HALF).all():
        return False
    sums = halves.reshape(-1, row_bytes // 2).sum(axis=1, dtype=np.float64)
    if halves.min() >= 0 and np.allclose(sums, 1, atol=0.005) and halves[::2].any():
        return True  # Probabilities.
    sides = halves.view("<u2").reshape(-1, 2).T
    return all(len(np.unique(side)) >= _HALVES_THAT_PROVE for side in sides)


def _are_split_whole_numbers(values: Array) -> bool:
    """The float64 1.0 reads as the float32 values 0 and 1.875."""
    if values[::2].any() or (values == np.round(values)).all():
        return False
    wide = raw_bytes(values).view(f"<f{2 * values.itemsize}")
    return bool((wide == np.round(wide)).all() and np.abs(wide).max() < 1 << 16)
