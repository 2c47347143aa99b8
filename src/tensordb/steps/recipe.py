"""A source and the text of its steps, from which any process can build the same flow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.schema import Schema
from tensordb.core.source import Source
from tensordb.steps.base import Context, Reorder, Transform
from tensordb.steps.counted import Counts, as_source, count_rows
from tensordb.steps.flow import Flow, Tally
from tensordb.steps.picked import Stamped, as_slice, parse_rows, pick
from tensordb.steps.randomness import Randomness

if TYPE_CHECKING:
    from tensordb.steps.buckets import Bucket

_REMEMBERED_COUNTS = 16


@dataclass(frozen=True)
class _Bound:
    step: Transform | Reorder
    varies_by_epoch: bool
    """Whether it, or any step before it, is random."""


@dataclass
class Recipe:
    """Pickles as text and counts; steps, which hold closures, are bound again on arrival."""

    source: Source
    steps: Sequence[str] = ()
    columns: Sequence[str] | None = None
    rows: str | None = None
    seed: int = 0
    skipping: bool = False
    plugins: Sequence[Path] = ()
    source_starts: tuple[int, ...] = (0,)
    threads: int = 0
    """For passes that count rows."""
    _counts: dict[tuple[int, int, bool], Counts] = field(
        default_factory=dict, init=False, repr=False
    )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_bound"}

    def flow(self, epoch: int = 0) -> Flow:
        """The rows as a stream. Mistakes in steps and column names show here."""
        flow = self._flow(self._bound, epoch)
        return flow if self.columns is None else flow.selecting(self.columns)

    def counted_flow(self, epoch: int = 0) -> Flow:
        """The same rows, with a length and a position each, at the cost of a pass if need be."""
        flow = self.flow(epoch)
        if flow.length is not None:
            return flow
        # Only reading a row's columns shows whether it has to be skipped.
        source = self._numbered(self._bound, epoch, flow.columns if self.skipping else None)
        return replace(flow, base=source, steps=(), skipping=False)

    def tally_of_counting(self) -> Tally:
        """The rows that were lost in counting passes, and so will not be met again."""
        tally = Tally()
        for counts in {steps: counts for (steps, _, _), counts in self._counts.items()}.values():
            tally.add(counts.tally)
        return tally

    @property
    def bucket(self) -> Bucket | None:
        """The step that sorts rows into buckets, if there is one."""
        if not self.steps:
            return None
        from tensordb.steps.buckets import Bucket

        return next((b.step for b in self._bound[::-1] if isinstance(b.step, Bucket)), None)

    @cached_property
    def _bound(self) -> list[_Bound]:
        if isinstance(self.steps, str) or isinstance(self.columns, str):
            raise UsageError("steps and columns are lists of text", cure="Put the text in a list")
        if not (self.steps or self.plugins):
            return []
        from tensordb.steps.binding import bind
        from tensordb.steps.plugins import load_plugin

        for plugin in self.plugins:
            load_plugin(plugin)
        bound: list[_Bound] = []
        streams: list[Randomness] = []

        def next_randomness() -> Randomness:
            streams.append(Randomness(self.seed, len(streams)))
            return streams[-1]

        schema = self.source.schema
        for text in self.steps:
            first_row = partial(self._first_row, bound[:])
            step = bind(
                text, Context(schema, self.seed, next_randomness, first_row, self.source_starts)
            )
            bound.append(_Bound(step, bool(streams)))
            schema = step.schema if isinstance(step, Transform) else schema
        return bound

    def _flow(self, bound: Sequence[_Bound], epoch: int) -> Flow:
        """Everything up to the last step that reorders rows is the flow's base."""
        local: list[Transform] = []
        while bound and isinstance(last := bound[-1].step, Transform):
            local.insert(0, last)
            bound = bound[:-1]
        base: Source
        if bound and isinstance(reorder := bound[-1].step, Reorder):
            base = reorder(partial(self._numbered, bound[:-1]), epoch)
        else:
            base = Stamped(self.source, epoch)
            if self.rows is not None:
                base = pick(base, as_slice(parse_rows(self.rows), base))
        schema = local[-1].schema if local else base.schema
        available = schema if local else Schema([*schema, *base.hidden])
        return Flow(base, tuple(local), available, schema.names, self.source.locate, self.skipping)

    def _numbered(
        self, bound: Sequence[_Bound], epoch: int, checked: Sequence[str] | None = None
    ) -> Source:
        flow = self._flow(bound, epoch)
        if checked is None and replace(flow, skipping=False).length is not None:
            return as_source(flow, None)
        key = len(bound), epoch if bound and bound[-1].varies_by_epoch else 0, checked is not None
        if key not in self._counts:
            if len(self._counts) >= _REMEMBERED_COUNTS:
                self._counts.pop(next(iter(self._counts)), None)
            self._counts[key] = count_rows(flow.selecting(checked or ()), self.threads)
        return as_source(flow, self._counts[key])

    def _first_row(self, bound: Sequence[_Bound]) -> Batch:
        flow = self._flow(bound, 0)
        return next(flow.batches(), Batch.empty(flow.schema)).take(slice(1))
