"""Scoring a model's results against the truth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.json_values import json_number
from tensordb.converters.job import Selection
from tensordb.converters.pool import Pool, may_start_workers
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, UsageError, did_you_mean, notify
from tensordb.core.ragged import Ragged
from tensordb.core.source import Source
from tensordb.core.text import listed
from tensordb.core.values import Values
from tensordb.formats import manifest
from tensordb.formats.opening import Opened, Sources
from tensordb.reports.metrics import parse_metrics
from tensordb.reports.metrics.base import Measured, Metric
from tensordb.reports.metrics.doubts import doubts
from tensordb.reports.results.inputs import Filing
from tensordb.reports.results.layout import RESULT, split_declared
from tensordb.reports.results.paired import TRUTH, Paired
from tensordb.steps.flow import Chunk, Flow, Runner, Tally
from tensordb.steps.picked import require_end
from tensordb.steps.recipe import Recipe

# Fewer rows than this are scored before a worker would have paid for its start.
_ROWS_WORTH_WORKERS = 64


class WorstRow(NamedTuple):
    row: int
    result: Path
    figures: dict[str, float]


@dataclass
class Score:
    """``score["psnr"]`` is a metric's value."""

    rows: int
    metrics: dict[str, float]
    worst: list[WorstRow]
    missed: list[str]
    """A sentence for each threshold that was missed."""
    tally: Tally = field(default_factory=Tally)

    def __getitem__(self, name: str) -> float:
        return self.metrics[name]

    def to_json(self) -> dict[str, Any]:
        worst = [
            {"row": row, "result": str(result), **_spelled(figures)}
            for row, result, figures in self.worst
        ]
        return {
            "rows": self.rows,
            **_spelled(self.metrics),
            "worst": worst,
            "missed": self.missed,
            "skipped": len(self.tally.skipped),
        }


def pair_up(
    results: Path,
    truth: Sources | Source,
    column: str | None,
    schema: Sequence[str],
    filing: Filing,
    selection: Selection,
    plugins: Sequence[Path] = (),
    workers: int | None = None,
) -> Recipe:
    """The rows of `truth` with their results, through the steps, as `result` and `truth`."""
    declared, others = split_declared(schema)
    if isinstance(truth, Sources):
        named = (c.replace(name=column or TRUTH) if c.name == TRUTH else c for c in others)
        truth = replace(truth, schema=tuple(map(str, named)))
        truth = truth.open(skipping=selection.on_error == "skip").source
    elif len(others):
        raise UsageError(f"cannot declare {others[0]} here", cure="Give it to tensordb.open")
    _refuse_part_of_export(truth.path)
    paired = Paired(truth, column or _only_column(truth), results, filing, declared)
    selection = replace(selection, columns=(RESULT, TRUTH))
    recipe = selection.recipe(Opened(paired), plugins, workers)
    if selection.steps and (layout := paired.layout_after(recipe.flow().schema)):
        paired = Paired(truth, column or _only_column(truth), results, filing, layout)
        recipe = selection.recipe(Opened(paired), plugins, workers)
    return recipe


def score(
    recipe: Recipe,
    texts: Sequence[str],
    minimum: Mapping[str, float],
    maximum: Mapping[str, float],
    worst: int,
    progress: Callable[[int, int], None] | None = None,
) -> Score:
    """Run a recipe from `pair_up` through the metrics that `texts` spell."""
    metrics, flow = parse_metrics(texts), recipe.flow()
    _check(flow, metrics, [*minimum, *maximum])
    ranking = _Ranking(metrics, worst)
    rows, tally = 0, recipe.tally_of_counting()
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        measure = _Measurer(recipe, texts)
        runner: Runner = partial(map, measure)
        spread = recipe.threads > 1 and not flow.base.sequential
        if spread and may_start_workers() and len(flow.base) >= _ROWS_WORTH_WORKERS:
            runner = stack.enter_context(closing(Pool(measure, recipe.threads))).map
        for chunk in flow.chunks(range(len(flow.base)), runner):
            rows += chunk.rows
            tally.add(chunk.tally)
            for numbers, measures in chunk.payload:
                ranking.add(numbers, measures)
                for metric, measured in zip(metrics.values(), measures, strict=True):
                    metric.add(measured.part)
            if progress:
                progress(chunk.span.stop, len(flow.base))
        if not rows:
            raise UsageError("no row is left to score", cure="Check --rows and the steps")
        values = {name: metric.value() for name, metric in metrics.items()}
        _mention_doubts(flow, list(metrics.values()))
    assert isinstance(recipe.source, Paired)
    worst_rows = ranking.rows(recipe.source.result_path)
    return Score(rows, values, worst_rows, list(_missed(values, minimum, maximum)), tally)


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

    def _measure(self, batch: Batch) -> Iterator[tuple[Array, list[Measured]]]:
        """All rows at once, or else one by one: if their shapes differ, or to find a bad one."""
        assert batch.origin is not None
        sides = batch.columns[RESULT], batch.columns[TRUTH]
        if _stack(sides):
            try:
                yield batch.origin["row"], self._measure_stacked(*map(np.asarray, sides))
                return
            except RecordError:
                pass
        for number, *values in zip(batch.origin["row"].tolist(), *sides, strict=True):
            try:
                measures = self._measure_stacked(*(np.asarray(value)[None] for value in values))
            except RecordError as error:
                raise error.at(self._flow.locate(number)) from None
            yield np.array([number]), measures

    def _measure_stacked(self, result: Array, truth: Array) -> list[Measured]:
        for side, values in ((RESULT, result), (TRUTH, truth)):
            if values.dtype == object or not values.size:
                raise RecordError(
                    f"the {side} is empty", cure="Restore it, or leave the row out with where(…)"
                )
        return [metric.measure(result, truth) for metric in self._metrics]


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


def _refuse_part_of_export(path: Path) -> None:
    """On its own, an export's ``--npy`` file does not say what is a batch and what is padding."""
    columns = manifest.peek_manifest(path.parent / manifest.FILE_NAME).get("columns")
    for entry in columns if isinstance(columns, list) else ():
        match entry:
            case {"npy": path.name, "name": name}:
                raise UsageError(
                    "it is part of an export, which alone knows its batches and padding",
                    place=path,
                    cure=f"Use --truth {path.parent} --column {name}",
                )


def _only_column(source: Source) -> str:
    names = source.schema.without(["key"]).names
    if len(names) != 1:
        raise UsageError(
            f"it has the columns {listed(source.schema.names)}",
            place=source.path,
            cure="Say which is the truth with --column",
        )
    return names[0]


def _check(flow: Flow, metrics: Mapping[str, Metric], bounded: Sequence[str]) -> None:
    require_end(flow.base, "scoring")
    for column in flow.schema:
        if not column.numeric:
            step = "decode" if column.dtype == "bytes" else 'remap({"cat": 0, "dog": 1})'
            raise SchemaError(
                f"the {column.name} is {column.layout}, and metrics take numbers",
                cure=f"Convert it with a step, such as -s '{column.name} |= {step}'",
            )
    for name in bounded:
        if name not in metrics:
            raise UsageError(
                f"there is a threshold for {name!r}, and the metrics are {listed(metrics)}",
                cure=did_you_mean(name, metrics) or f"Add --metric {name}",
            )


def _mention_doubts(flow: Flow, metrics: Sequence[Metric]) -> None:
    batch = Batch.concat(list(islice(flow.batches(), 2)))
    sides = batch.columns[RESULT], batch.columns[TRUTH]
    stacked = map(np.asarray, sides) if _stack(sides) else (np.asarray(s[0])[None] for s in sides)
    for doubt in dict.fromkeys(doubts(metrics, *stacked)):
        notify(doubt)


def _stack(sides: Sequence[Values]) -> bool:
    """Whether the rows of each side make one array."""
    return all(s.uniform if isinstance(s, Ragged) else s.dtype != object for s in sides)


def _missed(
    values: Mapping[str, float], minimum: Mapping[str, float], maximum: Mapping[str, float]
) -> Iterator[str]:
    """NaN misses every threshold."""
    for name, bound in minimum.items():
        if not values[name] >= bound:
            yield f"{name} is {values[name]:.8g}, which misses the minimum of {bound:.8g}"
    for name, bound in maximum.items():
        if not values[name] <= bound:
            yield f"{name} is {values[name]:.8g}, which misses the maximum of {bound:.8g}"


def _spelled(figures: Mapping[str, float]) -> dict[str, float | str]:
    return {name: json_number(figure) for name, figure in figures.items()}
