"""Scoring a model's results against the truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.json_values import json_number
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, UsageError, did_you_mean, notify
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option, worded
from tensordb.engine.flow import Chunk, HasLosses, RowLosses, Runner
from tensordb.engine.pool import Pool, may_start_workers
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.metrics.base import Measured, Metric, by_row
from tensordb.evaluation.metrics.registry import parse_metrics
from tensordb.evaluation.results.checking import check_layout
from tensordb.evaluation.results.paired import TRUTH
from tensordb.evaluation.results.pairing import Pairing
from tensordb.evaluation.results.result_layout import RESULT
from tensordb.evaluation.results.sampling import is_one_array

# Fewer rows than this are scored before a worker would have paid for its start.
_ROWS_WORTH_WORKERS = 64


class WorstRow(NamedTuple):
    row: int
    result: Path
    figures: dict[str, float]


@dataclass
class Score(HasLosses):
    """``score["psnr"]`` is a metric's value."""

    rows: int
    metrics: dict[str, float]
    worst: list[WorstRow]
    missed: list[str]
    """A sentence for each threshold that was missed."""
    losses: RowLosses = field(default_factory=RowLosses)

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def to_json(self) -> dict[str, Any]:
        worst = [
            {"row": row, "result": str(result), **_json_numbers(figures)}
            for row, result, figures in self.worst
        ]
        return {
            "rows": self.rows,
            **_json_numbers(self.metrics),
            "worst": worst,
            "missed": self.missed,
            "skipped": len(self.losses.skipped),
        }


def score_pairs(
    pairing: Pairing,
    texts: Sequence[str],
    minimum: Mapping[str, float],
    maximum: Mapping[str, float],
    worst: int,
    progress: Callable[[int, int], None] | None = None,
) -> Score:
    """Run the pairs through the metrics that `texts` name."""
    metrics = parse_metrics(texts)
    _check_thresholds(metrics, [*minimum, *maximum])
    check_layout(pairing, list(metrics.values()))
    pairing.paired.results.check_numbering()
    recipe = pairing.recipe
    flow = recipe.flow()
    ranking = _Ranking(metrics, worst)
    rows, rows_with_nan, losses = 0, 0, recipe.losses_of_counting()
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        measure = _Measurer(recipe, texts)
        runner: Runner = partial(map, measure)
        spread = recipe.threads > 1 and not flow.base.sequential
        if spread and may_start_workers() and len(flow.base) >= _ROWS_WORTH_WORKERS:
            runner = stack.enter_context(closing(Pool(measure, recipe.threads))).map
        for chunk in flow.chunks(range(len(flow.base)), runner):
            rows += chunk.rows
            losses.add(chunk.losses)
            for numbers, measures, nans in chunk.payload:
                rows_with_nan += nans
                ranking.add(numbers, measures)
                for metric, measured in zip(metrics.values(), measures, strict=True):
                    metric.add(measured.part)
            if progress:
                progress(chunk.span.stop, len(flow.base))
        if not rows:
            raise UsageError(
                "no row is left to score", hint=f"Check {option('--rows')} and the steps"
            )
        values = {name: metric.value() for name, metric in metrics.items()}
    if rows_with_nan:
        notify(
            f"the result or the truth holds NaN in {pluralize(rows_with_nan, 'row')}. "
            "That counts as a wrong class, and makes auc and the distances NaN"
        )
    worst_rows = ranking.rows(pairing.paired.result_path)
    return Score(rows, values, worst_rows, list(_missed(values, minimum, maximum)), losses)


class _Part(NamedTuple):
    numbers: Array
    measures: list[Measured]
    rows_with_nan: int


class _Measurer:
    """Measures a span of rows in any process. It pickles as text, and binds its steps again."""

    def __init__(self, recipe: Recipe, texts: Sequence[str]) -> None:
        self._recipe, self._texts = recipe, texts
        self._flow, self._metrics = recipe.flow(), list(parse_metrics(texts).values())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._recipe, self._texts)

    def __call__(self, span: range) -> Chunk:
        chunk = self._flow.run(span)
        with np.errstate(all="ignore"):
            return replace(chunk, payload=list(self._measure(chunk.payload)) if chunk.rows else [])

    def _measure(self, batch: Batch) -> Iterator[_Part]:
        """Measure all rows at once, or one by one if their shapes differ or one is bad."""
        assert batch.origin is not None
        sides = batch.columns[RESULT], batch.columns[TRUTH]
        if all(map(is_one_array, sides)):
            try:
                yield self._measure_stacked(batch.origin["row"], *map(np.asarray, sides))
                return
            except RecordError:
                pass
        for number, *values in zip(batch.origin["row"].tolist(), *sides, strict=True):
            stacked = (np.asarray(value)[None] for value in values)
            try:
                yield self._measure_stacked(np.array([number]), *stacked)
            except RecordError as error:
                raise error.at(self._flow.locate(number)) from None

    def _measure_stacked(self, numbers: Array, result: Array, truth: Array) -> _Part:
        for side, values in ((RESULT, result), (TRUTH, truth)):
            if values.dtype == object or not values.size:
                raise RecordError(
                    f"the {side} is empty", hint="Restore it, or leave the row out with where(…)"
                )
        measures = [metric.measure(result, truth) for metric in self._metrics]
        nans = np.isnan(by_row(result)).any(axis=1) | np.isnan(by_row(truth)).any(axis=1)
        return _Part(numbers, measures, int(nans.sum()))


class _Ranking:
    """The rows that are furthest from perfect by the first metric; of equals, the earlier."""

    def __init__(self, metrics: Mapping[str, Metric], count: int) -> None:
        self._labels = [metric.row_figure or name for name, metric in metrics.items()]
        self._best, self._count = next(iter(metrics.values())).best, count
        self._numbers: Array = np.empty(0, np.int64)
        self._figures: Array = np.empty((0, len(metrics)))

    def add(self, numbers: Array, measures: Sequence[Measured]) -> None:
        numbers = np.concatenate([self._numbers, numbers])
        figures = np.concatenate([self._figures, np.column_stack([m.rows for m in measures])])
        losses = np.nan_to_num(np.abs(figures[:, 0] - self._best), nan=np.inf)
        kept = np.argsort(-losses, kind="stable")[: min(self._count, np.count_nonzero(losses))]
        self._numbers, self._figures = numbers[kept], figures[kept]

    def rows(self, result_path: Callable[[int], Path]) -> list[WorstRow]:
        return [
            WorstRow(number, result_path(number), dict(zip(self._labels, figures, strict=True)))
            for number, figures in zip(self._numbers.tolist(), self._figures.tolist(), strict=True)
        ]


def _check_thresholds(metrics: Mapping[str, Metric], bounded: Sequence[str]) -> None:
    for name in bounded:
        if name not in metrics:
            raise UsageError(
                f"there is a threshold for {name!r}, and the metrics are {listed(metrics)}",
                hint=did_you_mean(name, metrics)
                or worded(f"Add --metric {name}", f"Add {name!r} to metrics"),
            )


def _missed(
    values: Mapping[str, float], minimum: Mapping[str, float], maximum: Mapping[str, float]
) -> Iterator[str]:
    """Yield a sentence for each threshold that is missed. NaN misses them all."""
    for name, bound in minimum.items():
        if not values[name] >= bound:
            yield f"{name} is {values[name]:.8g}, which misses the minimum of {bound:.8g}"
    for name, bound in maximum.items():
        if not values[name] <= bound:
            yield f"{name} is {values[name]:.8g}, which misses the maximum of {bound:.8g}"


def _json_numbers(figures: Mapping[str, float]) -> dict[str, float | str]:
    return {name: json_number(figure) for name, figure in figures.items()}
