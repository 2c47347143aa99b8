"""The user's description of results and truth, and the recipe that reads them together."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tensordb.converters.job import Job
from tensordb.core.errors import UsageError
from tensordb.core.schema import KEY, Column, Schema
from tensordb.core.text import listed, name_in_steps
from tensordb.core.wording import option, worded
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.results.coco_results import CocoResults
from tensordb.evaluation.results.files import ResultOptions
from tensordb.evaluation.results.listing import ResultNames
from tensordb.evaluation.results.paired import Paired
from tensordb.evaluation.results.result_layout import RESULT, TRUTH, split_declared
from tensordb.formats import manifest
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.sources.opening import Opened, Sources

_CLASSES_OF_BOXES = ("category_ids", "labels")
_SETS_TRUTH = re.compile(rf"\s*{TRUTH}\s*=[^=]")


@dataclass(frozen=True)
class Pairing:
    """One way to read a folder of results beside a column of `truth`."""

    results: Path
    truth: Source
    column: str | None
    """None where the steps make the truth."""
    declared: Schema
    """What ``--schema`` says of one row's result, and of the model's other outputs."""
    options: ResultOptions
    job: Job
    """Says which rows to take, and which steps to run on them."""
    scored: tuple[str, ...] = ()
    """Further columns that metrics take."""

    @cached_property
    def recipe(self) -> Recipe:
        """The rows of the truth with their results, through the steps, as `result` and `truth`."""
        if not self.has_result_files:
            assert self.column is not None
            return self._through_steps(CocoResults(self.truth, self.column, self.results))
        paired = self._pair(self.declared)
        recipe = self._through_steps(paired)
        if self.job.selection.steps and (layout := paired.layout_after(recipe.flow().schema)):
            return self._through_steps(
                self._pair(self.declared.with_column(layout.replace(name=RESULT)))
            )
        return recipe

    @property
    def has_result_files(self) -> bool:
        """Whether the results are a folder of files, rather than one COCO results file."""
        return not storage.is_file(self.results)

    def result_path(self, row: int) -> Path:
        assert isinstance(self.recipe.source, Paired | CocoResults)
        return self.recipe.source.result_path(row)

    @property
    def paired(self) -> Paired:
        """The same rows before any step, if it `has_result_files`."""
        assert isinstance(self.recipe.source, Paired)
        return self.recipe.source

    def with_steps(self, *steps: str) -> Pairing:
        selection = replace(self.job.selection, steps=(*self.job.selection.steps, *steps))
        return replace(self, job=self.job.changed(selection=selection))

    def with_options(self, **changes: Any) -> Pairing:
        return replace(self, options=replace(self.options, **changes))

    def _pair(self, declared: Schema) -> Paired:
        # Only the outputs that steps mention are opened, so that the others may be anything.
        words = {word for step in self.job.selection.steps for word in _words(step)}
        words.update(self.scored)
        return Paired(self.truth, self.column, self.results, self.options, declared, words)

    def _through_steps(self, paired: Source) -> Recipe:
        selection = replace(self.job.selection, columns=(RESULT, TRUTH))
        return selection.recipe(Opened(paired), self.job.plugins, self.job.workers)


def pair_up(results: Path, job: Job, column: str | None, options: ResultOptions) -> Pairing:
    """Open the truth, which is the job's source. The results are not looked at yet."""
    declared, others = split_declared(job.sources.schema)
    named = (c.replace(name=column or TRUTH) if c.name == TRUTH else c for c in others)
    steps = list(job.selection.steps)
    if job.sources.patterns or job.open_data is not None:
        truth = open_source(job, named, by_name=True)
        _refuse_part_of_export(truth.path)
    elif (
        steps
        and storage.is_dir(results)
        and not len(others)
        and set(job.source_keywords()) <= {"schema"}
    ):
        truth = ResultNames(results)
    else:
        hint = f"Give it with {option('--truth')}, or take it from the results' names with a step"
        raise UsageError("there is no truth to score against", hint=hint)
    if storage.is_file(results):
        _refuse_options_for_files(results, declared, options)
        column = column or next(filter(truth.schema.get, _CLASSES_OF_BOXES), None)
    elif column is not None and column not in truth.schema and steps:
        # The steps make it, and any of them that mentions the truth then changes it.
        before = next((at for at, step in enumerate(steps) if TRUTH in _words(step)), len(steps))
        steps.insert(before, f"{TRUTH} = {name_in_steps(column)}")
        job = job.changed(selection=replace(job.selection, steps=tuple(steps)))
        return Pairing(results, truth, None, declared, options, job)
    elif column is None and any(map(_SETS_TRUTH.match, steps)) and _only_column(truth) is None:
        return Pairing(results, truth, None, declared, options, job)
    return Pairing(results, truth, column or _required_column(truth), declared, options, job)


def _words(step: str) -> list[str]:
    """All that may be the name of a column in the text of a step."""
    return [*re.findall(r"[\w.]+", step), *re.findall(r"""col\[["'](.*?)["']\]""", step)]


def _refuse_options_for_files(results: Path, declared: Schema, options: ResultOptions) -> None:
    if len(declared) or options != ResultOptions():
        cause = "a COCO results file has no layout, batches, names or outputs to choose"
        raise UsageError(cause, place=results, hint="Leave out the options for those")


def open_source(job: Job, declared: Iterable[Column | str], by_name: bool = False) -> Source:
    """Open a job's source with the `declared` columns in place of the job's own schema."""
    schema = tuple(map(str, declared))
    if schema and job.open_data is not None:
        raise UsageError(f"cannot declare {schema[0]} here", hint="Give it to tensordb.open")
    inputs = job.changed(sources=replace(job.sources, schema=schema)).inputs()
    if isinstance(inputs, Sources):
        inputs = replace(inputs, by_name=by_name).open(skipping=job.selection.on_error == "skip")
    return inputs.source


def _refuse_part_of_export(path: Path) -> None:
    """Raise for an export's ``--npy`` file, which does not tell batches and padding apart."""
    columns = manifest.peek_manifest(path.parent / manifest.FILE_NAME).get("columns")
    for entry in columns if isinstance(columns, list) else ():
        match entry:
            case {"npy": path.name, "name": name}:
                raise UsageError(
                    "it is part of an export, which alone knows its batches and padding",
                    place=path,
                    hint=f"Use {option('--truth', path.parent)}{worded('', ',')} "
                    + option("--column", name),
                )


def _only_column(source: Source) -> str | None:
    """The one column that can be the truth. Beside labels, files are what was labelled."""
    columns = source.schema.without([KEY.name])
    if len(columns) > 1:
        columns = Schema(column for column in columns if column.dtype != "bytes")
    if len(columns) > 1 and "boxes" in columns and "category_ids" not in columns:
        return "labels" if "labels" in columns else None
    return columns.names[0] if len(columns) == 1 else None


def _required_column(source: Source) -> str:
    if (column := _only_column(source)) is not None:
        return column
    hint = f"Say which is the truth with {option('--column')}"
    if all(name in source.schema for name in _CLASSES_OF_BOXES):
        hint += ": category_ids if the model gives COCO's ids, or labels if it counts from 0"
    cause = f"it has the columns {listed(source.schema.names)}"
    raise UsageError(cause, place=source.path, hint=hint)
