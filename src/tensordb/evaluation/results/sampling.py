"""A few rows from all over a dataset, by which the layout of its results is judged."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.values import Values
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.results.result_layout import RESULT
from tensordb.formats.source import Source

_ROWS = 256
_BYTES = 4 << 20


def sample(recipe: Recipe) -> Batch:
    """Read valid rows at fixed random places. The first would not do, as data is often sorted."""
    flow = replace(recipe.flow(), skipping=True, budget=None)
    count = len(flow.base)
    positions = np.random.default_rng(0).choice(count, min(count, _ROWS), replace=False)
    found, done = Batch.empty(flow.schema), 0
    while done < len(positions) and found.nbytes < _BYTES:
        more = np.sort(positions[done : 2 * done + 2])
        found = Batch.concat([found, flow.read(more)])
        done += len(more)
    return found


def raw_sample(paired: Source) -> Batch:
    """Sample the results before any step, reading on past zeros, which suit every dtype."""
    recipe = Recipe(paired, columns=[RESULT])
    batch = sample(recipe)
    if not len(batch) or elements(batch).any():
        return batch
    with suppress(RecordError):  # Reading the rows will report it.
        return next((more for more in recipe.flow().batches() if elements(more).any()), batch)
    return batch


def elements(batch: Batch) -> Array:
    [values] = batch.columns.values()
    flat: Array = values.values if isinstance(values, Ragged) else values.reshape(-1)
    return flat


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
