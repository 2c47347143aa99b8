"""Averaging overlapping patches back into the pictures that they were cut from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tensordb.converters.output import Execution, Output
from tensordb.converters.report import Report
from tensordb.converters.run import run
from tensordb.core.errors import UsageError, notify
from tensordb.core.text import pluralize
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.evaluation.results.inputs import Filing
from tensordb.evaluation.stitch.patches import open_patches
from tensordb.evaluation.stitch.pictures import Stitched
from tensordb.formats.source import Source
from tensordb.sources.opening import Opened, Sources

FORMATS = ("png", "npy")


def stitch(
    patches: Sources | Source,
    like: Sources | Source | None,
    output: Path,
    *,
    to: str | None,
    column: str | None,
    peak: float | None,
    filing: Filing,
    selection: Selection,
    plugins: Sequence[Path],
    execution: Execution,
    progress: OnProgress | None = None,
) -> Report:
    """Write a folder of pictures or of arrays; an `output` named ``*.npy`` is one stacked array."""
    one_array = output.suffix.lower() == ".npy"
    to = to or ("npy" if one_array else "png")
    if to not in FORMATS:
        raise UsageError(f"cannot stitch into {to!r}", hint=f"Use {' or '.join(FORMATS)}")
    if output.suffix.lower() == ".png" or (one_array and to != "npy"):
        notify(f"{output} will be a folder, with a .{to} file for each picture")
    if peak is not None and (to != "png" or not 0 < peak < float("inf")):
        raise UsageError("it is the positive value of white in a PNG", place="--peak")
    joined = open_patches(patches, like, filing, bool(selection.steps))
    recipe = replace(selection, columns=None).recipe(Opened(joined.source), plugins)
    pictures = Stitched(recipe, joined.column(recipe.flow().schema, column), to == "png", peak)
    pictures.check_patch_size(joined.like)
    if one_array and to == "npy":
        pictures.require_one_size(output)
    bare, pixels = pictures.uncovered()
    target = Output(output, "images" if to == "png" else "npy" if one_array else "npy:folder")
    report = run(Recipe(pictures), target, execution, progress)
    report.details.update(patches=pictures.patches, uncovered_pixels=pixels)
    pictures.note_repeats()
    if to == "png":
        pictures.note_clipping()
    if pixels:
        notify(
            f"no patch covers {pluralize(pixels, 'pixel')} of {pluralize(bare, 'picture')}, "
            "left at 0. "
            'A grid with edge="pad", and a stride no larger than the size, covers them all'
        )
    return report
