"""Measure what looking at a dataset on S3 downloads, and race a full read against downloading it.

The server is a SeaweedFS on this machine, with its data in --tmpfs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tensordb
from benchmarks import facts, options, processes, publishing
from benchmarks.race import Contender, Match, Race, hold
from benchmarks.results import duration, markdown
from tests.s3 import seaweed
from tests.s3.proxy import Proxy, serving

_BUCKET = "datasets"
_BATCH = 1000
_HEADER = [
    *("Dataset", "Size", "`inspect`", "One row, at most"),
    *("Full read", "Download and read", "Ratio (range)"),
]


def _floats(random: np.random.Generator) -> dict[str, Any]:
    return {"data": random.random((_BATCH, 6144), np.float32)}


def _blobs(random: np.random.Generator) -> dict[str, Any]:
    sizes = random.integers(1000, 7000, _BATCH).tolist()
    return {"data": [random.bytes(size) for size in sizes], "label": np.arange(_BATCH)}


@dataclass(frozen=True)
class Case:
    title: str
    format: str
    batch: Callable[[np.random.Generator], dict[str, Any]]
    batches: int


_CASES = (
    Case("LMDB, float32 rows of 25 kB", "lmdb", _floats, 40),
    Case("LMDB, rows of 1 to 7 kB", "lmdb", _blobs, 200),
    Case("MindRecord, float32 rows of 25 kB", "mindrecord", _floats, 42),
    Case("MindRecord, rows of 1 to 7 kB", "mindrecord", _blobs, 250),
    Case("Parquet, float32 rows of 25 kB", "parquet", _floats, 42),
    Case("Parquet, rows of 1 to 7 kB", "parquet", _blobs, 250),
    Case("`.npy`, float32 rows of 25 kB", "npy", _floats, 42),
    Case("`.bin`, 3,000 files of 25 kB", "bin", _floats, 3),
)


def _measure(case: Case, port: int, folder: Path, scale: float) -> list[str]:
    random, count = np.random.default_rng(0), max(round(case.batches * scale), 1)
    batches = (tensordb.Batch(case.batch(random)) for _ in range(count))
    with options.scratch(folder) as local:
        report = tensordb.write(batches, local / "rows", case.format)
        remote = f"s3://{_BUCKET}/set"
        seaweed.client(port).put(f"{local}/", f"{remote}/", recursive=True)
    last = count * _BATCH - 1
    looks = [["inspect"], *(["dump", "--rows", row] for row in (0, last // 3, last // 2, last))]
    inspecting, *one_row = _downloads(port, f"{remote}/rows", looks)

    def contender(name: str, *copy: Path) -> Contender:
        command = processes.script("ours/remote_scan", remote, "rows", *copy)
        return Contender(name, command, lambda run: facts.printed(run, "rows", "bytes"))

    os.environ.update(seaweed.environment(port))
    match = Match(contender("tensordb"), contender("download and read", folder / "copy"))
    [row] = hold(Race(case.title, "", [match], folder / "copy", {"rows": last + 1}), seconds=0)
    ratios = [1 / speedup for speedup in row.speedups]
    return [
        case.title,
        *(f"{size / 1e6:,.1f} MB" for size in (report.bytes, inspecting, max(one_row))),
        *(duration(float(np.median(seconds))) for seconds in (row.seconds, row.other_seconds)),
        f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
    ]


def _downloads(port: int, url: str, commands: list[list[Any]]) -> Iterator[int]:
    for name, *flags in commands:
        with serving(Proxy(port)) as proxy:
            os.environ.update(seaweed.environment(proxy.server_port))
            processes.run(processes.tensordb(name, url, *flags))
        yield proxy.received


def main() -> int:
    flags = options.parser("python -m benchmarks.object_storage", __doc__)
    flags.add_argument("formats", nargs="*", metavar="FORMAT", help="measure only these")
    given = options.parse(flags)
    if given.formats and given.publish:
        flags.error("the rows are published together; name no format")
    os.environ["TMPDIR"] = str(given.tmpfs)  # Our cache is then where the other's copy is.
    rows = []
    for case in (case for case in _CASES if case.format in (given.formats or [case.format])):
        # A server for each, because SeaweedFS is slow to free what was deleted.
        with seaweed.running(given.tmpfs) as port, options.scratch(given.tmpfs) as folder:
            seaweed.client(port).mkdir(_BUCKET)
            rows.append(_measure(case, port, folder, given.scale))
        options.say(" | ".join(rows[-1]))
    print(text := markdown(_HEADER, rows))
    if given.publish:
        text += f"\n\n{publishing.describe(publishing.machine())}"
        publishing.replace_section(publishing.DOCS / "performance.md", "object-storage", text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
