"""What a target is, and the reading that targets share. Nothing here needs atheris."""

import io
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

import tensordb
from tensordb import TensorDBError
from tensordb.core import limits

SEPARATOR = b"\n--8<--\n"
"""Parts an input into pieces: the files of a dataset, or the entries of a database."""

LOW_LIMITS = {
    limits.HEADER_BYTES.variable: str(1 << 20),
    limits.ELEMENTS.variable: str(1 << 18),
    limits.DECOMPRESSED_BYTES.variable: str(1 << 22),
}
"""Under these, an input that costs much time or memory has found a way round a limit."""

_ROWS_READ = 48


@dataclass(frozen=True)
class Target:
    """Called with any bytes, it returns. Whatever it raises is a finding."""

    name: str
    parse: Callable[[list[bytes], Path], None]
    """Takes an input's pieces and an empty folder."""
    examples: Callable[[Path], Iterable[Sequence[bytes]]]
    """Gives the pieces of sound inputs, built in an empty folder."""

    def __call__(self, data: bytes) -> None:
        with _scratch() as folder, warnings.catch_warnings(), suppress(TensorDBError):
            warnings.simplefilter("ignore")
            self.parse(data.split(SEPARATOR), Path(folder))

    def seeds(self) -> list[bytes]:
        with _scratch() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [SEPARATOR.join(pieces) for pieces in self.examples(Path(folder))]


def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="tensordb-fuzz-")


def lay_out(folder: Path, names: Sequence[str], pieces: Sequence[bytes]) -> list[Path]:
    """Write each piece under its name. An empty piece is a missing file."""
    files = {folder / name: piece for name, piece in zip(names, pieces, strict=False) if piece}
    for path, piece in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(piece)
    return list(files)


def gather(folder: Path, names: Sequence[str]) -> list[bytes]:
    """The reverse of `lay_out`."""
    return [path.read_bytes() if path.exists() else b"" for path in map(folder.joinpath, names)]


def read_dataset(path: Path, **options) -> None:
    """Ask of a dataset all that the commands do, carrying on after each refusal."""
    dataset = tensordb.open(path, checksums=False, **options)
    source, length = dataset.source, len(dataset)
    rows = np.unique([*range(min(length, _ROWS_READ)), max(length - 1, 0)])[:length]
    questions = [source.details, source.disk_usage, source.unchecked]
    questions.append(lambda: list(islice(source.audit(), _ROWS_READ)))
    if length:
        questions += [
            lambda: source.read(rows, source.schema.names).to_rows(),
            lambda: source.read(rows[::-2], source.schema.names[-1:]),
            lambda: (dataset[0], dataset[length - 1]),
            lambda: source.locate(length - 1),
        ]
    for question in questions:
        with suppress(TensorDBError):
            question()


def table(rows: int = 4) -> dict:
    """Small columns of most kinds, for seeds."""
    return {
        "x": np.arange(rows * 4, dtype=np.float32).reshape(rows, 2, 2) / 3,
        "label": np.arange(rows, dtype=np.int64) * 1000 - 1,
        "tokens": [np.arange(row % 3 + 1, dtype=np.int32) * 300 for row in range(rows)],
        "text": [f"naïve {row}" for row in range(rows)],
        "blob": [bytes([255, row]) for row in range(rows)],
    }


def nested_rows() -> list[dict]:
    """Rows with gaps, groups and records."""
    box = {"corner": np.array([1, 2], np.int16), "name": "cat"}
    return [
        {"id": 1, "score": np.float16(0.5), "meta": {"seen": True}, "boxes": [box, box]},
        {"id": 2, "score": None, "meta": {"seen": False}, "boxes": [box]},
    ]


def picture(format: str = "PNG") -> bytes:

    file = io.BytesIO()
    Image.fromarray(np.arange(36, dtype=np.uint8).reshape(3, 4, 3)).save(file, format)
    return file.getvalue()
