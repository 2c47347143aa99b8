"""Running many steps that each set one column as one step.

After each step, the engine selects and measures every column. With a step for each of thousands of
columns, that would be quadratic.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from tensordb.core.batch import Batch
from tensordb.core.schema import Column, Schema
from tensordb.steps.base import SetColumn, Transform

_WORTH_FUSING = 16


def fused(steps: Sequence[Transform], columns: Iterable[str]) -> Sequence[Transform]:
    """Steps that give the same `columns`, with runs of `SetColumn` joined.

    Every column that a run sets outlives it, so the engine still sees how large each one is.
    """
    if len(steps) < _WORTH_FUSING:
        return steps
    wanted, run = set(columns), _SetColumns()
    backward: list[Transform] = []
    for step in reversed(steps):
        if type(step) is not SetColumn:
            if (needed := step.needs(wanted)) is not None:
                backward += [run, step]
                wanted, run = set(needed), _SetColumns()
        elif (name := step.column.name) in wanted:
            if name in run.written or name in run.last_read:
                backward.append(run)
                run = _SetColumns()
            wanted.remove(name)
            run.prepend(step, step.reads - wanted)
            wanted |= step.reads
    return [*backward, run][::-1]


class _SetColumns(Transform):
    def __init__(self) -> None:
        self._backward: list[SetColumn] = []
        self.written: set[str] = set()
        self.last_read: set[str] = set()
        """The columns that it reads, and that nothing needs afterwards."""

    def prepend(self, step: SetColumn, last_read: Set[str]) -> None:
        if not self._backward:
            self.schema = step.schema
        self._backward.append(step)
        self.written.add(step.column.name)
        self.last_read |= last_read

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        needed = set(wanted)
        for step in self._backward:
            needed.discard(step.column.name)
            needed |= step.reads
        return needed if self._backward else None

    def __call__(self, batch: Batch) -> Batch:
        values, changed = dict(batch.columns), dict[str, Column]()
        for step in reversed(self._backward):
            inputs = Schema(changed.get(name) or batch.schema[name] for name in step.reads)
            result = step(batch.recast(inputs, {name: values[name] for name in inputs.names}))
            changed[step.column.name] = step.column
            values[step.column.name] = result.columns[step.column.name]
        return batch.recast(batch.schema.with_columns(changed.values()), values)
