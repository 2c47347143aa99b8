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
)
@options.sources
@options.output("PATH")
@options.to_format
@options.lmdb_layout
@options.bin_layout
@options.reading
@options.executing
@options.save_pipeline
def command(**flags: Any) -> None:
    """Convert any format into any other.

    Writes mindrecord, lmdb, lmdb:datum, bin, npy, npy:folder, npz, images, csv, jsonl and parquet.
    Reads those, other LMDB dialects, tfrecord, mnist and cifar.
    """
    from tensordb.cli.writing import write

    write(flags, flags["to"])
