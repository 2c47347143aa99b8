"""The benchmarks by name. Writers come before the readers that take their outputs as inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.cases import appending, computing, duplicates, formats, reading, shuffling, writing
from benchmarks.inputs import Bench
from benchmarks.race import Race

BENCHMARKS: dict[str, Callable[[Bench], Iterator[Race]]] = {
    # These make gigabytes of their own and remove them, while there is still room.
    "append": appending.append,
    "unique": duplicates.unique,
    "overlap": duplicates.overlap,
    "write-mindrecord": writing.write_mindrecord,
    "export": writing.export,
    "export-disk": writing.export_to_disk,
    "create": writing.create,
    "create-disk": writing.create_on_disk,
    "create-uint8": writing.create_uint8,
    "create-peers": writing.create_against_peers,
    **{name: partial(formats.races, case) for name, case in formats.CASES.items()},
    "scan": reading.scan,
    "scan-lmdb": reading.scan_lmdb,
    "shuffled-float32": shuffling.float_rows,
    "shuffled-tokens": shuffling.token_rows,
    "shuffled-uint8": shuffling.byte_rows,
    "shuffled-mindrecord": shuffling.mindrecord,
    "dataloader": shuffling.data_loader,
    "verify": reading.verify,
    "diff": reading.diff,
    "inspect": reading.inspect,
    "imagenet": computing.imagenet,
    "preprocess": computing.preprocess,
    "tokenize": computing.tokenize,
    "compare": computing.compare,
    "score": computing.score,
    "workers": computing.workers,
    "help": computing.start_up,
}
