"""After the device: `tensordb.score`, `tensordb.pairs` and `tensordb.stitch`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensordb.api.dataset import Dataset
from tensordb.converters.job import (
    Job,
    Paths,
    PathText,
    Rows,
    SchemaArgument,
    SourceArgument,
    Texts,
    job_from,
)
from tensordb.converters.output import Execution
from tensordb.converters.report import Report
from tensordb.core.errors import UsageError
from tensordb.core.options import as_texts, check_int
from tensordb.evaluation import score as scoring
from tensordb.evaluation.results.checking import check_dtype
from tensordb.evaluation.results.files import Filing
from tensordb.evaluation.results.pairing import Pairing, pair_up
from tensordb.evaluation.score import Score
from tensordb.evaluation.stitch import stitching as stitching
from tensordb.formats.source import Source
from tensordb.sources.opening import Sources


def score(
    results: PathText,
    truth: SourceArgument | Dataset,
    column: str | None = None,
    metrics: Texts = (),
    *,
    minimum: Mapping[str, float] | None = None,
    maximum: Mapping[str, float] | None = None,
    worst: int = 5,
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
    """Score a folder of results against one column of `truth`.

    The other keywords are the command line's flags: `name`, `batch_size`, `first_index`,
    `output_index`, `as_declared`; `schema`, `steps`, `rows`, `workers`; those of `tensordb.open`.
    A missed threshold is listed in the score's `missed`, and raises nothing.

    >>> tensordb.score("result_Files", "val", "origin", ["psnr", "ssim"])["psnr"]  # doctest: +SKIP
    """
    pairing = _pair_up(results, truth, column, locals())
    check_int(worst, "worst")
    outcome = scoring.score(pairing, as_texts(metrics), minimum or {}, maximum or {}, worst)
    outcome.losses.notify()
    return outcome


def pairs(
    results: PathText,
    truth: SourceArgument | Dataset,
    column: str | None = None,
    *,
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
    """Each row's (result, truth), for a metric of your own. The keywords are those of `score`.

    >>> [np.abs(r - t).max() for r, t in tensordb.pairs("out", "val", "origin")]  # doctest: +SKIP
    """
    pairing = _pair_up(results, truth, column, locals())
    check_dtype(pairing.paired)
    pairing.paired.results.note_doubts()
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
    """Average patches into the pictures that `like` says they were cut from.

    >>> tensordb.stitch("result_Files", "enhanced", like="inputs")  # doctest: +SKIP
    """
    given = locals()
    job = job_from(patches, given)
    return stitching.stitch(
        _source(job),
        None if like is None else _source(Job(like, checksums=checksums)),
        Path(output),
        to=to,
        column=column,
        peak=peak,
        filing=filing_from(given),
        selection=job.selection,
        plugins=job.plugins,
        execution=Execution(workers, overwrite),
    )


def _pair_up(
    results: PathText, truth: SourceArgument | Dataset, column: str | None, given: dict[str, Any]
) -> Pairing:
    job = job_from(truth, {**given, "schema": None})
    declared, filing = as_texts(given["schema"]), filing_from(given)
    return pair_up(
        Path(results),
        _source(job),
        column,
        declared,
        filing,
        job.selection,
        job.plugins,
        job.workers,
    )


def _source(job: Job) -> Sources | Source:
    if job.open_data is None:
        return job.sources
    if job.source_keywords():
        raise UsageError("a dataset is already open", hint="Give its options to tensordb.open")
    return job.open_data.source


def filing_from(given: Mapping[str, Any]) -> Filing:
    return Filing(
        given["name"],
        check_int(given["batch_size"], "batch_size", 1),
        check_int(given["first_index"], "first_index"),
        check_int(given["output_index"], "output_index") or 0,
        given["as_declared"],
    )
