"""Loaded into the jobs that get killed: makes them miniature, and shows how far they are."""

import os
import time
from unittest.mock import patch

import tensordb
from tensordb.formats.mindrecord.pages import Geometry

# So that a job of a moment has as many transactions, pages, parts and checkpoints as a long one.
for name, value in {
    "converters.parts._CHECKPOINT_SECONDS": 0.01,
    "engine.pacing._CHUNK_SECONDS": 0.01,
    "formats.lmdb.writer._TRANSACTION_BYTES": 32 << 10,
    "formats.bin.sink._PART_FILES": 16,
    "formats.mindrecord.page_sizes.WORKING": Geometry(header_size=16 << 10, page_size=32 << 10),
}.items():
    patch(f"tensordb.{name}", value).start()


@tensordb.step(returns="int64")
def trace(row):
    """Note which process has reached which row, and give the killer time to aim."""
    if path := os.environ.get("TRACE_FILE"):
        with open(path, "a") as file:
            file.write(f"{os.getpid()} {row}\n")
        if row:  # The first row is also read to check the steps, before the work begins.
            time.sleep(float(os.environ.get("TRACE_PAUSE", 0)))
    return row
