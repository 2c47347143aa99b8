"""The sizes and null counts in a Parquet footer.

pyarrow offers them too, but its accessors abort the process when a footer is damaged. The footer
is a struct in Thrift's compact protocol, with the field numbers of ``parquet.thrift``.
"""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

from tensordb.core import limits
from tensordb.io import storage

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_INT96 = 3
_SNAPPY = 1
_PAGE_HEADER_BYTES = 64 << 10


class Chunk(NamedTuple):
    """One leaf column in one row group."""

    path: tuple[str, ...]
    """The names from the top-level field down to the leaf."""
    values: int
    uncompressed_bytes: int
    nulls: int | None
    """How many values are missing, if that is stored. Empty lists count too."""
    top_nulls: int | None
    """In a nullable field: in how many rows all of the field is null, if that is stored."""
    is_int96: bool
    is_snappy: bool


class RowGroup(NamedTuple):
    rows: int
    chunks: list[Chunk]


def read_row_groups(path: Path) -> list[RowGroup]:
    """Raises a `ValueError` if the footer is damaged."""
    with storage.open_stream(path) as file:
        end = file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        if file.read(4) != b"PAR1" or size > end:
            raise ValueError("its footer is missing")
        limits.HEADER_BYTES.check(size)
        file.seek(end - size)
        data = io.BytesIO(file.read(size))
    try:
        footer = _read_struct(data)
        groups = [RowGroup(g[3], [_chunk(column[3]) for column in g[1]]) for g in footer[4]]
        rows = sum(group.rows for group in groups)
        # Early versions of parquet-rs left the total at 0.
        if footer[3] not in (rows, 0) or rows >= 2**63:
            raise ValueError("the row groups do not add up to the rows")
        if not all(0 <= g.rows <= min((c.values for c in g.chunks), default=0) for g in groups):
            raise ValueError("a row group has more rows than values")
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("the footer is damaged") from None
    return groups


def _chunk(meta: dict[int, Any]) -> Chunk:
    path, nulls = tuple(name.decode() for name in meta[3]), meta.get(12, {}).get(3)
    definition_levels = meta.get(16, {}).get(3) or [None]
    kinds = meta[1] == _INT96, meta.get(4) == _SNAPPY
    return Chunk(path, int(meta[5]), int(meta[6]), nulls, definition_levels[0], *kinds)


def first_page_has_checksum(path: Path) -> bool:
    with storage.open_file(path) as file:
        data = io.BytesIO(file.read(len(b"PAR1"), _PAGE_HEADER_BYTES))
    try:
        return 4 in _read_struct(data)
    except (LookupError, ValueError, RecursionError):
        return False


def _read_struct(data: io.BytesIO) -> dict[int, Any]:
    fields, number = {}, 0
    while header := data.read(1)[0]:
        step, kind = divmod(header, 16)
        number = number + step if step else _read_value(data, _I16)
        fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _read_value(data, kind)
    return fields


def _read_value(data: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(data)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _STRUCT:
        return _read_struct(data)
    if kind == _BINARY:
        return data.read(min(_read_varint(data), 2**31))
    if kind in (_LIST, _SET):
        count, inner = divmod(data.read(1)[0], 16)
        count = _read_varint(data) if count == 15 else count
        return [_read_value(data, inner) for _ in range(count)]
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):  # None of these is needed, so one byte will do.
        return data.read(8 if kind == _DOUBLE else 1)[0]
    raise ValueError("the footer is damaged")


def _read_varint(data: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = data.read(1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise ValueError("the footer is damaged")
