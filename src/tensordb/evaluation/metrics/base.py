"""What a metric is: a measure of some rows, which any worker can take, and a running total."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.schema import Schema
from tensordb.core.wording import option, worded

SIDES = ("result", "truth")


class Measured(NamedTuple):
    rows: Array
    """A figure for each row, by which the worst are found."""
    part: Any
    """What `Metric.add` needs."""


class Metric(ABC):
    row_figure: str | None = None
    """What `Measured.rows` holds, where that is not the metric itself."""
    best = 1.0
    """That figure for a perfect row; infinite where larger or smaller is always better."""
    has_row_figure = True
    more_figures: tuple[str, ...] = ()
    """What is added to its name for each further `figure` that it gives."""
    sides: tuple[str, ...] = SIDES
    """The columns that it takes as the result and the truth."""

    @abstractmethod
    def measure(self, result: Array, truth: Array) -> Measured:
        """Take rows that are stacked along the first axis. A bad row raises a `RecordError`."""

    def warning(self, result: Array, truth: Array) -> str | None:
        """Say why the value may be misleading, judging by a sample of rows, or return None."""
        return None

    @abstractmethod
    def add(self, part: Any) -> None:
        """Parts arrive in the order of their rows."""

    @abstractmethod
    def value(self) -> float: ...

    def figure(self, suffix: str) -> float:
        return self.value()

    def by_class(self) -> dict[int, float] | None:
        """The metric for each class that occurs, or None if it has no such figures."""
        return None


class RowMetric(Metric):
    """A metric that takes the rows as they are, with no check that their sides have one size."""

    def columns(self, available: Schema) -> list[str]:
        """Check the columns that the steps give, and name those that it needs beside the two."""
        return []

    @abstractmethod
    def measure_rows(self, batch: Batch) -> Measured: ...

    def measure(self, result: Array, truth: Array) -> Measured:
        raise TypeError("it is given batches instead")


class Mean(Metric):
    """A sum over a count. A part has a line of those two for each row."""

    def __init__(self) -> None:
        self._totals = np.zeros((1, 2))

    @staticmethod
    def part_of(sums: Array, count: int | Array = 1) -> Array:
        return np.column_stack([sums, np.broadcast_to(count, len(sums))])

    def add(self, part: Array) -> None:
        # Row by row, so that no bit depends on how the rows were dealt to workers.
        self._totals = np.concatenate([self._totals, part]).cumsum(axis=0)[-1:]

    @property
    def count(self) -> float:
        return float(self._totals[0, 1])

    def value(self) -> float:
        if not self.count:
            raise nothing_counted()
        return float(self._totals[0, 0]) / self.count


def nothing_counted() -> UsageError:
    return UsageError("every label is ignored, so there is nothing to score", hint="Check ignore=")


def by_row(values: Array) -> Array:
    return values.reshape(len(values), -1)


def steps_option(*steps: str) -> str:
    """One or more steps, written for a hint as the caller would give them."""
    flags = " ".join(option("-s", step) for step in steps)
    return worded(flags, option("-s", steps[0] if len(steps) == 1 else list(steps)))
