"""Aligning the rows of the two sides of a comparison."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensordb.core.arrays import Array, Indices
from tensordb.core.batch import ORIGIN, Batch
from tensordb.engine.flow import Flow, OnProgress, RowLosses
from tensordb.engine.row_counts import as_source
from tensordb.formats.base.views import read_in_runs
from tensordb.steps.row_views import pick


def match_rows(a: Flow, b: Flow, paired: int) -> list[tuple[Flow, list[str]]]:
    """For each side, return the rows that have partners, in A's order, and the others' keys.

    The flows are counted, and the first `paired` rows of their sources are partners. Steps may
    have dropped, split or moved rows since, so rows are identified by their origins.
    """
    ours, theirs = _origins(a), _origins(b)
    candidates = np.flatnonzero(theirs["row"] < paired)
    _, in_a, among = np.intersect1d(ours, theirs[candidates], return_indices=True)
    order = np.argsort(in_a)
    return [_matched(a, in_a[order]), _matched(b, candidates[among[order]])]


def match_first_rows(a: Flow, b: Flow, paired: int) -> list[tuple[Flow, list[str]]]:
    """As `match_rows` where no row has been dropped or moved, which saves reading both sides."""
    return [_matched(flow, np.arange(paired)) for flow in (a, b)]


def _origins(flow: Flow) -> Array:
    batches = read_in_runs(as_source(flow, None), ())
    origins = [batch.origin for batch in batches if batch.origin is not None]
    found: Array = np.concatenate([np.empty(0, ORIGIN), *origins])
    found["position"] = 0
    return found


def _matched(flow: Flow, rows: Indices) -> tuple[Flow, list[str]]:
    source = as_source(flow, None)
    others = read_in_runs(pick(source, np.setdiff1d(np.arange(len(source)), rows)), ())
    lone = [key for batch in others if batch.row_keys is not None for key in batch.row_keys]
    return replace(flow, base=pick(source, rows), steps=()), lone


class Reader:
    """A flow's rows in runs of any length, since the two sides cut their chunks differently."""

    def __init__(
        self, flow: Flow, threads: int, losses: RowLosses, progress: OnProgress | None
    ) -> None:
        self._flow = flow
        self._batches = flow.batches(threads, losses, progress)
        self._held = Batch.empty(flow.schema)
        self._taken = 0

    def ready(self) -> int:
        """How many rows can be taken now: none only at the end."""
        if not len(self._held):
            self._held = next(self._batches, self._held)
        return len(self._held)

    def take(self, count: int) -> Batch:
        taken, self._held = self._held.take(slice(count)), self._held.take(slice(count, None))
        self._taken += count
        return taken

    def total(self) -> int:
        if self._flow.length is not None:
            return self._flow.length
        return self._taken + len(self._held) + sum(map(len, self._batches))
