"""Shuffled epochs: single rows, batches, and through PyTorch's DataLoader."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import facts
from benchmarks.inputs import ARRAY_RECORD, HDF5, LANCE, LITDATA, MDS, Bench, Store
from benchmarks.processes import Run, script
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import Target, faster, within

_BATCH = 32
_CLASSIC = "peers.classic_rows:Rows"
# How long a slow peer reads before the rest of its epoch is extrapolated.
_SAMPLE_SECONDS = 1.0


def float_rows(bench: Bench) -> Iterator[Race]:
    stores = HDF5, ARRAY_RECORD, LANCE, MDS, LITDATA
    yield _Epoch(bench, "float32").from_lmdb(faster(2), *stores)
    yield _Epoch(bench, "float32", _BATCH).from_lmdb(faster(2.5), LANCE, MDS, LITDATA)
    for store in stores:  # They take 6 GB, which later inputs need.
        bench.discard(store, "float32")


def token_rows(bench: Bench) -> Iterator[Race]:
    yield _Epoch(bench, "tokens").from_lmdb(faster(1), LANCE, MDS, LITDATA)
    yield _Epoch(bench, "tokens", _BATCH).from_lmdb(faster(2), LANCE, MDS, LITDATA)


def byte_rows(bench: Bench) -> Iterator[Race]:
    epoch = _Epoch(bench, "uint8")
    classic = epoch.classic(seconds=_SAMPLE_SECONDS)  # A row of varints takes it milliseconds.
    yield epoch.race(
        "shuffled rows, uint8",
        Match(epoch.ours(bench.our_lmdb("uint8")), classic, faster(2), "varints"),
        Match(epoch.ours(bench.our_lmdb("uint8", "--compact")), classic, faster(25), "--compact"),
    )


def mindrecord(bench: Bench) -> Iterator[Race]:
    for kind, name, dataset, target in (
        ("llnet", "LLNet", "peers.classic_rows:PatchRows", within(1.5)),
        ("tokens", "tokens", _CLASSIC, within(2.5)),
    ):
        epoch = _Epoch(bench, kind)
        classic = epoch.classic("classic loader, from LMDB", dataset)
        match = Match(epoch.ours(bench.mindrecord(kind)), classic, target)
        yield epoch.race(f"shuffled rows, MindRecord, {name}", match)


def data_loader(bench: Bench) -> Iterator[Race]:
    def loading(name: str, dataset: str, path: Path) -> Contender:
        command = script("torch_epoch", dataset, path)
        return Contender(name, command, _rows_read, bench.generated_classes(), self_timed=True)

    for kind in ("float32", "tokens"):
        ours = loading("tensordb", "ours.rows:for_torch", bench.our_lmdb(kind))
        classic = loading("classic loader", _CLASSIC, bench.classic_lmdb(kind))
        yield _Epoch(bench, kind).race(f"DataLoader, {kind}", Match(ours, classic, faster(1.5)))


def _rows_read(run: Run) -> Facts:
    return facts.printed(run, "rows", "shapes", "checksums")


@dataclass(frozen=True)
class _Epoch:
    """The ways to read all rows of one kind in a shuffled order."""

    bench: Bench
    kind: str
    batch_size: int = 1

    def race(self, job: str, *matches: Match) -> Race:
        rows = self.bench.rows(self.kind)
        return Race(job, f"1 of {rows:,} rows", matches, expected={"rows": rows})

    def from_lmdb(self, against_classic: Target, *stores: Store) -> Race:
        ours, classic = self.ours(self.bench.our_lmdb(self.kind)), self.classic()
        foreign = self.ours(self.bench.classic_lmdb(self.kind))
        return self.race(
            f"shuffled {'rows' if self.batch_size == 1 else 'batches'}, {self.kind}",
            Match(ours, classic, against_classic),
            *(Match(ours, self.store(store), faster(1)) for store in stores),
            Match(foreign, classic, variant="classic database"),
        )

    def ours(self, path: Path) -> Contender:
        return self._reader(f"tensordb on {path.parent.name}", "ours.rows:Rows", path)

    def classic(
        self, name: str = "classic loader", dataset: str = _CLASSIC, seconds: float = math.inf
    ) -> Contender:
        return self._reader(name, dataset, self.bench.classic_lmdb(self.kind), seconds)

    def store(self, store: Store) -> Contender:
        path, interpreter = self.bench.stored(store, self.kind), self.bench.interpreter(store)
        return self._reader(store.name, store.dataset, path, _SAMPLE_SECONDS, interpreter)

    def _reader(
        self,
        name: str,
        dataset: str,
        path: Path,
        seconds: float = math.inf,
        interpreter: Path | str = sys.executable,
    ) -> Contender:
        arguments = dataset, path, self.batch_size, seconds
        command = script("shuffled_reads", *arguments, interpreter=interpreter)
        return Contender(name, command, _rows_read, self.bench.generated_classes(), self_timed=True)
