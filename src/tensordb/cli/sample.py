from __future__ import annotations

from typing import Any

import click

from tensordb.cli import options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "sample",
    """
    tensordb sample classic -o train_lmdb
    tensordb sample llnet --count 5000 -o val.mindrecords
    """,
    writes=True,
)
@click.argument("kind", type=click.Choice(["classic", "llnet", "sequences"]))
@options.output("PATH", "--output_file")
@click.option("--count", type=click.IntRange(0), metavar="N", help="How many rows.")
@options.seed
@options.to_format
@options.workers
@options.executing
@options.save_pipeline
def command(kind: str, count: int | None, **flags: Any) -> None:
    """Write seeded practice data.

    \b
    classic    1,024 rows of image=float32[3,64,32] and label=int64, as LMDB
    llnet      1,250 patches like LLNet's, as MindRecord
    sequences  1,000 rows of 1 to 64 tokens and a label, as MindRecord

    --to, or the extension of PATH, chooses another format.
    """
    from tensordb.cli.writing import write
    from tensordb.converters.job import job_from
    from tensordb.formats.registry import format_for_output
    from tensordb.formats.sample import KINDS

    job = job_from(kind if count is None else f"{kind}:{count}", {**flags, "format": "sample"})
    write(job, flags["to"] or format_for_output(flags["output"], KINDS[kind].format).name, flags)
