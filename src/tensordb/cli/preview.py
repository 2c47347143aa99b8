from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command
from tensordb.core.text import pluralize, printable


@tensordb_command(
    "preview",
    """
    tensordb preview val.mindrecords -o sheet.png
    tensordb preview photos --by-class -o sheet.png
    tensordb preview photos -s 'shuffle(buffer=1000)' --count 60 -o sheet.png
    """,
    reads=True,
)
@options.sources
@options.output("FILE.png")
@click.option("--count", type=int, default=24, metavar="N", help="Rows to show. [default: 24]")
@click.option("--by-class", is_flag=True, help="Spread those rows evenly over the classes.")
@click.option("--boxes", metavar="COLUMN", help="Draw these boxes on the picture. [default: boxes]")
@click.option("--masks", metavar="COLUMN", help="Draw this mask on the picture. [default: mask]")
@options.overwrite
@options.reading
@options.as_json
def command(
    output: Path, count: int, by_class: bool, overwrite: bool, as_json: bool, **flags: Any
) -> None:
    """Draw the first rows as a labelled contact sheet.

    Shows encoded pictures, HWC, CHW, grey and flat squares, and says what it assumed.
    """
    from tensordb.converters.job import job_from
    from tensordb.reports.preview.cells import preview

    job = job_from(flags["patterns"], flags)
    with console.progress_bar() as progress:
        found = preview(
            job, output, count, by_class, overwrite, progress, flags["boxes"], flags["masks"]
        )
    for message in found.bad:
        console.complain(printable(f"cannot show {message}"))
    if as_json:
        console.say_json(found.to_json())
    elif not console.is_quiet():
        lines = [
            (name, assumed.layout, *(f"{value:.4g}" for value in assumed.range))
            for name, assumed in found.columns.items()
        ]
        size = f"{found.image.width} x {found.image.height} pixels"
        console.say(f"Wrote {output}: {pluralize(found.rows, 'row')}, {size}\n")
        heading = ("column", "assumed layout", "black", "white")
        console.say(console.table([heading, *lines], "  ", right=(2, 3)))
        if drawn := " and ".join(filter(None, (found.boxes, found.masks))):
            console.say(f"\nDrawn over {next(iter(found.columns))}: {drawn}")
