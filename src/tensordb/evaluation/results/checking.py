"""The one check, for all metrics, that the results' layout can be right for the truth.

A `.bin` file says nothing of its dtype, axes or rows, and a wrong guess scores like a bad model.
The difference is that a bad model is bad however its results are read. So where a sample agrees
poorly with the truth, alternatives are tried on it. Another layout that does far better is an
error. Other values that do so get a note, since they would also improve a biased model.

Only what cannot be scored at all is certain. ``--as-declared`` makes notes of the other errors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, TensorDBError, notify
from tensordb.core.location import Place
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.wording import option
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.metrics.agreement import Agreement, agreement
from tensordb.evaluation.metrics.aligning import Stacks
from tensordb.evaluation.metrics.base import Metric
from tensordb.evaluation.metrics.classes import ClassMetric
from tensordb.evaluation.results import alternatives
from tensordb.evaluation.results.alternatives import Alternative, best_alternative
from tensordb.evaluation.results.dtypes import is_ordinary, likelier_dtype
from tensordb.evaluation.results.paired import Paired
from tensordb.evaluation.results.pairing import Pairing
from tensordb.evaluation.results.result_layout import RESULT, TRUTH
from tensordb.evaluation.results.sampling import elements, raw_sample, sample, stacks
from tensordb.steps.row_views import require_end


def check_layout(pairing: Pairing, metrics: Sequence[Metric]) -> None:
    """Raise if the results are misread, and give a note for each lesser problem."""
    with np.errstate(all="ignore"):
        try:
            check_dtype(pairing.paired)
        except RecordError as error:  # The files' size does not fit the dtype.
            raise _with_hint(error, pairing, alternatives.other_dtypes(pairing), metrics) from None
        require_end(pairing.recipe.flow().base, "scoring")
        require_numbers(pairing.recipe.flow().schema)
        rows = sample(pairing.recipe)
        found = stacks(rows)
        others = _alternatives(pairing, found, metrics)
        try:
            current = agreement(found, metrics)
        except RecordError as error:
            error.at(_place_of(error, pairing, rows, metrics))
            raise _with_hint(error, pairing, others, metrics) from None
        _check_agreement(pairing, current, others, metrics)
        if found:
            warnings = (metric.warning(*found[0]) for metric in metrics)
            for warning in dict.fromkeys(filter(None, warnings)):
                notify(warning)


def check_dtype(paired: Paired) -> None:
    """Raise if the results' own values show that their dtype is another. This needs no metric."""
    column = paired.schema[RESULT]
    if paired.dtype_is_known or not len(batch := raw_sample(paired)):
        return
    results, truth = batch.columns[RESULT], paired.schema.get(TRUTH)
    count = None if truth is None or truth.nbytes is None else math.prod(truth.shape)
    row_size = np.gcd.reduce(results.sizes) if isinstance(results, Ragged) else results[0].size
    row_bytes = int(row_size) * column.numpy.itemsize
    with np.errstate(all="ignore"):
        dtype = likelier_dtype(elements(batch), row_bytes, count, paired.declared)
    if dtype is None:
        return
    like_truth = truth is not None and count and truth.dtype == column.dtype
    if like_truth and not is_ordinary(elements(sample(Recipe(paired, columns=[TRUTH])))):
        return  # The truth has such values too.
    cause = f"the results look like {dtype}, but are read as {column.dtype}"
    _report(paired, cause, "Use " + option("--schema", f"result={dtype}"))


def check_channel_order(paired: Paired) -> None:
    """Raise if results that took the shape of a column of pictures resemble it in another order."""
    column = paired.schema[RESULT]
    if paired.shape_is_known or len(column.shape) != 3 or 1 in column.shape or column.varies:
        return
    cause = "the results seem to have their channels on another axis than the inputs"
    with np.errstate(all="ignore"):
        for result, truth in stacks(sample(Recipe(paired, columns=[RESULT, TRUTH]))):
            needed = agreement([(result, truth)], []).skill_to_beat
            for moved in (np.moveaxis(truth, 3, 1), np.moveaxis(truth, 1, 3)):
                other = agreement([(result.reshape(moved.shape), moved)], [])
                if other.significant and other.skill >= needed:
                    declared = str(column.replace(shape=moved.shape[1:]))
                    _report(paired, cause, f"Use {option('--schema', declared)}")
                    return


def _check_agreement(
    pairing: Pairing, current: Agreement, others: Iterable[Alternative], metrics: Sequence[Metric]
) -> None:
    problem, own = current.problem, None
    if problem and problem.step:
        # Its own hint competes, or an alternative that is only half right could displace it.
        own = alternatives.with_steps(pairing, problem.cause, problem.step)
        others = chain([own], others)
    better = best_alternative(current, others, metrics) if current.skill_to_beat <= 1 else None
    if problem and (better is None or (own and better.cause == own.cause)):
        _report(pairing.paired, problem.cause, problem.hint, problem.is_error)
    elif better:
        is_offset = better.changes == "numbering" and current.ranges_are_offset
        is_error = better.changes == "layout" or is_offset or bool(problem and problem.is_error)
        cause = f"as they are read now, the results agree poorly with the truth; {better.cause}"
        _report(pairing.paired, cause, better.hint, is_error)


def _report(paired: Paired, cause: str, hint: str, is_error: bool = True) -> None:
    """Raise or note a problem that rests on statistics, and so may be wrong."""
    if is_error and not paired.as_declared:
        override = option("--as-declared", True)
        hint += f". If the results are read as you intend, {override} goes on regardless"
        raise SchemaError(cause, place=paired.results.folder, hint=hint)
    notify(f"{cause}. {hint}, unless the results are read as you intend")


def _with_hint(
    error: RecordError, pairing: Pairing, others: Iterable[Alternative], metrics: Sequence[Metric]
) -> TensorDBError:
    """The error for results that cannot be scored, with an alternative that works."""
    better = best_alternative(Agreement(), others, metrics)
    if better is None:
        return error
    cause = f"{error.cause}; {better.cause}"
    return SchemaError(cause, place=error.place or pairing.results, hint=better.hint)


def require_numbers(columns: Iterable[Column]) -> None:
    for column in columns:
        if not column.numeric:
            step = "decode" if column.dtype == "bytes" else 'remap({"cat": 0, "dog": 1})'
            hint = "Convert it with a step, such as " + option("-s", f"{column.name} |= {step}")
            if column.dtype == "string":
                hint += f'. Digits need only cast("int64"), and paths need {option("--files")}'
            cause = f"the {column.name} is {column.layout}, and metrics take numbers"
            raise SchemaError(cause, hint=hint)


def _place_of(
    error: RecordError, pairing: Pairing, rows: Batch, metrics: Sequence[Metric]
) -> Place:
    """The first row that has this error by itself, or else the folder."""
    assert rows.origin is not None
    for at in np.argsort(rows.origin["row"]).tolist():
        try:
            for result, truth in stacks(rows.take(slice(at, at + 1))):
                metrics[0].measure(result, truth)
        except RecordError as own:
            if own.cause == error.cause:
                return pairing.paired.locate(int(rows.origin["row"][at]))
    return pairing.results


def _alternatives(
    pairing: Pairing, found: Stacks, metrics: Sequence[Metric]
) -> Iterator[Alternative]:
    """Yield every alternative worth trying, the simplest first."""
    if found:
        result, truth = found[0]
        by_class = [metric for metric in metrics if isinstance(metric, ClassMetric)]
        if any(metric.cuts_scores for metric in by_class):
            yield from alternatives.other_labels(pairing, result, truth)
        if by_class:
            yield from alternatives.other_class_axes(pairing, result, truth)
        else:
            yield from alternatives.other_scales(pairing, result, truth)
        yield from alternatives.other_arrangements(pairing, truth)
    yield from alternatives.other_numberings(pairing)
    if not pairing.paired.dtype_is_known:
        yield from alternatives.other_dtypes(pairing)
