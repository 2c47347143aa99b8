"""What ``--model`` adds to an export: its checks, and the command that runs it on the device."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.schema import VARIES, Schema
from tensordb.core.wording import option
from tensordb.formats.base.model_inputs import Feed, batch_size_of, match_inputs
from tensordb.formats.base.models import read_model
from tensordb.formats.base.sink_checks import required_values
from tensordb.formats.bin.format import BinOptions
from tensordb.formats.bin.placements import Layout
from tensordb.formats.sink import OutputSpec
from tensordb.io.globs import as_path

_NPY_NAMES = "{index:07d}.npy"


def spec_for_model(spec: OutputSpec, options: BinOptions) -> OutputSpec:
    """Give the inputs' columns their dtypes, and note all that the sink needs of the model."""
    assert options.model is not None
    model = read_model(as_path(options.model))
    feeds = match_inputs(model.inputs, spec.schema)
    schema = spec.schema
    for tensor, name in feeds:
        if name in options.npy:
            cause = f"{name!r} feeds the model's input {tensor.name!r}, which needs a file a batch"
            hint = f"For .npy files, use {option('--name', _NPY_NAMES)}"
            raise UsageError(cause, place=option("--npy"), hint=hint)
        schema = schema.with_column(schema[name].replace(dtype=tensor.dtype))
    settings = {
        "model": model.path.stem,
        "batch_size": batch_size_of(feeds, schema),
        "feeds": [feed.to_json() for feed in feeds],
    }
    return replace(spec, schema=schema, settings=settings)


def feeds_of(spec: OutputSpec) -> list[Feed]:
    return [Feed.from_json(entry) for entry in spec.settings.get("feeds", ())]


def check_fixed_shapes(feeds: Sequence[Feed], schema: Schema, batch_size: int) -> None:
    """Refuse what the schema alone shows not to fit, before any row is read."""
    for feed in feeds:
        if not (column := schema[feed.column]).varies:
            feed.shape_for(column, column.shape, batch_size)


def converted(batch: Batch, spec: OutputSpec) -> Batch:
    """Convert the inputs' columns to the model's dtypes."""
    for feed in feeds_of(spec):
        column, own = spec.schema[feed.column], batch.schema[feed.column]
        values = feed.converted(column, required_values(batch, own, "a model's input"))
        batch = batch.with_column(column, objects(values) if column.optional else values)
    return batch


def how_to_run(spec: OutputSpec, layout: Layout, files: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """For the job's report: the command for the device. `files` describes each column's files."""
    feeds, by_column = feeds_of(spec), {entry["column"]: entry for entry in files}
    folders = [by_column[feed.column]["path"] for feed in feeds]
    # Buckets number their files alike, so each needs a folder of its own for its results.
    results = "result_Files" + (f"_{Path(folders[0]).parent.name}" if spec.buckets else "")
    words = ["python3", "-m", "ais_bench", "--model", f"{spec.settings['model']}.om"]
    words += ["--input", ",".join(folders), "--output", ".", "--output_dirname", results]
    dynamic = [feed for feed in feeds if feed.input.shape is None or VARIES in feed.input.shape]
    shapes, needs = [by_column[feed.column]["shape"] for feed in dynamic], None
    if any(VARIES in shape for shape in shapes):
        words += ["--auto_set_dymshape_mode", "1", "--outputSize", "BYTES"]
        needs = "The inputs' shapes vary, so compile the model with dynamic shapes"
        if not any(placement.npy_files for placement in layout.placements):
            needs += f", and export .npy files with {option('--name', _NPY_NAMES)}"
        needs += ". BYTES is the most that each output may take"
    elif dynamic:
        sizes = ";".join(map(partial(_input_shape, spec), dynamic, shapes))
        needs = f"The model has dynamic axes, so compile it for the input shape {sizes}"
    return {
        "feeds": [
            {"input": feed.input.name, "folder": f} for feed, f in zip(feeds, folders, strict=True)
        ],
        "ais_bench": [{"command": shlex.join(words), "needs": needs}],
    }


def _input_shape(spec: OutputSpec, feed: Feed, file_shape: Sequence[int]) -> str:
    """As the model compiler takes it: ``image:1,3,224,224``."""
    shape = feed.shape_for(spec.schema[feed.column], file_shape[1:], file_shape[0])
    return f"{feed.input.name}:{','.join(map(str, shape))}"
