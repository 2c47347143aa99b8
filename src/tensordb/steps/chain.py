"""Chains of value steps, such as ``image |= decode | resize(256)``, and how they are run.

A value step checks `Chain.column` and its own arguments, and then adds a function to the chain
with `Chain.elementwise` or `Chain.then`::

    @value_step
    def negate(chain: Chain) -> Chain:
        if not chain.require_numbers().is_float:
            raise chain.refuse("floats", 'Put cast("float32") first')
        return chain.elementwise(np.negative)

That function only ever gets a plain array of shape ``[rows, …]``. This module handles columns
whose rows vary in shape or are missing, and `blocks.py` keeps the intermediate arrays small.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.bad_rows import map_rows, place_rows, taken_from
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, StepError, TensorDBError, notify
from tensordb.core.ragged import Ragged
from tensordb.core.room import require_room
from tensordb.core.schema import Column
from tensordb.core.values import Values, from_stacked
from tensordb.steps.base import Context
from tensordb.steps.blocks import Apply, InfinityWatch, Operation, join_blocks, run_in_blocks
from tensordb.steps.operands import Operand


@dataclass(frozen=True)
class Chain:
    """A column and the operations on it so far. A value step returns a longer chain."""

    context: Context
    source: Column
    operations: tuple[Operation, ...] = ()
    step: str = "a step"
    """The name of the step that is being added."""
    notify_once: Callable[[str], None] = field(default_factory=lambda: cache(notify))
    computed: Operand | None = None
    """How the source is computed from other columns, if it is not one of them."""

    @classmethod
    def starting_from(cls, context: Context, operand: Operand) -> Chain:
        return cls(context, operand.column, computed=operand)

    def as_operand(self) -> Operand:
        return Operand(self.column, self._values, self.reads)

    @property
    def column(self) -> Column:
        """The dtype and shape that the operations so far produce, which the next step gets."""
        return self.operations[-1].output if self.operations else self.source

    @property
    def reads(self) -> Set[str]:
        """The names of all the columns that the chain uses."""
        first = set(self.computed.reads) if self.computed else {self.source.name}
        return first.union(*(operation.reads for operation in self.operations))

    def then(
        self,
        apply: Apply,
        *,
        dtype: str | None = None,
        shape: Iterable[int] | None = None,
        on_ragged: Callable[[Ragged], Values] | None = None,
        by_row: bool = False,
        reads: Iterable[str] = (),
        classes: tuple[str, ...] | None = None,
    ) -> Chain:
        """Return this chain with one more operation.

        Args:
            apply: Takes an array ``[rows, …]``, and the batch of those rows, which has their
                `origin` and the columns in `reads`. It returns an array ``[rows, …]``, and must
                not write to its input. For a bad value, it raises `StepValueError`.
            dtype: The dtype of the result, if it changes.
            shape: The shape of one row's result, if it changes, with -1 for an axis that varies.
            on_ragged: A faster form of `apply`, for rows of different shapes all at once.
            by_row: Call `apply` on one row at a time, because rows of the same shape may give
                results of different shapes.
            reads: The other columns that `apply` uses. This implies `by_row`.
            classes: The class names of the result. They are dropped by default, so a step that
                does not change the numbers should pass on those of `column`.
        """
        now, reads = self.column, frozenset(reads)
        output = now.replace(
            dtype=dtype or now.dtype,
            shape=now.shape if shape is None else tuple(shape),
            classes=classes,
            logical=None,
        )
        operation = Operation(output, apply, on_ragged, by_row or bool(reads), reads, self.step)
        return replace(self, operations=(*self.operations, operation))

    def elementwise(
        self,
        function: Callable[[Array], Array],
        dtype: str | None = None,
        classes: tuple[str, ...] | None = None,
        check: Callable[[Any], object] | None = None,
    ) -> Chain:
        """Add an operation that maps each element separately, on an array of any shape.

        `check` takes one element as a Python value, and raises what `function` would for it alone.
        It finds many bad rows sooner than `function` can, and may miss some.
        """

        def apply(values: Array, _: object) -> Array:
            try:
                return function(values)
            except ROW_ERRORS:
                if check is not None and values.ndim == 1:
                    map_rows(check, values)
                raise

        return self.then(
            apply,
            dtype=dtype,
            on_ragged=lambda rows: Ragged(function(rows.values), rows.shapes),
            classes=classes,
        )

    def refuse(self, wanted: str, hint: str | None = None) -> StepError:
        """Return the error "this step takes `wanted`, but gets …", for the step to raise."""
        return wrong_input(self.column, wanted, hint)

    def require_numbers(self) -> Column:
        """Return `column`, or raise `StepError` if it is not numeric."""
        if not self.column.numeric:
            text = self.column.dtype == "string"
            raise self.refuse("numbers", "Put cast(…) or remap(…) first" if text else None)
        return self.column

    def axis(self, axis: int) -> int:
        """Check an axis of one row's value, and return it as a number from 0."""
        rank = len(self.column.shape)
        if not rank:
            raise self.refuse("arrays")
        if not -rank <= axis < rank:
            hint = f"Axes are those of one row: 0 to {rank - 1}"
            raise StepError(f"{self.column.layout} has no axis {axis}", hint=hint)
        return axis % rank

    def run(self, batch: Batch) -> Values:
        """Compute the values of `column` for a batch of one or more rows."""
        values = self._values(batch)
        # A copy, or assigning to one row of the result would change two columns.
        return values if self.operations or self.computed else values[np.arange(len(batch))]

    def _values(self, batch: Batch) -> Values:
        name = self.source.name
        values: Any = self.computed.compute(batch) if self.computed else batch.columns[name]
        if not self.operations:
            return cast(Values, values)
        rows, watch = batch.select(self.reads), InfinityWatch(self.source.place, self.notify_once)
        with np.errstate(all="call", under="ignore", call=watch.flag):
            try:
                return self._run_present(values, rows, watch)
            except TensorDBError as error:
                place_rows(error, rows, batch, self.source.place)
                raise

    def _run_present(self, values: Any, rows: Batch, watch: InfinityWatch) -> Values:
        if not self.source.optional:
            return self._run(values, rows, watch)
        result = np.full(len(rows), None, dtype=object)
        present = np.flatnonzero([cell is not None for cell in values])
        if len(present):
            cells, dtype = values[present], self.source.numpy
            dense = Ragged.from_rows(list(cells)) if self.source.shape else cells.astype(dtype)
            own = rows.take(present)
            with taken_from(rows, present, own):
                result[present] = objects(self._run(dense, own, watch))
        return result

    def _run(self, values: Values, rows: Batch, watch: InfinityWatch) -> Values:
        column, operations = self.column.replace(optional=False), list(self.operations)
        while isinstance(values, Ragged) and not values.uniform and operations:
            if operations[0].on_ragged is None:
                break
            require_room(len(values), operations[0].output.replace(optional=False).nbytes or 0)
            try:
                before, values = values, operations[0].on_ragged(values)
            except ROW_ERRORS:
                break  # Row by row, the error will name the bad ones.
            watch.check(operations.pop(0), before, values)
        if not operations:
            return values if isinstance(values, Ragged) else from_stacked(column, values)
        return join_blocks(column, run_in_blocks(operations, values, rows, watch), len(rows))


def wrong_input(column: Column, wanted: str, hint: str | None = None) -> StepError:
    """Return the error for a step that cannot take `column`."""
    if column.dtype == "bytes" and hint is None:
        hint = "If these are encoded pictures, put decode first"
    return StepError(f"this step takes {wanted}, but gets {column.layout}", hint=hint)
