from __future__ import annotations

from typing import Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command
from tensordb.cli.score import result_options


@tensordb_command(
    "stitch",
    """
    tensordb stitch result_Files --like inputs -o enhanced
    tensordb stitch inputs --column origin --to npy -o originals
    """,
)
@click.argument("patches", type=click.Path(readable=False))
@click.option(
    "--like",
    metavar="SOURCE",
    type=click.Path(readable=False),
    help="What the patches step wrote, which knows their places. [default: PATCHES]",
)
@options.output("OUT")
@click.option(
    "--to",
    type=click.Choice(["png", "npy"]),
    help="The kind of file for each picture. [default: png]",
)
@click.option("-c", "--column", metavar="NAME", help="The column of PATCHES that holds them.")
@click.option(
    "--peak",
    type=float,
    metavar="X",
    help="The value of white in a PNG. [default: 1 for floats, 255 for integers]",
)
@result_options
@options.schema
@options.steps
@options.plugins
@options.no_checksums
@options.workers
@options.overwrite
@options.as_json
def command(patches: str, like: str | None, **flags: Any) -> None:
    """Average overlapping patches back into pictures of the original size.

    PATCHES is a folder of results, whose column is 'result', or any source with the rows of
    --like. OUT is a folder, or one stacked array if its name ends in .npy.
    """
    from tensordb.cli.writing import tell
    from tensordb.converters.job import job_from
    from tensordb.evaluation.results.files import ResultOptions
    from tensordb.evaluation.stitch.stitching import stitch

    with console.progress_bar("picture") as progress:
        report = stitch(
            job_from(patches, flags),
            like,
            flags["output"],
            to=flags["to"],
            column=flags["column"],
            peak=flags["peak"],
            options=ResultOptions.of(flags),
            overwrite=flags["overwrite"],
            progress=progress,
        )
    tell(report, flags["as_json"])
