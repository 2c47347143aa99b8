"""The contract for writing: prepare, write each part, commit.

A sink builds its output in a hidden `Stage`. Locking, receipts, workers, syncing and the final
renames are the converter's business, so every format gets them alike.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np

from tensordb.core.arrays import Array, Indices
from tensordb.core.batch import Batch
from tensordb.core.schema import Schema
from tensordb.formats.history import JobEntry, bounded_history
from tensordb.io.files import is_taken

State = dict[str, Any]
"""A writer's notes to itself and to `Sink.commit`, as JSON values."""


class BucketSize(NamedTuple):
    """Rows up to a length, which the ``bucket`` step batches together."""

    bound: int
    batch_size: int
    rows: int


@dataclass(frozen=True)
class OutputSpec:
    """What a sink knows of its rows before the first arrives."""

    schema: Schema
    rows: int | None
    """None where a filter, patches or skipping leave the count open."""
    has_keys: bool = False
    fingerprint: str = ""
    """Identifies the job. A format with room for it stores it, for `stored_fingerprint`."""
    hidden: Schema = field(default_factory=Schema)
    """Columns that batches hold beyond `schema`, because they are the format's `hidden_columns`."""
    dialect: str | None = None
    """The part after the colon in ``--to lmdb:datum``."""
    buckets: tuple[BucketSize, ...] = ()
    """For a format that `writes_buckets`: the rows arrive sorted into these."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values from `Format.completed_spec`."""
    history: Sequence[JobEntry] = ()
    """The jobs that made the dataset, this one last. A format that `keeps_history` stores them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "history", bounded_history(self.history))


@dataclass(frozen=True)
class Part:
    """A range of output rows that one writer handles, independently of all other parts."""

    number: int
    start: int
    stop: int | None


def equal_parts(rows: int | None, count: int | None) -> list[Part]:
    """`count` parts whose sizes differ by at most one row; one part if either is unknown."""
    if rows is None or count is None:
        return [Part(0, 0, rows)]
    cuts = [-(-rows * number // count) for number in range(count + 1)]
    return [Part(number, cuts[number], cuts[number + 1]) for number in range(count)]


@dataclass(frozen=True)
class Checkpoint:
    """How many of a part's rows are written, and the writer's state at that point."""

    rows: int
    state: State = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """Two hidden folders on the target's file system."""

    out: Path
    """What will be published, under its final names."""
    scratch: Path


class Writer(ABC):
    """Takes one part's rows in order. Its bytes must not depend on how they were batched."""

    rows = 0
    """How many of the part's rows it holds on opening: at least those of the checkpoint."""

    @abstractmethod
    def write(self, encoded: Any) -> None:
        """Append what `Sink.encode` made of a batch."""

    def checkpoint(self) -> Checkpoint | None:
        """The rows that would survive a kill now, or None if the part would start again."""
        return None

    @abstractmethod
    def finish(self) -> State:
        """Write out the rest, and return what `Sink.commit` needs to know of this part."""

    def close(self) -> None:  # noqa: B027
        """Release files. Called last, after a failure too."""


class Sink(ABC):
    """One output. Making one checks the schema and the options, and touches no file."""

    synced: ClassVar[bool] = True
    """Whether the output is flushed to the disk before publishing even without ``--sync``."""
    encodes_quickly = False
    """Whether `encode` is little more than a copy, so that threads would only get in its way."""
    replaces_namesakes = False
    """Whether file names come from the rows, so that only this job's own show an old output."""
    reads_back = True
    """Whether the output opens as the same rows in the same order, as ``--read-back`` needs."""
    stores_classes = False
    """Whether the output keeps the names of a column's classes."""

    def __init__(self, path: Path, spec: OutputSpec) -> None:
        self.path = path
        self.spec = spec

    @classmethod
    def root_of(cls, path: Path) -> Path:
        """The folder in which the published names land."""
        return path.parent

    def existing(self) -> list[Path]:
        """What is now in the way of this output, with whatever makes it a dataset first."""
        return [self.path] if is_taken(self.path) else []

    def owned_files(self) -> Iterable[str | Path]:
        """Files and empty folders in `existing` that are an old output of this kind.

        Any output that is not built inside its path may also replace one LMDB, export or
        single-file dataset. Anything else stops the job.
        """
        return ()

    def planned_files(self, keys: Iterable[str | None]) -> Iterable[str | Path]:
        """With `replaces_namesakes`: the files that rows with these keys may be written to."""
        return ()

    def stored_fingerprint(self) -> str | None:
        """The fingerprint of the finished output that is there now, if it has one."""
        return None

    def footprint(self) -> tuple[int, int]:
        """The least bytes and files that the output will take, as far as is known."""
        row_bytes = sum(column.nbytes or 0 for column in self.spec.schema)
        return row_bytes * (self.spec.rows or 0), 1

    def plan(self) -> list[Part]:
        """Cut the rows into parts, which workers write independently. By default there is one."""
        return [Part(0, 0, self.spec.rows)]

    def prepare(self, stage: Stage) -> None:  # noqa: B027
        """Make what all parts share. May run again, and beside running parts."""

    def encode(self, batch: Batch) -> Any:
        """The work on a batch that needs no position, so that any worker can do it.

        The result is picklable. A value that the format cannot hold raises a `SchemaError` that
        names its column, its row (`Batch.place_of`) and the step that would fix it.
        """
        return self.as_stored(batch)

    def as_stored(self, batch: Batch) -> Batch:
        """The rows in the dtypes of `spec`, where `Format.completed_spec` has changed any."""
        return batch

    @abstractmethod
    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        """Continue a part from its last checkpoint, or without one start it afresh."""

    def open_stream(self, file: BinaryIO) -> Writer:
        """For ``-o -``: a writer of all the rows to a pipe, which it must not seek in or close."""
        raise NotImplementedError

    @property
    def streams(self) -> bool:
        return type(self).open_stream is not Sink.open_stream

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        """Make one output of the parts. After a kill, it runs again.

        Returns the names in `stage.out` to publish, with whatever makes them a dataset last.
        """
        return [self.path.name]

    def name_to_open(self, published: str) -> str:
        """The name that opens all of the output, given the last name that was published."""
        return published

    def check_staged(self, stage: Stage, parts: Sequence[Checkpoint]) -> None:  # noqa: B027
        """After committing parts of an earlier run: refuse a loss that opening would not show."""

    def is_kept(self, rows: Indices, written: int) -> Array:
        """For ``--read-back``: which of these rows an output that holds `written` rows has."""
        return np.ones(len(rows), dtype=bool)

    def summary(self, parts: Sequence[Checkpoint]) -> dict[str, Any]:
        """JSON values for the job's report. ``rows``, ``files`` or ``bytes`` spare a count."""
        return {}
