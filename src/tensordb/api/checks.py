"""`tensordb.inspect`, `stats`, `preview`, `verify`, `diff` and `overlap`.

Each returns a report whose ``to_json()`` is what the command prints with ``--json``.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensordb.api.dataset import Dataset
from tensordb.converters.job import (
    Paths,
    PathText,
    Rows,
    SchemaArgument,
    SourceArgument,
    Texts,
    job_from,
)
from tensordb.core.errors import notify
from tensordb.core.options import as_texts
from tensordb.engine.flow import OnProgress
from tensordb.formats.base.models import Model
from tensordb.reports.diff import comparison
from tensordb.reports.diff.report import Diff
from tensordb.reports.diff.values import Tolerance
from tensordb.reports.overlap import search
from tensordb.reports.overlap.report import Overlap
from tensordb.reports.overview import Overview, model_named, overview
from tensordb.reports.preview import cells
from tensordb.reports.stats import summary
from tensordb.reports.verify import verification
from tensordb.reports.verify.findings import Verification

Data = Dataset | SourceArgument


def inspect(
    data: Data,
    *,
    columns: Texts | None = None,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    workers: int | None = None,
    **options: Any,
) -> Overview | Model:
    """Describe a dataset's format, rows, columns and files, or a model's inputs and outputs.

    Args:
        data: A `Dataset`, the `source` of `Job`, or the path of an ONNX or MindIR file.

    The keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write(tensordb.sample("classic", 10), "train_lmdb")
        >>> found = tensordb.inspect("train_lmdb")
        >>> found.format, found.rows, found.schema.names
        ('lmdb', 10, ('image', 'label'))
    """
    job = job_from(data, locals())
    if model := model_named(job):
        return model
    found = overview(job.recipe)
    job.recipe.losses_of_counting().notify()
    return found


def stats(
    data: Data,
    *,
    per_channel: int | None = None,
    columns: Texts | None = None,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    workers: int | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> summary.Stats:
    """Measure each column's range, mean, spread, NaN and Inf, lengths and classes.

    Args:
        data: A `Dataset`, or the `source` of `Job`.
        per_channel: An axis, along which the mean and the spread are also measured.
        progress: Called with the number of rows that are done, and their total.

    The other keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write({"x": [1.0, 2.0, 6.0]}, "data.parquet")
        >>> tensordb.stats("data.parquet").columns["x"].mean
        3.0
    """
    found = summary.stats(job_from(data, locals()).recipe, per_channel, progress)
    found.losses.notify()
    return found


def preview(
    data: Data,
    path: PathText | None = None,
    *,
    count: int = 24,
    by_class: bool = False,
    boxes: str | None = None,
    masks: str | None = None,
    overwrite: bool = False,
    columns: Texts | None = None,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    workers: int | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> cells.Preview:
    """Draw rows as a labelled contact sheet, which is the result's Pillow ``image``.

    Args:
        data: A `Dataset`, or the `source` of `Job`.
        path: A PNG file to save the sheet as.
        count: How many rows to show.
        by_class: Spread those rows evenly over the classes, rather than show the first. The
            classes come from the column that has class names, or else from ``label``.
        boxes: The column of boxes or detections to draw over the first picture. By default,
            ``boxes``, if there is one.
        masks: The column of masks to draw over it. By default, ``mask`` or ``masks``.
        overwrite: Replace an existing file.
        progress: Called with the number of rows that are done, and their total.

    The other keywords are those of `Job`.

    Example:
        >>> tensordb.preview(tensordb.sample("llnet"), "sheet.png", count=6).rows
        6
    """
    job = job_from(data, locals())
    target = None if path is None else Path(path)
    found = cells.preview(job, target, count, by_class, overwrite, progress, boxes, masks)
    for message in found.bad:
        notify(f"cannot show {message}")
    return found


def verify(
    data: Data,
    *,
    repair_index: bool = False,
    columns: Texts | None = None,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    workers: int | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Verification:
    """Read and check everything. Damage raises nothing: see the result's ``ok`` and ``damage``.

    Args:
        data: A `Dataset`, or the `source` of `Job`.
        repair_index: First rebuild the index of a MindRecord, where it needs that.
        progress: Called with the number of rows that are done, and their total.

    The other keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write(tensordb.sample("classic", 10), "train_lmdb")
        >>> tensordb.verify("train_lmdb").ok
        True
    """
    return verification.verify(job_from(data, locals()), repair=repair_index, progress=progress)


def diff(
    a: Data,
    b: Data,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    columns: Texts | None = None,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    workers: int | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Diff:
    """Compare the columns and values of two datasets, in any formats. NaN equals NaN.

    Args:
        a: A `Dataset`, or the `source` of `Job`.
        b: The same for the other side.
        atol: The absolute difference up to which numbers count as equal.
        rtol: The same, relative to the size of the number.
        progress: Called with the number of rows that are done, and their total.

    The other keywords are those of `Job`, and apply to both sides.

    Example:
        >>> _ = tensordb.write(tensordb.sample("classic", 10), "train_lmdb")
        >>> tensordb.diff("train_lmdb", tensordb.sample("classic", 10)).equal
        True
    """
    jobs = job_from(a, locals()), job_from(b, locals())
    found = comparison.diff(*jobs, Tolerance(atol, rtol), progress)
    found.losses.notify()
    return found


def overlap(
    a: Data,
    b: Data | None = None,
    *,
    label: str | None = None,
    steps_a: Texts = (),
    steps_b: Texts = (),
    columns: Texts | None = None,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: Paths = (),
    format: str | None = None,
    schema: SchemaArgument | None = None,
    by_position: bool = False,
    join: str = "position",
    key_replace: Texts | Mapping[str, str] = (),
    files: Texts = (),
    classes: PathText | None = None,
    checksums: bool = True,
    workers: int | None = None,
    progress: OnProgress | None = None,
    **options: Any,
) -> Overlap:
    """Find the rows of `b` that also occur in `a` or, without `b`, the duplicates within `a`.

    It compares the exact values of `columns`, which by default are all but the key and the label.

    Args:
        a: A `Dataset`, or the `source` of `Job`.
        b: The same for the other side.
        label: The column of labels, to tell whether those of equal rows disagree. By default, the
            one that has class names, or else ``label``.
        steps_a: Steps for `a` alone, which run before `steps`.
        steps_b: The same for `b`.
        progress: Called with the number of rows that are done, and their total.

    The other keywords are those of `Job`, and apply to both sides.

    Example:
        >>> _ = tensordb.write({"x": [5, 6, 5], "label": [0, 1, 1]}, "data.parquet")
        >>> [pair] = tensordb.overlap("data.parquet").pairs
        >>> pair.a, pair.b, pair.labels_differ
        (0, 2, True)
    """
    jobs = job_from(a, locals()), None if b is None else job_from(b, locals())
    found = search.overlap(*jobs, label, (as_texts(steps_a), as_texts(steps_b)), progress)
    found.losses.notify()
    return found
