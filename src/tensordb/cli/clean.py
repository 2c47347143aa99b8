from __future__ import annotations

from pathlib import Path

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command


@tensordb_command("clean", "tensordb clean train_lmdb\ntensordb clean . --dry-run")
@click.argument("path", type=options.PATH)
@click.option("--dry-run", is_flag=True, help="Only list the leftovers.")
def command(path: Path, dry_run: bool) -> None:
    """Remove what stopped jobs left behind of the output PATH, or in the folder PATH.

    Finished outputs, and jobs that are still running, are left alone.
    """
    from tensordb.converters.publish import clean, leftovers
    from tensordb.core.urls import url_in

    names = {staging.home: staging.describe() for staging in leftovers(path)}
    if not names:
        remark = "" if url_in(path) is None else ". Give the very URL that the job wrote to"
        console.note(f"{path}: there are no leftovers{remark}")
    for staging in clean(path, dry_run):
        console.say(
            f"{'Would remove' if dry_run else 'Removed'} {names.get(staging.home, staging.home)}"
        )
