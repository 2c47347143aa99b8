"""Letting steps look over all the rows that will reach them, before a job starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tensordb.core.batch import Batch
from tensordb.engine.recipe import Recipe
from tensordb.io.phases import phase
from tensordb.steps.base import Transform
from tensordb.steps.row_views import is_endless


def review_steps(recipe: Recipe) -> None:
    """Call each step's `Transform.review`. Workers bind the steps again, but do not repeat this."""
    for count, step in enumerate(recipe.bound_steps if recipe.steps else ()):
        if isinstance(step, Transform):
            step.review(recipe.source, partial(_rows_after, recipe, count))


def _rows_after(recipe: Recipe, steps: int, columns: Sequence[str]) -> Iterator[Batch]:
    flow = recipe.flow_after(steps).selecting(columns)
    if not is_endless(flow.base):
        with phase("checking keys") as progress:
            # Bad rows are left for the job itself to report.
            yield from replace(flow, skipping=True, budget=None).batches(progress=progress)
