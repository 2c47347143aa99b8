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

    Writes mindrecord, lmdb, lmdb:datum, bin, npy, npy:folder, npz, images, csv, jsonl, parquet,
    arrow, hdf5, tfrecord and webdataset. Reads those, other LMDB dialects, pickle, mnist and cifar,
    in zip and tar archives too. Installed packages may add more.

    A SOURCE or the output may be a URL, such as s3://bucket/name, or - for a pipe.
    """
    from tensordb.cli.writing import write
    from tensordb.converters.job import job_from

    write(job_from(flags["patterns"], flags), flags["to"], flags)
