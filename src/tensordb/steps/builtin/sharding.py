"""The step that gives each training process its own share of the rows."""

from __future__ import annotations

from tensordb.core.errors import UsageError
from tensordb.steps.base import Context, Reorder
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import pick


@row_step
def shard(context: Context, index: int, count: int) -> Reorder:
    """Keep every `count`-th row, starting with row `index`.

    This gives each of `count` training processes its own share of the rows.

    Example: ``shard(0, 8)``
    """
    if not 0 <= index < count:
        raise UsageError(f"there is no shard {index} of {count}", hint="Shards count from 0")
    return lambda upstream, epoch: pick(upstream(epoch), slice(index, None, count))
