"""The height and width of a patch, which the patch columns do not record."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensordb.core.arrays import Array
from tensordb.core.errors import SchemaError, notify
from tensordb.core.schema import Column
from tensordb.core.wording import option
from tensordb.formats.source import Source

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class PatchShape:
    height: int
    width: int
    channels: int | None = None
    channels_first: bool = False

    @classmethod
    def of(cls, stored: Sequence[int]) -> PatchShape:
        """HW, HWC or CHW, behind any axes of length 1. A flat patch is taken for a square."""
        shape = list(stored)
        while len(shape) > 1 and shape[0] == 1:
            del shape[0]
        match shape:
            case [count] if count and math.isqrt(count) ** 2 == count:
                return cls(math.isqrt(count), math.isqrt(count))
            case [height, width] if height * width:
                return cls(height, width)
            case [channels, height, width] if channels in _CHANNELS and height == width > 1:
                return cls(height, width, channels, channels_first=channels != width)
            case [height, width, channels] if channels in _CHANNELS and height * width:
                return cls(height, width, channels)
            case [channels, height, width] if channels in _CHANNELS and height * width:
                return cls(height, width, channels, channels_first=True)
        raise SchemaError(
            f"a patch of shape {list(stored)} is neither HW, HWC, CHW nor a flat square",
            hint=f"Give its dtype and shape, as in {option('--schema', 'result=float32[17,17,3]')}",
        )

    @property
    def size(self) -> int:
        return self.height * self.width * (self.channels or 1)

    def as_hwc(self, patches: Array) -> Array:
        if self.channels_first:
            return patches.reshape(len(patches), -1, self.height, self.width).transpose(0, 2, 3, 1)
        return patches.reshape(len(patches), self.height, self.width, -1)


def check_size(patch: PatchShape, before_steps: Column | None, like: Source) -> None:
    """Compare `patch` with the arrays of `like`, the only trace of the size that was cut.

    Steps may undo a resize that `like` shows too, so the size before them counts as well.
    """
    ours = {(patch.height, patch.width), before_steps and _sides(before_steps)}
    theirs = {column: sides for column in like.schema if (sides := _sides(column))}
    # A flat column may be a square patch, but is as likely to hold features.
    odd = [c for c in theirs if theirs[c] not in ours and max(c.shape) < math.prod(c.shape)]
    if not odd:
        return
    height, width = theirs[odd[0]]
    cause = (
        f"the patches to stitch are {patch.height}x{patch.width}, "
        f"but those of {odd[0].name!r} are {height}x{width}"
    )
    if ours.intersection(theirs.values()):
        notify(f"{like.path}: {cause}. The pictures are right only at the size that was cut")
        return
    name = "COLUMN" if before_steps is None else before_steps.in_steps
    step = option("-s", f"{name} |= resize([{height},{width}])")
    raise SchemaError(
        cause,
        place=like.path,
        hint=f"Bring them to the size that was cut, as in {step}, "
        f"or give {option('--like')} the patches as they were cut",
    )


def _sides(column: Column) -> tuple[int, int] | None:
    if not column.numeric or column.varies or math.prod(column.shape) < 2:
        return None
    try:
        shape = PatchShape.of(column.shape)
    except SchemaError:
        return None
    return shape.height, shape.width
