"""Trying other readings of the results on a sample, to find one that agrees far better."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import TensorDBError, without_notes
from tensordb.evaluation.metrics.agreement import SMALL_GAIN, Agreement, agreement
from tensordb.evaluation.metrics.base import Metric
from tensordb.evaluation.results.dtypes import are_halves_of_floats, is_ordinary
from tensordb.evaluation.results.readings import Reading
from tensordb.evaluation.results.sampling import elements, raw_sample, sample, stacks


def far_better(
    current: Agreement, others: Iterable[Reading], metrics: Sequence[Metric]
) -> Reading | None:
    """The first of `others` that is far better than `current`, and about as good as any."""
    with without_notes():  # They would be about our trials.
        tried = [_tried(other, metrics) for other in others]
    bar = max([current.bar, *(skill - SMALL_GAIN for _, skill in tried)])
    return next((reading for reading, skill in tried if skill >= bar), None)


def _tried(reading: Reading, metrics: Sequence[Metric]) -> tuple[Reading, float]:
    """The reading, with any step that it turns out to need, and its skill.

    That is 0 for a reading that cannot be right, or that may be lucky.
    """
    try:
        rows = stacks(sample(reading.pairing.recipe.flow()))
        found = agreement(rows, metrics)
        if found.objection and found.objection.stops and found.objection.step:
            reading = reading.followed_by(found.objection.step)
            found = agreement(stacks(sample(reading.pairing.recipe.flow())), metrics)
        if found.objection and reading.changes == "values":
            return reading, 0  # Changing values loses information, so it has to settle everything.
        if not found.significant or (reading.dtype and _are_pieces(reading, *rows[0])):
            return reading, 0
    except TensorDBError:
        return reading, 0
    return reading, found.skill


def _are_pieces(reading: Reading, result: Array, truth: Array) -> bool:
    """Pieces of wider numbers can follow the truth, even where the numbers do not."""
    values = elements(raw_sample(reading.pairing.paired))
    if values.dtype == np.float16:
        return are_halves_of_floats(values)
    if values.itemsize < 4:
        return result.size > truth.size and len(np.unique(truth)) <= 2
    return not is_ordinary(values)
