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
)
@click.argument("kind", type=click.Choice(["classic", "llnet", "sequences"]))
@options.output("PATH", "--output_file")
@click.option("--count", type=click.IntRange(0), metavar="N", help="How many rows.")
@options.seed
@options.to_format
@options.lmdb_layout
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
    from tensordb.cli.writing import layout_of, run_job
    from tensordb.converters.output import Output
    from tensordb.converters.pipeline_file import SavedJob
    from tensordb.engine.selection import Selection
    from tensordb.formats.registry import format_for_output
    from tensordb.formats.sample import KINDS
    from tensordb.sources.opening import Sources

    format = flags["to"] or format_for_output(flags["output"], KINDS[kind].format).name
    output = Output(flags["output"], format, layout_of(flags))
    sources = Sources((kind if count is None else f"{kind}:{count}",), "sample")
    job = SavedJob(sources, Selection(seed=flags["seed"]), None, flags["workers"], output)
    run_job(job, output, {**flags, "plugins": ()})
