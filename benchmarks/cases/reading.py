"""Scans, and the commands that only look."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks import facts
from benchmarks.inputs import MINDRECORD, Bench
from benchmarks.processes import CORES, Run, python, script, tensordb
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import faster, within

_BATCH = 256


def _scanned(run: Run) -> Facts:
    return facts.printed(run, "rows", "checksums")


def _our_scan(name: str, *sources: Path) -> Contender:
    return Contender(name, script("ours/scan", _BATCH, *sources), _scanned, baseline=True)


def _llnet_lmdb(bench: Bench) -> Path:
    source = bench.mindrecord("llnet")
    return bench.written("llnet-copy", lambda f: tensordb("create", source, "-o", f / "db")) / "db"


def scan(bench: Bench) -> Iterator[Race]:
    for kind, name, target in (("llnet", "LLNet", faster(35)), ("bert", "BERT", faster(10))):
        source = bench.mindrecord(kind)
        ours = _our_scan("tensordb", source)
        by_row, by_batch = (
            Contender(label, script("peers/mind_scan", size, source, CORES), _scanned)
            for label, size in (("MindDataset by row", 1), ("MindDataset by batch", _BATCH))
        )
        yield Race(
            f"scan MindRecord, {name}",
            f"{bench.rows(kind):,} rows",
            [Match(ours, by_row, target), Match(ours, by_batch)],
            expected={"rows": bench.rows(kind)},
        )


def scan_lmdb(bench: Bench) -> Iterator[Race]:
    ours = _our_scan("tensordb", _llnet_lmdb(bench))
    match = Match(
        ours, _our_scan("our scan of the MindRecord", bench.mindrecord("llnet")), within(2)
    )
    yield Race("scan LMDB, LLNet", f"{bench.rows('llnet'):,} rows", [match])


def verify(bench: Bench) -> Iterator[Race]:
    for name, kind, source in (
        ("LMDB", "float32", bench.our_lmdb("float32")),
        ("MindRecord", "llnet", bench.mindrecord("llnet")),
    ):
        ours = Contender("tensordb", tensordb("verify", source))
        match = Match(ours, _our_scan("a plain scan", source), within(2))
        yield Race(f"verify {name}", f"{bench.rows(kind):,} rows", [match])


def diff(bench: Bench) -> Iterator[Race]:
    source, copy = bench.mindrecord("llnet"), _llnet_lmdb(bench)
    ours = Contender("tensordb", tensordb("diff", source, copy))
    match = Match(ours, _our_scan("a plain scan of both", source, copy), within(2))
    yield Race("diff MindRecord and LMDB", f"{bench.rows('llnet'):,} rows", [match])


def inspect(bench: Bench) -> Iterator[Race]:
    source, rows = bench.mindrecord("llnet"), bench.rows("llnet")
    tenfold = bench.written(
        "llnet-tenfold",
        lambda f: tensordb("convert", source, "-s", "repeat(10)", "-o", f / MINDRECORD),
    )

    def inspecting(name: str, path: Path, count: int) -> Contender:
        def says_count(run: Run) -> Facts:
            return {"the row count is shown": f"{count:,}" in run.stdout}

        return Contender(name, tensordb("inspect", path), says_count, baseline=True)

    ours = inspecting("inspect at 1x", source, rows)
    larger = inspecting("inspect at 10x", tenfold / MINDRECORD, 10 * rows)
    peer = Contender("importing MindSpore", python("-c", "import mindspore"))
    for job, count, match in (
        ("inspect", rows, Match(ours, peer, faster(10))),
        # No slower, give or take what two runs of one short command differ by.
        ("inspect at 10x", 10 * rows, Match(larger, ours, within(1.1))),
    ):
        expected = {"the row count is shown": True}
        yield Race(job, f"{count:,} rows", [match], expected=expected)
