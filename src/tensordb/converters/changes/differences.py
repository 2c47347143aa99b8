"""Counting what an edit would do to a dataset, for a dry run."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices, raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.equality import same
from tensordb.core.schema import Schema
from tensordb.core.values import Values
from tensordb.engine.flow import OnProgress, RowLosses
from tensordb.engine.recipe import Recipe
from tensordb.formats.source import Source
from tensordb.steps.row_views import pick


def count_differences(
    recipe: Recipe, old: Source, losses: RowLosses, progress: OnProgress | None
) -> tuple[int, dict[str, Any]]:
    """How many rows the result has, and the details for a report.

    A row has changed if it has another value or dtype in a column that it had before.
    """
    flow = recipe.flow()
    shared = flow.schema.select(name for name in flow.schema.names if name in old.schema)
    is_retyped = any(column.dtype != old.schema[column.name].dtype for column in shared)
    is_kept = np.zeros(len(old), bool)
    rows = changed = latest = 0
    is_reordered = False
    for batch in flow.batches(recipe.threads, losses, progress):
        assert batch.origin is not None
        origins = batch.origin["row"]
        is_reordered |= bool((np.diff(origins, prepend=latest) < 0).any())
        rows, latest = rows + len(batch), origins[-1]
        # Where a row becomes several, the first stands for it, and the others are new.
        distinct, firsts = np.unique(origins, return_index=True)
        fresh = ~is_kept[distinct]
        is_kept[distinct] = True
        if is_retyped:
            changed += int(fresh.sum())
        elif len(shared):
            changed += _count_changed(old, distinct[fresh], batch.take(firsts[fresh]), shared)
    losses.add(recipe.losses_of_counting())
    kept = int(is_kept.sum())
    return rows, {
        "removed_rows": len(old) - kept,
        "changed_rows": changed,
        "added_rows": rows - kept,
        "reordered": is_reordered,
        "added_columns": list(flow.schema.without(shared.names).names),
        "removed_columns": list(old.schema.without(shared.names).names),
    }


def _count_changed(old: Source, rows: Indices, new: Batch, columns: Schema) -> int:
    """Through a flow, since the old values may be far larger than the new ones."""
    changed = done = 0
    for before in Recipe(pick(old, rows), columns=columns.names).flow().batches():
        after = new.take(slice(done, done + len(before)))
        differs = [_differs(before.columns[name], after.columns[name]) for name in columns.names]
        changed += int(np.any(differs, axis=0).sum())
        done += len(before)
    return changed


def _differs(before: Values, after: Values) -> Array:
    if isinstance(before, np.ndarray) and isinstance(after, np.ndarray):
        is_plain = before.dtype == after.dtype != object
        if is_plain and before.shape == after.shape and before.size:
            unequal: Array = raw_bytes(before) != raw_bytes(after)
            return np.asarray(unequal.reshape(len(before), -1).any(axis=1))
    if same(before, after):
        return np.zeros(len(before), bool)
    return ~np.fromiter(map(same, before, after), bool)
