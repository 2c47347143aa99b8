"""After the device: `tensordb.score`, `tensordb.pairs` and `tensordb.stitch`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensordb.api import arguments
from tensordb.api.arguments import PathText, Rows, SchemaArgument, SourceArgument, Texts
from tensordb.api.dataset import Dataset, report_losses
from tensordb.converters.output import Execution
from tensordb.converters.report import Report
from tensordb.core.errors import UsageError
from tensordb.core.source import Source
from tensordb.evaluation import score as scoring
from tensordb.evaluation.results.checking import check_dtype
from tensordb.evaluation.results.inputs import Filing
from tensordb.evaluation.results.pairing import Pairing, pair_up
from tensordb.evaluation.score import Score
from tensordb.evaluation.stitch import stitching as stitching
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
    **options: Any,
) -> Score:
    """Score a folder of results against one column of `truth`.

    The other keywords are the command line's flags: `name`, `batch_size`, `first_index`,
    `output_index`, `as_declared`; `schema`, `steps`, `rows`, `workers`; those of `tensordb.open`.
    A missed threshold is listed in the score's `missed`, and raises nothing.

    >>> tensordb.score("result_Files", "val", "origin", ["psnr", "ssim"])["psnr"]  # doctest: +SKIP
    """
    arguments.check_int(worst, "worst")
    pairing = _pair_up(results, truth, column, **options)
    outcome = scoring.score(pairing, arguments.texts(metrics), minimum or {}, maximum or {}, worst)
    report_losses(outcome.losses)
    return outcome


def pairs(
    results: PathText, truth: SourceArgument | Dataset, column: str | None = None, **options: Any
) -> Iterator[tuple[Any, Any]]:
    """Each row's (result, truth), for a metric of your own. The keywords are those of `score`.

    >>> [np.abs(r - t).max() for r, t in tensordb.pairs("out", "val", "origin")]  # doctest: +SKIP
    """
    pairing = _pair_up(results, truth, column, **options)
    check_dtype(pairing.paired)
    pairing.paired.results.note_doubts()
    recipe = pairing.recipe
    flow = recipe.flow()  # Here, so that mistakes show before the first pair is asked for.

    def rows() -> Iterator[tuple[Any, Any]]:
        losses = recipe.losses_of_counting()
        for batch in flow.batches(losses=losses):
            yield from zip(*batch.columns.values(), strict=True)
        report_losses(losses)

    return rows()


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
    plugins: PathText | Sequence[PathText] = (),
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
    arguments.check_int(workers, "workers")
    return stitching.stitch(
        _source(patches, {"schema": schema, "checksums": checksums}),
        None if like is None else _source(like, {"checksums": checksums}),
        Path(output),
        to=to,
        column=column,
        peak=peak,
        filing=_filing(name, batch_size, first_index, output_index, as_declared),
        selection=arguments.selection_of(steps, None, None, 0, "stop"),
        plugins=arguments.paths(plugins),
        execution=Execution(workers, overwrite),
    )


def _pair_up(
    results: PathText,
    truth: SourceArgument | Dataset,
    column: str | None,
    *,
    name: str | None = None,
    batch_size: int | None = None,
    first_index: int | None = None,
    output_index: int = 0,
    as_declared: bool = False,
    schema: SchemaArgument | None = None,
    steps: Texts = (),
    rows: Rows | None = None,
    seed: int = 0,
    on_error: str = "stop",
    max_errors: int | str | None = None,
    plugins: PathText | Sequence[PathText] = (),
    workers: int | None = None,
    **options: Any,
) -> Pairing:
    arguments.check_int(workers, "workers")
    return pair_up(
        Path(results),
        _source(truth, options),
        column,
        arguments.texts(schema),
        _filing(name, batch_size, first_index, output_index, as_declared),
        arguments.selection_of(steps, None, rows, seed, on_error, max_errors),
        arguments.paths(plugins),
        workers,
    )


def _source(given: SourceArgument | Dataset, options: Mapping[str, Any]) -> Sources | Source:
    if not isinstance(given, Dataset):
        return arguments.sources_of(given, options)
    if arguments.sources_of((), options) != Sources(()):
        raise UsageError("a dataset is already open", hint="Give its options to tensordb.open")
    return given.source


def _filing(
    name: str | None,
    batch_size: int | None,
    first_index: int | None,
    output_index: int,
    as_declared: bool,
) -> Filing:
    arguments.check_int(batch_size, "batch_size", 1)
    arguments.check_int(first_index, "first_index")
    arguments.check_int(output_index, "output_index")
    return Filing(name, batch_size, first_index, output_index, as_declared)
