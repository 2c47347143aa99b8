"""Bringing the rows of the two sides into step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensordb.core.arrays import Array, Indices
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.engine.flow import Flow, OnProgress, RowLosses
from tensordb.engine.row_counts import as_source
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source
from tensordb.reports.diff.keys import Partners
from tensordb.steps.row_views import pick


@dataclass(frozen=True)
class Join:
    """How the user asked for rows to be paired."""

    by: str = "position"
    key_replace: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.by not in ("position", "key"):
            raise UsageError(
                f"invalid value {self.by!r}", place="--join", hint="Use position or key"
            )
        if self.key_replace and self.by != "key":
            raise UsageError("it only serves --join key", place="--key-replace", hint="Add that")


@dataclass(frozen=True)
class Matched:
    """One side of a comparison by key."""

    flow: Flow
    """The rows that have partners, in the same order as on the other side."""
    lone: list[str]
    """The keys of the others."""


def match_rows(flows: Sequence[Flow], partners: Partners) -> tuple[Matched, Matched]:
    """`flows` are counted, and start from `partners`.

    Steps may have dropped, cut up or moved rows since, so these are told by their origins.
    """
    a, b = (as_source(flow, None) for flow in flows)
    ours, theirs = _origins(a), _origins(b)
    candidates = np.flatnonzero(theirs["row"] < partners.paired)
    _, in_a, among = np.intersect1d(ours, theirs[candidates], return_indices=True)
    order = np.argsort(in_a)
    in_a, in_b = in_a[order], candidates[among[order]]
    return _matched(flows[0], a, in_a), _matched(flows[1], b, in_b)


def _origins(source: Source) -> Array:
    origins = [batch.origin for batch in read_in_runs(source, ()) if batch.origin is not None]
    found: Array = np.concatenate([np.empty(0, ORIGIN), *origins])
    found["position"] = 0
    return found


def _matched(flow: Flow, source: Source, rows: Indices) -> Matched:
    others = read_in_runs(pick(source, np.setdiff1d(np.arange(len(source)), rows)), ())
    lone = [key for batch in others if batch.row_keys is not None for key in batch.row_keys]
    return Matched(replace(flow, base=pick(source, rows), steps=()), lone)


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
