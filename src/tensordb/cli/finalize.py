from __future__ import annotations

from pathlib import Path

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "finalize",
    """
    tensordb export-bin val.mindrecords -o val --part 0/2
    tensordb export-bin val.mindrecords -o val --part 1/2
    tensordb finalize val
    """,
)
@click.argument("path", type=options.PATH)
@options.as_json
def command(path: Path, as_json: bool) -> None:
    """Publish an output that --part jobs wrote, or name the parts that are missing."""
    from tensordb.cli.writing import tell
    from tensordb.converters.publish import finalize

    report = finalize(path)
    if report is None:
        console.note(f"{path}: finished a publishing that was stopped")
    else:
        tell(report, as_json)
