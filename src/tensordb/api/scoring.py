"""`tensordb.score`, `pairs` and `stitch`: working with the results of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
from tensordb.converters.report import Report
from tensordb.core.options import as_texts, check_int
from tensordb.core.urls import user_path
from tensordb.evaluation.results.checking import check_dtype
from tensordb.evaluation.results.files import ResultOptions
from tensordb.evaluation.results.pairing import pair_up
from tensordb.evaluation.score import Score, score_pairs
from tensordb.evaluation.stitch import stitching


def score(
    results: PathText,
    truth: SourceArgument | Dataset = (),
    column: str | None = None,
    metrics: Texts = (),
    *,
    minimum: Mapping[str, float] | None = None,
    maximum: Mapping[str, float] | None = None,
    worst: int = 5,
    per_class: bool = False,
    model: PathText | None = None,
    name: str | None = None,
    batch_size: int | None = None,
    first_index: int | None = None,
    output_index: int = 0,
    as_declared: bool = False,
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
) -> Score:
    """Score a model's results, which are paired with the truth by their file names.

    Args:
        results: The folder of ``.bin``, ``.npy`` or ``.txt`` files that the runner wrote, or a
            COCO results file.
        truth: The export that the model ran on, or a `Dataset` or source with the same rows.
            Without it, steps make the truth from ``key``, the name of each input.
        column: The column that holds the truth. By default, the only one.
        metrics: The text of each metric, such as ``"top1"`` or ``"psnr(peak=255)"``.
        minimum: Lower thresholds by metric. One that is missed is listed in the score's
            ``missed``, and raises nothing.
        maximum: Upper thresholds, likewise.
        worst: How many of the worst rows to list.
        per_class: Also give the metrics for each class, as the score's ``per_class``.
        model: An ONNX or MindIR file, for the dtypes, shapes and names of its outputs.
        name: The pattern that named the input files. By default, the export's.
        batch_size: The rows in each file. By default, the export's, or 1.
        first_index: The first file's index. By default, the export's, or 0.
        output_index: Which of the model's outputs to read.
        as_declared: Go on, with a warning, if the results look misread.
        schema: Layouts, where ``"result=float16"`` describes one row's result. By default that is
            float32, shaped like the truth or as class scores.
        steps: Steps, which see the columns ``result`` and ``truth``, the source's own, and every
            output as ``result_0``, ``result_1`` and so on.

    The other keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write({"label": [0, 1, 2, 1]}, "inputs", "bin", batch_size=4)
        >>> np.eye(3, dtype="float32")[[0, 1, 2, 2]].tofile("0000000_0.bin")  # The model's result.
        >>> tensordb.score(".", "inputs", "label", ["top1"])["top1"]
        0.75
    """
    given = locals()
    pairing = pair_up(user_path(results), job_from(truth, given), column, ResultOptions.of(given))
    check_int(worst, "worst")
    texts = as_texts(metrics)
    outcome = score_pairs(pairing, texts, minimum or {}, maximum or {}, worst, per_class)
    outcome.losses.notify()
    return outcome


def pairs(
    results: PathText,
    truth: SourceArgument | Dataset = (),
    column: str | None = None,
    *,
    model: PathText | None = None,
    name: str | None = None,
    batch_size: int | None = None,
    first_index: int | None = None,
    output_index: int = 0,
    as_declared: bool = False,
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
) -> Iterator[tuple[Any, Any]]:
    """Iterate over each row's result and truth, for a metric of your own.

    The arguments are those of `score`, which takes some from `Job`.

    Example:
        >>> _ = tensordb.write({"y": [1.0, 2.0]}, "inputs", "bin", batch_size=2)
        >>> np.array([1.5, 2.0], "float32").tofile("0000000_0.bin")  # The model's result.
        >>> [float(result - truth) for result, truth in tensordb.pairs(".", "inputs")]
        [0.5, 0.0]
    """
    given = locals()
    pairing = pair_up(user_path(results), job_from(truth, given), column, ResultOptions.of(given))
    if pairing.has_result_files:
        check_dtype(pairing.paired)
        pairing.paired.results.check_numbering()
    recipe = pairing.recipe
    flow = recipe.flow()  # Here, so that mistakes show before the first pair is asked for.

    def each_pair() -> Iterator[tuple[Any, Any]]:
        losses = recipe.losses_of_counting()
        for batch in flow.batches(losses=losses):
            yield from zip(*batch.columns.values(), strict=True)
        losses.notify()

    return each_pair()


def stitch(
    patches: SourceArgument | Dataset,
    output: PathText,
    *,
    like: SourceArgument | Dataset | None = None,
    to: str | None = None,
    column: str | None = None,
    peak: float | None = None,
    schema: SchemaArgument | None = None,
    steps: Texts = (),
    plugins: Paths = (),
    name: str | None = None,
    batch_size: int | None = None,
    first_index: int | None = None,
    output_index: int = 0,
    as_declared: bool = False,
    checksums: bool = True,
    workers: int | None = None,
    overwrite: bool = False,
) -> Report:
    """Average overlapping patches back into the pictures that they were cut from.

    Args:
        patches: A folder of a model's results, or a `Dataset` or source with the rows of `like`.
        output: A folder, or one stacked array if the name ends in ``.npy``.
        like: What the ``patches`` step wrote, which has their places. By default, `patches`.
        to: The kind of file for each picture: ``"png"``, the default, or ``"npy"``.
        column: The column that holds the patches. That of results is ``result``.
        peak: The value of white in a PNG. By default, 1 for floats and 255 for integers.
        overwrite: Replace an earlier output.

    The other keywords are those of `score` and `Job`.

    Example:
        >>> pictures = np.ones((2, 8, 8), "float32")
        >>> _ = tensordb.write({"x": pictures}, "inputs", "bin", steps='patches("x", 4, 2)')
        >>> tensordb.stitch("inputs", "stitched.npy").rows
        2
        >>> np.array_equal(np.load("stitched.npy"), pictures)
        True
    """
    given = locals()
    return stitching.stitch(
        job_from(patches, given),
        like,
        user_path(output),
        to=to,
        column=column,
        peak=peak,
        options=ResultOptions.of(given),
        overwrite=overwrite,
    )
