"""The inputs of the benchmarks, each made once and on first use."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import synthetic
from benchmarks.processes import (
    HERE,
    BenchmarkError,
    Command,
    named_arrays,
    python,
    run,
    script,
    tensordb,
)

MINDRECORD = "rows.mindrecord"
"""Every MindRecord has this name, since MindSpore cannot open one that was renamed."""

_KINDS = {
    "llnet": (synthetic.llnet_rows, 203_750),
    "bert": (synthetic.bert_rows, 50_000),
    "float32": (synthetic.float_rows, 50_000),
    "tokens": (synthetic.token_rows, 200_000),
    "uint8": (synthetic.byte_rows, 4_000),
    "sentences": (synthetic.write_sentences, 40_000),
    "photos": (synthetic.photos, 2_000),
}
_PROTOS = HERE.parent / "src" / "tensordb" / "codecs" / "protos"


@dataclass(frozen=True)
class Store:
    """Another library's format. Its module in peers/ writes it when run, and has a class `Rows`."""

    name: str
    module: str
    separate: bool = False
    """It is installed in the peers' own environment."""

    @property
    def dataset(self) -> str:
        return f"peers.{self.module}:Rows"

    def folder(self, kind: str) -> str:
        return f"{kind}-{self.module}"


HDF5 = Store("h5py", "hdf5_rows")
ARRAY_RECORD = Store("ArrayRecord", "record_rows")
LANCE = Store("Lance", "lance_rows", separate=True)
MDS = Store("MDS", "mds_rows", separate=True)
LITDATA = Store("litdata", "litdata_rows", separate=True)


@dataclass(frozen=True)
class Bench:
    scale: float
    data: Path
    tmpfs: Path
    """Where contenders write, in memory."""
    disk: Path
    """Where contenders write, on a disk."""
    peers: Path
    """The environment of the peers whose requirements clash with the others'."""

    def rows(self, kind: str) -> int:
        return max(10, round(_KINDS[kind][1] * self.scale))

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """The folder `name`, which `make` fills unless it is there already."""
        folder = self.data / name
        if not folder.exists():
            unfinished = self.data / f".{name}"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            make(unfinished)
            unfinished.rename(folder)
        return folder

    @contextmanager
    def temporary(self, make: Callable[[Path], object]) -> Iterator[Path]:
        """As `made`, for an input that is too large to keep beside the others."""
        with tempfile.TemporaryDirectory(dir=self.data) as folder:
            make(Path(folder))
            yield Path(folder)

    def written(self, name: str, command: Callable[[Path], Command]) -> Path:
        return self.made(name, lambda folder: run(command(folder)))

    def raw(self, kind: str) -> Path:
        """A folder of .npy columns, of photos, or of sentences."""
        return self.made(kind, lambda folder: _KINDS[kind][0](folder, self.rows(kind)))

    def mindrecord(self, kind: str) -> Path:
        """As FileWriter writes it."""
        folder = self.written(
            f"{kind}-mindrecord",
            lambda folder: script("peers/file_writer", self.raw(kind), folder / MINDRECORD),
        )
        return folder / MINDRECORD

    def classic_lmdb(self, kind: str) -> Path:
        """As the list-based writer writes it."""

        def write(folder: Path) -> None:
            command = script("peers/list_writer", self.raw(kind), folder / "db", self.rows(kind))
            run(command, modules=self.generated_classes())

        return self.made(f"{kind}-classic", write) / "db"

    def our_lmdb(self, kind: str, *flags: str) -> Path:
        def create(folder: Path) -> Command:
            return tensordb("create", *named_arrays(self.raw(kind)), "-o", folder / "db", *flags)

        return self.written("-".join([kind, "lmdb", *flags]), create) / "db"

    def interpreter(self, store: Store) -> Path:
        if not store.separate:
            return Path(sys.executable)
        if not (path := self.peers / "bin" / "python").exists():
            raise BenchmarkError(f"{store.name} needs {self.peers}, which `make bench` sets up")
        return path

    def store_writer(self, store: Store, kind: str, output: Path) -> Command:
        module = f"peers/{store.module}"
        return script(module, self.raw(kind), output, interpreter=self.interpreter(store))

    def stored(self, store: Store, kind: str) -> Path:
        def write(folder: Path) -> Command:
            return self.store_writer(store, kind, folder / "db")

        return self.written(store.folder(kind), write) / "db"

    def discard(self, store: Store, kind: str) -> None:
        shutil.rmtree(self.data / store.folder(kind))

    def generated_classes(self) -> Path:
        """The folder of `tensor_pb2`, which the classic writer and loader import."""
        protoc = python("-m", "grpc_tools.protoc", f"-I{_PROTOS}", "tensor.proto")
        return self.written("protos", lambda folder: [*protoc, f"--python_out={folder}"])

    def hiding_opencv(self) -> Path:
        """A folder whose `cv2` fails to import, as where the extra is not installed."""
        return self.made("no-opencv", lambda f: (f / "cv2.py").write_text("raise ImportError\n"))
