"""The sources that a `Dataset` stacks on its data, and the same stack in another epoch."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensordb.converters.history import job_entry
from tensordb.core.arrays import Array, Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError, notify
from tensordb.core.location import Location
from tensordb.core.randomness import Randomness, fold
from tensordb.engine.ranks import agreed_count, even_shards
from tensordb.engine.recipe import Recipe
from tensordb.engine.row_counts import as_source
from tensordb.formats.history import JobEntry
from tensordb.formats.source import Source, View
from tensordb.steps.base import Choose, Step, Transform
from tensordb.steps.row_views import Mapped, pick, require_end

_KEPT_EPOCHS = 3
_OTHER_ROWS = (
    "this view picks rows by number from an order that changes with the epoch, so it now "
    "holds other rows. To hold rows out, use Dataset.shuffle(seed) or the step split(…)"
)


class Layer(View):
    """Rows that are worked out from those of one source when they are first needed."""

    runs_steps = False

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._built: Source | None = None
        self._epochs: dict[int, Layer] = {}

    @abstractmethod
    def _build(self) -> Source: ...

    @abstractmethod
    def _moved_to(self, epoch: int) -> Layer: ...

    @property
    def rows(self) -> Source:
        # Before Python 3.12, cached_property has one lock for all layers, and a pass needs threads.
        if self._built is None:
            self._built = self._build()
        return self._built

    def in_epoch(self, epoch: int) -> Layer:
        if (layer := self._epochs.get(epoch)) is None:
            layer = self._moved_to(epoch)
            layer._epochs = self._epochs
            for old in list(self._epochs)[: 1 - _KEPT_EPOCHS]:
                self._epochs.pop(old, None)
            self._epochs[epoch] = layer
        return layer

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self.rows.read(rows, columns)

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self.rows.read_row(row, columns)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return self.rows.row_bytes(rows, columns)

    def locate(self, row: int) -> Location:
        return self.rows.locate(row)


class Result(Layer):
    """What a recipe gives in one epoch. It pickles as the recipe."""

    checks_room = True

    def __init__(self, recipe: Recipe, epoch: int = 0) -> None:
        super().__init__(recipe.source)
        self.recipe, self._epoch = recipe, epoch
        self.runs_steps = bool(recipe.steps)
        self._length: int | None = None
        flow = recipe.flow(epoch)
        require_end(flow.base, "a dataset")
        self.schema = flow.schema
        self.hidden = flow.available.without(flow.columns)
        self.sequential = flow.base.sequential or any(step.adds_rows for step in flow.steps)

    def _build(self) -> Source:
        rows = as_source(self.recipe.counted_flow(self._epoch), None)
        if not even_shards(self.recipe):
            return rows
        from tensordb.steps.builtin.sharding import resized

        if self._length is None:
            self._length = agreed_count(self.recipe, self._count)
        return resized(rows, self._length)

    def _count(self, recipe: Recipe) -> int:
        return len(recipe.counted_flow(self._epoch).base)

    def _moved_to(self, epoch: int) -> Layer:
        if epoch == self._epoch:
            return self
        if _slices_a_random_order(self.recipe):
            notify(_OTHER_ROWS)
        return Result(self.recipe, epoch)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": None}

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        return Source.row_bytes(self, rows, columns)

    def cache_key(self) -> Any:
        key = self.recipe.cache_key()
        return [key, self._epoch] if self._epoch else key

    def history(self) -> list[JobEntry]:
        return [job_entry(self.recipe, "open", "")]


class Derived(Layer):
    """What `derive` makes of a source, in whichever epoch that is."""

    def __init__(self, source: Source, derive: Callable[[Source], Source]) -> None:
        super().__init__(source)
        self._derive = derive

    def _build(self) -> Source:
        return self._derive(self.inner[0])

    def _moved_to(self, epoch: int) -> Layer:
        if (source := in_epoch(self.inner[0], epoch)) is self.inner[0]:
            return self
        layer = copy.copy(self)
        layer.inner, layer._built = (source,), None
        return layer

    def cache_key(self) -> Any:
        return self.rows.cache_key()


def shuffled(seed: int, source: Source) -> Source:
    """The order that the step ``shuffle(buffer="all")`` gives in epoch 0."""
    rows = np.arange(len(source))
    return pick(source, Randomness(seed, 0).permute(rows, len(rows), 0, np.zeros(1, np.int64)))


def layers_of(source: Source) -> Iterator[Source]:
    """`source`, and the views below it down to the data."""
    yield source
    while isinstance(source, View) and len(source.inner) == 1:
        [source] = source.inner
        yield source


def recipes_of(source: Source) -> Iterator[Recipe]:
    return (layer.recipe for layer in layers_of(source) if isinstance(layer, Result))


def random_steps(source: Source) -> int:
    """The number of random steps that the rows have been through."""
    return next((recipe.random_steps() for recipe in recipes_of(source)), 0)


def in_epoch(source: Source, epoch: int) -> Source:
    """`source` with the random draws of `epoch`."""
    if not (isinstance(source, View) and random_steps(source)):
        return source
    if isinstance(source, Layer):
        return source.in_epoch(epoch)
    [before] = source.inner
    if (after := in_epoch(before, epoch)) is before:
        return source
    if isinstance(source, Mapped):
        _check_row_numbers(source, before, after, epoch)
    view = copy.copy(source)
    view.inner = (after,)
    return view


def _check_row_numbers(view: Source, before: Source, after: Source, epoch: int) -> None:
    if len(after) != len(before):
        raise UsageError(
            f"this view picks by number among {len(before)} rows, "
            f"but random steps leave {len(after)} in epoch {epoch}",
            hint="Pick the rows before adding those steps, or use the step slice(…)",
        )
    if len(view) < len(after) and any(map(_reorders_at_random, recipes_of(after))):
        notify(_OTHER_ROWS)


def _slices_a_random_order(recipe: Recipe) -> bool:
    from tensordb.steps.builtin.order import Slice

    slices = [at for at, step in enumerate(recipe.bound_steps) if isinstance(step, Slice)]
    if any(map(_reorders_at_random, recipes_of(recipe.source))):
        return bool(slices) or recipe.rows is not None
    return bool(slices) and _reorders_at_random(recipe, slices[-1])


def _reorders_at_random(recipe: Recipe, among: int | None = None) -> bool:
    return any(
        not isinstance(step, Transform) and recipe.random_steps(at + 1) > recipe.random_steps(at)
        for at, step in enumerate(recipe.bound_steps[:among])
    )


def picks_of(source: Source) -> Iterator[str]:
    """A text for each view below `source` that selects or orders rows without a step."""
    views = (layer.rows if type(layer) is Derived else layer for layer in layers_of(source))
    return (view.mapping_key() for view in views if isinstance(view, Mapped))


def _stored_origins(source: Source, origins: Array) -> Array:
    """Follow rows of `source` down to the data, where no view or epoch changes their numbers."""
    stored = origins.copy()
    for epoch in np.unique(origins["epoch"]).tolist():
        chosen = origins["epoch"] == epoch
        found = origins[chosen]
        for layer in layers_of(in_epoch(source, epoch)):
            view = layer.rows if type(layer) is Derived else layer
            if isinstance(view, Mapped):
                found["row"] = view.find(found["row"].astype(np.int64))
            elif isinstance(view, Result):
                below = view.read(found["row"].astype(np.int64), []).origin
                assert below is not None
                below = _stored_origins(view.recipe.source, below)
                inner, outer = below["piece"], found["piece"]
                found["piece"] = np.where(
                    np.minimum(inner, outer), fold(inner, outer), inner | outer
                )
                found["row"] = below["row"]
                break
        stored[chosen] = found
    return stored


def continued(earlier: Recipe | None, later: Recipe) -> Recipe:
    """Make `later`, whose source is a dataset's, follow that dataset's epochs and draw afresh.

    Where it can, it extends the `earlier` recipe that gave the dataset, so that the steps do just
    what they would in one list.
    """
    if earlier is not None and later.rows is None and not (earlier.skipping or later.skipping):
        steps, plugins = (*earlier.steps, *later.steps), [*earlier.plugins, *later.plugins]
        if later.columns is None and not later.steps:
            return replace(earlier, threads=later.threads)
        if earlier.columns is None and (earlier.seed == later.seed or not earlier.steps):
            kept = {name: getattr(later, name) for name in ("columns", "seed", "threads")}
            return replace(earlier, steps=steps, plugins=plugins, **kept)
    if earlier is not None and earlier.rows is None and not (earlier.steps or earlier.skipping):
        later = replace(later, source_starts=earlier.source_starts)
    if count := random_steps(later.source):
        source = in_epoch(later.source, 0)
        by_epoch = partial(in_epoch, source)
        later = replace(later, source=source, source_by_epoch=by_epoch, earlier_random_steps=count)
    if later.skipping or any(map(_may_drop_rows, later.bound_steps)):
        mention_uneven_shares(later.source)
    return replace(later, stored_origins=partial(_stored_origins, later.source))


def _may_drop_rows(step: Step) -> bool:
    """By their values, that is. Steps that go by row numbers treat equal shares alike."""
    if isinstance(step, Transform):
        return step.drops_rows
    return isinstance(step, Choose) and step.drop_reason is not None


def mention_uneven_shares(source: Source) -> None:
    """For a caller that is about to drop rows of `source`."""
    if any(map(even_shards, recipes_of(source))):
        notify(
            "rows are dropped after shard(…) has made the shares equal, so the ranks may get "
            "different numbers of batches. Put shard last"
        )
