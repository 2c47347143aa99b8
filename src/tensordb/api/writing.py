"""`tensordb.write` and the calls around it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensordb.api import arguments
from tensordb.api.arguments import PathText, Rows, SchemaArgument, Texts
from tensordb.api.dataset import Dataset, report_losses
from tensordb.api.pipeline import Pipeline
from tensordb.converters import publish
from tensordb.converters.output import Execution, Output
from tensordb.converters.report import Report
from tensordb.converters.run import run
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.sink import WriteOptions
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.formats.base.conform import conform
from tensordb.formats.base.views import keyed_by_column
from tensordb.formats.memory import source_of
from tensordb.formats.sample import Sample
from tensordb.sources.opening import Opened

Data = Dataset | Pipeline | Batch | Mapping[str, Any] | Iterable[Any] | PathText


def write(
    data: Data,
    path: PathText,
    format: str | None = None,
    *,
    columns: Texts | None = None,
    rows: Rows | None = None,
    schema: SchemaArgument | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: PathText | Sequence[PathText] = (),
    progress: OnProgress | None = None,
    **options: Any,
) -> Report:
    """Write a dataset, a pipeline's rows, a dict of arrays, a table or any iterable of rows.

    `format` is as ``--to`` spells it, and otherwise comes from the name. The other keywords are
    the command line's flags: `workers`, `overwrite`, `resume`, `dry_run`, `sync`, `read_back`,
    `cluster`, `part`; `shards`, `key_format`, `compact`; `batch_size`, `last_batch`, `names`,
    `first_index`, `folders`, `npy`, `expect`.

    >>> tensordb.write({"image": x, "label": y}, "train_lmdb")  # doctest: +SKIP
    """
    execution, layout = split_options(options)
    selection = arguments.selection_of(steps, columns, rows, seed, on_error, max_errors)
    recipe: Recipe
    if isinstance(data, Pipeline):
        if schema is not None or selection != type(selection)():
            raise UsageError("a pipeline has its own steps and columns", hint="Give these to it")
        recipe = data.recipe
    else:
        opened = _open(data, schema, Path(path), selection)
        recipe = selection.recipe(opened, arguments.paths(plugins), execution.workers)
    report = run(recipe, Output(Path(path), format, layout), execution, progress)
    report_losses(report.losses)
    if isinstance(data, Dataset):  # Opening it has already told of these.
        report.losses.add(data.losses)
    return report


def split_options(options: Mapping[str, Any]) -> tuple[Execution, WriteOptions]:
    running = {field.name for field in dataclasses.fields(Execution)}
    arguments.refuse_unknown(options, [*running, *vars(WriteOptions())])
    layout = {name: value for name, value in options.items() if name not in running}
    if isinstance(layout.get("names"), str):
        layout["names"] = {"": layout["names"]}
    for name in layout.keys() & {"shards", "batch_size", "first_index"}:
        layout[name] = arguments.check_int(layout[name], name)
    layout["expect"] = arguments.texts(layout.get("expect"))
    execution = Execution(**{name: options[name] for name in running & options.keys()})
    arguments.check_int(execution.workers, "workers")
    return execution, WriteOptions(**layout)


def _open(data: Any, schema: SchemaArgument | None, path: Path, selection: Selection) -> Opened:
    if isinstance(data, str | os.PathLike):
        sources = arguments.sources_of(data, {"schema": schema}).absolute()
        # The fingerprints of released jobs cover every column of the source.
        skipping = selection.on_error == "skip"
        return sources.open(skipping=skipping, wanted=selection.columns or (), open_all=True)
    declared = arguments.schema_of(schema)
    if isinstance(data, Dataset):
        data.schema.require(declared.names)
        return Opened(keyed_by_column(conform(data.source, declared)))
    # Beside the output, where there has to be room for these rows anyway.
    folder = next(
        (f for f in path.absolute().parents if os.access(f, os.W_OK) and f.is_dir()), None
    )
    wanted = () if selection.steps else selection.columns or ()  # A step may need any column.
    return Opened(keyed_by_column(source_of(data, declared, folder, wanted)))


def sample(kind: str, count: int | None = None, seed: int = 0) -> Dataset:
    """Seeded practice data: ``"classic"``, ``"llnet"`` or ``"sequences"``."""
    arguments.check_int(count, "count")
    return Dataset(Sample(kind, count, seed))


def finalize(path: PathText) -> Report | None:
    """Publish an output whose slices were written with ``part=(I, N)``."""
    return publish.finalize(Path(path))


def clean(path: PathText) -> list[Path]:
    """Remove what stopped jobs left of the output `path`, or of those in that folder."""
    return [staging.path for staging in publish.clean(Path(path))]
