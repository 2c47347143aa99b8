"""Collecting the statistics of each column in one pass over the rows."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError, notify
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.values import stack
from tensordb.core.wording import option, worded
from tensordb.engine.flow import HasLosses, OnProgress, RowLosses
from tensordb.engine.recipe import Recipe
from tensordb.reports.stats.moments import Moments, Spread
from tensordb.steps.row_views import require_end

_MOST_CLASSES = 1 << 15
_LONGEST_CLASS_NAME = 256
_MOST_CHANNELS = 4096
_BUFFERED_ELEMENTS = 1 << 21
_COUNT = np.dtype(np.int64)


@dataclass(frozen=True, kw_only=True)
class ColumnStats(Spread):
    """The statistics of one column. Those of `Spread` cover every element of every row."""

    column: Column
    """The column that was measured."""
    nulls: int = 0
    """How many rows hold None."""
    lengths: Spread | None = None
    """The lengths of text or bytes, or the number of elements in rows whose shape may vary."""
    shapes: tuple[list[int], ...] | None = None
    """The least and the greatest size of each axis, if the shape may vary."""
    classes: dict[Any, int] | None = None
    """How often each value occurs, if each row holds one integer, bool or short text."""
    channels: list[Spread] | None = None
    """With ``per_channel``, the statistics of each channel."""
    normalize: str | None = None
    """With ``per_channel``, the step that gives each channel mean 0 and standard deviation 1."""

    def to_json(self) -> dict[str, Any]:
        """Return the statistics as a dict of JSON values."""
        entry: dict[str, Any] = {"dtype": self.column.dtype, "shape": list(self.column.shape)}
        entry |= {name: getattr(self, name) for name in (*asdict(Spread()), "nulls")}
        if self.lengths is not None:
            entry["lengths"] = {key: getattr(self.lengths, key) for key in ("min", "max", "mean")}
        if self.shapes is not None:
            entry["min_shape"], entry["max_shape"] = self.shapes
        if self.classes is not None:
            entry["classes"] = {class_name(value): n for value, n in self.classes.items()}
        if self.column.classes is not None:
            entry["class_names"] = list(self.column.classes)
        if self.channels is not None:
            keys = "min", "max", "mean", "std"
            entry["per_channel"] = {key: [getattr(c, key) for c in self.channels] for key in keys}
            entry["normalize"] = self.normalize
        return entry


@dataclass(frozen=True)
class Stats(HasLosses):
    """The result of `stats`: statistics for each column of a dataset."""

    rows: int
    """How many rows were measured."""
    columns: dict[str, ColumnStats]
    """The statistics by column name. A field of a column of records is ``COLUMN.FIELD``."""
    losses: RowLosses
    """The rows that were skipped as bad, or dropped by a step."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        return {"rows": self.rows, "columns": {n: c.to_json() for n, c in self.columns.items()}}


def class_name(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def stats(recipe: Recipe, axis: int | None = None, progress: OnProgress | None = None) -> Stats:
    """Measure every column, and with `axis` also each channel along that axis of a value."""
    flow = recipe.flow()
    require_end(flow.base, "stats")
    columns = [column for column, _ in _leaves(Batch.empty(flow.schema))]
    if axis is not None and not any(_has_axis(column, axis) for column in columns):
        raise _no_such_axis(flow.schema, axis)
    surveys = [_Survey(column, axis, _BUFFERED_ELEMENTS // len(columns)) for column in columns]
    rows, losses = 0, recipe.losses_of_counting()
    for batch in flow.batches(min(recipe.threads, 1), losses, progress):
        rows += len(batch)
        for survey, (_, values) in zip(surveys, _leaves(batch), strict=True):
            survey.add(values)
    return Stats(rows, {survey.column.name: survey.result() for survey in surveys}, losses)


def _leaves(batch: Batch, prefix: str = "") -> Iterator[tuple[Column, Any]]:
    """Every column with its values, and after a column of records each of its fields."""
    for column in batch.schema:
        values = batch.columns[column.name]
        yield column.replace(name=prefix + column.name) if prefix else column, values
        if column.fields is not None:
            records = [Batch.empty(column.fields), *(item for item in values if item is not None)]
            yield from _leaves(Batch.concat(records), f"{prefix}{column.name}.")


class _Survey:
    """The running figures of one column. `room` is how many elements it may keep."""

    def __init__(self, column: Column, axis: int | None, room: int) -> None:
        self.column, self._room = column, room
        self._axis = axis if axis is not None and _has_axis(column, axis) else None
        self._nulls = self._texts = 0
        self._numbers = Moments(column.numpy, _block(room)) if column.numeric else None
        has_lengths = column.varies or not column.numeric
        self._lengths = Moments(_COUNT, _block(room)) if has_lengths else None
        self._extremes = np.empty((0, len(column.shape)), np.int64)
        names_classes = column.dtype in ("string", "bool") or column.is_integer or column.classes
        self._classes: Counter[Any] | None = Counter() if names_classes else None
        self._channels: list[Moments] | None = None

    def add(self, values: Any) -> None:
        if self.column.optional:
            present = [value for value in values if value is not None]
            self._nulls += len(values) - len(present)
            values = stack(self.column.replace(optional=False), present)
        if not len(values):
            return
        rows = values if isinstance(values, Ragged) else Ragged.from_stacked(values)
        if self._numbers is not None:
            self._numbers.add(rows.values)
        else:
            self._texts += len(rows.values)
        if self._lengths is not None:
            self._lengths.add(rows.sizes if self.column.numeric else _lengths_of(rows.values))
        if self.column.varies:
            shapes = np.concatenate([self._extremes, rows.shapes])
            self._extremes = np.stack([shapes.min(axis=0), shapes.max(axis=0)])
        if self._classes is not None:
            self._classes = _with_classes(self._classes, rows)
        if self._axis is not None:
            self._add_channels(rows, self._axis)

    def result(self) -> ColumnStats:
        spread = self._numbers.spread() if self._numbers else Spread(self._texts)
        channels = [channel.spread() for channel in self._channels or ()]
        return ColumnStats(
            **asdict(spread),
            column=self.column,
            nulls=self._nulls,
            lengths=self._lengths.spread() if self._lengths else None,
            shapes=tuple(self._extremes.tolist()) or None,
            classes=dict(sorted(self._classes.items())) if self._classes else None,
            channels=channels or None,
            normalize=_normalize(self.column, channels, self._axis or 0) if channels else None,
        )

    def _add_channels(self, rows: Ragged, axis: int) -> None:
        sizes = rows.shapes[:, axis]
        count = int(sizes[0]) if self._channels is None else len(self._channels)
        if count > _MOST_CHANNELS or (sizes != count).any():
            why = f"is longer than {_MOST_CHANNELS:,}" if count > _MOST_CHANNELS else "varies"
            notify(f"{self.column.place} has no figures per channel, since its axis {axis} {why}")
            self._axis = self._channels = None
            return
        if self._channels is None:
            block = _block(self._room // max(count, 1))
            self._channels = [Moments(self.column.numpy, block) for _ in range(count)]
        stacks = [np.asarray(rows)] if rows.uniform else [row[None] for row in rows]
        for stacked in stacks:
            planes = np.moveaxis(stacked, axis + 1 if axis >= 0 else axis, 0)
            for channel, plane in zip(self._channels, planes, strict=True):
                channel.add(plane.reshape(-1))


def _block(room: int) -> int:
    return min(max(room, 1 << 10), 1 << 16)


def _lengths_of(items: Array) -> Array:
    return np.fromiter(map(len, items), _COUNT, len(items))


def _with_classes(counts: Counter[Any], rows: Ragged) -> Counter[Any] | None:
    """`counts` with these rows, or None once the column shows that it holds no classes."""
    if (rows.sizes != 1).any():
        return None
    if rows.dtype == object and _lengths_of(rows.values).max() > _LONGEST_CLASS_NAME:
        return None
    if rows.dtype.kind == "f" and np.isnan(rows.values).any():
        return None
    counts.update(rows.values.tolist())
    return counts if len(counts) <= _MOST_CLASSES else None


def _has_axis(column: Column, axis: int) -> bool:
    return column.numeric and -len(column.shape) <= axis < len(column.shape)


def _normalize(column: Column, channels: list[Spread], axis: int) -> str | None:
    """Write the `normalize` step with all the digits of float32, and 1 for a deviation of 0."""
    with np.errstate(over="ignore", under="ignore"):
        figures = np.array([(c.mean or 0, c.std or 0) for c in channels]).astype(np.float32).T
    if not np.isfinite(figures).all():
        return None
    figures[1, figures[1] == 0] = 1
    means, stds = (", ".join(map(str, line)) for line in figures)
    return f"{column.in_steps} |= normalize([{means}], [{stds}], axis={axis})"


def _no_such_axis(schema: Schema, axis: int) -> UsageError:
    hint = "Count the axes of one row's value: 0 for CHW, -1 for HWC"
    if encoded := next((column for column in schema if column.dtype == "bytes"), None):
        options = option("-s", f"{encoded.in_steps} |= decode"), option("--per-channel", -1)
        hint = f"Decode pictures first: {worded(' ', ', ').join(options)}"
    cause = f"no column of numbers has an axis {axis} ({schema})"
    return UsageError(cause, place=option("--per-channel"), hint=hint)
