"""Writing MindRecord, .bin files and LMDB."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import facts
from benchmarks.inputs import LANCE, LITDATA, MDS, MINDRECORD, Bench, Store
from benchmarks.processes import Run, named_arrays, run, script, tensordb
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import Target, faster, within

_LLNET_COLUMNS = "noise_darkened,origin"
_PATCH_BYTES = 289 * 4
_STREAMING_MB = 300


def write_mindrecord(bench: Bench) -> Iterator[Race]:
    arrays, path = bench.raw("llnet"), bench.tmpfs / MINDRECORD

    def written(_: Run) -> Facts:
        return facts.of_dataset(path)

    ours = Contender("tensordb", tensordb("convert", *named_arrays(arrays), "-o", path), written)
    peer = Contender(
        "FileWriter",
        script("peers/file_writer", arrays, path),
        written,
        keep_as=bench.data / "llnet-mindrecord",
    )
    yield Race(
        "write MindRecord",
        f"{bench.rows('llnet'):,} rows",
        [Match(ours, peer, faster(12))],
        bench.tmpfs,
        expected=facts.of_dataset(*named_arrays(arrays)),
        memory_limit_mb=_STREAMING_MB,
    )


def export(bench: Bench) -> Iterator[Race]:
    exporting, rows = _Exporting(bench, "export-bin", bench.tmpfs), bench.rows("llnet")
    yield exporting.against_mindspore(rows // 4, faster(10))
    yield exporting.against_bare_files(rows, within(1.25))


def export_to_disk(bench: Bench) -> Iterator[Race]:
    exporting, rows = _Exporting(bench, "export-bin, on disk", bench.disk), bench.rows("llnet")
    yield exporting.against_mindspore(rows // 10)
    yield exporting.against_bare_files(rows // 5, within(1.25))


@dataclass(frozen=True)
class _Exporting:
    """Races to export the first `rows` of LLNet's two patches."""

    bench: Bench
    job: str
    output: Path

    def against_mindspore(self, rows: int, target: Target | None = None) -> Race:
        source = self.bench.mindrecord("llnet")
        command = script("peers/mind_export", source, self.output, _LLNET_COLUMNS, rows)
        return self._race(rows, Contender("MindDataset and tofile", command, self._written), target)

    def against_bare_files(self, rows: int, target: Target) -> Race:
        limit = Contender(
            "only creating the files",
            script("peers/create_files", self.output, _LLNET_COLUMNS, rows, _PATCH_BYTES),
            lambda _: facts.of_bin_files(self.output, content=False),
            baseline=True,
        )
        return self._race(rows, limit, target)

    def _race(self, rows: int, other: Contender, target: Target | None) -> Race:
        source = self.bench.mindrecord("llnet"), *_first(rows, self.bench, "llnet")
        command = tensordb("export-bin", *source, "-c", _LLNET_COLUMNS, "-o", self.output)
        match = Match(Contender("tensordb", command, self._written), other, target)
        return Race(self.job, f"{2 * rows:,} files", [match], self.output, memory_limit_mb=200)

    def _written(self, _: Run) -> Facts:
        return facts.of_bin_files(self.output)


def _first(rows: int, bench: Bench, kind: str) -> list[str]:
    return [] if rows == bench.rows(kind) else ["--rows", f"0:{rows}"]


def create(bench: Bench) -> Iterator[Race]:
    lmdb = _Creating(bench, "float32", bench.tmpfs, bench.rows("float32"))
    ours = lmdb.ours()
    yield lmdb.race(
        "create, float32",
        Match(ours, lmdb.list_writer(), faster(9)),
        Match(ours, lmdb.raw_put(), within(1.2)),
    )


def create_on_disk(bench: Bench) -> Iterator[Race]:
    lmdb = _Creating(bench, "float32", bench.disk, bench.rows("float32") // 5)
    ours = lmdb.ours()
    yield lmdb.race(
        "create, float32, on disk", Match(ours, lmdb.list_writer()), Match(ours, lmdb.raw_put())
    )


def create_uint8(bench: Bench) -> Iterator[Race]:
    lmdb = _Creating(bench, "uint8", bench.tmpfs, bench.rows("uint8"))
    yield lmdb.race(
        "create, uint8",
        Match(lmdb.ours(), lmdb.list_writer(), faster(20), "varints"),
        Match(lmdb.ours("--compact"), lmdb.raw_put(), within(1.3), "--compact"),
    )


def create_against_peers(bench: Bench) -> Iterator[Race]:
    for kind, against_lance in (("tokens", faster(1)), ("float32", None)):
        lmdb = _Creating(bench, kind, bench.tmpfs, bench.rows(kind))
        ours = lmdb.ours()
        yield lmdb.race(
            f"create, {kind}",
            Match(ours, lmdb.store(LANCE), against_lance),
            # These two take longer to import PyTorch than to write.
            Match(ours, lmdb.store(MDS, self_timed=True)),
            Match(ours, lmdb.store(LITDATA, self_timed=True)),
        )


class _Creating:
    """The ways to store the first `rows` of one kind. Each LMDB writer syncs once, at its end."""

    def __init__(self, bench: Bench, kind: str, output: Path, rows: int) -> None:
        self._bench, self._kind, self._output, self._rows = bench, kind, output, rows
        self._arrays, self._db = bench.raw(kind), output / "db"
        self._selection = _first(rows, bench, kind)

    def race(self, job: str, *matches: Match) -> Race:
        size = f"{self._rows:,} rows"
        return Race(job, size, matches, self._output, memory_limit_mb=_STREAMING_MB)

    def ours(self, *flags: str) -> Contender:
        sources = named_arrays(self._arrays)
        command = tensordb("create", *sources, "-o", self._db, *self._selection, *flags)
        return Contender(" ".join(["tensordb", *flags]), command, self._written)

    def list_writer(self) -> Contender:
        return Contender(
            "list-based writer",
            script("peers/list_writer", self._arrays, self._db, self._rows),
            self._written,
            modules=self._bench.generated_classes(),
            keep_as=None if self._selection else self._bench.data / f"{self._kind}-classic",
        )

    def raw_put(self) -> Contender:
        command = script("peers/raw_put", self._arrays, self._db, self._rows)
        return Contender(
            "raw put", command, lambda done: facts.printed(done, "rows"), baseline=True
        )

    def store(self, store: Store, *, self_timed: bool = False) -> Contender:
        """Another library, which writes all the rows."""

        def written(_: Run) -> Facts:
            interpreter = self._bench.interpreter(store)
            done = run(script("read_back", store.dataset, self._db, interpreter=interpreter))
            return facts.printed(done, "rows", "checksums")

        command = self._bench.store_writer(store, self._kind, self._db)
        keep_as = self._bench.data / store.folder(self._kind)
        name = f"{store.name}, without its imports" if self_timed else store.name
        return Contender(name, command, written, keep_as=keep_as, self_timed=self_timed)

    def _written(self, _: Run) -> Facts:
        return facts.of_dataset(self._db)
