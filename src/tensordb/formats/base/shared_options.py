"""Options that mean the same in several formats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensordb.core.options import ByColumn, Number, Options


class Sharding(Options):
    shards = Number("Spread the rows over N shards.", least=1)


class _NamePatterns(ByColumn):
    """The pattern under ``""`` serves all columns that have none of their own."""

    def check(self, value: Any) -> Mapping[str, str]:
        # From Python, one string is a whole pattern, even with an "=" in it.
        return super().check({"": value} if isinstance(value, str) else value)

    def split(self, item: str) -> tuple[str, str]:
        column, equals, _ = item.partition("=")
        return super().split(item) if equals and "{" not in column else ("", item)


class FileNaming(Options):
    """For formats that write a folder of files for each column."""

    names = _NamePatterns(
        "File names, from {index}, {column} and {stem}. [default: {index:07d}.bin]",
        flag="--name",
        metavar="[COLUMN=]PATTERN",
    )
    first_index = Number("The first file's index. [default: 0]")
    folders = ByColumn("Rename a column's folder.", flag="--folder", metavar="COLUMN=NAME")
