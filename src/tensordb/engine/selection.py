"""A job's options for rows, columns and steps, checked before any source is opened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensordb.core.errors import UsageError
from tensordb.core.options import check_choice
from tensordb.core.threads import usable_cores
from tensordb.core.wording import option
from tensordb.engine.recipe import Recipe
from tensordb.engine.review import review_steps
from tensordb.engine.skipping import allowed_errors
from tensordb.sources.opening import Opened, Sources


@dataclass(frozen=True)
class Selection:
    """Which rows and columns a job takes, the steps that it runs, and how it treats bad rows."""

    steps: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    rows: str | None = None
    seed: int = 0
    on_error: str = "stop"
    max_errors: int | str | None = None

    def __post_init__(self) -> None:
        check_choice(self.on_error, option("--on-error"), ("stop", "skip"))
        allowed_errors(self.max_errors, 0)
        if self.max_errors is not None and self.on_error != "skip":
            raise UsageError(
                f"it only applies with {option('--on-error', 'skip')}",
                place=option("--max-errors"),
                hint="Add that",
            )
        if self.columns is not None and not self.columns:
            raise UsageError(
                "no column is named", place=option("-c"), hint="Name some, or leave it out"
            )

    def recipe(
        self,
        sources: Sources | Opened,
        plugins: Sequence[Path] = (),
        workers: int | None = None,
        *,
        may_skip_all: bool = False,
    ) -> Recipe:
        """Open the sources if they are not open yet, and combine them with this selection."""
        skipping = self.on_error == "skip"
        if isinstance(sources, Opened):
            opened = sources
        else:
            wanted, open_all = self.columns or (), bool(self.steps)
            opened = sources.open(
                skipping=skipping, wanted=wanted, open_all=open_all, seed=self.seed
            )
        recipe = Recipe(
            opened.source,
            self.steps,
            self.columns,
            self.rows,
            self.seed,
            skipping,
            [plugin.absolute() for plugin in plugins],
            opened.starts,
            usable_cores() if workers is None else workers,
            self.max_errors,
            may_skip_all,
            opened.class_list,
            opened.named,
        )
        if not may_skip_all:
            recipe.warn_of_unused_steps()
        review_steps(recipe)
        return recipe
