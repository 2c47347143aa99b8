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
)
@click.argument("patterns", metavar="SOURCE...", nargs=-1, type=click.Path(readable=False))
@options.output("DB", "--output_file", required=False)
@options.lmdb_layout
@options.reading
@options.executing
@options.save_pipeline
def command(**flags: Any) -> None:
    """Pack rows into an LMDB database of TensorProtos, which the classic loader reads.

    A SOURCE is a path or a glob. Several are joined end to end, and NAME=PATH sources side by
    side. DB is a folder, or a single file if its name ends in .mdb.
    """
    from tensordb.cli.writing import write
    from tensordb.core.errors import UsageError

    if not flags["patterns"]:
        raise UsageError(
            "create needs a SOURCE to pack",
            hint=f"For practice data, run: tensordb sample classic -o {flags['output'] or 'DB'}",
        )
    if flags["output"] is None:
        raise click.UsageError("Missing option '-o' / '--output'.")
    write(flags, "lmdb")
