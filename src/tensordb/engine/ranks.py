"""Finding the number of rows or batches that all ranks of a ``shard`` step agree on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from tensordb.core.errors import UsageError
from tensordb.engine.recipe import Recipe

if TYPE_CHECKING:
    from tensordb.steps.builtin.sharding import Shard


def even_shards(recipe: Recipe) -> dict[int, Shard]:
    """The ``shard`` steps that promise equal shares, by their numbers among the steps."""
    if not recipe.steps:
        return {}
    from tensordb.steps.builtin.sharding import Shard

    steps = enumerate(recipe.bound_steps)
    return {at: step for at, step in steps if isinstance(step, Shard) and step.remainder != "keep"}


def agreed_count(recipe: Recipe, count: Callable[[Recipe], int]) -> int:
    """The least `count` of any rank or, if the remainder is repeated, the greatest.

    Later steps may drop more rows from one share than from another. Ranks cannot ask each other,
    so each works out the counts of all.
    """
    counts = [count(recipe)]  # First, so that the others reuse its passes before the shard.
    shards = even_shards(recipe)
    if not shards:
        return counts[0]
    ranks = [recipe]
    for at, own in shards.items():
        others = [replace(own, index=index) for index in range(own.count) if index != own.index]
        ranks += [rank.with_reorder(at, other) for rank in ranks for other in others]
    while len(ranks) > 1:  # Each is let go, with what its passes found.
        counts.append(count(ranks.pop()))
    if max(counts) and not min(counts):
        raise UsageError(
            "the steps after shard leave one rank nothing, so the shares cannot be made equal",
            hint="Put shard after the steps that drop rows, or use smaller batches or fewer ranks",
        )
    drops = any(shard.remainder == "drop" for shard in shards.values())
    return min(counts) if drops else max(counts)
