"""What an output remembers of the jobs that made it, and what it takes to write it again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensordb.formats.source import Source

JobEntry = dict[str, Any]
"""One job in a history, as JSON values."""


@dataclass(frozen=True)
class OwnOutput:
    """A dataset that tensordb wrote, and in which nothing has been put that `source` leaves out.

    Writing `source` to `path` with `dialect` and `options` gives the same dataset again.
    """

    path: Path
    """The output's name. For a set of shards, no file may have it."""
    source: Source
    options: Mapping[str, Any] = field(default_factory=dict)
    """Values for the format's `write_options`, including those that were left at their default."""
    dialect: str | None = None
