from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import FOUND_PROBLEM, end_with, tensordb_command
from tensordb.core.text import pluralize

if TYPE_CHECKING:
    from tensordb.evaluation.score import Score

result_options = options.together(
    click.option(
        "--name", metavar="PATTERN", help="How the inputs were named. [default: the export's]"
    ),
    click.option(
        "-b",
        "--batch-size",
        type=click.IntRange(1),
        metavar="N",
        help="Rows in each file. [default: the export's, or 1]",
    ),
    click.option(
        "--first-index",
        type=click.IntRange(0),
        metavar="N",
        help="The first file's index. [default: the export's, or 0]",
    ),
    click.option(
        "--output-index",
        type=click.IntRange(0),
        default=0,
        metavar="K",
        help="Which of the model's outputs. [default: 0]",
    ),
    click.option(
        "--as-declared", is_flag=True, help="Go on, with a note, if the results look misread."
    ),
)


@tensordb_command(
    "score",
    """
    tensordb score result_Files --truth val --column origin --metric psnr --metric ssim
    tensordb score result_Files --truth inputs --column label --metric top1 --min top1=0.76
    """,
    reads=True,
)
@click.argument("results", type=options.PATH)
@click.option(
    "--truth",
    "patterns",
    multiple=True,
    metavar="SOURCE",
    type=click.Path(readable=False),
    help="The export that the model ran on, any source with the same rows, or names with labels. "
    "Repeat it as NAME=SOURCE to join sources as columns. "
    "Without it, steps make the truth from 'key', the name of each input.",
)
@click.option("-c", "--column", metavar="NAME", help="The column that holds the truth.")
@click.option(
    "-m", "--metric", "metrics", multiple=True, required=True, metavar="METRIC", help="See above."
)
@options.thresholds
@options.worst("rows")
@click.option("--per-class", is_flag=True, help="Also give the metrics for each class.")
@options.model("Take the outputs' dtypes, shapes and names from ONNX or MindIR.")
@result_options
@options.reading_all_columns
@options.as_json
def command(results: Path, **flags: Any) -> None:
    """Score a model's results, which are paired with the truth by their file names.

    RESULTS is a folder of .bin, .npy or .txt files, or a COCO results file. Results are float32,
    shaped like the truth or as class scores, unless --model or --schema 'result=...' says
    otherwise. Steps see the columns 'result' and 'truth', the source's own, and every output as
    'result_0', 'result_1' and so on.

    \b
    Metrics:
      top1, top5, accuracy, f1(average="binary"), mcc, auc
      miou(classes), dice(pooled=False); all of these also take ignore=LABEL
      psnr(peak=1), ssim(window="uniform", peak=1, sample_covariance=None)
      mae, rmse, pearson, cosine, mean (of the result, after the steps)
      map (COCO's, for detections; it also gives map50 and map75)

    A metric may name other columns to score: -m 'auc(result=result_1, truth=married)'.
    """
    from tensordb.converters.job import job_from
    from tensordb.evaluation.metrics.registry import parse_metrics
    from tensordb.evaluation.results.files import ResultOptions
    from tensordb.evaluation.results.pairing import pair_up
    from tensordb.evaluation.score import score_pairs

    # A typo here should not wait for the sources to open.
    parse_metrics(flags["metrics"], flags["plugins"])
    job = job_from(flags["patterns"], flags)
    pairing = pair_up(results, job, flags["column"], ResultOptions.of(flags))
    with console.progress_bar() as progress:
        wanted = {name: flags[name] for name in ("minimum", "maximum", "worst", "per_class")}
        outcome = score_pairs(pairing, flags["metrics"], **wanted, progress=progress)
    if outcome.missed:
        end_with(FOUND_PROBLEM)
    console.tell_losses(outcome.losses)
    if flags["as_json"]:
        console.say_json(outcome.to_json())
    else:
        _show(outcome)
    for sentence in outcome.missed:
        console.complain(sentence)


def _show(score: Score) -> None:
    figures = [(name, f"{value:.6g}") for name, value in score.metrics.items()]
    console.say(console.table([("rows", f"{score.rows:,}"), *figures]))
    if score.per_class:
        names = list(dict.fromkeys(name for own in score.per_class.values() for name in own))
        rows = [
            (
                str(label),
                *(f"{own[n]:.6g}" if n in own else "-" for n in names),
                score.class_name(label) or "",
            )
            for label, own in score.per_class.items()
        ]
        header = ("class", *names, "name" if score.class_names else "")
        console.say("\n" + console.table([header, *rows], "  ", right=range(len(names) + 1)))
    if score.worst and not console.is_quiet():
        labels = list(score.worst[0].figures)
        lines = [
            (str(row), *(f"{value:.6g}" for value in values.values()), result.name)
            for row, result, values in score.worst
        ]
        console.say(f"\nThe worst {pluralize(len(lines), 'row')}:")
        header = ("row", *labels, "result")
        console.say(console.table([header, *lines], "  ", right=range(len(labels) + 1)))
