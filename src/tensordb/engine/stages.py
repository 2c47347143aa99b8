"""Taking some positions through the read and the steps, and setting the bad ones aside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tensordb.core.arrays import Indices
from tensordb.core.bad_rows import Failures, naming, sift_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, TensorDBError, reading
from tensordb.core.location import Location
from tensordb.core.room import Filling, require_room
from tensordb.core.schema import Schema
from tensordb.formats.source import Source
from tensordb.steps.base import Transform
from tensordb.steps.fusing import fused


class _Stage(NamedTuple):
    step: Transform
    kept: list[str]
    """The columns that are needed after the step."""
    row_bytes: int
    """What a row of those takes, as far as the schema fixes it."""


@dataclass
class Outcome:
    """What happened to some positions on their way through the steps."""

    bad: dict[int, TensorDBError] = field(default_factory=dict)
    """The error of each bad position."""
    dropped: Counter[str] = field(default_factory=Counter)
    largest: int = 0
    """The bytes of the largest batch."""

    def note(self, positions: Indices, failures: Failures) -> None:
        if failures:
            self.bad.update(zip(positions[list(failures)].tolist(), failures.values(), strict=True))


class Stages:
    """The read and the steps that the columns of `schema` need."""

    def __init__(
        self,
        base: Source,
        steps: Sequence[Transform],
        schema: Schema,
        locate: Callable[[int], Location],
        skipping: bool,
    ) -> None:
        self._base, self._schema, self._locate, self._skipping = base, schema, locate, skipping
        self._stages: list[_Stage] = []
        wanted = set(schema.names)
        for step in reversed(fused(steps, schema.names)):
            needed = step.needs(wanted)
            if needed is not None:
                row_bytes = sum(c.nbytes or 0 for c in step.schema if c.name in wanted)
                self._stages.insert(0, _Stage(step, sorted(wanted), row_bytes))
                wanted = set(needed)
        self._inputs = [name for name in (*base.schema.names, *base.hidden.names) if name in wanted]

    def run(self, positions: Indices, outcome: Outcome) -> Batch:
        """Run the rows, and skip the bad ones or raise for the first of them."""
        if len(positions) == 1 and not self._skipping:
            return self._run(outcome, positions, sifting=False)
        try:
            batch, failures = _sifted(positions, partial(self._run, outcome))
        except TensorDBError:
            if self._skipping or not outcome.bad:  # Otherwise the job should have stopped before.
                raise
        else:
            outcome.note(positions, failures)
            if self._skipping or not outcome.bad:
                return batch if len(batch) else Batch.empty(self._schema)
        # A flow that reads from this one may skip them, so the error names them all.
        failures = _by_index(positions, outcome.bad)
        try:  # Once more, for an error with its traceback and its cause.
            self._run(Outcome(), positions[[min(failures)]], sifting=False)
        except ROW_ERRORS as error:
            naming(positions, failures, error)
            raise
        raise naming(positions, failures)

    def _run(self, outcome: Outcome, positions: Indices, sifting: bool = True) -> Batch:
        """Read the rows and run the steps.

        With `sifting`, a stage that fails is tried again without its bad rows, so that no format or
        step has to know about skipping, and no earlier stage is run twice.
        """
        if sifting:
            batch, failures = _sifted(positions, self._read_inputs)
            outcome.note(positions, failures)
        else:
            batch = self._read_inputs(positions)
        dropped: Counter[str] = Counter()
        is_cut = False
        for step, kept, row_bytes in self._stages:
            if not len(batch):
                break
            assert batch.origin is not None
            outcome.largest = max(outcome.largest, batch.nbytes)
            require_room(len(batch), row_bytes)
            if sifting:
                changed, failures = _sifted(batch, step)
                rows = batch.origin["row"][list(failures)].tolist()
                for row, error in zip(rows, failures.values(), strict=True):
                    error.at(self._locate(row))
                owners = batch.origin["position"]
                if failures and is_cut:
                    # The rows that were made from one position fail together, and so do their
                    # drops. The other positions are run again.
                    firsts = {int(owners[at]): failures[at] for at in sorted(failures)[::-1]}
                    raise naming(positions, _by_index(positions, firsts))
                outcome.note(owners, failures)
            else:
                changed, failures = self._call(step, batch, len(positions) == 1), {}
            if step.drop_reason and (count := len(batch) - len(failures) - len(changed)) > 0:
                dropped[step.drop_reason] += count
            batch = changed.select(kept) if len(changed) else changed
            is_cut |= step.adds_rows
        outcome.dropped.update(dropped)
        if not len(batch):
            return Batch.empty(self._schema)
        outcome.largest = max(outcome.largest, batch.nbytes)
        return batch.select(self._schema.names)

    def _read_inputs(self, positions: Indices) -> Batch:
        with reading(self._base.path):
            batch = self._base.read(positions, self._inputs)
        assert batch.origin is not None
        batch.origin["position"] = positions
        return batch

    def _call(self, step: Transform, batch: Batch, is_one_position: bool) -> Batch:
        try:
            return step(batch)
        except ROW_ERRORS as error:
            if is_one_position and batch.origin is not None:
                error.at(self._locate(int(batch.origin["row"][0])))
            raise


def _sifted(rows: Any, attempt: Callable[[Any], Batch]) -> tuple[Batch, Failures]:
    """Return what `attempt` makes of the good `rows`, and the errors of the others."""
    filling = Filling(len(rows))

    def measured(some: Any) -> Batch:
        batch = attempt(some)
        if some is not rows:  # Each piece may fit, and still not all of them.
            filling.add(batch.nbytes, len(some))
        return batch

    batches, failures = sift_rows(rows, measured)
    return Batch.concat(batches or [Batch.empty(Schema())]), failures


def _by_index(positions: Indices, errors: dict[int, TensorDBError]) -> Failures:
    """Turn errors by position into errors by index in `positions`."""
    return {at: errors[own] for at, own in enumerate(positions.tolist()) if own in errors}
