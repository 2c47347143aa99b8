"""Two differing values as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensordb.core.schema import Column
from tensordb.reports.diff.values import WHOLE_VALUE
from tensordb.reports.readable import describe

_CONTEXT = 12


def show(a: Column, x: Any, b: Column, y: Any, element: int) -> tuple[list[int] | None, str, str]:
    if element == WHOLE_VALUE:
        if x is not None and y is not None and a.fields is None:
            return None, f"shape {list(_shape(a, x))}", f"shape {list(_shape(b, y))}"
        return None, describe(a, x)[1], describe(b, y)[1]
    index = [int(i) for i in np.unravel_index(element, x.shape)] if a.shape else None
    x, y = (v.flat[element] if column.shape else v for column, v in ((a, x), (b, y)))
    if not a.numeric:
        return index, *_excerpts(x, y)
    if a.dtype != b.dtype:  # The shortest spelling of a float32 may be another float64's too.
        x, y = x.item(), y.item()
    return index, str(x).lower(), str(y).lower()


def _shape(column: Column, value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if column.shape else ()


def _excerpts(x: str | bytes, y: str | bytes) -> tuple[str, str]:
    """Two texts around the place where they part."""
    if type(x) is not type(y):
        x, y = (v.encode(errors="surrogatepass") if isinstance(v, str) else v for v in (x, y))
    unequal = (at for at, (p, q) in enumerate(zip(x, y, strict=False)) if p != q)
    at = next(unequal, min(len(x), len(y)))
    reach = _CONTEXT if isinstance(x, str) else _CONTEXT // 4
    if max(len(x), len(y)) <= 3 * reach:
        return repr(x), repr(y)
    around = slice(max(at - reach, 0), at + reach)
    return f"{x[around]!r} at {at:,} of {len(x):,}", f"{y[around]!r} at {at:,} of {len(y):,}"
