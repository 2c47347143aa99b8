from __future__ import annotations

from dataclasses import replace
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
@options.batch_size
@options.last_batch
@options.plugins
@options.workers
@options.executing
@options.save_pipeline
def command(pipeline: Path, **flags: Any) -> None:
    """Run a saved pipeline, giving the same bytes as the job that saved it.

    Relative paths in the file count from the file. Loading it runs no code, so a plugin's steps
    need --plugin again.
    """
    from tensordb.cli.writing import run_job
    from tensordb.converters.pipeline_file import SavedJob
    from tensordb.core.errors import StepError

    job = SavedJob.load(pipeline).overridden(flags["batch_size"], flags["workers"])
    if flags["patterns"]:
        job = replace(job, sources=replace(job.sources, patterns=flags["patterns"]))
    output = job.output_to(flags["output"], flags["to"], pipeline)
    batching = {name: flags[name] for name in ("batch_size", "last_batch") if flags[name]}
    output = replace(output, options=replace(output.options, **batching))
    try:
        run_job(replace(job, output=output), output, flags)
    except StepError as error:
        raise error.at(pipeline) from None
