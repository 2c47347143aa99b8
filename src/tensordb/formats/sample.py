"""Seeded practice data. Row `i` depends on the seed alone, so a larger set extends a smaller."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.core.ragged import Ragged
from tensordb.core.randomness import Randomness
from tensordb.core.schema import Schema
from tensordb.formats.contract import Format
from tensordb.formats.source import ReadOptions, Source
from tensordb.io.probe import Probe

_PATCH = 17
_PATCHES_A_PICTURE = 125
_LONGEST_SEQUENCE = 64
_VOCABULARY = 30_000


def _classic(random: Randomness, origin: Array) -> dict[str, Any]:
    image = random.uniform(origin, 3 * 64 * 32).astype(np.float32).reshape(-1, 3, 64, 32)
    return {"image": image, "label": origin["row"] % 10}


def _llnet(random: Randomness, origin: Array) -> dict[str, Any]:
    """Smooth grey patches, darkened and made noisy as LLNet's are."""
    level, across, down, gamma, noise = random.uniform(origin, 5).T[:, :, None]
    y, x = np.indices((_PATCH, _PATCH)).reshape(2, -1) / (_PATCH - 1) - 0.5
    clean = np.clip(0.2 + 0.6 * level + (across - 0.5) * x + (down - 0.5) * y, 0, 1)
    grain = 0.1 * np.sqrt(noise) * random.normal(origin, _PATCH**2, lane=1)
    dark = np.clip(clean ** (2 + 3 * gamma) + grain, 0, 1)
    return {
        "label": (origin["row"] // _PATCHES_A_PICTURE).astype(np.int32),
        "noise_darkened": Ragged.from_stacked(dark.astype(np.float32)),
        "origin": Ragged.from_stacked(clean.astype(np.float32)),
    }


def _sequences(random: Randomness, origin: Array) -> dict[str, Any]:
    length, label = random.uniform(origin, 2).T
    lengths = 1 + (length * _LONGEST_SEQUENCE).astype(np.int64)
    tokens = 1 + random.uniform(origin, _LONGEST_SEQUENCE, lane=1) * (_VOCABULARY - 1)
    used = np.arange(_LONGEST_SEQUENCE) < lengths[:, None]
    return {
        "label": (label * 2).astype(np.int32),
        "tokens": Ragged(tokens[used].astype(np.int32), lengths[:, None]),
    }


@dataclass(frozen=True)
class Kind:
    make: Callable[[Randomness, Array], dict[str, Any]]
    columns: tuple[str, ...]
    count: int
    format: str
    """What it is written as when neither ``--to`` nor the name says."""


KINDS = {
    "classic": Kind(_classic, ("image=float32[3,64,32]", "label=int64"), 1024, "lmdb"),
    "llnet": Kind(
        _llnet,
        ("label=int32", "noise_darkened=float32[-1]", "origin=float32[-1]"),
        1250,
        "mindrecord",
    ),
    "sequences": Kind(_sequences, ("label=int32", "tokens=int32[-1]"), 1000, "mindrecord"),
}


class SampleFormat(Format):
    name = "sample"
    reads_files = False

    def detect(self, probe: Probe) -> bool:
        return False

    def open(self, path: Path, options: ReadOptions) -> Source:
        """`path` is ``KIND`` or ``KIND:COUNT``."""
        kind, _, count = str(path).partition(":")
        if count and not count.isdecimal():
            raise UsageError(f"{count!r} is not a row count", hint="Write KIND or KIND:COUNT")
        return Sample(kind, int(count) if count else None, options.seed)


class Sample(Source):
    format = "sample"

    def __init__(self, kind: str, count: int | None = None, seed: int = 0) -> None:
        if kind not in KINDS:
            raise UsageError(f"there is no sample {kind!r}", hint=f"Use one of {', '.join(KINDS)}")
        self.kind = KINDS[kind]
        self.path = Path(f"<sample {kind}>")
        self.schema = Schema(self.kind.columns)
        self._count = self.kind.count if count is None else count
        self._random = Randomness(seed, -1)

    def __len__(self) -> int:
        return self._count

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        origin = np.zeros(len(rows), ORIGIN)
        origin["row"] = rows
        return Batch.of(self.schema, self.kind.make(self._random, origin), len(rows)).select(
            columns
        )

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices:
        """Every column is made, whichever are wanted, and those that vary are small."""
        return np.full(len(rows), sum(column.nbytes or 0 for column in self.schema))

    def cache_key(self) -> Any:
        return self._random.seed

    def files(self) -> Iterator[Path]:
        return iter(())
