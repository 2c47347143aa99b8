"""Seeded splits into training and validation rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import UsageError
from tensordb.core.randomness import fold
from tensordb.formats.source import Source
from tensordb.steps.base import Context, Reorder
from tensordb.steps.builtin.order import Upstream, spans_of
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import pick, require_end


@row_step
def split(
    context: Context, part: Literal["train", "val"], fraction: float = 0.1, by: str | None = None
) -> Reorder:
    """Keep one side of a seeded split, in which "val" has `fraction` of each class of `by`."""
    if not 0 <= fraction <= 1:
        raise UsageError(f"{fraction} is no fraction", hint="Give val's share, from 0 to 1")
    if by is not None and (context.schema[by].shape or context.schema[by].fields):
        raise UsageError(f"{context.schema[by]} has no classes", hint="Use one value a row")

    return _Split(context.seed, part == "val", fraction, by)


@dataclass(frozen=True)
class _Split(Reorder):
    seed: int
    keeps_held_out: bool
    fraction: float
    by: str | None

    def __call__(self, upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        require_end(source, "split")
        draws, classes = self._survey(source, self.by)
        distinct = np.unique(draws)
        first = np.sort(self._survey(upstream(0), None)[0]) if epoch else distinct
        if len(distinct) < len(draws) or not np.array_equal(distinct, first):
            raise UsageError(
                "split needs the same rows in every epoch, once each, or its sides would overlap",
                hint="Put split before repeat, and before steps that choose rows at random",
            )
        held_out = _hold_out(draws, classes, self.fraction)
        return pick(source, np.flatnonzero(held_out == self.keeps_held_out))

    def _survey(self, source: Source, by: str | None) -> tuple[Array, Array]:
        """Each row's random draw, and the number of its class."""
        draws, classes = np.empty(len(source), np.uint64), np.zeros(len(source), np.int64)
        numbers: dict[str, int] = {}
        for span, batch in spans_of(source, [by] if by else []):
            assert batch.origin is not None
            # Not the epoch, the position or the step's number: both sides must always agree.
            draws[span] = fold(self.seed, batch.origin["row"], batch.origin["piece"])
            if by:
                labels = map(repr, batch.columns[by].tolist())
                classes[span] = [numbers.setdefault(label, len(numbers)) for label in labels]
        return draws, classes


def _hold_out(draws: Array, classes: Array, fraction: float) -> Array:
    """The lowest draws of each class. Classes round up or down so that the total comes right."""
    order = np.lexsort((draws, classes))
    sizes = np.bincount(classes)
    starts = np.cumsum(sizes) - sizes
    quotas = np.floor(sizes * fraction).astype(np.int64)
    spare = round(len(draws) * fraction) - int(quotas.sum())
    quotas[np.lexsort((draws[order[starts]], quotas - sizes * fraction))[:spare]] += 1
    held_out = np.empty(len(draws), dtype=bool)
    held_out[order] = np.arange(len(draws)) < np.repeat(starts + quotas, sizes)
    return held_out
