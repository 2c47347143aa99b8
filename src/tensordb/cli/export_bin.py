from __future__ import annotations

from typing import Any

from tensordb.cli import options
from tensordb.cli.command import tensordb_command


@tensordb_command(
    "export-bin",
    """
    tensordb export-bin val.mindrecords -c noise_darkened,origin -o val
    tensordb export-bin val --model resnet.onnx -s 'image |= preprocess("config.json")' -o inputs
    tensordb export-bin db -b 32 --last-batch drop --npy label=label_ids.npy -o inputs
    """,
    reads=True,
    writes="bin",
)
@options.sources
@options.output("DIR")
@options.reading
@options.executing
@options.save_pipeline
def command(**flags: Any) -> None:
    """Write .bin input files for Ascend 310 inference, as DIR/<column>/0000000.bin.

    A file holds one batch: little-endian, in C order, with no header. DIR may hold other things,
    such as the source, and reads back as a dataset.
    """
    from tensordb.cli.writing import write
    from tensordb.converters.job import job_from

    write(job_from(flags["patterns"], flags), "bin", flags)
