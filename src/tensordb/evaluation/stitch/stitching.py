"""Averaging overlapping patches back into the pictures that they were cut from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tensordb.converters.output import Execution, Output
from tensordb.converters.report import Report
from tensordb.converters.run import run
from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.text import listed, pluralize
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.evaluation.results.checking import check_channel_order, check_dtype
from tensordb.evaluation.results.files import Filing
from tensordb.evaluation.results.paired import Paired
from tensordb.evaluation.results.result_layout import RESULT, split_declared
from tensordb.evaluation.stitch.pictures import Stitched
from tensordb.formats import manifest
from tensordb.formats.source import Source, View
from tensordb.io.probe import Probe
from tensordb.sources.discovery import detect_format
from tensordb.sources.opening import Opened, Sources
from tensordb.steps.builtin.images.patches import PATCH_COLUMNS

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


@dataclass(frozen=True)
class Patches:
    source: Source
    from_results: bool
    like: Source
    """The rows that say where the patches belong."""

    def column(self, schema: Schema, chosen: str | None) -> str:
        """The column that holds the patches once steps have left `schema`."""
        if chosen is not None or self.from_results:
            return schema[chosen or RESULT].name
        arrays = [column.name for column in schema if column.numeric and column.shape]
        if len(arrays) != 1:
            raise UsageError(
                f"the columns of arrays are: {listed(arrays) or 'none'}",
                place=self.source.path,
                hint="Say which holds the patches with --column; decode encoded ones with a step",
            )
        return arrays[0]


def open_patches(
    patches: Sources | Source, like: Sources | Source | None, filing: Filing, has_steps: bool
) -> Patches:
    """Results pair with the rows of `like` by name, and a dataset's rows by number."""
    if isinstance(patches, Sources) and like is not None and _is_results_folder(patches):
        declared, others = split_declared(patches.schema)
        if isinstance(like, Sources):
            like = replace(like, schema=tuple(map(str, others))).open().source
        _check_places(like)
        folder = Path(patches.patterns[0])
        paired = Paired(like, _cut_column(like), folder, filing, declared)
        check_dtype(paired)
        if not has_steps:  # Steps may put the channels right.
            check_channel_order(paired)
        paired.results.note_doubts()
        return Patches(paired, True, like)
    if filing != Filing():
        notify(
            "--name, -b, --first-index, --output-index and --as-declared have no effect here: "
            "they describe a folder of results, which needs --like"
        )
    if isinstance(patches, Sources):
        patches = patches.open().source
    if isinstance(like, Sources):
        like = like.open().source
    like = patches if like is None else like
    _check_places(like)
    if len(patches) != len(like):
        raise SchemaError(
            f"it has {pluralize(len(patches), 'row')}, and {like.path} has {len(like):,}",
            place=patches.path,
            hint="Give --like the rows that these patches came from",
        )
    return Patches(_Placed(like, patches), False, like)


def _is_results_folder(patches: Sources) -> bool:
    folder = Path(patches.patterns[0])
    if len(patches.patterns) > 1 or not folder.is_dir() or (folder / manifest.FILE_NAME).exists():
        return False
    found = detect_format(Probe(folder))
    return found is None or found.name in ("bin", "npy")


def _check_places(like: Source) -> None:
    columns = Schema([*like.schema, *like.hidden])
    for name in PATCH_COLUMNS.names:
        column = columns.get(name)
        if column is None or "int" not in column.dtype or column.layout != column.dtype:
            raise SchemaError(
                f"it does not say where patches belong: there is no integer column {name!r}",
                place=like.path,
                hint="Give --like what the patches(…) step wrote; only a .bin export keeps "
                "these columns when -c leaves them out",
            )


def _cut_column(like: Source) -> str | None:
    """A column whose shape a result of the same size may be taken to have."""
    shaped = (c for c in like.schema if c.numeric and len(c.shape) > 1 and not c.varies)
    largest = max(shaped, key=lambda column: math.prod(column.shape), default=None)
    return None if largest is None else largest.name


class _Placed(View):
    """The columns of `patches`, with the places and the keys of `like`."""

    def __init__(self, like: Source, patches: Source) -> None:
        super().__init__(like, patches)
        self.path = patches.path
        places = Schema([*like.schema, *like.hidden]).select(PATCH_COLUMNS.names)
        self.schema = Schema([*patches.schema.without(places.names), *places])
        self.hidden = Schema()

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        like, patches = self.inner
        batch = like.read(rows, [name for name in columns if name in PATCH_COLUMNS])
        values = dict(batch.columns)
        if own := [name for name in columns if name not in PATCH_COLUMNS]:
            values.update(patches.read(rows, own).columns)
        return batch.recast(self.schema.select(columns), {name: values[name] for name in columns})

    def locate(self, row: int) -> Location:
        return self.inner[1].locate(row)
