"""Stitched pictures as a source. Reading one reads its own patches and no others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, located, notify
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import stack
from tensordb.core.wording import worded
from tensordb.engine.flow import Flow
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.stitch.pixels import Clipping, scale_to_pixels
from tensordb.evaluation.stitch.places import Picture, find_pictures, picture_names
from tensordb.evaluation.stitch.shapes import PatchShape, check_size
from tensordb.formats.source import Source, View
from tensordb.steps.builtin.images.patches import PATCH_COLUMNS
from tensordb.steps.row_views import require_end

PICTURE = "picture"
_ELEMENTS_AT_ONCE = 1 << 20
_BAND_ELEMENTS = 1 << 24
_MOST_BANDS = 16
"""A patch is read for each band that it touches, so the bands of a huge picture grow with it."""
_CORNERS = ("patch_top", "patch_left")


class Stitched(View):
    """One row a picture: floats laid out as the patches are or, with `as_pixels`, uint8 HWC."""

    def __init__(self, recipe: Recipe, column: str, as_pixels: bool, peak: float | None) -> None:
        super().__init__(recipe.source)
        self._recipe, self._column, self._as_pixels = recipe, column, as_pixels
        require_end(self._flow.base, "stitching")
        patch = self._flow.schema[column]
        if not patch.numeric or patch.optional:
            raise SchemaError(f"{patch} holds no patches", hint="Choose another, or decode it")
        self._pictures, self.patches = find_pictures(self._flow.selecting(PATCH_COLUMNS.names))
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
        self.names = picture_names(self._pictures)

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

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        value_bytes = sum(column.numpy.itemsize for column in self.schema.select(columns))
        areas = [self._pictures[n].height * self._pictures[n].width for n in rows.tolist()]
        return np.array(areas, np.int64) * (self._shape.channels or 1) * value_bytes

    def locate(self, row: int) -> Location:
        return Location(f"picture {self.names[row]}").within(self.path)

    def uncovered(self) -> tuple[int, int]:
        """How many pictures have pixels that no patch covers, and how many such pixels in all."""
        bare = [
            sum(int((self._coverage(picture, band) == 0).sum()) for band in self._bands(picture))
            for picture in self._pictures
        ]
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

    def note_repeats(self) -> None:
        """Give a note if the first picture has several patches at every place.

        Each run of the patches step numbers its pictures from 0, so joined runs always share it.
        """
        uses = np.unique(self._pictures[0].places(), axis=0, return_counts=True)[1]
        if uses.min() == uses.max() > 1:
            notify(
                f"picture {self.names[0]} has {uses[0]} patches at each place, which are averaged. "
                "If these are sets that were cut apart and then joined, stitch each on its own"
            )

    def _stitch(self, picture: Picture) -> Array:
        shape = self._shape
        hwc = picture.height, picture.width, shape.channels or 1
        result = np.empty(self._arranged(hwc), self.schema[PICTURE].numpy)
        is_chw = shape.channels_first and not self._as_pixels
        target = result.transpose(1, 2, 0) if is_chw else result.reshape(hwc)
        clipping = Clipping(self._peak) if picture is self._pictures[0] else None
        with np.errstate(all="ignore"):
            for band in self._bands(picture):
                means = self._means(picture, band)
                if self._as_pixels:
                    if clipping:
                        clipping.add(means)
                    scale_to_pixels(means, self._peak)
                target[band.start : band.stop] = means
                del means  # Or it would stay until the next band is complete.
        if clipping:
            clipping.mention(self.names[0])
        return result

    def _bands(self, picture: Picture) -> Iterator[range]:
        """Runs of the picture's lines, since float64 sums are up to eight times its size."""
        line = picture.width * (self._shape.channels or 1)
        step = max(_BAND_ELEMENTS // line, picture.height // _MOST_BANDS + 1)
        return (range(picture.height)[top : top + step] for top in range(0, picture.height, step))

    def _touches(self, picture: Picture, band: range) -> Array:
        tops = picture.places()[:, 0]
        return (tops < band.stop) & (tops + self._shape.height > band.start)

    def _means(self, picture: Picture, band: range) -> Array:
        shape = self._shape
        sums = np.zeros((len(band), picture.width, shape.channels or 1))
        for batch in self._batches(np.unique(picture.positions()[self._touches(picture, band)])):
            patches = shape.as_hwc(self._stacked(batch))
            corners = (batch.columns[name].tolist() for name in _CORNERS)
            for patch, top, left in zip(patches, *corners, strict=True):
                below = patch[max(band.start - top, 0) :]
                inside = sums[max(top - band.start, 0) :][: len(below), left : left + shape.width]
                inside += below[: inside.shape[0], : inside.shape[1]]
        coverage = self._coverage(picture, band)
        sums /= np.maximum(coverage, 1, out=coverage)[..., None]
        return sums

    def _arranged(self, hwc: tuple[int, int, int]) -> tuple[int, ...]:
        if self._shape.channels_first and not self._as_pixels:
            return hwc[2], *hwc[:2]
        return hwc if self._shape.channels else hwc[:2]

    def _coverage(self, picture: Picture, band: range) -> Array:
        """How many patches lie on each pixel: the running sums of marks at their corners."""
        marks = np.zeros((len(band) + 1, picture.width + 1), np.int32)
        tops, lefts = picture.places()[self._touches(picture, band)].T
        bottoms = np.minimum(tops + self._shape.height, band.stop) - band.start
        rights = np.minimum(lefts + self._shape.width, picture.width)
        tops = np.maximum(tops - band.start, 0)
        np.add.at(marks, (np.r_[tops, bottoms], np.r_[lefts, rights]), 1)
        np.subtract.at(marks, (np.r_[tops, bottoms], np.r_[rights, lefts]), 1)
        return marks.cumsum(axis=0, out=marks).cumsum(axis=1, out=marks)[:-1, :-1]

    def _batches(self, positions: Indices) -> Iterator[Batch]:
        flow = self._flow.selecting([self._column, *_CORNERS])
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
