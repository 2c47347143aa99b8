"""The step that gives each training process its own share of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tensordb.core.errors import UsageError, notify
from tensordb.core.text import pluralize
from tensordb.formats.source import Source
from tensordb.steps.base import Context, Reorder, Upstream
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import Mapped, is_endless, pick


@row_step
def shard(
    context: Context, index: int, count: int, remainder: Literal["keep", "drop", "repeat"] = "keep"
) -> Reorder:
    """Keep every `count`-th row, starting with row `index`.

    This gives each of `count` training processes its own share of the rows. Shares may differ by a
    row, unless `remainder` is "drop", which leaves out the last rows, or "repeat", which gives the
    first ones again. With either, a Pipeline gives every process the same number of batches.

    Example: ``shard(0, 8, remainder="repeat")``
    """
    if not 0 <= index < count:
        raise UsageError(f"there is no shard {index} of {count}", hint="Shards count from 0")
    return Shard(index, count, remainder)


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    remainder: str

    def __call__(self, upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        if self.remainder != "keep" and not is_endless(source):
            spare = len(source) % self.count
            extra = -spare if self.remainder == "drop" else -spare % self.count
            if self.remainder == "drop" and 0 < len(source) < self.count:
                notify(
                    f"shard has {pluralize(len(source), 'row')} for {self.count} shares, so it "
                    'drops every row. Use remainder="repeat", or fewer shares'
                )
            source = resized(source, len(source) + extra)
        return pick(source, slice(self.index, None, self.count))


def resized(source: Source, length: int) -> Source:
    """Return the first `length` rows, starting again from the first if there are too few."""
    if length <= len(source):
        return pick(source, slice(length))
    return Mapped(source, length, lambda rows: rows % len(source))
