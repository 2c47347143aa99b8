"""Values as short text for people."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Array
from tensordb.core.errors import TensorDBError
from tensordb.core.schema import Column
from tensordb.core.text import pluralize, printable

_SHOWN_ELEMENTS = 16
_EDGE = 3
_SHOWN_CHARACTERS = 200
_SHOWN_BYTES = 24


def describe(column: Column, value: Any) -> tuple[str, str]:
    """Return a value's layout, and the value as text, which is summarised if it is large."""
    if value is None:
        return column.dtype, "null"
    if column.fields is not None:
        return f"records[{len(value)}]", _records(value)
    if not column.shape:
        return column.dtype, _item(value) + _class_names(column, value)
    layout = f"{column.dtype}[{','.join(map(str, value.shape))}]"
    return layout, _array(value) + _class_names(column, value)


def _class_names(column: Column, value: Any) -> str:
    """`` (cat, dog)`` for the few labels of one row, with ``?`` for one that has no name."""
    if column.classes is None or value.size > _SHOWN_ELEMENTS:
        return ""
    names = [column.class_name(label) for label in value.reshape(-1).tolist()]
    if not any(names):
        return ""
    return f" ({', '.join(printable((name or '?')[:_SHOWN_CHARACTERS]) for name in names)})"


def _records(batch: Any) -> str:
    rows = [
        ", ".join(
            f"{printable(c.name)}: {describe(c, batch[c.name][row])[1]}" for c in batch.schema
        )
        for row in range(min(len(batch), _EDGE))
    ]
    return "[" + " ".join(f"{{{row}}}" for row in rows) + (" …]" if len(batch) > _EDGE else "]")


def _array(array: Array) -> str:
    if array.size <= _SHOWN_ELEMENTS:
        return _nested(array) if array.size else "[]"
    flat = array.reshape(-1)
    ends = " … ".join(" ".join(map(_brief, part)) for part in (flat[:_EDGE], flat[-_EDGE:]))
    return f"[{ends}]" if array.dtype == object else f"[{ends}]  {_spread(flat)}"


def _nested(array: Any) -> str:
    return f"[{' '.join(map(_nested, array))}]" if isinstance(array, np.ndarray) else _item(array)


def _spread(flat: Array) -> str:
    if flat.dtype == bool:
        return f"{np.count_nonzero(flat):,} true"
    finite = flat[np.isfinite(flat)]
    facts = []
    if len(finite):
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=np.float64)
        facts = [f"min {_brief(finite.min())}", f"max {_brief(finite.max())}", f"mean {mean:.4g}"]
    odd = {"NaN": np.count_nonzero(np.isnan(flat)), "Inf": np.count_nonzero(np.isinf(flat))}
    return "  ".join(facts + [f"{count:,} {name}" for name, count in odd.items() if count])


def _brief(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else _item(value)


def _item(value: Any) -> str:
    if isinstance(value, str):
        more = f"… ({len(value):,} characters)" if len(value) > _SHOWN_CHARACTERS else ""
        return f'"{printable(value[:_SHOWN_CHARACTERS])}"{more}'
    if isinstance(value, bytes):
        return _bytes(value)
    return str(value).lower() if isinstance(value, np.bool_) else str(value)


def _bytes(data: bytes) -> str:
    size = pluralize(len(data), "byte")
    if kind := pictures.sniff(data):
        with suppress(TensorDBError):
            height, width = pictures.dimensions(data)
            return f"{kind.upper()} picture, {width} wide and {height} high, {size}"
    return repr(data) if len(data) <= _SHOWN_BYTES else f"{data[:_SHOWN_BYTES]!r}… {size}"
