"""Settling the page and header sizes, which depend on every row of every shard.

Shards are written with working sizes that suit large sets, and then only get their header. They
are copied to another layout if a row or the list of pages outgrew those sizes, or if they would
be mostly holes. Page numbers and offsets in pages stay, so the index holds for any layout.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tensordb.core.schema import Schema
from tensordb.formats.files import opened, read_span, write_all
from tensordb.formats.mindrecord.header import Header
from tensordb.formats.mindrecord.pages import Extent, Geometry, Group, end_of

WORKING = Geometry(header_size=1 << 20, page_size=32 << 20)
"""FileWriter's own page size, and a header with room for some 150 GB of such pages."""
_SMALLEST = Geometry(header_size=16 << 10, page_size=32 << 10)
_BLOCK = 4096
_COPIED_AT_ONCE = 4 << 20


def working_geometry(schema: Schema) -> Geometry:
    # Packing makes an integer array a sixteenth larger at worst.
    row_bytes = sum(column.nbytes or 0 for column in schema) * 17 // 16 + 32 * len(schema)
    return WORKING._replace(page_size=max(WORKING.page_size, _rounded(row_bytes)))


def settle(headers: Sequence[Header]) -> Geometry:
    """The sizes for a set whose shards were written as these headers say."""
    working = headers[0].common.geometry
    groups = [group for header in headers for group in header.groups]
    fullest = max((extent.offset + extent.size for extent in _extents(groups)), default=0)
    tight = _tight_geometry(max(len(header.to_bytes()) for header in headers), fullest)
    if tight.header_size > working.header_size or tight.page_size > working.page_size:
        return tight
    now = sum(end_of(header.groups) for header in headers)
    least = sum(end_of(_relaid(header.groups, tight)) for header in headers)
    return tight if now >= 2 * least else working


def _tight_geometry(header_bytes: int, page_bytes: int) -> Geometry:
    # The header states both sizes, which may gain digits.
    header_size = max(_rounded(header_bytes + 64), _SMALLEST.header_size)
    return Geometry(header_size, max(_rounded(page_bytes), _SMALLEST.page_size))


def _relaid(groups: Iterable[Group], geometry: Geometry) -> list[Group]:
    def moved(extent: Extent) -> Extent:
        return extent._replace(page_start=geometry.start_of(extent.page))

    return [group._replace(blob=moved(group.blob), raw=moved(group.raw)) for group in groups]


def with_geometry(header: Header, geometry: Geometry) -> Header:
    common = replace(header.common, geometry=geometry)
    return replace(header, common=common, groups=_relaid(header.groups, geometry))


def copy_pages(source: Path, groups: Sequence[Group], target: Path, geometry: Geometry) -> None:
    with opened(source) as old, opened(target, os.O_WRONLY | os.O_CREAT) as new:
        for extent in _extents(groups):
            start = geometry.start_of(extent.page) + extent.offset
            for done in range(0, extent.size, _COPIED_AT_ONCE):
                size = min(_COPIED_AT_ONCE, extent.size - done)
                write_all(new, read_span(old, extent.start + done, size, source).data, start + done)


def _extents(groups: Iterable[Group]) -> Iterator[Extent]:
    return (extent for group in groups for extent in (group.blob, group.raw))


def _rounded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
