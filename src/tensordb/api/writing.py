"""`tensordb.write` and the functions around it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensordb.api.dataset import Dataset
from tensordb.api.pipeline import Pipeline
from tensordb.converters import publish
from tensordb.converters.job import (
    Job,
    Paths,
    PathText,
    Rows,
    SchemaArgument,
    Texts,
    job_from,
)
from tensordb.converters.output import Execution
from tensordb.converters.report import Report
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError, notify
from tensordb.core.options import as_text, as_texts, check_int
from tensordb.core.schema import Column, Schema
from tensordb.core.urls import user_path
from tensordb.engine.flow import OnProgress
from tensordb.engine.selection import Selection
from tensordb.formats.base.conform import conform
from tensordb.formats.base.views import keyed_by_column
from tensordb.formats.memory import source_of
from tensordb.formats.registry import given_options
from tensordb.formats.sample import Sample
from tensordb.sources.opening import Opened, Sources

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
    seed: int | None = None,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    workers: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    dry_run: bool = False,
    read_back: bool = False,
    sync: bool = False,
    cluster: str | None = None,
    part: tuple[int, int] | None = None,
    progress: OnProgress | None = None,
    append: bool = False,
    classes: PathText | None = None,
    **options: Any,
) -> Report:
    """Write rows in any writable format. The output appears complete or not at all.

    Args:
        data: A path, a `Dataset`, a `Pipeline`, a `Batch`, a dict of arrays, a pandas or Arrow
            table, or any iterable of rows.
        path: Where to write.
        format: The format to write, such as ``"bin"`` or ``"lmdb:datum"``. By default, the name
            of `path` says.
        seed: Fixes the random draws of `steps`. By default 0, even for a `Dataset` that has one.
        **options: The format's own options, such as ``shards`` or ``batch_size``.

    The other keywords are those of `Job` and of `Job.run`.

    Example:
        >>> images = np.zeros((100, 3, 32, 32), np.float32)
        >>> tensordb.write({"image": images, "label": np.arange(100)}, "train_lmdb").rows
        100
    """
    dialect = options.pop("dialect", None)
    options = given_options(options, "write", locals())
    chosen = Job(
        (),
        columns=columns,
        rows=rows,
        steps=steps,
        seed=seed,
        on_error=on_error,
        max_errors=max_errors,
        plugins=plugins,
        workers=workers,
        classes=classes,
    ).with_output(path, format, dialect=dialect, **options)
    if not isinstance(data, Pipeline):
        job = chosen.changed(open_data=_open(data, schema, Path(path), chosen.selection))
        if seed is None and isinstance(data, Dataset) and data.seed and job.recipe.uses_seed():
            notify(
                f"these steps use seed 0, and not the dataset's {data.seed}. Give "
                f"seed={data.seed} or add them with with_steps, or give seed=0 to keep this"
            )
    elif schema is None and classes is None and chosen.selection == Selection():
        job = chosen.changed(recipe=data.recipe)
    else:
        raise UsageError("a pipeline has its own steps and columns", hint="Give these to it")
    report = job.run(
        overwrite=overwrite,
        resume=resume,
        dry_run=dry_run,
        read_back=read_back,
        sync=sync,
        cluster=cluster,
        part=part,
        progress=progress,
        append=append,
    )
    if isinstance(data, Dataset):  # Opening it has already told the user of these.
        report.losses.add(data.losses)
    return report


def edit(
    path: PathText,
    steps: Texts = (),
    *,
    columns: Texts | None = None,
    rows: Rows | None = None,
    schema: SchemaArgument | None = None,
    classes: PathText | None = None,
    checksums: bool = True,
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    workers: int | None = None,
    resume: bool = False,
    dry_run: bool = False,
    read_back: bool = False,
    progress: OnProgress | None = None,
) -> Report:
    """Run steps on a dataset that tensordb wrote, and swap the result in.

    The dataset keeps its format and its layout. Rows and columns that are left out are deleted.

    Args:
        path: The dataset, by the name that it was written to.
        steps: The text of each step.
        resume: Continue this edit if it was stopped, and do nothing if it has been made.
        dry_run: Change nothing, and count ``changed_rows`` and ``removed_rows`` in the report's
            ``details``.

    The other keywords are those of `Job` and of `Job.run`.

    Example:
        >>> _ = tensordb.write({"label": [0, -1, 2]}, "train_lmdb")
        >>> tensordb.edit("train_lmdb", "where(label >= 0)").rows
        2
    """
    if not isinstance(path, str | os.PathLike):
        hint = "Give its path. To change a Dataset without writing, use with_steps"
        raise UsageError("edit changes a dataset on the disk", hint=hint)
    job = job_from(path, locals())
    from tensordb.converters.changes import editing

    execution = Execution(job.workers, resume=resume, dry_run=dry_run, read_back=read_back)
    report = editing.edit(job, execution, progress)
    report.losses.notify()
    return report


def _open(data: Any, schema: SchemaArgument | None, path: Path, selection: Selection) -> Opened:
    if isinstance(data, str | os.PathLike):
        sources = Sources(as_texts(data), schema=as_texts(schema)).absolute()
        # The fingerprints of released jobs cover every column of the source.
        skipping = selection.on_error == "skip"
        return sources.open(skipping=skipping, wanted=selection.columns or (), open_all=True)
    declared = _schema_of(schema)
    if isinstance(data, Dataset):
        data.schema.require(declared.names)
        return Opened(keyed_by_column(conform(data.source, declared)))
    # Beside the output, where there has to be room for these rows anyway.
    folder = next(
        (f for f in path.absolute().parents if os.access(f, os.W_OK) and f.is_dir()), None
    )
    wanted = () if selection.steps else selection.columns or ()  # A step may need any column.
    return Opened(keyed_by_column(source_of(data, declared, folder, wanted)))


def _schema_of(value: SchemaArgument | None) -> Schema:
    """`Column` objects stay as they are, since their text would lose the class names."""
    if value is None or isinstance(value, str | Mapping):
        return Schema(as_texts(value))
    items = [value] if isinstance(value, Column) else value
    return Schema(item if isinstance(item, Column) else as_text(item) for item in items)


def sample(kind: str, count: int | None = None, seed: int = 0) -> Dataset:
    """Practice data that depends only on its seed.

    Args:
        kind: ``"classic"`` (pictures and labels), ``"llnet"`` (dark and clean patches) or
            ``"sequences"`` (tokens of varying length).
        count: How many rows. By default, about a thousand.
        seed: Fixes the values.

    Example:
        >>> print(tensordb.sample("classic", 5).schema)
        image=float32[3,64,32], label=int64
    """
    return Dataset(Sample(kind, check_int(count, "count"), seed))


def finalize(path: PathText) -> Report | None:
    """Publish an output whose slices were written with ``part=(I, N)``.

    Args:
        path: The path that the slices were written to.

    Returns:
        The report, or None if an earlier call had left only the last renames to do.

    Example:
        >>> for index in range(2):
        ...     _ = tensordb.write(tensordb.sample("classic", 8), "inputs", "bin", part=(index, 2))
        >>> tensordb.finalize("inputs").rows
        8
    """
    return publish.finalize(user_path(path))


def clean(path: PathText) -> list[Path]:
    """Remove what stopped jobs left behind, and return the outputs that it belonged to.

    Args:
        path: An output, or a folder that holds outputs.

    Example:
        >>> _ = tensordb.write(tensordb.sample("classic", 8), "inputs", "bin", part=(0, 2))
        >>> [output.name for output in tensordb.clean("inputs")]
        ['inputs']
    """
    return [staging.path for staging in publish.clean(user_path(path))]
