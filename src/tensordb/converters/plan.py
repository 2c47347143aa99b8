"""From a recipe and an output to the parts that workers can write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensordb.converters.fingerprint import Identity, fingerprint_of, identify
from tensordb.converters.history import job_entry
from tensordb.converters.output import Execution, Output, place_of_output
from tensordb.converters.target import Target, check_dtypes, checked_options
from tensordb.core.arrays import Indices
from tensordb.core.errors import SchemaError, UsageError, notify
from tensordb.core.schema import KEY
from tensordb.core.wording import command, option, worded
from tensordb.engine.flow import Flow
from tensordb.engine.recipe import Recipe
from tensordb.formats.history import JobEntry
from tensordb.formats.registry import (
    check_writable,
    format_named,
)
from tensordb.formats.sink import BucketSize, OutputSpec, Part, Sink
from tensordb.steps.row_views import pick, require_end

if TYPE_CHECKING:
    from tensordb.converters.staging import Staging
    from tensordb.steps.builtin.buckets import Bucket


class Change(Protocol):
    """What a job does to the dataset that is at its output, rather than replacing it."""

    @property
    def counts_rows(self) -> bool: ...

    def flow(self, flow: Flow) -> Flow:
        """The rows to write, given the job's own."""

    def put_in_place(self, sink: Sink, staging: Staging, names: Sequence[str], rows: int) -> None:
        """Publish the staged output, which has these names and this many rows."""


@dataclass
class Plan:
    """All that a worker needs. It pickles small: paths, text and counts, but no data."""

    recipe: Recipe
    path: Path
    target: Target
    identity: Identity
    counted: bool
    """Whether the rows were counted first, so that a position is an output row."""
    order: Indices | None = None
    """The rows sorted by bucket, for a format that writes buckets."""
    change: Change | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def sink(self) -> Sink:
        return self.target.sink(self.path)

    @cached_property
    def parts(self) -> list[Part]:
        return self.sink.plan()

    @cached_property
    def flow(self) -> Flow:
        flow = _flow_to_write(self.recipe, self.counted, self.change)
        if self.order is not None:
            flow = replace(flow, base=pick(flow.base, self.order))
        spec = self.target.spec
        return flow.selecting([*spec.schema.names, *spec.hidden.names])

    def new_files(self) -> Iterable[str | Path]:
        """The files that the job may write, where their names come from the rows' keys."""
        return self.sink.planned_files(self._keys())

    def _keys(self) -> Iterator[str | None]:
        has_column = self.flow.schema.get(KEY.name) == KEY
        for batch in self.flow.selecting([KEY.name] if has_column else []).batches():
            keys = batch.columns[KEY.name] if has_column else batch.row_keys
            yield from [None] * len(batch) if keys is None else keys

    def positions(self, part: Part) -> range:
        return range(part.start, len(self.flow.base) if part.stop is None else part.stop)


def make_plan(
    recipe: Recipe,
    output: Output,
    execution: Execution,
    history: Sequence[JobEntry] = (),
    change: Change | None = None,
) -> Plan:
    """Every mistake that can be known before data moves is raised here. No file is touched.

    Without a `history` for the output, it is this job alone.
    """
    path = place_of_output(output.path)
    format, dialect = output.resolve()
    check_writable(format, output.path)
    named = format_named(output.path, with_plugins=bool(output.path.suffix))
    if named and named != format:
        notify(f"{output.path}: its name says {named.name}, but it is written as {format.name}")
    options = checked_options(format, dialect, output.options)
    flow = recipe.flow()
    require_end(flow.base, "writing")
    if not len(flow.schema):
        raise SchemaError("there is no column to write", place=recipe.source.path, hint="Keep one")
    check_dtypes(format, flow.schema)
    if execution.is_distributed:
        format.check_distributable(path, options)
    bucket = recipe.bucket if format.writes_buckets else None
    if bucket is not None and change is not None:
        cause = "the bucket step would give this dataset another layout"
        raise UsageError(cause, place=path, hint=f"Write a new one with {command('convert')}")
    counted = execution.is_distributed or format.needs_row_count(options) or bucket is not None
    identity = identify(recipe, format.name, dialect, options.given)
    counted = counted or (change is not None and change.counts_rows)
    flow = _flow_to_write(recipe, counted, change)
    buckets, order = ((), None) if bucket is None else _sort_into_buckets(recipe, bucket)
    hidden = flow.available.select(
        name
        for name in format.hidden_columns
        if name in flow.available and name not in flow.columns
    )
    # The same sources give another output where they change a dataset.
    fingerprint = (
        fingerprint_of([identity.fingerprint, history]) if change else identity.fingerprint
    )
    spec = OutputSpec(
        flow.schema, flow.length, flow.base.has_keys, fingerprint, hidden, dialect, buckets
    )
    spec = replace(spec, history=history or [job_entry(recipe, "write", fingerprint)])
    target = Target(format.name, format.completed_spec(spec, options), options.given)
    plan = Plan(recipe, path, target, identity, counted, order, change)
    _check_sink(plan.sink, format.name, execution)
    return plan


def _flow_to_write(recipe: Recipe, counted: bool, change: Change | None) -> Flow:
    flow = recipe.counted_flow() if counted else recipe.flow()
    return flow if change is None else change.flow(flow)


def _sort_into_buckets(recipe: Recipe, bucket: Bucket) -> tuple[tuple[BucketSize, ...], Indices]:
    """The buckets that have rows, and the positions of the rows, bucket by bucket."""
    lengths = recipe.counted_flow().selecting([bucket.length.name]).batches(recipe.threads)
    numbers = np.concatenate([np.empty(0, np.int64), *map(bucket.buckets_of, lengths)])
    counts = np.bincount(numbers, minlength=len(bucket.bounds)).tolist()
    sizes = tuple(map(BucketSize, bucket.bounds, bucket.batch_sizes, counts))
    used = tuple(size for size in sizes if size.rows)
    return used or sizes[:1], np.argsort(numbers, kind="stable")


def _check_sink(sink: Sink, format: str, execution: Execution) -> None:
    if execution.read_back and not sink.reads_back:
        raise UsageError(
            f"this {format} output does not open as the rows that went in",
            place=option("--read-back"),
            hint="Leave it out",
        )
    if execution.sync and sink.synced:
        notify(f"{option('--sync')} has no effect: {format} outputs are always flushed to the disk")
    for column in sink.spec.schema:
        if column.classes and not sink.stores_classes:
            listing = worded("'tensordb inspect --json' on the source", "The source's schema")
            notify(
                f"{sink.path}: this format cannot store the class names of {column.place}, so only "
                f"the numbers are written. {listing} lists the names"
            )
