"""Other ways in which the user may have meant the results to be read."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import TensorDBError, without_notes
from tensordb.core.schema import Column
from tensordb.evaluation.metrics.agreement import SMALL_GAIN, Agreement, agreement
from tensordb.evaluation.metrics.aligning import row_shape
from tensordb.evaluation.metrics.base import Metric
from tensordb.evaluation.metrics.labels import WHITE
from tensordb.evaluation.results.dtypes import DTYPES, are_halves_of_floats, is_ordinary
from tensordb.evaluation.results.pairing import Pairing
from tensordb.evaluation.results.result_layout import RESULT
from tensordb.evaluation.results.sampling import elements, raw_sample, sample, stacks

_MOST_CHANNELS = 4
_BATCH_SIZES_TRIED = 8
_RESCALING = {
    ("0 to 1", "0 to 255"): "rescale(255)",
    ("0 to 255", "0 to 1"): "rescale(1/255)",
    ("-1 to 1", "0 to 1"): "rescale(0.5, 0.5)",
    ("-1 to 1", "0 to 255"): "rescale(127.5, 127.5)",
    ("0 to 1", "-1 to 1"): "rescale(2, -1)",
}


class Reading(NamedTuple):
    finding: str
    """What is the matter if this reading is the right one."""
    advice: str
    """How to ask for it on the command line."""
    pairing: Pairing
    changes: Literal["layout", "numbering", "values"] = "layout"
    """A bad model can do better with other values or class numbers, but not in another layout."""
    dtype: str | None = None
    """The dtype of the results, if it changes that."""

    def followed_by(self, step: str) -> Reading:
        pairing = self.pairing
        selection = replace(pairing.selection, steps=(*pairing.selection.steps, step))
        advice = f"{self.advice} -s '{step}'"
        return self._replace(advice=advice, pairing=replace(pairing, selection=selection))


def other_dtypes(pairing: Pairing) -> Iterator[Reading]:
    own = pairing.declared.dtype if pairing.declared else "float32"
    for dtype in DTYPES:
        if dtype != own:
            yield _declaring(
                pairing, Column(RESULT, dtype), f"the files seem to hold {dtype}"
            )._replace(dtype=dtype)


def other_filings(pairing: Pairing) -> Iterator[Reading]:
    """Other rows for each file, which only an export rules out."""
    files = pairing.paired.results
    inputs, rows = files.inputs, len(pairing.truth)
    if files.naming.pattern.by_stem or files.naming.pattern.is_fixed:
        present = inputs.files
    else:
        present = bisect_left(range(rows), True, 1, key=lambda n: not os.path.exists(files.path(n)))
        for step, beyond in ((1, inputs.files), (-1, -1)):
            first = inputs.first_index + step
            if first >= 0 and os.path.exists(files.path(beyond)):
                other = replace(pairing, filing=replace(pairing.filing, first_index=first))
                finding = f"the files seem to count from {first}"
                yield Reading(finding, f"Use --first-index {first}", other)
    if present != inputs.files:
        # The last batch may have been kept or dropped.
        sizes = range(rows // (present + 1) + 1, (rows - 1) // max(present - 1, 1) + 2)
        for size in sorted(sizes, key=lambda size: abs(size * present - rows))[:_BATCH_SIZES_TRIED]:
            other = replace(pairing, filing=replace(pairing.filing, batch_size=size))
            yield Reading(f"each file seems to hold a batch of {size}", f"Use -b {size}", other)
    result = pairing.paired.schema[RESULT]
    if rows < inputs.batch_size and len(result.shape) == 1 and not result.varies:
        width, rest = divmod(result.shape[0] * rows, inputs.batch_size)
        if not rest:
            yield _declaring(pairing, result.replace(shape=[width]), "the batch seems to be padded")


def other_labels(pairing: Pairing, result: Array, truth: Array) -> Iterator[Reading]:
    """For metrics that cut scores. `result` and `truth` are stacked rows as they are read now."""
    for step, finding in (
        ("sub(1)", "the labels seem to count from 1, and the model's classes from 0"),
        ("add(1)", "the model's classes seem to be one higher than the labels"),
    ):
        yield adding(pairing, finding, f"truth |= {step}")._replace(changes="numbering")
    if result.size != truth.size:
        return
    low, high = float(result.min()), float(result.max())
    if truth.max() > 1:
        if result.dtype.kind == "f":
            finding = "the results seem to be estimates of the class"
            yield _changing_values(pairing, finding, "result |= round")
    elif low < 0:
        finding = "they seem to be logits, which only auc takes uncut"
        yield _changing_values(pairing, finding, "result |= threshold(0)")
    elif high > 1:
        cut = next((top / 2 for top in (100, WHITE) if top / 2 < high <= top), (low + high) / 2)
        finding = "they seem to be scores of class 1 that do not run from 0 to 1"
        yield _changing_values(pairing, finding, f"result |= threshold({cut:g})")


def other_class_axes(pairing: Pairing, result: Array, truth: Array) -> Iterator[Reading]:
    """For results that have several values a label."""
    classes = result.size // truth.size
    if classes > 1 and result.dtype.kind in "iu" and truth[0].size == 1:
        finding = "the results seem to list the best classes"
        yield adding(pairing, finding, "result |= reshape(-1) | take(0)")
    if classes > 1 and truth[0].size > 1:
        finding = "the classes seem to be on the {} axis of the results"
        yield adding(pairing, finding.format("last"), f"result |= reshape(-1, {classes})")
        step = f"result |= reshape({classes}, -1) | transpose"
        yield adding(pairing, finding.format("first"), step)


def other_arrangements(pairing: Pairing, truth: Array) -> Iterator[Reading]:
    """For a truth of three axes, whose channels the results may hold in another place or order."""
    shape = truth.shape[1:]
    if len(shape) != 3 or len(row_shape(truth)) != 3:
        return
    finding = "the results seem to have their channels on another axis than the truth"
    for step in ("chw", "hwc"):
        yield adding(pairing, finding, f"truth |= {step}")
        yield adding(pairing, finding, "result |= reshape(-1)", f"truth |= {step}")
    for axis in (0, 2):
        if shape[axis] <= _MOST_CHANNELS:
            finding = "the results seem to have their channels in reverse, as BGR against RGB"
            yield _changing_values(pairing, finding, f"truth |= flip({axis})")


def other_scales(pairing: Pairing, result: Array, truth: Array) -> Iterator[Reading]:
    """Only between usual ranges, since a weak model's results improve by rescaling too."""
    ours, theirs = _usual_range(result), _usual_range(truth)
    if step := _RESCALING.get((ours, theirs)):
        finding = f"the results seem to run from {ours}, and the truth from {theirs}"
        yield _changing_values(pairing, finding, f"result |= {step}")


def _usual_range(values: Array) -> str:
    low, high = float(values.min()), float(values.max())
    if high > 2:
        return "0 to 255"
    if low >= -0.5:
        return "0 to 1"
    return "-1 to 1" if low >= -1.1 and high <= 1.1 else "elsewhere"


def _declaring(pairing: Pairing, result: Column, finding: str) -> Reading:
    spelled = f"'{result}'" if result.shape else result
    return Reading(finding, f"Use --schema {spelled}", replace(pairing, declared=result))


def adding(pairing: Pairing, finding: str, *steps: str) -> Reading:
    return reduce(Reading.followed_by, steps, Reading(finding, "Add", pairing))


def _changing_values(pairing: Pairing, finding: str, step: str) -> Reading:
    return adding(pairing, finding, step)._replace(changes="values")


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
