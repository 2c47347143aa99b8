"""The step that splits rows into training and validation rows."""

from __future__ import annotations

from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import UsageError
from tensordb.core.randomness import fold
from tensordb.formats.source import Source
from tensordb.steps.base import Context, Reorder, Upstream
from tensordb.steps.builtin.order import read_spans
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import pick, require_end


@row_step
def split(
    context: Context, part: Literal["train", "val"], fraction: float = 0.1, by: str | None = None
) -> Reorder:
    """Split the rows at random into training and validation rows, and keep one part.

    "val" gets the given fraction of the rows, and "train" gets the rest. With ``by=COLUMN``, "val"
    gets that fraction of each class in the column. With the same seed and arguments, the two parts
    never overlap.

    Example: ``split("train", 0.2, by=label)``
    """
    if not 0 <= fraction <= 1:
        raise UsageError(f"{fraction} is not a fraction", hint="Give val's share, from 0 to 1")
    if by is not None and (context.schema[by].shape or context.schema[by].fields):
        raise UsageError(f"{context.schema[by]} has no classes", hint="Use one value per row")

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        require_end(source, "split")
        draws, classes = _draw_rows(source, context.seed, by)
        distinct = np.unique(draws)
        first = np.sort(_draw_rows(upstream(0), context.seed, None)[0]) if epoch else distinct
        if len(distinct) < len(draws) or not np.array_equal(distinct, first):
            raise UsageError(
                "split needs the same rows in every epoch, once each, or its sides would overlap",
                hint="Put split before repeat, and before steps that choose rows at random",
            )
        held_out = _hold_out(draws, classes, fraction)
        return pick(source, np.flatnonzero(held_out == (part == "val")))

    return reorder


def _draw_rows(source: Source, seed: int, by: str | None) -> tuple[Array, Array]:
    """Return each row's random draw, and a number for its value in the column `by`."""
    draws, classes = np.empty(len(source), np.uint64), np.zeros(len(source), np.int64)
    numbers: dict[str, int] = {}
    for span, batch in read_spans(source, [by] if by else []):
        assert batch.origin is not None
        # Not the epoch, the position or the step's number: both parts must always agree.
        draws[span] = fold(seed, batch.origin["row"], batch.origin["piece"])
        if by:
            labels = map(repr, batch.columns[by].tolist())
            classes[span] = [numbers.setdefault(label, len(numbers)) for label in labels]
    return draws, classes


def _hold_out(draws: Array, classes: Array, fraction: float) -> Array:
    """Mark the lowest draws of each class. Quotas round up or down to give the right total."""
    order = np.lexsort((draws, classes))
    sizes = np.bincount(classes)
    starts = np.cumsum(sizes) - sizes
    quotas = np.floor(sizes * fraction).astype(np.int64)
    spare = round(len(draws) * fraction) - int(quotas.sum())
    quotas[np.lexsort((draws[order[starts]], quotas - sizes * fraction))[:spare]] += 1
    held_out = np.empty(len(draws), dtype=bool)
    held_out[order] = np.arange(len(draws)) < np.repeat(starts + quotas, sizes)
    return held_out
