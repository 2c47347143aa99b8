"""Averaging overlapping patches back into the pictures that they were cut from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from tensordb.converters.job import Job, OpenData, SourceArgument
from tensordb.converters.output import Execution, Output
from tensordb.converters.report import Report
from tensordb.converters.run import run
from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option, worded
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.results.checking import check_channel_order, check_dtype
from tensordb.evaluation.results.files import ResultOptions
from tensordb.evaluation.results.paired import Paired
from tensordb.evaluation.results.pairing import open_source
from tensordb.evaluation.results.result_layout import RESULT, split_declared
from tensordb.evaluation.stitch.pictures import Stitched
from tensordb.formats import manifest
from tensordb.formats.base.result_records import has_record
from tensordb.formats.source import Source, View, read_in_room
from tensordb.io import storage
from tensordb.io.probe import Probe
from tensordb.sources.discovery import detect_format
from tensordb.sources.opening import Opened
from tensordb.steps.builtin.images.patches import PATCH_COLUMNS

FORMATS = ("png", "npy")


def stitch(
    job: Job,
    like: SourceArgument | OpenData | None,
    output: Path,
    *,
    to: str | None,
    column: str | None,
    peak: float | None,
    options: ResultOptions,
    overwrite: bool,
    progress: OnProgress | None = None,
) -> Report:
    """Stitch the job's rows into a folder of files, or into one array if `output` is a ``.npy``."""
    one_array = output.suffix.lower() == ".npy"
    to = to or ("npy" if one_array else "png")
    if to not in FORMATS:
        raise UsageError(f"cannot stitch into {to!r}", hint=f"Use {' or '.join(FORMATS)}")
    if output.suffix.lower() == ".png" or (one_array and to != "npy"):
        notify(f"{output} will be a folder, with a .{to} file for each picture")
    if peak is not None and (to != "png" or not 0 < peak < float("inf")):
        raise UsageError("it is the positive value of white in a PNG", place=option("--peak"))
    places = None if like is None else Job(like, checksums=job.sources.checksums)
    if places is not None and _is_results_folder(job):
        patches: View = _pair_results(job, places, options)
        column = column or RESULT
    else:
        patches = _pair_by_row(job, places, options)
    recipe = job.selection.recipe(Opened(patches), job.plugins)
    pictures = Stitched(recipe, _patch_column(recipe, column), to == "png", peak)
    pictures.check_patch_size(patches.inner[0])
    if one_array and to == "npy":
        pictures.require_one_size(output)
    bare, pixels = pictures.uncovered()
    target = Output(output, "images" if to == "png" else "npy" if one_array else "npy:folder")
    report = run(Recipe(pictures), target, Execution(job.workers, overwrite), progress)
    report.details.update(patches=pictures.patches, uncovered_pixels=pixels)
    pictures.note_repeats()
    if pixels:
        notify(
            f"no patch covers {pluralize(pixels, 'pixel')} of {pluralize(bare, 'picture')}, "
            "left at 0. "
            'A grid with edge="pad", and a stride no larger than the size, covers them all'
        )
    return report


def _is_results_folder(job: Job) -> bool:
    """Whether the source is a folder of a runner's files, or at least not another dataset."""
    if len(job.sources.patterns) != 1:
        return False
    folder = Path(job.sources.patterns[0])
    if not storage.is_dir(folder) or storage.exists(folder / manifest.FILE_NAME):
        return has_record(folder)
    detected = detect_format(Probe(folder))
    return detected is None or detected.holds_results


def _pair_results(job: Job, places: Job, options: ResultOptions) -> Paired:
    """Pair a folder of results with the rows of `places`, by the names of the files."""
    declared, others = split_declared(job.sources.schema)
    like = open_source(places, others if places.open_data is None else ())
    _check_places(like)
    paired = Paired(like, _cut_column(like), Path(job.sources.patterns[0]), options, declared)
    check_dtype(paired)
    if not job.selection.steps:  # Steps may put the channels right.
        check_channel_order(paired)
    paired.results.check_numbering()
    return paired


def _pair_by_row(job: Job, places: Job | None, options: ResultOptions) -> _Placed:
    """Pair the rows of a dataset with those of `places`, or with its own, by number."""
    if options != ResultOptions():
        names = worded(
            "--name, -b, --first-index, --output-index and --as-declared",
            "name, batch_size, first_index, output_index and as_declared",
        )
        notify(
            f"{names} have no effect here: "
            f"they describe a folder of results, which needs {option('--like')}"
        )
    patches = open_source(job, job.sources.schema)
    like = patches if places is None else open_source(places, ())
    _check_places(like)
    if len(patches) != len(like):
        raise SchemaError(
            f"it has {pluralize(len(patches), 'row')}, and {like.path} has {len(like):,}",
            place=patches.path,
            hint=f"Give {option('--like')} the rows that these patches came from",
        )
    return _Placed(like, patches)


def _patch_column(recipe: Recipe, chosen: str | None) -> str:
    """The column that holds the patches after the steps."""
    if chosen is not None:
        return recipe.flow().schema[chosen].name
    arrays = [column.name for column in recipe.flow().schema if column.numeric and column.shape]
    if len(arrays) != 1:
        raise UsageError(
            f"the columns of arrays are: {listed(arrays) or 'none'}",
            place=recipe.source.path,
            hint=f"Say which holds the patches with {option('--column')}; "
            "decode encoded ones with a step",
        )
    return arrays[0]


def _check_places(like: Source) -> None:
    columns = Schema([*like.schema, *like.hidden])
    for name in PATCH_COLUMNS.names:
        column = columns.get(name)
        if column is None or not column.is_integer or column.layout != column.dtype:
            raise SchemaError(
                f"it does not say where patches belong: there is no integer column {name!r}",
                place=like.path,
                hint=f"For {option('--like')}, name the output of the patches(…) step; "
                f"only a .bin export "
                f"keeps these columns when {option('-c')} leaves them out",
            )


def _cut_column(like: Source) -> str | None:
    """A column whose shape a result of the same size may be taken to have."""
    shaped = (c for c in like.schema if c.numeric and len(c.shape) > 1 and not c.varies)
    largest = max(shaped, key=lambda column: math.prod(column.shape), default=None)
    return None if largest is None else largest.name


class _Placed(View):
    """The columns of `patches`, with the places and the keys of `like`."""

    checks_room = True

    def __init__(self, like: Source, patches: Source) -> None:
        super().__init__(like, patches)
        self.path = patches.path
        places = Schema([*like.schema, *like.hidden]).select(PATCH_COLUMNS.names)
        self.schema = Schema([*patches.schema.without(places.names), *places])
        self.hidden = Schema()

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        like, patches = self.inner
        if like is patches:
            return read_in_room(like, rows, columns)
        batch = like.read(rows, [name for name in columns if name in PATCH_COLUMNS])
        values = dict(batch.columns)
        if own := [name for name in columns if name not in PATCH_COLUMNS]:
            values.update(read_in_room(patches, rows, own).columns)
        return batch.recast(self.schema.select(columns), {name: values[name] for name in columns})

    def locate(self, row: int) -> Location:
        return self.inner[1].locate(row)
