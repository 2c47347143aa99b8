"""The contract for steps. Start here to add one.

A built-in step is an annotated function in a module of `steps/builtin/` that `registry.GROUPS`
lists. Its name, its parameters after the first, and its docstring are what users see, and their
arguments are checked against its annotations. Its docstring ends with an example, which a test
runs. The step also needs a line in the manual.

The function is called once, when the step's text is *bound* to the incoming columns and before any
data moves. It checks its arguments, raises `StepError` for a mistake, and returns what will run:

- A ``@value_step`` changes one column, as in ``x |= log``. It takes a `Chain` and returns a longer
  one. See `steps/chain.py`, and `builtin/numbers.py` for examples.
- A ``@row_step`` stands alone, as in ``where(label < 5)``. It takes a `Context`. It returns a
  `Transform` if it can treat each row separately (see `builtin/rows.py`), a `Reorder` if it selects
  or orders rows by their numbers (see `builtin/order.py`), and a `Choose` if it does so by their
  values (see `builtin/sorting.py`).

Results may depend only on the rows, the arguments and `Context.next_randomness`, so that they are
the same for any batch size and any number of workers. A step that reads a file annotates that
argument as `FileName`, and tells `Context.inputs`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import Kind, RecordError
from tensordb.core.randomness import Randomness
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values
from tensordb.formats.source import Source
from tensordb.io.globs import as_path

Upstream = Callable[[int], Source]
"""Returns the rows that reach a step in the given epoch."""
Reorder = Callable[[Upstream, int], Source]
"""A step that selects or orders rows, and leaves the columns alone. It is called with the incoming
rows and an epoch, and returns that epoch's rows as a view (see `steps/row_views.py`)."""
ReadRows = Callable[[Sequence[str]], Iterator[Batch]]
"""Reads the named columns of all the rows that reach a step."""

FILTER_FIRST = "Leave such rows out first, with where(…)"


class StepValueError(RecordError):
    """A value that a step cannot take. The row can be skipped, but it is not damaged."""

    kind: Kind = "usage"


class FileName(str):
    """An argument that names a file. In a pipeline file, it counts from that file's folder."""


@dataclass(frozen=True)
class Context:
    """What a step may know while it is being bound."""

    schema: Schema
    """The columns that reach the step."""
    seed: int
    next_randomness: Callable[[], Randomness]
    """Returns a new stream of random numbers. A random step calls it once. Other steps must not,
    because streams are numbered in order, and later steps would get different draws."""
    first_row: Callable[[], Batch]
    """Returns the first row that reaches the step, or an empty batch if none does. It is for steps
    whose output schema depends on the data."""
    source_starts: tuple[int, ...] = (0,)
    """The number of the first row of each concatenated source."""
    inputs: list[Path | Source] = field(default_factory=list)
    """The step adds the files and sources that it reads. As with the job's own sources, they are
    never overwritten, and a change in them makes it another job."""
    stored_origins: Callable[[Array], Array] | None = None
    """If the source is a view of a dataset, turns rows' origins into those in the stored data."""

    def input_file(self, name: FileName) -> Path:
        """Return the path of a file that the step is going to read, and add it to `inputs`."""
        self.inputs.append(path := as_path(name))
        return path


class Transform(ABC):
    """A step that treats each row separately, so that any range of rows can go to any worker.

    Its result never depends on how rows are batched. For a bad value it raises `StepValueError`,
    with the column as the place. The engine finds the row and adds it to the error.
    """

    schema: Schema
    """The columns that leave the step."""
    drops_rows = False
    adds_rows = False
    """The rows made from one row stay together, in order, and get origins from `subdivide`."""
    drop_reason: str | None = None
    """If set, the rows that the step drops are counted and reported with these words."""

    @abstractmethod
    def needs(self, wanted: Set[str]) -> Set[str] | None:
        """Return the input columns needed for the `wanted` ones, or None to leave the step out."""

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch:
        """Change a batch of one or more rows that has `origin` and at least what `needs` named.

        Other columns must pass through, and the incoming arrays must not be written to.
        """

    def review(self, source: Source, read: ReadRows) -> None:  # noqa: B027
        """Raise or warn, once before a job starts, of what no single row can show.

        `source` is the job's, before any step.
        """


class SetColumn(Transform):
    """Adds or replaces `column` with the result of `compute`, which uses the columns in `reads`."""

    def __init__(
        self,
        schema: Schema,
        column: Column,
        compute: Callable[[Batch], Values],
        reads: Set[str] = frozenset(),
    ) -> None:
        self.schema = schema.with_column(column)
        self.column, self._compute, self.reads = column, compute, reads

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        return (wanted - {self.column.name}) | self.reads if self.column.name in wanted else None

    def __call__(self, batch: Batch) -> Batch:
        return batch.with_column(self.column, self._compute(batch))


@dataclass(frozen=True)
class Choose:
    """A step that selects or orders rows after it has seen some columns of them all.

    The engine makes that pass once, and shares its result with all workers and epochs.
    """

    name: str
    columns: tuple[str, ...]
    """The columns that `choose` is shown."""
    choose: Callable[[Iterator[Batch]], Array]
    """Returns the rows to keep, in their new order, numbered as they were shown."""
    prepare: SetColumn | None = None
    """Computes the one column that is shown. It runs in threads, and may refuse a row."""
    drop_reason: str | None = None
    """If set, the rows that are not kept are counted and reported with these words."""

    @property
    def reads(self) -> Set[str]:
        return set(self.columns) if self.prepare is None else self.prepare.reads


Step = Transform | Reorder | Choose
