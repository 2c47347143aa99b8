"""Cutting pictures into patches, with columns that record where each patch came from."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensordb.core import limits
from tensordb.core.arrays import Array
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import StepError, located
from tensordb.core.location import Location
from tensordb.core.randomness import Randomness, fold
from tensordb.core.room import Filling
from tensordb.core.schema import VARIES, Schema
from tensordb.core.wording import worded
from tensordb.steps.base import Context, StepValueError, Transform
from tensordb.steps.blocks import join_blocks
from tensordb.steps.builtin.images.sizes import Shape, pair, picture_shape
from tensordb.steps.builtin.rows import column_names, repeat_rows
from tensordb.steps.registry import row_step

PATCH_COLUMNS = Schema(
    [
        "patch_source=int64",
        "patch_top=int32",
        "patch_left=int32",
        "source_height=int32",
        "source_width=int32",
    ]
)
"""The columns that `patches` adds, and that stitching reads."""

_LEFT, _TOP = 0, 1


@row_step
def patches(
    context: Context,
    columns: str | list[str],
    size: int | list[int] = 17,
    stride: int | list[int] = 3,
    edge: Literal["drop", "pad"] = "drop",
    count: int | None = None,
) -> Transform:
    """Cut pictures into small patches, and make a row of each patch.

    All the named columns are cut at the same positions, and the other columns are repeated. Patches
    start every `stride` pixels, going down and then across, or at `count` random positions.
    ``edge="drop"`` keeps only the patches that fit. ``edge="pad"`` also keeps those that cross the
    edge, and fills them with zeros.

    The added columns patch_source, patch_top, patch_left, source_height and source_width let
    'tensordb stitch' put the pictures together again.

    Example: ``patches(pixels, size=4, stride=2)``
    """
    schema = context.schema
    cut = schema.select(column_names(schema, columns))
    if not len(cut):
        raise StepError("no column is named", hint='Write patches("image", size=17)')
    for name in PATCH_COLUMNS.names:
        if name in schema:
            raise StepError(f"there is already a column {name!r}", hint="Drop or rename it first")
    if count is not None:
        if count < 1:
            raise StepError(f"cannot cut {count} patches", hint="Give a count of 1 or more")
        limits.ELEMENTS.check(count)
    randomness = None if count is None else context.next_randomness()
    layout = _Layout(pair(size), pair(stride, "stride"), edge == "pad", count or 0, randomness)
    for column in cut:
        with located(column.place):
            picture_shape(column)
            if column.optional:
                hint = worded("Give it a --schema", "Declare it with schema=")
                raise StepError("patches cannot cut an optional column", hint=hint)
    fixed = [column for column in cut if VARIES not in column.shape[:2]]
    if fixed:
        layout.check({column.name: column.shape for column in fixed})
    return _Patches(schema, cut.names, layout)


@dataclass(frozen=True)
class _Layout:
    """The size of the patches, and how their positions are chosen."""

    size: tuple[int, int]
    stride: tuple[int, int]
    padded: bool
    count: int
    randomness: Randomness | None

    def check(self, shapes: dict[str, Shape]) -> tuple[int, int]:
        """Return the height and width of one row's pictures, which must all be the same."""
        [(first, (height, width, *_)), *others] = shapes.items()
        for name, shape in others:
            if shape[:2] != (height, width):
                raise StepValueError(
                    f"{first!r} is {height}x{width}, but {name!r} is {shape[0]}x{shape[1]}",
                    hint="Resize or crop them to one size first",
                )
        if not self.padded and (height < self.size[0] or width < self.size[1]):
            raise StepValueError(
                f"a {height}x{width} picture is smaller than a {self.size[0]}x{self.size[1]} patch",
                place=Location.of(column=first),
                hint='Use a smaller size, or edge="pad"',
            )
        return height, width

    def corners(self, sides: tuple[int, int], origin: Array) -> tuple[Array, Array]:
        """Return the top and the left of each patch of one row."""
        fitting = [max(side - size, 0) + 1 for side, size in zip(sides, self.size, strict=True)]
        if self.randomness is not None:
            tops = self.randomness.uniform(origin, self.count, _TOP)[0] * fitting[0]
            lefts = self.randomness.uniform(origin, self.count, _LEFT)[0] * fitting[1]
            return tops.astype(np.int64), lefts.astype(np.int64)
        ends = sides if self.padded else fitting
        tops, lefts = (np.arange(0, ends[axis], self.stride[axis]) for axis in (0, 1))
        return np.tile(tops, len(lefts)), lefts.repeat(len(tops))

    def cut(self, picture: Array, tops: Array, lefts: Array) -> Array:
        if self.padded:
            margins = [(0, size) for size in self.size] + [(0, 0)] * (picture.ndim - 2)
            picture = np.pad(picture, margins)
        windows = sliding_window_view(picture, self.size + picture.shape[2:])
        pieces: Array = windows[tops, lefts].reshape(len(tops), *self.size, *picture.shape[2:])
        return pieces


class _Patches(Transform):
    drops_rows = adds_rows = True

    def __init__(self, schema: Schema, names: tuple[str, ...], layout: _Layout) -> None:
        self._names, self._layout = names, layout
        resized = [
            c.replace(shape=layout.size + c.shape[2:]) if c.name in names else c for c in schema
        ]
        self.schema = Schema([*resized, *PATCH_COLUMNS])

    def needs(self, wanted: Set[str]) -> Set[str]:
        kept = wanted - set(PATCH_COLUMNS.names)
        return kept if kept & set(self._names) else kept | {self._names[0]}

    def __call__(self, batch: Batch) -> Batch:
        assert batch.origin is not None
        names = [name for name in self._names if name in batch.columns]
        sides = [
            self._layout.check({name: batch[name][row].shape for name in names})
            for row in range(len(batch))
        ]
        corners, filling = [], Filling(len(batch))
        patch_bytes = sum(self.schema[name].nbytes or 0 for name in names) + ORIGIN.itemsize
        for row, own in enumerate(sides):
            corners.append(self._layout.corners(own, batch.origin[row : row + 1]))
            filling.add(len(corners[-1][0]) * patch_bytes)
        counts = np.array([len(tops) for tops, _ in corners], dtype=np.int64)
        pieces = repeat_rows(batch, counts, without=names)
        for name in names:
            column = self.schema[name]
            cuts = (self._layout.cut(p, *at) for p, at in zip(batch[name], corners, strict=True))
            needs_no_copy = len(batch) == 1 and not column.varies
            stacked = next(cuts) if needs_no_copy else join_blocks(column, cuts, len(pieces))
            pieces = pieces.with_column(column, stacked)
        added = [
            _picture_numbers(batch.origin).repeat(counts),
            *np.concatenate(corners, axis=1),
            *np.transpose(sides).repeat(counts, axis=1),
        ]
        for column, values in zip(PATCH_COLUMNS, added, strict=True):
            pieces = pieces.with_column(column, values.astype(column.numpy))
        return pieces


def _picture_numbers(origin: Array) -> Array:
    """Number each picture by its source row.

    If an earlier step made several pictures from one row, all but the first get a negative hash.
    """
    is_first = np.isin(origin["piece"], np.append(fold(0, 0), np.uint64(0)))
    hashed = (fold(origin["row"], origin["piece"]) >> np.uint64(1)).astype(np.int64)
    return np.where(is_first, origin["row"], -1 - hashed)
