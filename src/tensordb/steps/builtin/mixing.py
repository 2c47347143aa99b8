"""Steps that know which source each row came from."""

from __future__ import annotations

from functools import partial
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.core.schema import Column
from tensordb.core.text import pluralize
from tensordb.formats.source import Source
from tensordb.steps.base import Context, Reorder, Transform
from tensordb.steps.builtin.order import WithinEpoch, spans_of
from tensordb.steps.builtin.rows import AddedColumn
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import pick, require_end


@row_step
def mix(
    context: Context, weights: list[float] | None = None, until: Literal["all", "first"] = "all"
) -> Reorder:
    """Interleave the sources at random by `weights`, until all, or the first, have run out."""
    sources = len(context.source_starts)
    shares = np.array([1.0] * sources if weights is None else weights, dtype=np.float64)
    if len(shares) != sources or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise UsageError(
            f"cannot mix {pluralize(sources, 'source')} by the weights {weights}",
            hint="Give one weight a source, none negative and not all 0",
        )
    randomness = context.next_randomness()

    def reorder(source: Source, epoch: int) -> Source:
        require_end(source, "mix")
        ids = np.empty(len(source), np.int32)
        for span, batch in spans_of(source, []):
            ids[span] = _source_ids(context, batch)
        # Each source's rows arrive as a Poisson process at its own rate, and are taken as they do.
        times, ends = np.full(len(source), np.inf), []
        for number in np.flatnonzero(shares).tolist():
            own = np.flatnonzero(ids == number)
            origin = np.zeros(1, ORIGIN)
            origin["row"], origin["epoch"] = number, epoch
            gaps = -np.log1p(-randomness.uniform(origin, len(own))[0])
            times[own] = np.cumsum(gaps) / shares[number]
            ends += times[own[-1:]].tolist()
        end = (min if until == "first" else max)(ends, default=0)
        return pick(source, np.argsort(times, kind="stable")[: int((times <= end).sum())])

    return WithinEpoch(reorder)


@row_step
def source_id(context: Context) -> Transform:
    """Add the int32 column `source_id`: the position of each row's source among those given."""
    return AddedColumn(context.schema, Column("source_id", "int32"), partial(_source_ids, context))


def _source_ids(context: Context, batch: Batch) -> Array:
    assert batch.origin is not None
    after = np.searchsorted(context.source_starts, batch.origin["row"], side="right")
    ids: Array = (after - 1).astype(np.int32)
    return ids
