"""What a dataset is, from its headers."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from tensordb.converters.job import Job
from tensordb.core.errors import FormatError, LimitError, RecordError, UsageError, notify, reading
from tensordb.core.schema import Schema
from tensordb.core.urls import shown
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.formats.base.models import Model, is_model, read_model
from tensordb.formats.history import JobEntry
from tensordb.io.globs import as_path
from tensordb.steps.row_views import is_endless

_LISTED_FILES = 8


@dataclass(frozen=True)
class Overview:
    """The result of `inspect`: the format, size and columns of a dataset."""

    format: str
    """The name of the format, such as ``"lmdb"``."""
    rows: int | None
    """The number of rows, or None for a stream that repeats for ever."""
    files: int
    """The number of files that hold the data."""
    bytes: int
    """The total size of those files."""
    paths: list[str]
    """The paths of the first eight files."""
    schema: Schema
    """The columns, after any steps."""
    first_shapes: dict[str, list[int]]
    """The first row's shape in each column whose shape may vary."""
    details: dict[str, Any]
    """Facts that depend on the format, such as its dialect."""
    history: list[JobEntry] = field(default_factory=list)
    """The jobs that made the dataset, oldest first. Empty if it records none, and after steps."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        counts = {name: getattr(self, name) for name in ("format", "rows", "bytes", "files")}
        fields = {**counts, "paths": self.paths, "columns": self.schema.to_json()}
        fields["history"] = self.history
        return fields | {key: value for key, value in self.details.items() if key not in fields}


def model_named(job: Job) -> Model | None:
    """The model that is the job's only source, if it is one."""
    paths = [as_path(pattern) for pattern in job.sources.patterns]
    if len(paths) != 1 or job.sources.format is not None or not is_model(paths[0]):
        return None
    if job.source_keywords() or job.selection != Selection():
        cause = "a model has no rows or columns for the options to apply to"
        raise UsageError(cause, place=paths[0], hint="Leave them out")
    return read_model(paths[0])


def overview(recipe: Recipe) -> Overview:
    source, flow = recipe.source, recipe.counted_flow()
    varying = flow.selecting(column.name for column in flow.schema if column.varies)
    shapes = {}
    if varying.columns and len(flow.base):
        with suppress(RecordError, LimitError):  # A bad first row does not hide the headers.
            first = varying.read(np.zeros(1, np.int64)).columns
            shapes = {name: list(v[0].shape) for name, v in first.items() if v[0] is not None}
    with reading(source.path):
        return Overview(
            source.format,
            None if is_endless(flow.base) else len(flow.base),
            *source.disk_usage(),
            [shown(os.fspath(path)) for path in islice(source.files(), _LISTED_FILES)],
            flow.schema,
            shapes,
            source.details(),
            _history(recipe),
        )


def _history(recipe: Recipe) -> list[JobEntry]:
    try:
        return [] if recipe.steps else recipe.source.history()
    except FormatError as error:  # It does not hide the headers either.
        notify(f"{error.place}: {error.cause}, so it is not shown")
        return []
