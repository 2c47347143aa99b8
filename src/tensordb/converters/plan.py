"""From a recipe and an output to the parts that workers can write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.converters.fingerprint import Identity, identify
from tensordb.converters.output import Execution, Output, place_of_output
from tensordb.converters.target import Target, check_options
from tensordb.core.arrays import Indices
from tensordb.core.errors import SchemaError, UsageError, notify
from tensordb.core.schema import KEY
from tensordb.core.sink import OutputSpec, Part, Sink
from tensordb.engine.flow import Flow
from tensordb.engine.recipe import Recipe
from tensordb.formats.registry import (
    check_not_packed,
    format_for_output,
    format_named,
    parse_format,
)
from tensordb.steps.row_views import pick, require_end


@dataclass
class Plan:
    """All that a worker needs. It pickles small: paths, text and counts, but no data."""

    recipe: Recipe
    path: Path
    target: Target
    identity: Identity
    counted: bool
    order: Indices | None = None
    """The rows sorted by bucket, for an export of buckets."""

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
        flow = self.recipe.counted_flow() if self.counted else self.recipe.flow()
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


def make_plan(recipe: Recipe, output: Output, execution: Execution) -> Plan:
    """Every mistake that can be known before data moves is raised here. No file is touched."""
    path = place_of_output(output.path)
    format, dialect = (
        parse_format(output.format) if output.format else (format_for_output(output.path), None)
    )
    check_not_packed(output.path, format)
    if (named := format_named(output.path)) and named != format:
        notify(f"{output.path}: its name says {named.name}, but it is written as {format.name}")
    options = replace(output.options, dialect=dialect or output.options.dialect)
    sink = format.sink(options.dialect)
    check_options(format.name, sink, options)
    if execution.sync and sink.synced:
        notify(f"--sync has no effect: {format.name} outputs are always flushed to the disk")
    flow = recipe.flow()
    require_end(flow.base, "writing")
    if not len(flow.schema):
        raise SchemaError("there is no column to write", place=recipe.source.path, hint="Keep one")
    if not format.keeps_classes or options.dialect == "datum":
        for column in (column for column in flow.schema if column.classes):
            notify(
                f"{path}: this format cannot store the class names of {column.place}, so only the "
                "numbers are written. 'tensordb inspect --json' on the source lists the names"
            )
    spread = execution.cluster is not None or execution.part is not None
    if spread and format.name == "lmdb" and options.shards is None:
        raise UsageError(
            "an LMDB has one writer, so it cannot be spread over machines",
            place=path,
            hint="Add --shards N, for a folder of N databases that opens as one",
        )
    bucket = recipe.bucket if format.name == "bin" else None
    counted = spread or options.shards is not None or bucket is not None
    identity = identify(recipe, format.name, options)
    hidden = (n for n in sink.hidden_columns if n in flow.available and n not in flow.columns)
    spec = OutputSpec(
        flow.schema,
        recipe.counted_flow().length if counted else flow.length,
        flow.base.has_keys,
        identity.fingerprint,
        flow.available.select(hidden),
    )
    plan = Plan(recipe, path, Target(format.name, spec, options), identity, counted)
    if bucket is not None:
        lengths = recipe.counted_flow().selecting([bucket.length.name]).batches(recipe.threads)
        buckets = np.concatenate([np.empty(0, np.int64), *map(bucket.buckets_of, lengths)])
        sizes = np.bincount(buckets, minlength=len(bucket.bounds)).tolist()
        every = tuple(zip(bucket.bounds, bucket.batch_sizes, sizes, strict=True))
        plan.target = replace(plan.target, buckets=tuple(b for b in every if b[2]) or every[:1])
        plan.order = np.argsort(buckets, kind="stable")
    if execution.read_back and not plan.sink.reads_back:
        raise UsageError(
            f"this {format.name} output does not open as the rows that went in",
            place="--read-back",
            hint="Leave it out",
        )
    return plan
