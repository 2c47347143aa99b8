"""Finding, in one pass over the patch columns, which pictures there are and where patches lie."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tensordb.core.arrays import Indices, spread
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError
from tensordb.core.wording import option
from tensordb.engine.flow import Flow
from tensordb.formats.base.naming import is_plain_name, stem_of
from tensordb.steps.builtin.images.patches import PATCH_COLUMNS


@dataclass
class Picture:
    number: int
    height: int
    width: int
    key: str | None
    runs: list[list[int]] = field(default_factory=list)
    """The starts and stops of the positions of its patches: one pair, if they come in order."""
    corners: array[int] = field(default_factory=lambda: array("i"))
    """The top and the left of each patch in turn, kept so that they need not be read again."""

    def add(self, position: int, corner: list[int]) -> None:
        if self.runs and position == self.runs[-1][1]:
            self.runs[-1][1] += 1
        else:
            self.runs.append([position, position + 1])
        self.corners.extend(corner)

    def positions(self) -> Indices:
        starts, stops = np.array(self.runs).T
        return spread(starts, stops - starts)

    def places(self) -> Indices:
        """The corners as ``[patches, 2]``."""
        return np.array(self.corners, np.int64).reshape(-1, 2)


def find_pictures(flow: Flow) -> tuple[list[Picture], int]:
    """The pictures in the order of their numbers, and how many patches they have."""
    pictures: dict[int, Picture] = {}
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
        corners = np.column_stack([tops.astype(np.int32), lefts.astype(np.int32)]).tolist()
        for at, (position, number, height, width, key) in enumerate(zip(*facts, keys, strict=True)):
            if number not in pictures:
                pictures[number] = Picture(number, height, width, key)
            picture = pictures[number]
            if (height, width) != (picture.height, picture.width):
                raise _misplaced(flow, batch, at, f"gives picture {number} another size")
            if key != picture.key:
                picture.key = None  # Such keys name the patches, not the picture.
            picture.add(position, corners[at])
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


def picture_names(pictures: Sequence[Picture]) -> list[str]:
    """The keys' stems, led by the pictures' numbers where stems repeat, or else the numbers."""
    numbers = [f"{picture.number:07d}" for picture in pictures]
    stems = [stem_of(picture.key or "") for picture in pictures]
    if all(stems) and len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{number}_{stem}" for number, stem in zip(numbers, stems, strict=True)]
    return stems if all(is_plain_name(f"{stem}.png") for stem in stems) else numbers
