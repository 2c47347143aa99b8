"""Other ways in which the results may be meant to be read, and trying those on a sample."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import TensorDBError, without_notes
from tensordb.core.schema import Column
from tensordb.core.wording import option, worded
from tensordb.evaluation.metrics.agreement import SMALL_GAIN, Agreement, agreement
from tensordb.evaluation.metrics.aligning import row_shape
from tensordb.evaluation.metrics.base import Metric, steps_option
from tensordb.evaluation.metrics.labels import WHITE
from tensordb.evaluation.results.dtypes import DTYPES, are_halves_of_floats, is_ordinary
from tensordb.evaluation.results.pairing import Pairing
from tensordb.evaluation.results.result_layout import RESULT
from tensordb.evaluation.results.sampling import elements, raw_sample, sample, stacks
from tensordb.io import storage

Change = Literal["layout", "numbering", "values"]

_MOST_CHANNELS = 4
_BATCH_SIZES_TRIED = 8
_RESCALING = {
    ("0 to 1", "0 to 255"): "rescale(255)",
    ("0 to 255", "0 to 1"): "rescale(1/255)",
    ("-1 to 1", "0 to 1"): "rescale(0.5, 0.5)",
    ("-1 to 1", "0 to 255"): "rescale(127.5, 127.5)",
    ("0 to 1", "-1 to 1"): "rescale(2, -1)",
}


class Alternative(NamedTuple):
    """Another way to read the results."""

    cause: str
    """What is wrong now, if this alternative is the right one."""
    pairing: Pairing
    setting: str = ""
    """The option that asks for it, besides the `steps`."""
    steps: tuple[str, ...] = ()
    changes: Change = "layout"
    """A bad model can do better with other values or class numbers, but not in another layout."""
    dtype: str | None = None
    """The dtype of the results, if it changes that."""

    @property
    def hint(self) -> str:
        if not self.steps:
            return f"Use {self.setting}"
        steps = steps_option(*self.steps)
        return f"Use {self.setting}{worded('', ',')} {steps}" if self.setting else f"Add {steps}"

    def followed_by(self, step: str) -> Alternative:
        return self._replace(steps=(*self.steps, step), pairing=self.pairing.with_steps(step))


def other_dtypes(pairing: Pairing) -> Iterator[Alternative]:
    declared = pairing.declared.get(RESULT)
    own = declared.dtype if declared else None if pairing.options.model else "float32"
    for dtype in DTYPES:
        if dtype != own:
            other = _declaring(pairing, Column(RESULT, dtype), f"the files seem to hold {dtype}")
            yield other._replace(dtype=dtype)


def other_numberings(pairing: Pairing) -> Iterator[Alternative]:
    """Another first index or batch size, either of which puts other rows in each file."""
    files = pairing.paired.results
    inputs, rows = files.inputs, len(pairing.truth)
    present = inputs.files
    if files.by_index:
        present = bisect_left(range(rows), True, 1, key=lambda n: not storage.exists(files.path(n)))
        for step, beyond in ((1, inputs.files), (-1, -1)):
            first = inputs.first_index + step
            if first >= 0 and storage.exists(files.path(beyond)):
                other = pairing.with_options(first_index=first)
                cause = f"the files seem to count from {first}"
                yield Alternative(cause, other, option("--first-index", first))
    if present != inputs.files:
        # The last batch may have been kept or dropped.
        sizes = range(rows // (present + 1) + 1, (rows - 1) // max(present - 1, 1) + 2)
        for size in sorted(sizes, key=lambda size: abs(size * present - rows))[:_BATCH_SIZES_TRIED]:
            cause = f"each file seems to hold a batch of {size}"
            yield Alternative(cause, pairing.with_options(batch_size=size), option("-b", size))
    result = pairing.paired.schema[RESULT]
    if rows < inputs.batch_size and len(result.shape) == 1 and not result.varies:
        width, rest = divmod(result.shape[0] * rows, inputs.batch_size)
        if not rest:
            yield _declaring(pairing, result.replace(shape=[width]), "the batch seems to be padded")


def other_labels(pairing: Pairing, result: Array, truth: Array) -> Iterator[Alternative]:
    """Other class numbers or thresholds. `result` and `truth` are stacked rows as read now."""
    for step, cause in (
        ("sub(1)", "the labels seem to count from 1, and the model's classes from 0"),
        ("add(1)", "the model's classes seem to be one higher than the labels"),
    ):
        yield with_steps(pairing, cause, f"truth |= {step}", changes="numbering")
    if result.size != truth.size:
        return
    low, high = float(result.min()), float(result.max())
    if truth.max() > 1:
        if result.dtype.kind == "f":
            cause = "the results seem to be estimates of the class"
            yield with_steps(pairing, cause, "result |= round", changes="values")
    elif low < 0:
        cause = "they seem to be logits, which only auc takes uncut"
        yield with_steps(pairing, cause, "result |= threshold(0)", changes="values")
    elif high > 1:
        cut = next((top / 2 for top in (100, WHITE) if top / 2 < high <= top), (low + high) / 2)
        cause = "they seem to be scores of class 1 that do not run from 0 to 1"
        yield with_steps(pairing, cause, f"result |= threshold({cut:g})", changes="values")


def other_class_axes(pairing: Pairing, result: Array, truth: Array) -> Iterator[Alternative]:
    """Other arrangements of results that have several values a label."""
    classes = result.size // truth.size
    if classes > 1 and result.dtype.kind in "iu" and truth[0].size == 1:
        cause = "the results seem to list the best classes"
        yield with_steps(pairing, cause, "result |= reshape(-1) | take(0)")
    if classes > 1 and truth[0].size > 1:
        cause = "the classes seem to be on the {} axis of the results"
        yield with_steps(pairing, cause.format("last"), f"result |= reshape(-1, {classes})")
        step = f"result |= reshape({classes}, -1) | transpose"
        yield with_steps(pairing, cause.format("first"), step)


def other_arrangements(pairing: Pairing, truth: Array) -> Iterator[Alternative]:
    """Other places and orders of the channels, for a truth of three axes."""
    shape = truth.shape[1:]
    if len(shape) != 3 or len(row_shape(truth)) != 3:
        return
    cause = "the results seem to have their channels on another axis than the truth"
    for step in ("chw", "hwc"):
        yield with_steps(pairing, cause, f"truth |= {step}")
        yield with_steps(pairing, cause, "result |= reshape(-1)", f"truth |= {step}")
    for axis in (0, 2):
        if shape[axis] <= _MOST_CHANNELS:
            cause = "the results seem to have their channels in reverse, as BGR against RGB"
            yield with_steps(pairing, cause, f"truth |= flip({axis})", changes="values")


def other_scales(pairing: Pairing, result: Array, truth: Array) -> Iterator[Alternative]:
    """Rescalings between usual ranges only, since any other may improve a weak model too."""
    ours, theirs = _usual_range(result), _usual_range(truth)
    if step := _RESCALING.get((ours, theirs)):
        cause = f"the results seem to run from {ours}, and the truth from {theirs}"
        yield with_steps(pairing, cause, f"result |= {step}", changes="values")


def _usual_range(values: Array) -> str:
    low, high = float(values.min()), float(values.max())
    if high > 2:
        return "0 to 255"
    if low >= -0.5:
        return "0 to 1"
    return "-1 to 1" if low >= -1.1 and high <= 1.1 else "elsewhere"


def _declaring(pairing: Pairing, result: Column, cause: str) -> Alternative:
    declared = pairing.declared.with_column(result)
    return Alternative(cause, replace(pairing, declared=declared), option("--schema", str(result)))


def with_steps(
    pairing: Pairing, cause: str, *steps: str, changes: Change = "layout"
) -> Alternative:
    return Alternative(cause, pairing.with_steps(*steps), steps=steps, changes=changes)


def best_alternative(
    current: Agreement, others: Iterable[Alternative], metrics: Sequence[Metric]
) -> Alternative | None:
    """The first of `others` that is far better than `current`, and about as good as any."""
    with without_notes():  # They would be about the alternatives.
        tried = [_evaluate(other, metrics) for other in others]
    needed = max([current.skill_to_beat, *(skill - SMALL_GAIN for _, skill in tried)])
    return next((other for other, skill in tried if skill >= needed), None)


def _evaluate(other: Alternative, metrics: Sequence[Metric]) -> tuple[Alternative, float]:
    """Return the alternative, with any step that it turns out to need, and its skill.

    The skill is 0 for one that cannot be right, or that may be lucky.
    """
    try:
        rows = stacks(sample(other.pairing.recipe))
        found = agreement(rows, metrics)
        if found.problem and found.problem.is_error and found.problem.step:
            other = other.followed_by(found.problem.step)
            found = agreement(stacks(sample(other.pairing.recipe)), metrics)
        if found.problem and other.changes == "values":
            return other, 0  # Changing values loses information, so it has to settle everything.
        if not found.significant or (other.dtype and _are_pieces(other, *rows[0])):
            return other, 0
    except TensorDBError:
        return other, 0
    return other, found.skill


def _are_pieces(other: Alternative, result: Array, truth: Array) -> bool:
    """Whether the results are pieces of wider numbers, which can follow the truth by accident."""
    values = elements(raw_sample(other.pairing.paired))
    if values.dtype == np.float16:
        return are_halves_of_floats(values)
    if values.itemsize < 4:
        return result.size > truth.size and len(np.unique(truth)) <= 2
    return not is_ordinary(values)
