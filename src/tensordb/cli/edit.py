from __future__ import annotations

from typing import Any

import click

from tensordb.cli import options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "edit",
    """
    tensordb edit train_lmdb -s 'where(row not in [3, 17])' --dry-run
    tensordb edit train_lmdb -s 'lookup("fixes.csv", missing="keep")'
    """,
)
@click.argument("dataset", type=click.Path(readable=False))
@options.editing
def command(dataset: str, **flags: Any) -> None:
    """Run steps on a dataset that tensordb wrote, and swap the result in.

    The dataset keeps its format and its layout, and is the old one or the new one even if the job
    is killed. Rows and columns that the steps, --rows or -c leave out are deleted.
    """
    from tensordb.cli import console
    from tensordb.cli.writing import offering_to_resume, tell
    from tensordb.converters.changes.editing import edit
    from tensordb.converters.job import job_from
    from tensordb.converters.output import Execution
    from tensordb.io.globs import as_path

    job = job_from(dataset, flags)
    running = {name: flags[name] for name in ("workers", "resume", "dry_run", "read_back")}
    with offering_to_resume(as_path(job.sources.patterns[0])), console.progress_bar() as progress:
        report = edit(job, Execution(**running), progress)
    tell(report, flags["as_json"])
