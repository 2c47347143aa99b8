from __future__ import annotations

from typing import Any

import click

from tensordb.cli import options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "create",
    """
    tensordb create image=x.npy label=y.npy -o train_lmdb
    tensordb create val.mindrecords -o val_lmdb
    """,
    reads=True,
    writes="lmdb",
)
@click.argument("patterns", metavar="SOURCE...", nargs=-1, type=click.Path(readable=False))
@options.output("DB", "--output_file", required=False)
@options.reading
@options.executing
@options.save_pipeline
def command(**flags: Any) -> None:
    """Pack rows into an LMDB database of TensorProtos, as Caffe2's loader reads them.

    A SOURCE is a path or a glob. The rows of several are concatenated, and the columns of NAME=PATH
    sources are joined. DB is a folder, or a single file if its name ends in .mdb.
    """
    from tensordb.cli.writing import write
    from tensordb.converters.job import job_from
    from tensordb.core.errors import UsageError

    if not flags["patterns"]:
        raise UsageError(
            "create needs a SOURCE to pack",
            hint=f"For practice data, run: tensordb sample classic -o {flags['output'] or 'DB'}",
        )
    if flags["output"] is None:
        raise click.UsageError("Missing option '-o' / '--output'.")
    write(job_from(flags["patterns"], flags), "lmdb", flags)
