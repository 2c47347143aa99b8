from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import FOUND_PROBLEM, end_with, tensordb_command
from tensordb.core.text import pluralize

if TYPE_CHECKING:
    from tensordb.evaluation.compare.report import Comparison, OutputComparison


@tensordb_command(
    "compare",
    """
    tensordb compare result_Files golden --model resnet.onnx
    tensordb compare result_Files golden --min cosine=0.999 --max max_error=0.01
    """,
)
@click.argument("results", type=options.PATH)
@click.argument("golden", type=options.PATH)
@options.model("Take the outputs' layouts from this model. [default: those that infer recorded]")
@options.thresholds
@options.worst("files")
@click.option("--common", is_flag=True, help="Leave out inputs that only one folder has.")
@click.option(
    "--schema",
    multiple=True,
    metavar="NAME=LAYOUT",
    help="What the files hold, as in result=float16, golden=int32 or result_1=float32[1,10].",
)
@options.workers
@options.as_json
def command(results: Path, golden: Path, as_json: bool, **flags: Any) -> None:
    """Compare a device's results with golden ones, and exit with 1 if they differ too much.

    Files are paired by their stems. Every file of every output has to meet these marks, which are
    msprobe's, and which --min and --max change. NaN fails.

    \b
      cosine          at least 0.99
      relative_error  at most 0.05
      kl              at most 0.005
      max_error       no mark unless one is given
      top_class       no mark; the share of rows whose best class agrees
    """
    from tensordb.evaluation.compare.comparison import compare

    with console.progress_bar("file") as progress:
        outcome = compare(results, golden, **flags, progress=progress)
    if not outcome.ok:
        end_with(FOUND_PROBLEM)
    if as_json:
        console.say_json(outcome.to_json())
    else:
        _show(outcome)
    for output in outcome.outputs:
        for sentence in output.missed:
            console.complain(f"output {output.index}: {sentence}")


def _show(outcome: Comparison) -> None:
    from tensordb.evaluation.compare.measures import MEASURES, TOP_CLASS

    names = (*MEASURES, TOP_CLASS)
    lines: list[tuple[str, ...]] = [("output", "name", "dtype", *names, "")]
    for output in outcome.outputs:
        figures = (f"{output[name]:.6g}" if name in output.figures else "-" for name in names)
        dtypes = " against ".join(dict.fromkeys(output.dtypes))
        lines.append((str(output.index), output.name or "-", dtypes, *figures, _verdict(output)))
    console.say(console.table(lines, right=range(3, 3 + len(names))))
    failed = [output for output in outcome.outputs if output.missed]
    for output in () if console.is_quiet() else failed or outcome.outputs:
        rows = [(*(f"{v:.6g}" for v in own.values()), file.name) for file, own in output.worst]
        if rows:
            console.say(f"\nThe worst {pluralize(len(rows), 'file')} of output {output.index}:")
            console.say(console.table([(*MEASURES, "file"), *rows], "  ", range(len(MEASURES))))
    size = f"{pluralize(outcome.rows, 'row')} in {pluralize(outcome.files, 'input file')}"
    console.say(
        f"\nThe results {'agree with' if outcome.ok else 'differ from'} the golden ones: {size}"
    )


def _verdict(output: OutputComparison) -> str:
    if not output.missed:
        return "ok"
    return f"{pluralize(output.failed_files, 'file')} failed" if output.failed_files else "failed"
