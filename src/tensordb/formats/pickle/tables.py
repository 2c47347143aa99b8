"""Finding the rows and columns in what a pickle holds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.pickles.stored import StoredArray
from tensordb.codecs.plain_data import Unsupported
from tensordb.core.errors import SchemaError, UnsupportedError, UsageError
from tensordb.core.schema import groups_above, named_twice
from tensordb.core.text import listed, pluralize, printable
from tensordb.core.wording import option

# A longer tuple or list holds rows, and so does a dict with more keys.
_MOST_POSITIONS = 16
_MOST_KEYS = 256
_LIKE_AN_ID = re.compile(r"[0-9/]|\.(jpe?g|png|wav|mp4)\Z")
_ARRAYS = (np.ndarray, StoredArray)
_SEQUENCES = (*_ARRAYS, list, tuple)


class Table(NamedTuple):
    """It has either `columns` or `rows`."""

    length: int
    columns: Mapping[str, Any] = {}
    """Arrays, and lists with a value for each row."""
    rows: Sequence[Any] | None = None
    keys: Sequence[str] | None = None
    left_out: Sequence[str] = ()


def item_of(value: Any, path: str) -> Any:
    """The part that a path such as ``train/0`` leads to."""
    while path:
        members = _members(value)
        name = path if path in members else path.partition("/")[0]
        if name not in members:
            choose = f"Choose one of {listed(map(printable, members))}"
            raise UsageError(
                f"it has no item {name!r}", hint=choose if members else "Leave that part out"
            )
        value, path = members[name], path[len(name) + 1 :]
    return value


def table_of(value: Any, dialect: str | None, wanted: Sequence[str], item: str) -> Table:
    """`item` is the path that led to `value`."""
    if isinstance(value, _ARRAYS):
        return Table(len(value), {"data": value})
    if isinstance(value, dict) and value.keys() & {"_mgr", "_data"} and "_typ" in value:
        hint = "Load it with pandas.read_pickle, and save it with to_parquet"
        raise UnsupportedError("it holds a pandas table, which is not supported", hint=hint)
    if not isinstance(value, dict | list | tuple):
        what = value.what if isinstance(value, Unsupported) else "a single value"
        hint = "Save arrays of numbers or text, in a dict or a tuple"
        raise UnsupportedError(f"it holds {what}, and no rows", hint=hint)
    if dialect == "columns" or (dialect is None and _has_columns(value, item)):
        return _by_columns(value, wanted, item)
    if isinstance(value, dict):
        return Table(len(value), rows=list(value.values()), keys=list(map(str, value)))
    return Table(len(value), rows=value)


def _members(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {str(key): member for key, member in value.items()}
    is_sequence = isinstance(value, list | tuple)
    return {str(at): member for at, member in enumerate(value)} if is_sequence else {}


def _has_columns(value: dict[Any, Any] | list[Any] | tuple[Any, ...], item: str) -> bool:
    members = list(value.values()) if isinstance(value, dict) else value
    if isinstance(value, list):
        if not 1 < len(value) <= _MOST_POSITIONS or not all(map(_could_be_a_table, value)):
            return False
    elif not _is_group(value):
        return False
    elif isinstance(value, tuple) or len(value) < 2 or not all(map(_LIKE_AN_ID.search, value)):
        return True
    if len({(isinstance(m, _ARRAYS), len(getattr(m, "shape", ()))) for m in members}) > 1:
        return True  # Rows would be alike.
    first = printable(f"{item}/{next(iter(_members(value)))}".lstrip("/"))
    raise UsageError(
        f"its {len(value)} items could be rows, columns or separate datasets",
        hint=f"Say which: {option('--from', 'pickle:rows')}, {option('--from', 'pickle:columns')} "
        f"or {option('--item', first)}",
    )


def _is_group(value: Any) -> bool:
    """Whether its members are columns, or further groups, rather than rows."""
    if isinstance(value, dict):
        return len(value) <= _MOST_KEYS and all(isinstance(key, str) for key in value)
    is_short = isinstance(value, tuple) and len(value) <= _MOST_POSITIONS
    return is_short and any(isinstance(member, (*_SEQUENCES, dict)) for member in value)


def _could_be_a_table(value: Any) -> bool:
    if isinstance(value, _ARRAYS) or (isinstance(value, list) and len(value) > _MOST_POSITIONS):
        return True
    members = list(_members(value).values())
    return all(isinstance(m, _SEQUENCES) for m in members) and len(set(map(len, members))) == 1


def _by_columns(value: Any, wanted: Sequence[str], item: str) -> Table:
    leaves = list(_leaves(value, ""))
    if len(dict(leaves)) < len(leaves):
        raise named_twice(name for name, _ in leaves)
    columns = {name: leaf for name, leaf in leaves if isinstance(leaf, _SEQUENCES)}
    if not columns:
        raise UnsupportedError(
            "it holds no array or list to take rows from",
            hint=f"If each of its items is a row, add {option('--from', 'pickle:rows')}",
        )
    holders = {group for name in wanted for group in groups_above(name)}  # Lists of dicts.
    asked = [n for n in columns if n in holders or {n, *groups_above(n)}.intersection(wanted)]
    lengths = {len(columns[name]) for name in asked or columns}
    if len(lengths) > 1:
        raise _unequal(value, {name: columns[name] for name in asked or columns}, item)
    [length] = lengths
    left_out = [] if asked else [name for name, _ in leaves if name not in columns]
    kept = {name: _packed(column) for name, column in columns.items() if len(column) == length}
    return Table(length, kept, left_out=left_out)


def _packed(column: Any) -> Any:
    """A list of numbers of one type as an array, which is far quicker to read."""
    if not isinstance(column, _ARRAYS) and len(kinds := set(map(type, column))) == 1:
        [kind] = kinds
        if issubclass(kind, int | float | np.number):
            with suppress(OverflowError):
                return np.array(column, kind)
    return column


def _leaves(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    members = _members(group)
    names = list(members) if isinstance(group, dict) else _position_names(group)
    for name, member in zip(names, members.values(), strict=True):
        if _is_group(member):
            yield from _leaves(member, f"{prefix}{name}.")
        else:
            yield prefix + name, member


def _position_names(members: Sequence[Any]) -> list[str]:
    """As for a row that is a tuple: pictures and what follows them are `image` and `label`."""
    names = [f"field_{position}" for position in range(len(members))]
    are_images = [len(getattr(member, "shape", ())) > 2 for member in members[:2]]
    if are_images[:1] == [True]:
        names[0] = "image"
    if are_images == [True, False]:
        names[1] = "label"
    return names


def _unequal(value: Any, columns: Mapping[str, Any], item: str) -> SchemaError:
    members = _members(value)
    sizes = (f"{name} has {pluralize(len(column), 'row')}" for name, column in columns.items())
    hint = f"Choose some of one length with {option('-c')}"
    parts = [name for name, member in members.items() if _is_group(member)]
    if parts := parts or [name for name, member in members.items() if isinstance(member, list)]:
        example = option("--item", printable(f"{item}/{parts[0]}".lstrip("/")))
        hint += f", or one of its items ({listed(map(printable, members))}), as in {example}"
    elif isinstance(value, dict):
        hint += f", or read each as a row with {option('--from', 'pickle:rows')}"
    return SchemaError(f"its arrays differ in length: {printable(listed(sizes))}", hint=hint)
