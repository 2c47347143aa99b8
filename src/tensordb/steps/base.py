"""What a step is, once its text has been bound to a schema."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from dataclasses import dataclass

from tensordb.core.batch import Batch
from tensordb.core.errors import Kind, RecordError
from tensordb.core.randomness import Randomness
from tensordb.core.schema import Schema
from tensordb.formats.source import Source


class StepValueError(RecordError):
    """A value that a step cannot take. The row can be skipped, but it is not damaged."""

    kind: Kind = "usage"


@dataclass(frozen=True)
class Context:
    """What a step may know while it is being bound."""

    schema: Schema
    """The columns that reach it."""
    seed: int
    next_randomness: Callable[[], Randomness]
    """Each call gives the next random step's own stream. Only random steps call it, once."""
    first_row: Callable[[], Batch]
    """The first row that reaches it (or no row, if none does), for a plugin's undeclared schema."""
    source_starts: tuple[int, ...] = (0,)
    """The first source row of each of the sources that are joined end to end."""


class Transform(ABC):
    """A step that treats each row on its own, so that any range of rows can go to any worker.

    Its result never depends on how rows are batched. For a bad value it raises a `RecordError`
    that names the column; the flow finds the row and adds it.
    """

    schema: Schema
    """The columns that leave it."""
    drops_rows = False
    adds_rows = False
    """The pieces of a row stay together, in order, and get their origins from `subdivide`."""
    dropped_as: str | None = None
    """If set, the rows that it drops are counted and reported in these words."""

    @abstractmethod
    def needs(self, wanted: Set[str]) -> Set[str] | None:
        """The input columns that it takes to give `wanted`; None if the step can be left out."""

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch:
        """Change a batch of one or more rows that has `origin` and at least what `needs` named.

        Other columns pass through. The arrays that come in are never written to.
        """


class Reorder(ABC):
    """A step that picks or orders rows by looking at all of them. It leaves the columns alone."""

    @abstractmethod
    def __call__(self, upstream: Callable[[int], Source], epoch: int) -> Source:
        """The rows of `epoch`, given a way to get any epoch's incoming rows."""
