from __future__ import annotations

from typing import Any

from tensordb.cli import options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "convert",
    """
    tensordb convert pictures/ -o train.mindrecord --shards 4
    tensordb convert caffe_lmdb -o table.parquet
    """,
    reads=True,
    writes=True,
)
@options.sources
@options.output("PATH")
@options.to_format
@options.reading
@options.executing
@options.save_pipeline
def command(**flags: Any) -> None:
    """Convert a dataset into another format.

    Writes mindrecord, lmdb, lmdb:datum, bin, npy, npy:folder, npz, images, csv, jsonl and parquet.
    Reads those, other LMDB dialects, tfrecord, mnist and cifar. Installed packages may add more.
    """
    from tensordb.cli.writing import write
    from tensordb.converters.job import job_from

    write(job_from(flags["patterns"], flags), flags["to"], flags)
