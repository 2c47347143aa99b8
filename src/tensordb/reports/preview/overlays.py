"""Boxes and masks, drawn over a row's first picture."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError, UsageError, located
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option
from tensordb.reports.preview.pixels import TILE

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_BOXES, _MOST_NAMES = 100, 8
_DETECTION = 6
_OPACITY = 0.5
_UNLABELLED = 255
_GOLDEN_TURN = 0.381966
"""Hues this far apart stay distinct for any run of class numbers."""


class OverlayColumns(NamedTuple):
    boxes: str | None
    masks: str | None

    @classmethod
    def choose(cls, schema: Schema, boxes: str | None, masks: str | None) -> OverlayColumns:
        """Check the columns that were named, and take those with the usual names for the rest."""
        chosen = []
        for flag, name, usual, fits, wanted in (
            ("--boxes", boxes, ("boxes",), _holds_boxes, "boxes, as [boxes, 4] or [boxes, 6]"),
            (
                "--masks",
                masks,
                ("mask", "masks"),
                _holds_masks,
                "class numbers, as [height, width]",
            ),
        ):
            with located(option(flag)):
                if name is not None and not fits(schema[name]):
                    raise UsageError(f"{schema[name]} does not hold {wanted}", hint="Name another")
            chosen.append(name or next((n for n in usual if n in schema and fits(schema[n])), None))
        return cls(*chosen)


def _holds_boxes(column: Column) -> bool:
    return column.numeric and len(column.shape) <= 2 and column.shape[-1:] in ((4,), (5,), (6,))


def _holds_masks(column: Column) -> bool:
    is_array = column.numeric and not column.is_float and len(column.shape) in (2, 3)
    return is_array or (column.dtype, column.shape) == ("bytes", ())


@dataclass(frozen=True)
class Overlay:
    """What is drawn over one picture."""

    boxes: Array
    """Corners, in the picture's own pixels."""
    classes: list[int]
    names: list[str]
    mask: Array | None
    """Class numbers, not much above tile size. 0 is the background."""

    @classmethod
    def of(cls, columns: OverlayColumns, schema: Schema, row: Mapping[str, Any]) -> Overlay:
        given = row.get(columns.boxes or "")
        boxes = np.zeros((0, 4)) if given is None else np.atleast_2d(given).astype(np.float64)
        labels, label_column = row.get("labels"), schema.get("labels")
        classes = np.zeros(len(boxes))
        if boxes.shape[1] == _DETECTION:
            classes = boxes[:, -1]
        elif (
            label_column and label_column.numeric and getattr(labels, "shape", ()) == (len(boxes),)
        ):
            classes = np.asarray(labels)
        else:
            label_column = None
        kept = np.flatnonzero(np.isfinite(boxes).all(axis=1) & np.isfinite(classes))[:_MOST_BOXES]
        numbers = [int(label) for label in classes[kept]]
        names = [(label_column and label_column.class_name(n)) or "" for n in numbers]
        return cls(boxes[kept, :4], numbers, names, _class_map(row.get(columns.masks or "")))

    def draw(self, tile: Image, sides: tuple[int, int]) -> Image:
        """Return the tile with the overlay. `sides` are those of the picture that it shows."""
        from PIL import Image, ImageDraw, ImageFont

        pixels = np.array(tile)
        if self.mask is not None:
            places = (
                np.arange(new) * old // new
                for new, old in zip(pixels.shape, self.mask.shape, strict=False)
            )
            mask = self.mask[np.ix_(*places)]
            for label in np.unique(mask[mask != 0]).tolist():
                inside = mask == label
                pixels[inside] = pixels[inside] * (1 - _OPACITY) + np.multiply(
                    _colour(label), _OPACITY
                )
        tile = Image.fromarray(pixels)
        pen, font = ImageDraw.Draw(tile), ImageFont.load_default()
        scale = np.tile([tile.width / sides[1], tile.height / sides[0]], 2)
        corners = (self.boxes * scale).clip(0, np.tile(tile.size, 2) - 1).reshape(-1, 2, 2)
        for at, ((left, top), (right, bottom)) in enumerate(np.sort(corners, axis=1).tolist()):
            colour = _colour(self.classes[at])
            pen.rectangle((left, top, right, bottom), outline=colour)
            if len(self.names) <= _MOST_NAMES:
                # The built-in font has no other letters.
                name = self.names[at][:20] if self.names[at].isascii() else str(self.classes[at])
                pen.text((left + 2, top), name, colour, font)
        return tile


def _class_map(value: Any) -> Array | None:
    """A mask of class numbers, from such an array, an encoded picture, or one mask an object."""
    if isinstance(value, bytes):
        try:
            value = pictures.decode_raw(value)
        except RecordError:
            return None  # Its own tile says what is wrong.
    if value is None or not value.size:
        return None
    if value.ndim == 3 and value.shape[2] <= 4:
        value = value[..., :3].sum(axis=2, dtype=np.int64)
    elif value.ndim == 3:
        value = np.where(value.any(axis=0), (value != 0).argmax(axis=0) + 1, 0)
    stride = -(-max(value.shape) // (2 * TILE))
    thinned: Array = value[::stride, ::stride].astype(np.int64)
    return thinned


def _colour(label: int) -> tuple[int, int, int]:
    if label == _UNLABELLED:
        return 255, 255, 255
    red, green, blue = colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.85, 1)
    return round(red * 255), round(green * 255), round(blue * 255)
