"""Where a shard's rows lie: row groups, and the header's list of pages that describes them.

A group's blob records have a page to themselves. Its raw records lie together in a raw page,
which they may share with those of other groups.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tensordb.codecs.mindrecord.framing import PREFIX

_BLOB, _RAW = "BLOB_DATA", "RAW_DATA"


class Extent(NamedTuple):
    """The part of a page that holds one half of a group's rows."""

    page: int
    page_start: int
    """Where the page begins in the file."""
    offset: int
    size: int

    @property
    def start(self) -> int:
        return self.page_start + self.offset

    @property
    def stop(self) -> int:
        return self.start + self.size


class Group(NamedTuple):
    id: int
    first_row: int
    rows: int
    blob: Extent
    raw: Extent


class Geometry(NamedTuple):
    header_size: int
    page_size: int

    def start_of(self, page: int) -> int:
        return self.header_size + page * self.page_size


def end_of(groups: Sequence[Group]) -> int:
    """The length of a file that holds these groups."""
    return max((max(group.blob.stop, group.raw.stop) for group in groups), default=0)


def whole_number(value: Any, name: str) -> int:
    if type(value) is not int or not 0 <= value < 1 << 62:
        raise ValueError(f"{name} is {value!r:.40}")
    return value


def groups_from_json(pages: list[dict[str, Any]], geometry: Geometry) -> list[Group]:
    """Raises `ValueError`, `TypeError` or `KeyError` on a list that contradicts itself."""
    blobs, raws = [], {}
    for number, page in enumerate(pages):
        used, start = whole_number(page["page_size"], "a page's size"), geometry.start_of(number)
        if page["page_id"] != number or used > geometry.page_size:
            raise ValueError(f"page {number} is out of place or overfull")
        if page["page_type"] == _BLOB:
            blobs.append((page, Extent(number, start, 0, used)))
        elif page["page_type"] == _RAW:
            entries = sorted(
                (whole_number(entry["offset"], "an offset"), entry["id"])
                for entry in page["row_group_ids"]
            )
            for (offset, group_id), (stop, _) in pairwise([*entries, (used, None)]):
                raws[group_id] = Extent(number, start, offset, min(stop, used) - offset)
        else:
            raise ValueError(f"page {number} has the type {page['page_type']!r:.40}")
    groups, row = [], 0
    for page, blob in blobs:
        group_id = whole_number(page["page_type_id"], "a row group's id")
        rows = whole_number(page["end_row_id"], "a row number") - row
        if page["start_row_id"] != row or rows < 0:
            raise ValueError(f"the rows of page {blob.page} do not follow those before it")
        if rows:
            raw = raws.pop(group_id, None)
            if raw is None or rows * PREFIX > min(blob.size, raw.size):
                raise ValueError(f"row group {group_id} has no room for its {rows:,} rows")
            groups.append(Group(group_id, row, rows, blob, raw))
        row += rows
    if any(raw.size > 0 for raw in raws.values()):
        raise ValueError("a row group has no blob page")
    return groups


def groups_to_json(groups: Sequence[Group], shard: int) -> list[dict[str, Any]] | None:
    pages: dict[int, dict[str, Any]] = {}
    for group in groups:
        pages[group.blob.page] = {
            "end_row_id": group.first_row + group.rows,
            "page_id": group.blob.page,
            "page_size": group.blob.size,
            "page_type": _BLOB,
            "page_type_id": group.id,
            "row_group_ids": [{"id": 0, "offset": 0}],
            "shard_id": shard,
            "start_row_id": group.first_row,
        }
        if group.raw.page not in pages:
            pages[group.raw.page] = {
                **pages[group.blob.page],
                "end_row_id": 0,
                "page_id": group.raw.page,
                "page_type": _RAW,
                "page_type_id": len(pages) - group.id - 1,
                "row_group_ids": [],
                "start_row_id": 0,
            }
        raw = pages[group.raw.page]
        raw["page_size"] = group.raw.offset + group.raw.size
        raw["row_group_ids"].append({"id": group.id, "offset": group.raw.offset})
    return [pages[number] for number in sorted(pages)] or None
