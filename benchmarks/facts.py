"""Summaries of outputs, by which contenders are checked against each other."""

from __future__ import annotations

import json
import os
from pathlib import Path

import numpy as np
from zlib_ng.zlib_ng import crc32

import tensordb
from benchmarks.processes import Run
from benchmarks.race import Facts


def printed(run: Run, *names: str) -> Facts:
    """The named values of the JSON object that a contender printed."""
    values = json.loads(run.stdout)
    return {name: values[name] for name in names}


def of_bin_files(folder: Path, *, content: bool = True) -> Facts:
    """The names, sizes and bytes of the files in each subfolder."""
    facts: dict[str, int] = {}
    for column in sorted(path for path in folder.iterdir() if path.is_dir()):
        listing = checksum = 0
        for name in sorted(os.listdir(column)):
            with open(f"{column}/{name}", "rb", buffering=0) as file:
                data = file.read()
            listing = crc32(f"{name} {len(data)}".encode(), listing)
            checksum = crc32(data, checksum)
        facts[f"the listing of {column.name}"] = listing
        if content:
            facts[f"the content of {column.name}"] = checksum
    return {"the set of folders": sorted(p.name for p in folder.iterdir() if p.is_dir()), **facts}


def of_dataset(*source: str | Path) -> Facts:
    """Each column's values in row order. Columns count by position: a classic LMDB has no names."""
    dataset = tensordb.open([str(part) for part in source])
    checksums = [0] * len(dataset.schema.names)
    for batch in dataset.batches(256):
        for position, name in enumerate(dataset.schema.names):
            values = np.ascontiguousarray(batch[name])
            # The classic writer narrows int64 labels.
            values = values.astype(np.int64) if values.dtype.kind == "i" else values
            checksums[position] = crc32(values, checksums[position])
    return {"rows": len(dataset), "the columns' checksums": checksums}
