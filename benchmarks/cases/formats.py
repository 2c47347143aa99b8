"""Converting from and to each format, against a plain script over that format's library."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import facts, synthetic
from benchmarks.inputs import Bench
from benchmarks.processes import Command, named_arrays, run, script, tensordb
from benchmarks.race import Contender, Match, Race
from benchmarks.results import faster

MEMORY_LIMIT_MB = 300


@dataclass(frozen=True)
class Rows:
    """A kind of rows: how its plain files are made, and the file that a reader converts it to."""

    name: str
    make: Callable[[Path, int], None]
    read_into: str = "rows.npz"


FLOATS = Rows("float32", synthetic.float_rows)
TOKENS = Rows("tokens", synthetic.token_rows)
CIFAR = Rows("CIFAR", synthetic.cifar_rows)
THUMBNAILS = Rows("JPEGs", partial(synthetic.photos, size=(128, 96)), "rows.parquet")


@dataclass(frozen=True)
class Case:
    title: str
    file: str
    rows: Rows
    count: int
    count_at_10x: int
    """For `benchmarks.scale`."""
    library: str
    peer: str
    """``MODULE:NAME``: peers/convert_MODULE.py has the functions write_NAME and read_NAME."""
    write_flags: tuple[object, ...] | None = None
    """None where only reading is measured."""
    read_flags: tuple[object, ...] = ()

    def plain_script(self, verb: str, source: Path, output: Path) -> Command:
        module, _, name = self.peer.partition(":")
        return script(f"peers/convert_{module}", f"{verb}_{name}", source, output)

    def writing(self, plain: Path, folder: Path) -> Command:
        sources = named_arrays(plain) or [plain]
        return tensordb("convert", *sources, "-o", folder / self.file, *(self.write_flags or ()))

    def reading(self, stored: Path, folder: Path) -> Command:
        output = folder / self.rows.read_into
        return tensordb("convert", stored / self.file, "-o", output, *self.read_flags)

    def store(self, plain: Path, folder: Path) -> None:
        """Readers get what the library wrote, which has none of tensordb's notes."""
        run(self.plain_script("write", plain, folder / self.file))


# fmt: off
CASES = {
    "webdataset": Case("WebDataset", "rows.tar", THUMBNAILS, 12_000, 60_000,
                       "webdataset", "pictures:webdataset", ()),
    "zip": Case("zip", "rows.zip", THUMBNAILS, 12_000, 60_000, "zipfile", "pictures:zip"),
    "tar-gz": Case("tar.gz", "rows.tar.gz", THUMBNAILS, 12_000, 60_000, "tarfile", "pictures:tar"),
    "hdf5": Case("HDF5", "rows.h5", FLOATS, 30_000, 40_000, "h5py", "hdf5:contiguous", ()),
    "hdf5-gzip": Case("HDF5 with gzip", "rows.h5", TOKENS, 200_000, 700_000, "h5py", "hdf5:gzip"),
    "arrow": Case("Arrow", "rows.arrow", FLOATS, 30_000, 40_000, "pyarrow", "arrow:file", ()),
    "hugging-face": Case("a Hugging Face folder", "rows", FLOATS, 30_000, 40_000,
                         "pyarrow", "arrow:hugging_face"),
    "parquet-shards": Case("Parquet shards", "rows.parquet", TOKENS, 200_000, 700_000,
                           "pyarrow", "arrow:shards", ("--shards", 8)),
    "parquet-partitions": Case("partitioned Parquet", "rows", TOKENS, 200_000, 700_000,
                               "pyarrow", "arrow:partitions"),
    "tfrecord": Case("TFRecord", "rows.tfrecord", TOKENS, 50_000, 300_000,
                     "tfrecord", "tfrecord:examples", ()),
    "jsonl-zst": Case(".jsonl.zst", "rows.jsonl.zst", TOKENS, 50_000, 200_000,
                      "json and zstd", "json:lines", ()),
    "lmdb-json": Case("lmdb:json", "rows", TOKENS, 50_000, 200_000, "json and lmdb", "json:lmdb",
                      read_flags=("--from", "lmdb:json", "-c", "input_ids,label")),
    "cifar-python": Case("CIFAR's Python batches", "rows", CIFAR, 100_000, 200_000,
                         "pickle", "pickles:cifar"),
    "pickle": Case("a pickle of arrays", "rows.pkl", FLOATS, 30_000, 40_000,
                   "pickle", "pickles:arrays"),
}
# fmt: on


def races(case: Case, bench: Bench) -> Iterator[Race]:
    count, output = max(10, round(case.count * bench.scale)), bench.tmpfs
    plain = bench.made(f"{case.rows.name}-{count}", lambda folder: case.rows.make(folder, count))

    def race(job: str, ours: Command, peer: Command, written: str) -> Race:
        def contender(name: str, command: Command) -> Contender:
            return Contender(name, command, lambda _: facts.of_columns(output / written))

        match = Match(contender("tensordb", ours), contender(case.library, peer), faster(1))
        size = f"{count:,} rows, {case.rows.name}"
        return Race(job, size, [match], output, {"rows": count}, MEMORY_LIMIT_MB)

    if case.write_flags is not None:
        peer = case.plain_script("write", plain, output / case.file)
        yield race(f"convert to {case.title}", case.writing(plain, output), peer, case.file)
    stored = bench.made(f"{case.peer.replace(':', '-')}-{count}", partial(case.store, plain))
    written = case.rows.read_into
    peer = case.plain_script("read", stored / case.file, output / written)
    yield race(f"convert from {case.title}", case.reading(stored, output), peer, written)
    shutil.rmtree(stored)
