from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensordb.cli import options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "run",
    """
    tensordb run job.json
    tensordb run job.json --source test.mindrecord -o test_inputs
    """,
    writes=True,
)
@click.argument("pipeline", metavar="PIPELINE.json", type=options.PATH)
@options.output("PATH", required=False)
@options.to_format
@click.option(
    "--source",
    "patterns",
    multiple=True,
    metavar="SOURCE",
    type=click.Path(readable=False),
    help="Read this instead of the saved sources.",
)
@options.plugins
@options.workers
@options.executing
@options.save_pipeline
def command(pipeline: Path, **flags: Any) -> None:
    """Run a saved pipeline, giving the same bytes as the job that saved it.

    Relative paths in the file count from the file. Loading it runs no code, so a plugin's steps
    need --plugin again.
    """
    from tensordb.cli.writing import write
    from tensordb.converters.job import Job
    from tensordb.core.errors import StepError, UsageError

    source = flags["patterns"] or None
    job = Job.load(pipeline, source=source, workers=flags["workers"], plugins=flags["plugins"])
    if job.output is None and flags["output"] is None:
        raise UsageError("this pipeline names no output", place=pipeline, hint="Give one with -o")
    try:
        write(job, flags["to"], flags)
    except StepError as error:
        raise error.at(pipeline) from None
