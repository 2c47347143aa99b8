"""``--info``: the list of input files that Ascend's older benchmark tool reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensordb.core.arrays import Indices, runs_of
from tensordb.core.errors import UsageError
from tensordb.core.wording import option
from tensordb.formats.bin.placements import Layout, Placement
from tensordb.formats.bin.side_file import SideFile, shapes_section

_MOST_CHANNELS = 4


def listed_inputs(layout: Layout, root: Path) -> list[Placement]:
    """The model's inputs or, without a model, the columns of arrays."""
    folders = {placement.column.name: placement for placement in layout.folders()}
    arrays = [name for name, p in folders.items() if p.column.numeric and p.column.shape]
    inputs = [folders[name] for name in layout.feeds.values() or arrays]
    if not inputs:
        cause, hint = "no column of arrays is written as files", "Add the steps that make one"
        raise UsageError(cause, place=option("--info"), hint=hint)
    for text in (str(root / p.entry / (p.pattern or "")) for p in inputs):
        _check_no_space(text)
    return inputs


def info_lines(layout: Layout, root: Path, side: SideFile, files: int) -> Iterator[str]:
    """``index path width height`` for one input of pictures, and else ``index path`` for each."""
    inputs = listed_inputs(layout, root)
    has_sides = len(inputs) == 1 and len(inputs[0].column.shape) in (2, 3)
    for run in runs_of(files):
        names = [layout.stored_names(placement, run, side) for placement in inputs]
        sides = _sides(layout, inputs[0], side, run) if has_sides else [""] * len(run)
        for index, ending, *own in zip(run.tolist(), sides, *names, strict=True):
            for placement, name in zip(inputs, own, strict=True):
                _check_no_space(name)
                yield f"{index} {root / placement.entry / name}{ending}\n"


def _sides(layout: Layout, placement: Placement, side: SideFile, files: Indices) -> list[str]:
    shapes: Sequence[Sequence[int]] = [placement.column.shape] * len(files)
    if placement.axes:
        section = shapes_section(layout.placements.index(placement))
        rows = files * layout.batch_size
        shapes = side.entries(section, np.uint32, placement.axes, rows).tolist()
    pictures = (s[:2] if s[-1] <= _MOST_CHANNELS < s[0] else s[-2:] for s in shapes)
    return [f" {width} {height}" for height, width in pictures]


def _check_no_space(path: str) -> None:
    if len(path.split()) != 1:
        cause = f"the list is split at spaces, so it cannot hold {path!r}"
        raise UsageError(cause, place=option("--info"), hint="Choose names without spaces")
