"""Scoring a model's results against the truth."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, UsageError, did_you_mean, located, notify
from tensordb.core.schema import Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option, worded
from tensordb.engine.flow import Chunk, HasLosses, RowLosses, Runner
from tensordb.engine.pool import Pool, may_start_workers
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.metrics.base import SIDES, Measured, Metric, RowMetric, by_row
from tensordb.evaluation.metrics.registry import parse_metrics
from tensordb.evaluation.results.checking import check_dtype, check_layout, require_numbers
from tensordb.evaluation.results.pairing import Pairing
from tensordb.evaluation.results.result_layout import TRUTH
from tensordb.evaluation.results.sampling import is_one_array
from tensordb.evaluation.thresholds import json_figures, missed_thresholds
from tensordb.steps.row_views import require_end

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
    per_class: dict[int, dict[str, float]] = field(default_factory=dict)
    """If it was asked for: by class, the value of each metric that has one for it."""
    class_names: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def class_name(self, label: int) -> str | None:
        return self.class_names[label] if 0 <= label < len(self.class_names) else None

    def to_json(self) -> dict[str, Any]:
        worst = [
            {"row": row, "result": str(result), **json_figures(figures)}
            for row, result, figures in self.worst
        ]
        per_class = [
            {"class": label, "name": self.class_name(label), **json_figures(figures)}
            for label, figures in self.per_class.items()
        ]
        return {
            "rows": self.rows,
            **json_figures(self.metrics),
            **({"per_class": per_class} if per_class else {}),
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
    per_class: bool,
    progress: Callable[[int, int], None] | None = None,
) -> Score:
    """Run the pairs through the metrics that `texts` name."""
    metrics = parse_metrics(texts, pairing.job.plugins)
    figures = {
        name + suffix: partial(metric.figure, suffix)
        for name, metric in metrics.items()
        for suffix in ("", *metric.more_figures)
    }
    _check_thresholds(figures, [*minimum, *maximum])
    if per_class and all(type(m).by_class is Metric.by_class for m in metrics.values()):
        cause = f"{listed(metrics)} cannot be given by class"
        hint = "Add top1, top5, accuracy, f1, miou or map"
        raise UsageError(cause, place=option("--per-class"), hint=hint)
    scored = (name for metric in metrics.values() for name in metric.sides if name not in SIDES)
    pairing = replace(pairing, scored=tuple(scored))
    recipe = _checked_recipe(pairing, list(metrics.values()))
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
        values = {name: figure() for name, figure in figures.items()}
    if rows_with_nan:
        notify(
            f"the result or the truth holds NaN in {pluralize(rows_with_nan, 'row')}. "
            "That counts as a wrong class, and makes auc and the distances NaN"
        )
    missed = list(missed_thresholds(values, minimum, maximum))
    by_class = _by_class(metrics) if per_class else {}
    names = flow.schema[TRUTH].classes or ()
    return Score(rows, values, ranking.rows(pairing.result_path), missed, losses, by_class, names)


def _checked_recipe(pairing: Pairing, metrics: Sequence[Metric]) -> Recipe:
    """Check that the results are read rightly, and add the other columns that metrics need."""
    on_arrays = [metric for metric in metrics if not isinstance(metric, RowMetric)]
    if pairing.has_result_files:
        if checked := [metric for metric in on_arrays if metric.sides == SIDES]:
            check_layout(pairing, checked)
        else:
            check_dtype(pairing.paired)
        pairing.paired.results.check_numbering()
    elif on_arrays:
        cause = "it is a file, and only map and your own metrics take a file of detections"
        whole = f"{option('--name', pairing.results.name)} and {option('-b')}"
        hint = f"Name the folder of the results. If this file holds all rows, add {whole}"
        raise UsageError(cause, place=pairing.results, hint=hint)
    recipe = pairing.recipe
    require_end(recipe.flow().base, "scoring")
    available = recipe.flow().available
    more = [name for metric in metrics for name in _columns_of(metric, available)]
    return replace(recipe, columns=list(dict.fromkeys([*SIDES, *more])))


def _columns_of(metric: Metric, available: Schema) -> list[str]:
    with located(option("--metric", keyword="metrics")):
        sides = [available[name] for name in metric.sides]
    if isinstance(metric, RowMetric):
        for side, column in zip(SIDES, sides, strict=True):
            available = available.with_column(column.replace(name=side))
        return [*metric.sides, *metric.columns(available)]
    require_numbers(sides)
    return list(metric.sides)


def _as_seen_by(metric: Metric, batch: Batch) -> Batch:
    """The rows with the metric's own columns as the result and the truth."""
    seen = batch
    for side, name in zip(SIDES, metric.sides, strict=True):
        if name != side:
            seen = seen.with_column(batch.schema[name].replace(name=side), batch.columns[name])
    return seen


def _by_class(metrics: Mapping[str, Metric]) -> dict[int, dict[str, float]]:
    table: dict[int, dict[str, float]] = {}
    for name, metric in metrics.items():
        for label, value in (metric.by_class() or {}).items():
            table.setdefault(label, {})[name] = value
    return dict(sorted(table.items()))


class _Part(NamedTuple):
    numbers: Array
    measures: list[Measured]
    rows_with_nan: int


class _Measurer:
    """Measures a span of rows in any process. It pickles as text, and binds its steps again."""

    def __init__(self, recipe: Recipe, texts: Sequence[str]) -> None:
        self._recipe, self._texts = recipe, texts
        self._flow, self._metrics = (
            recipe.flow(),
            list(parse_metrics(texts, recipe.plugins).values()),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._recipe, self._texts)

    def __call__(self, span: range) -> Chunk:
        chunk = self._flow.run(span)
        with np.errstate(all="ignore"):
            return replace(chunk, payload=list(self._measure(chunk.payload)) if chunk.rows else [])

    def _measure(self, batch: Batch) -> Iterator[_Part]:
        """Measure all rows at once, or one by one if their shapes differ or one is bad."""
        assert batch.origin is not None
        if all(is_one_array(batch.columns[n]) for metric in self._metrics for n in metric.sides):
            try:
                yield self._measure_together(batch)
                return
            except RecordError:
                pass
        for at, number in enumerate(batch.origin["row"].tolist()):
            try:
                yield self._measure_together(batch.take(slice(at, at + 1)))
            except RecordError as error:
                raise error.at(self._flow.locate(number)) from None

    def _measure_together(self, batch: Batch) -> _Part:
        assert batch.origin is not None
        names = (n for m in self._metrics if not isinstance(m, RowMetric) for n in m.sides)
        arrays = {name: _stacked(batch, name) for name in dict.fromkeys(names)}
        nans = np.any([np.isnan(by_row(array)).any(axis=1) for array in arrays.values()], axis=0)
        measures = [
            metric.measure_rows(_as_seen_by(metric, batch))
            if isinstance(metric, RowMetric)
            else metric.measure(*(arrays[name] for name in metric.sides))
            for metric in self._metrics
        ]
        return _Part(batch.origin["row"], measures, int(nans.sum()))


def _stacked(batch: Batch, side: str) -> Array:
    values = batch.columns[side]
    stacked = np.asarray(values) if is_one_array(values) else np.asarray(values[0])[None]
    if stacked.dtype == object or not stacked.size:
        hint = "Restore it, or leave the row out with where(…)"
        raise RecordError(f"the {side} is empty", hint=hint)
    return stacked


class _Ranking:
    """The rows that are furthest from perfect by the first metric; of equals, the earlier."""

    def __init__(self, metrics: Mapping[str, Metric], count: int) -> None:
        ranked = {name: metric for name, metric in metrics.items() if metric.has_row_figure}
        self._shown = [metric.has_row_figure for metric in metrics.values()]
        self._labels: list[str] = []
        for name, metric in ranked.items():
            label = metric.row_figure or name
            self._labels.append(label if metric.sides == SIDES else name)
        self._best = next((metric.best for metric in ranked.values()), 0.0)
        self._count = count if ranked else 0
        self._numbers: Array = np.empty(0, np.int64)
        self._figures: Array = np.empty((0, len(ranked)))

    def add(self, numbers: Array, measures: Sequence[Measured]) -> None:
        if not self._count:
            return
        numbers = np.concatenate([self._numbers, numbers])
        new = np.column_stack([measured.rows for measured in compress(measures, self._shown)])
        figures = np.concatenate([self._figures, new])
        first, best = figures[:, 0], self._best
        losses = np.abs(first - best) if math.isfinite(best) else -np.sign(best) * first
        order = np.argsort(-np.nan_to_num(losses, nan=np.inf), kind="stable")
        kept = order[first[order] != best][: self._count]
        self._numbers, self._figures = numbers[kept], figures[kept]

    def rows(self, result_path: Callable[[int], Path]) -> list[WorstRow]:
        return [
            WorstRow(number, result_path(number), dict(zip(self._labels, figures, strict=True)))
            for number, figures in zip(self._numbers.tolist(), self._figures.tolist(), strict=True)
        ]


def _check_thresholds(metrics: Mapping[str, object], bounded: Sequence[str]) -> None:
    for name in bounded:
        if name not in metrics:
            raise UsageError(
                f"there is a threshold for {name!r}, and the metrics are {listed(metrics)}",
                hint=did_you_mean(name, metrics)
                or worded(f"Add --metric {name}", f"Add {name!r} to metrics"),
            )
