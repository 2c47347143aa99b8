"""Settling the page and header sizes, which depend on every row of every shard.

Shards are written with working sizes, and then only get their header. They are copied to another
layout if a row or the list of pages outgrew those sizes, or if they would be mostly holes.
Page numbers and offsets in pages stay, so the index holds for any layout.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tensordb.core.schema import Column, Schema
from tensordb.formats.mindrecord.header import Fields, Header
from tensordb.formats.mindrecord.pages import Extent, Geometry, Group, end_of
from tensordb.io import storage
from tensordb.io.files import opened, write_all

WORKING = Geometry(header_size=1 << 20, page_size=32 << 20)
"""FileWriter's own page size, and a header with room for some 150 GB of such pages."""
_SMALLEST = Geometry(header_size=16 << 10, page_size=32 << 10)
_PAGE_FOR_SEQUENCES = 512 << 10
_BLOCK = 4096
_COPIED_AT_ONCE = 4 << 20


def working_geometry(schema: Schema, classes: str | None) -> Geometry:
    row_bytes = _largest_row(schema.columns)
    class_bytes = len(json.dumps(classes)) if classes else 0
    return Geometry(
        WORKING.header_size + _rounded(class_bytes), max(WORKING.page_size, _rounded(row_bytes))
    )


def settle(headers: Sequence[Header]) -> Geometry:
    """The sizes for a set whose shards were written as these headers say."""
    working = headers[0].common.geometry
    groups = [group for header in headers for group in header.groups]
    fullest = max((extent.offset + extent.size for extent in _extents(groups)), default=0)
    # The header states both sizes, which may gain digits.
    longest = max(len(header.to_bytes()) for header in headers) + 64
    least_page = min(_page_for_appending(headers[0].common.fields), working.page_size)
    tight = Geometry(
        max(_rounded(longest), _SMALLEST.header_size), max(_rounded(fullest), least_page)
    )
    if tight.header_size <= working.header_size and tight.page_size <= working.page_size:
        now = sum(end_of(header.groups) for header in headers)
        if now >= 2 * sum(end_of(_relaid(header.groups, tight)) for header in headers):
            return tight
    return Geometry(*map(max, working, tight))


def _page_for_appending(fields: Fields) -> int:
    """The smallest page to use. FileWriter appends only rows that fit, but a file takes a page."""
    columns = (*fields.blobs, *fields.scalars)
    if any(column.dtype == "bytes" for column in columns):
        return WORKING.page_size  # Encoded pictures come in any size.
    if any(column.nbytes is None for column in columns):
        return _PAGE_FOR_SEQUENCES
    return max(_rounded(_largest_row(columns)), _SMALLEST.page_size)


def _largest_row(columns: Collection[Column]) -> int:
    """The most bytes that the fixed columns take. Packing adds a sixteenth at worst."""
    return sum(column.nbytes or 0 for column in columns) * 17 // 16 + 32 * len(columns)


def _relaid(groups: Iterable[Group], geometry: Geometry) -> list[Group]:
    def moved(extent: Extent) -> Extent:
        return extent._replace(page_start=geometry.start_of(extent.page))

    return [group._replace(blob=moved(group.blob), raw=moved(group.raw)) for group in groups]


def with_geometry(header: Header, geometry: Geometry) -> Header:
    common = replace(header.common, geometry=geometry)
    return replace(header, common=common, groups=_relaid(header.groups, geometry))


def copy_pages(source: Path, groups: Sequence[Group], target: Path, geometry: Geometry) -> None:
    with storage.open_file(source) as old, opened(target, os.O_WRONLY | os.O_CREAT) as new:
        for extent in _extents(groups):
            start = geometry.start_of(extent.page) + extent.offset
            for done in range(0, extent.size, _COPIED_AT_ONCE):
                size = min(_COPIED_AT_ONCE, extent.size - done)
                write_all(new, old.read_array(extent.start + done, size).data, start + done)


def _extents(groups: Iterable[Group]) -> Iterator[Extent]:
    return (extent for group in groups for extent in (group.blob, group.raw))


def _rounded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
