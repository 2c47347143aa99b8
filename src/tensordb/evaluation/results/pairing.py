"""The user's description of results and truth, and the recipe that reads them together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tensordb.core.errors import UsageError
from tensordb.core.schema import Column
from tensordb.core.text import listed
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.evaluation.results.files import Filing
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
    filing: Filing
    selection: Selection
    plugins: Sequence[Path] = ()
    workers: int | None = None

    @cached_property
    def recipe(self) -> Recipe:
        """The rows of the truth with their results, through the steps, as `result` and `truth`."""
        paired = self._pair(self.declared)
        recipe = self._through_steps(paired)
        if self.selection.steps and (layout := paired.layout_after(recipe.flow().schema)):
            return self._through_steps(self._pair(layout))
        return recipe

    @property
    def paired(self) -> Paired:
        """The same rows before any step."""
        assert isinstance(self.recipe.source, Paired)
        return self.recipe.source

    def _pair(self, result: Column | None) -> Paired:
        return Paired(self.truth, self.column, self.results, self.filing, result)

    def _through_steps(self, paired: Paired) -> Recipe:
        selection = replace(self.selection, columns=(RESULT, TRUTH))
        return selection.recipe(Opened(paired), self.plugins, self.workers)


def pair_up(
    results: Path,
    truth: Sources | Source,
    column: str | None,
    schema: Sequence[str],
    filing: Filing,
    selection: Selection,
    plugins: Sequence[Path] = (),
    workers: int | None = None,
) -> Pairing:
    """Open the truth. The results are not looked at yet."""
    declared, others = split_declared(schema)
    if isinstance(truth, Sources):
        named = (c.replace(name=column or TRUTH) if c.name == TRUTH else c for c in others)
        truth = replace(truth, schema=tuple(map(str, named)))
        truth = truth.open(skipping=selection.on_error == "skip").source
    elif len(others):
        raise UsageError(f"cannot declare {others[0]} here", hint="Give it to tensordb.open")
    _refuse_part_of_export(truth.path)
    column = column or _only_column(truth)
    return Pairing(results, truth, column, declared, filing, selection, plugins, workers)


def _refuse_part_of_export(path: Path) -> None:
    """On its own, an export's ``--npy`` file does not say what is a batch and what is padding."""
    columns = manifest.peek_manifest(path.parent / manifest.FILE_NAME).get("columns")
    for entry in columns if isinstance(columns, list) else ():
        match entry:
            case {"npy": path.name, "name": name}:
                raise UsageError(
                    "it is part of an export, which alone knows its batches and padding",
                    place=path,
                    hint=f"Use --truth {path.parent} --column {name}",
                )


def _only_column(source: Source) -> str:
    names = source.schema.without(["key"]).names
    if len(names) != 1:
        raise UsageError(
            f"it has the columns {listed(source.schema.names)}",
            place=source.path,
            hint="Say which is the truth with --column",
        )
    return names[0]
