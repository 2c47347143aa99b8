"""A few rows from all over a dataset, by which the layout of its results is judged."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.ragged import Ragged
from tensordb.core.values import Values
from tensordb.steps.flow import Flow

_ROWS = 256
_BYTES = 4 << 20


def sample(flow: Flow) -> Batch:
    """The same rows on every run, without bad ones. Datasets are often sorted, so not the first."""
    flow = replace(flow, skipping=True, budget=None)
    count = len(flow.base)
    positions = np.random.default_rng(0).choice(count, min(count, _ROWS), replace=False)
    found, done = Batch.empty(flow.schema), 0
    while done < len(positions) and found.nbytes < _BYTES:
        more = np.sort(positions[done : 2 * done + 2])
        found = Batch.concat([found, flow.read(more)])
        done += len(more)
    return found


def is_one_array(values: Values) -> bool:
    return values.uniform if isinstance(values, Ragged) else values.dtype != object


def stacks(batch: Batch) -> list[tuple[Array, Array]]:
    """Results and truths as arrays: all rows at once if they have one shape, or else one by one."""
    results, truths = batch.columns.values()
    if is_one_array(results) and is_one_array(truths):
        pairs = [(np.asarray(results), np.asarray(truths))]
    else:
        rows = zip(results, truths, strict=True)
        pairs = [(np.asarray(result)[None], np.asarray(truth)[None]) for result, truth in rows]
    return [pair for pair in pairs if all(side.size and side.dtype != object for side in pair)]
