"""The one check, for all metrics, that the results' layout can be right for the truth.

A `.bin` file says nothing of its dtype, axes or rows, and a wrong guess scores like a bad model.
The difference is that a bad model is bad however its results are read. So where a sample agrees
poorly with the truth, other readings are tried on it, and one that does far better is an error.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, TensorDBError, TensorDBWarning, notify
from tensordb.core.location import Place
from tensordb.core.ragged import Ragged
from tensordb.reports.metrics.agreement import SMALL_GAIN, Agreement, Stacks, agreement
from tensordb.reports.metrics.base import Metric
from tensordb.reports.metrics.classes import ClassMetric
from tensordb.reports.results import readings
from tensordb.reports.results.dtypes import are_halves_of_floats, is_ordinary, likelier_dtype
from tensordb.reports.results.layout import RESULT
from tensordb.reports.results.paired import TRUTH, Paired
from tensordb.reports.results.pairing import Pairing
from tensordb.reports.results.readings import Reading
from tensordb.reports.results.sampling import sample, stacks
from tensordb.steps.picked import require_end
from tensordb.steps.recipe import Recipe


def check_layout(pairing: Pairing, metrics: Sequence[Metric]) -> None:
    """Raise if the results are misread, and give a note for each doubt that a metric has."""
    with np.errstate(all="ignore"):
        try:
            check_dtype(pairing.paired)
        except RecordError as error:  # The files' size does not fit the dtype.
            _refuse_if_outdone(pairing, error, readings.other_dtypes(pairing), metrics)
            raise
        _check_columns(pairing)
        rows = sample(pairing.recipe.flow())
        found = stacks(rows)
        try:
            current = _judged(found, metrics)
        except RecordError as error:
            error.at(_place_of(error, pairing, rows, metrics))
            _refuse_if_outdone(pairing, error, _other_readings(pairing, found, metrics), metrics)
            raise
        if current.bar <= 1:
            _refuse_if_outdone(pairing, current, _other_readings(pairing, found, metrics), metrics)
        doubts = (metric.doubt(*stack) for stack in found[:1] for metric in metrics)
        for doubt in dict.fromkeys(filter(None, doubts)):
            notify(doubt)


def check_dtype(paired: Paired) -> None:
    """Raise if the results' own values show that their dtype is another. This needs no metric."""
    column = paired.schema[RESULT]
    if paired.holds_npy or not len(batch := _raw_sample(paired)):
        return
    results, truth = batch.columns[RESULT], paired.schema.get(TRUTH)
    count = None if truth is None or truth.nbytes is None else math.prod(truth.shape)
    row_size = np.gcd.reduce(results.sizes) if isinstance(results, Ragged) else results[0].size
    row_bytes = int(row_size) * column.numpy.itemsize
    with np.errstate(all="ignore"):
        dtype = likelier_dtype(_elements(batch), row_bytes, count, paired.declared)
    if dtype is None:
        return
    like_truth = truth is not None and count and truth.dtype == column.dtype
    if like_truth and not is_ordinary(_elements(sample(Recipe(paired, columns=[TRUTH]).flow()))):
        return  # The truth has such values too.
    raise SchemaError(
        f"the results look like {dtype}, but are read as {column.dtype}",
        place=paired.results.folder,
        cure=f"Use --schema result={dtype}",
    )


def check_channel_order(paired: Paired) -> None:
    """Raise if results that took the shape of a column of pictures resemble it in another order."""
    column = paired.schema[RESULT]
    if paired.shape_is_known or len(column.shape) != 3 or 1 in column.shape or column.varies:
        return
    with np.errstate(all="ignore"):
        for result, truth in stacks(sample(Recipe(paired, columns=[RESULT, TRUTH]).flow())):
            bar = agreement([(result, truth)], []).bar
            for moved in (np.moveaxis(truth, 3, 1), np.moveaxis(truth, 1, 3)):
                other = agreement([(result.reshape(moved.shape), moved)], [])
                if other.significant and other.skill >= bar:
                    raise SchemaError(
                        "the results seem to have their channels on another axis than the inputs",
                        place=paired.results.folder,
                        cure=f"Use --schema '{column.replace(shape=moved.shape[1:])}'",
                    )


def _raw_sample(paired: Paired) -> Batch:
    """Zeros look alike in every dtype, so this reads on until it finds something else."""
    flow = Recipe(paired, columns=[RESULT]).flow()
    batch = sample(flow)
    if not len(batch) or _elements(batch).any():
        return batch
    with suppress(RecordError):  # Reading the rows will report it.
        return next((more for more in flow.batches() if _elements(more).any()), batch)
    return batch


def _elements(batch: Batch) -> Array:
    [values] = batch.columns.values()
    elements: Array = values.values if isinstance(values, Ragged) else values.reshape(-1)
    return elements


def _check_columns(pairing: Pairing) -> None:
    flow = pairing.recipe.flow()
    require_end(flow.base, "scoring")
    for column in flow.schema:
        if not column.numeric:
            step = "decode" if column.dtype == "bytes" else 'remap({"cat": 0, "dog": 1})'
            raise SchemaError(
                f"the {column.name} is {column.layout}, and metrics take numbers",
                cure=f"Convert it with a step, such as -s '{column.name} |= {step}'",
            )


def _place_of(
    error: RecordError, pairing: Pairing, rows: Batch, metrics: Sequence[Metric]
) -> Place:
    """The first row that has this error by itself, or else the whole folder."""
    assert rows.origin is not None
    for at in np.argsort(rows.origin["row"]).tolist():
        try:
            for result, truth in stacks(rows.take(slice(at, at + 1))):
                metrics[0].measure(result, truth)
        except RecordError as own:
            if own.cause == error.cause:
                return pairing.paired.locate(int(rows.origin["row"][at]))
    return pairing.results


def _judged(found: Stacks, metrics: Sequence[Metric]) -> Agreement:
    return agreement(found, metrics) if found else Agreement()


def _other_readings(
    pairing: Pairing, found: Stacks, metrics: Sequence[Metric]
) -> Iterator[Reading]:
    """The simplest explanations first."""
    if found:
        result, truth = found[0]
        if any(isinstance(metric, ClassMetric) for metric in metrics):
            yield from readings.other_classes(pairing, result, truth)
        else:
            yield from readings.other_scales(pairing, result, truth)
        yield from readings.other_arrangements(pairing, truth)
    yield from readings.other_filings(pairing)
    if not pairing.paired.holds_npy:
        yield from readings.other_dtypes(pairing)


def _refuse_if_outdone(
    pairing: Pairing,
    outcome: Agreement | RecordError,
    others: Iterator[Reading],
    metrics: Sequence[Metric],
) -> None:
    """`outcome` is what came of the results as they are read now."""
    place: Place = pairing.results
    if isinstance(outcome, RecordError):
        current, symptom, place = Agreement(), outcome.cause, outcome.place or place
    else:
        current, symptom = outcome, "as they are read now, the results agree poorly with the truth"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TensorDBWarning)  # They would be about our trials.
        tried = [(other, _skill(other, current, metrics)) for other in others]
    best = max((skill for _, skill in tried), default=0)
    for reading, skill in tried:
        if skill >= max(current.bar, best - SMALL_GAIN):
            cause = f"{symptom}; {reading.finding}"
            raise SchemaError(cause, place=place, cure=reading.advice) from None


def _skill(reading: Reading, current: Agreement, metrics: Sequence[Metric]) -> float:
    """0 for a reading that cannot be right, or that may be lucky."""
    if reading.shift and current.true and _only_rotated(current, reading.shift):
        return 0
    try:
        rows = stacks(sample(reading.pairing.recipe.flow()))
        found = _judged(rows, metrics)
        if found.significant and reading.dtype and _are_pieces(reading, *rows[0]):
            return 0
    except TensorDBError:
        return 0
    return found.skill if found.significant else 0


def _only_rotated(current: Agreement, shift: int) -> bool:
    """A model that names the next class of the same set is wrong, not numbered differently."""
    ours, theirs = current.predicted, current.true
    return (ours.start - theirs.start) * shift <= 0 and (ours.stop - theirs.stop) * shift <= 0


def _are_pieces(reading: Reading, result: Array, truth: Array) -> bool:
    """Pieces of wider numbers can follow the truth, even where the numbers do not."""
    values = _elements(_raw_sample(reading.pairing.paired))
    if values.dtype == np.float16:
        return are_halves_of_floats(values)
    if values.itemsize < 4:
        return result.size > truth.size and bool(truth.max() < 2)
    return not is_ordinary(values)
