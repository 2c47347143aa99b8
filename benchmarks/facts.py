"""Summaries of outputs, by which contenders are checked against each other."""

from __future__ import annotations

import json
import os
from pathlib import Path

import numpy as np
from zlib_ng.zlib_ng import crc32

import tensordb
from benchmarks.map_style import checksums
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
    """The number of rows, and a checksum of each column's values in row order."""
    dataset = tensordb.open([str(part) for part in source])
    batches = ([batch[name] for name in dataset.schema.names] for batch in dataset.batches(256))
    return {"rows": len(dataset), "checksums": checksums(batches)}


def of_columns(source: Path) -> Facts:
    """As `of_dataset`, where writers differ in the columns' names and order, and in their keys."""
    dataset = tensordb.open(source)
    columns = [column for column in dataset.schema if column.name != "key"]

    def numbers(values: np.ndarray) -> np.ndarray:
        return np.array(list(map(crc32, values))) if values.dtype == object else values

    batches = ([numbers(batch[c.name]) for c in columns] for batch in dataset.batches(256))
    shapes = (column.shape for column in columns)
    return {"rows": len(dataset), "columns": sorted(zip(checksums(batches), shapes, strict=True))}
