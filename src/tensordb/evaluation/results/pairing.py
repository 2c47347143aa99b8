"""The user's description of results and truth, and the recipe that reads them together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tensordb.converters.job import Job
from tensordb.core.errors import UsageError
from tensordb.core.schema import Column
from tensordb.core.text import listed
from tensordb.core.wording import option, worded
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.results.files import ResultOptions
from tensordb.evaluation.results.paired import TRUTH, Paired
from tensordb.evaluation.results.result_layout import RESULT, split_declared
from tensordb.formats import manifest
from tensordb.formats.source import Source
from tensordb.sources.opening import Opened, Sources


@dataclass(frozen=True)
class Pairing:
    """One way to read a folder of results beside a column of `truth`."""

    results: Path
    truth: Source
    column: str
    declared: Column | None
    """What ``--schema`` says of one row's result."""
    options: ResultOptions
    job: Job
    """Says which rows to take, and which steps to run on them."""

    @cached_property
    def recipe(self) -> Recipe:
        """The rows of the truth with their results, through the steps, as `result` and `truth`."""
        paired = self._pair(self.declared)
        recipe = self._through_steps(paired)
        if self.job.selection.steps and (layout := paired.layout_after(recipe.flow().schema)):
            return self._through_steps(self._pair(layout))
        return recipe

    @property
    def paired(self) -> Paired:
        """The same rows before any step."""
        assert isinstance(self.recipe.source, Paired)
        return self.recipe.source

    def with_steps(self, *steps: str) -> Pairing:
        selection = replace(self.job.selection, steps=(*self.job.selection.steps, *steps))
        return replace(self, job=self.job.changed(selection=selection))

    def with_options(self, **changes: Any) -> Pairing:
        return replace(self, options=replace(self.options, **changes))

    def _pair(self, result: Column | None) -> Paired:
        return Paired(self.truth, self.column, self.results, self.options, result)

    def _through_steps(self, paired: Paired) -> Recipe:
        selection = replace(self.job.selection, columns=(RESULT, TRUTH))
        return selection.recipe(Opened(paired), self.job.plugins, self.job.workers)


def pair_up(results: Path, job: Job, column: str | None, options: ResultOptions) -> Pairing:
    """Open the truth, which is the job's source. The results are not looked at yet."""
    declared, others = split_declared(job.sources.schema)
    named = (c.replace(name=column or TRUTH) if c.name == TRUTH else c for c in others)
    truth = open_source(job, named)
    _refuse_part_of_export(truth.path)
    return Pairing(results, truth, column or _only_column(truth), declared, options, job)


def open_source(job: Job, declared: Iterable[Column | str]) -> Source:
    """Open a job's source with the `declared` columns in place of the job's own schema."""
    schema = tuple(map(str, declared))
    if schema and job.open_data is not None:
        raise UsageError(f"cannot declare {schema[0]} here", hint="Give it to tensordb.open")
    inputs = job.changed(sources=replace(job.sources, schema=schema)).inputs()
    if isinstance(inputs, Sources):
        inputs = inputs.open(skipping=job.selection.on_error == "skip")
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


def _only_column(source: Source) -> str:
    names = source.schema.without(["key"]).names
    if len(names) != 1:
        raise UsageError(
            f"it has the columns {listed(source.schema.names)}",
            place=source.path,
            hint=f"Say which is the truth with {option('--column')}",
        )
    return names[0]
