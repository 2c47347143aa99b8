"""Stitched pictures as a source. Reading one reads its own patches and no others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, objects, spread
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, located, notify
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import stack
from tensordb.core.wording import option, worded
from tensordb.engine.flow import Flow
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.stitch.shapes import PatchShape, check_size
from tensordb.formats.base.naming import is_plain_name, stem_of
from tensordb.formats.source import Source, View
from tensordb.steps.builtin.images.patches import PATCH_COLUMNS
from tensordb.steps.row_views import require_end

PICTURE = "picture"
_ELEMENTS_AT_ONCE = 1 << 20
_OVERSHOOT = 0.1
"""A model may go this far below black, or further in this share of the pixels."""
_CORNERS = ("patch_top", "patch_left")


@dataclass
class _Picture:
    number: int
    height: int
    width: int
    key: str | None
    runs: list[list[int]] = field(default_factory=list)
    """The starts and stops of the positions of its patches: one pair, if they come in order."""

    def positions(self) -> Indices:
        starts, stops = np.array(self.runs).T
        return spread(starts, stops - starts)


class Stitched(View):
    """One row a picture: floats laid out as the patches are or, with `as_pixels`, uint8 HWC."""

    def __init__(self, recipe: Recipe, column: str, as_pixels: bool, peak: float | None) -> None:
        super().__init__(recipe.source)
        self._recipe, self._column, self._as_pixels = recipe, column, as_pixels
        require_end(self._flow.base, "stitching")
        patch = self._flow.schema[column]
        if not patch.numeric or patch.optional:
            raise SchemaError(f"{patch} holds no patches", hint="Choose another, or decode it")
        self._pictures, self.patches = _index(self._flow.selecting(PATCH_COLUMNS.names))
        first = self._flow.read(self._pictures[0].positions()[:1])
        self._stored_shape = first.columns[column][0].shape
        with located(self._flow.base.locate(self._pictures[0].runs[0][0])):
            self._shape = PatchShape.of(self._stored_shape)
        for picture in self._pictures:
            elements = picture.height * picture.width * (self._shape.channels or 1)
            limits.ELEMENTS.check(elements, f"{self.path}, picture {picture.number}")
        self._peak = peak or (255 if patch.is_integer else 1)
        dtype = "uint8" if as_pixels else "float64" if patch.dtype == "float64" else "float32"
        shape = self._arranged((VARIES, VARIES, self._shape.channels or 1))
        self.schema, self.hidden = Schema([Column(PICTURE, dtype, shape)]), Schema()
        self.has_keys = True
        self.names = _names(self._pictures)

    @cached_property
    def _flow(self) -> Flow:
        return self._recipe.flow().selecting([self._column, *PATCH_COLUMNS.names])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_flow"}

    def __len__(self) -> int:
        return len(self._pictures)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        numbers, schema = rows.tolist(), self.schema.select(columns)
        values = {
            c.name: stack(c, [self._stitch(self._pictures[n]) for n in numbers]) for c in schema
        }
        return Batch.of(schema, values, len(rows), objects(f"{self.names[n]}.png" for n in numbers))

    def locate(self, row: int) -> Location:
        return Location(f"picture {self.names[row]}").within(self.path)

    def uncovered(self) -> tuple[int, int]:
        """How many pictures have pixels that no patch covers, and how many such pixels in all."""
        bare = [int((self._coverage(picture) == 0).sum()) for picture in self._pictures]
        return sum(map(bool, bare)), sum(bare)

    def check_patch_size(self, like: Source) -> None:
        stored = self._recipe.source.schema.get(self._column)
        check_size(self._shape, stored, like)

    def require_one_size(self, output: Path) -> None:
        first = self._pictures[0]
        for name, other in zip(self.names, self._pictures, strict=True):
            if (other.height, other.width) != (first.height, first.width):
                raise SchemaError(
                    f"one array cannot hold pictures of different sizes: {self.names[0]} is "
                    f"{first.height}x{first.width}, and {name} is {other.height}x{other.width}",
                    place=output,
                    hint="Write a file for each with "
                    + worded("--to npy -o DIR", 'to="npy" and a folder as the output'),
                )

    def note_clipping(self) -> None:
        """Give a note if much of the first picture is clipped, as a wrong scale would cause."""
        means, name = self._means(self._pictures[0]), self.names[0]
        if 2 * np.count_nonzero(means > self._peak) > means.size:
            notify(
                f"most of picture {name} is clipped to white: its values reach "
                f"{np.nanmax(means):.4g}, and white is {self._peak:g}. "
                f"Give the value of white with {option('--peak')}"
            )
        elif np.count_nonzero(means < -_OVERSHOOT * self._peak) > _OVERSHOOT * means.size:
            notify(
                f"much of picture {name} is clipped to black: its values go down to "
                f"{np.nanmin(means):.4g}. Bring them between 0 and white with a step, "
                "such as rescale(0.5, 0.5) for values from -1 to 1"
            )

    def note_repeats(self) -> None:
        """Give a note if the first picture has several patches at every place.

        Each run of the patches step numbers its pictures from 0, so joined runs always share it.
        """
        corners = [
            np.column_stack([batch.columns[name] for name in _CORNERS])
            for batch in self._batches(self._pictures[0], _CORNERS)
        ]
        uses = np.unique(np.concatenate(corners), axis=0, return_counts=True)[1]
        if uses.min() == uses.max() > 1:
            notify(
                f"picture {self.names[0]} has {uses[0]} patches at each place, which are averaged. "
                "If these are sets that were cut apart and then joined, stitch each on its own"
            )

    def _means(self, picture: _Picture) -> Array:
        shape = self._shape
        sums = np.zeros((picture.height, picture.width, shape.channels or 1))
        with np.errstate(all="ignore"):
            for batch in self._batches(picture, [self._column, *_CORNERS]):
                patches = shape.as_hwc(self._stacked(batch)).astype(np.float64)
                corners = (batch.columns[name].tolist() for name in _CORNERS)
                for patch, top, left in zip(patches, *corners, strict=True):
                    inside = sums[top : top + shape.height, left : left + shape.width]
                    inside += patch[: inside.shape[0], : inside.shape[1]]
            sums /= np.maximum(self._coverage(picture), 1)[..., None]
        return sums

    def _stitch(self, picture: _Picture) -> Array:
        shape, means = self._shape, self._means(picture)
        with np.errstate(all="ignore"):
            if self._as_pixels:
                if np.isnan(means.min()):
                    as_npy = option("--to", "npy", keyword="to")
                    notify(f"some patches hold NaN, which is written as black. {as_npy} keeps it")
                means *= 255 / self._peak
                np.rint(np.nan_to_num(means, copy=False), out=means).clip(0, 255, out=means)
            if shape.channels_first and not self._as_pixels:
                means = means.transpose(2, 0, 1)
            pixels = means.astype(self.schema[PICTURE].numpy, order="C")
        return pixels if shape.channels else pixels[..., 0]

    def _arranged(self, hwc: tuple[int, int, int]) -> tuple[int, ...]:
        if self._shape.channels_first and not self._as_pixels:
            return hwc[2], *hwc[:2]
        return hwc if self._shape.channels else hwc[:2]

    def _coverage(self, picture: _Picture) -> Array:
        """How many patches lie on each pixel: the running sums of marks at their corners."""
        marks = np.zeros((picture.height + 1, picture.width + 1), np.int32)
        for batch in self._batches(picture, _CORNERS):
            tops, lefts = (batch.columns[name].astype(np.int64) for name in _CORNERS)
            bottoms = np.minimum(tops + self._shape.height, picture.height)
            rights = np.minimum(lefts + self._shape.width, picture.width)
            np.add.at(marks, (np.r_[tops, bottoms], np.r_[lefts, rights]), 1)
            np.subtract.at(marks, (np.r_[tops, bottoms], np.r_[rights, lefts]), 1)
        return marks.cumsum(axis=0, out=marks).cumsum(axis=1, out=marks)[:-1, :-1]

    def _batches(self, picture: _Picture, columns: Sequence[str]) -> Iterator[Batch]:
        flow, positions = self._flow.selecting(columns), picture.positions()
        step = max(_ELEMENTS_AT_ONCE // self._shape.size, 1)
        return (flow.read(positions[at : at + step]) for at in range(0, len(positions), step))

    def _stacked(self, batch: Batch) -> Array:
        values = batch.columns[self._column]
        if not isinstance(values, np.ndarray):
            for at, shape in enumerate(map(tuple, values.shapes.tolist())):
                if shape != self._stored_shape:
                    raise RecordError(
                        f"this patch has shape {list(shape)}, the first {list(self._stored_shape)}",
                        place=batch.place_of(at).within(self.path),
                        hint="Stitch patches of one size at a time",
                        kind="unsupported",
                    )
        return np.asarray(values)


def _index(flow: Flow) -> tuple[list[_Picture], int]:
    """The pictures in the order of their numbers, and how many patches they have."""
    pictures: dict[int, _Picture] = {}
    patches = 0
    for batch in flow.batches():
        assert batch.origin is not None
        patches += len(batch)
        numbers, tops, lefts, heights, widths = (batch.columns[n] for n in PATCH_COLUMNS.names)
        outside = (tops < 0) | (tops >= heights) | (lefts < 0) | (lefts >= widths)
        if outside.any():
            raise _misplaced(flow, batch, int(outside.argmax()), "lies outside its picture")
        keys = [None] * len(batch) if batch.row_keys is None else batch.row_keys.tolist()
        facts = (side.tolist() for side in (batch.origin["position"], numbers, heights, widths))
        for at, (position, number, height, width, key) in enumerate(zip(*facts, keys, strict=True)):
            if number not in pictures:
                pictures[number] = _Picture(number, height, width, key, [[position, position]])
            picture = pictures[number]
            if (height, width) != (picture.height, picture.width):
                raise _misplaced(flow, batch, at, f"gives picture {number} another size")
            if key != picture.key:
                picture.key = None  # Such keys name the patches, not the picture.
            if position <= picture.runs[-1][1]:
                picture.runs[-1][1] = position + 1
            else:
                picture.runs.append([position, position + 1])
    if not pictures:
        raise SchemaError("there is no patch", place=flow.base.path, hint="Check the steps")
    if min(pictures) < 0:  # Hashes, which are in no order and make poor names.
        return [replace(p, number=number) for number, p in enumerate(pictures.values())], patches
    return [pictures[number] for number in sorted(pictures)], patches


def _misplaced(flow: Flow, batch: Batch, at: int, how: str) -> RecordError:
    assert batch.origin is not None
    return RecordError(
        f"this patch {how}",
        place=flow.locate(int(batch.origin["row"][at])),
        hint=f"Give {option('--like')} what one run of the patches(…) step wrote",
        kind="usage",
    )


def _names(pictures: Sequence[_Picture]) -> list[str]:
    """The keys' stems, led by the pictures' numbers where stems repeat, or else the numbers."""
    numbers = [f"{picture.number:07d}" for picture in pictures]
    stems = [stem_of(picture.key or "") for picture in pictures]
    if all(stems) and len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{number}_{stem}" for number, stem in zip(numbers, stems, strict=True)]
    return stems if all(is_plain_name(f"{stem}.png") for stem in stems) else numbers
