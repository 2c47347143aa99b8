"""Recognising CIFAR's files, and reading them as one source."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.cifar import CIFAR_10, CIFAR_100, VARIANTS, Variant
from tensordb.codecs.pickles import has_header
from tensordb.core.arrays import Indices, offsets_of, segment_of, segments
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, UnsupportedError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.text import listed, natural_order
from tensordb.formats.cifar.batches import BinaryBatch, PickledBatch, with_classes
from tensordb.formats.source import ReadOptions, Source, in_row_order
from tensordb.io.globs import require_target
from tensordb.io.probe import Probe

_USUAL_NAME = re.compile(r"(?:(?P<ten>data_batch_\d+|test_batch)|train|test)(?P<binary>\.bin)?")
_TRAINING_BATCHES = [f"data_batch_{number}" for number in range(1, 6)]
_LEAST_RECORDS_TO_JUDGE = 8
# A key that only CIFAR has, or the width of its array.
_PICKLED_MARKS = re.compile(rb"filenames|_label|M\x00\x0c\x86")


def detect(probe: Probe) -> bool:
    if probe.is_dir:
        return bool(_files_in(probe))
    return _is_pickled(probe) or _variant_of(probe) is not None


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open one file, or a folder that holds the files of one split."""
    probe = Probe(path)
    asked = next((variant for variant in VARIANTS if variant.name == options.dialect), None)
    if options.dialect is not None and asked is None:
        raise UsageError(f"there is no cifar:{options.dialect}", hint="Use cifar:10 or cifar:100")
    files = _files_in(probe) if probe.is_dir else [probe]
    if not files:
        hint = "Name the files themselves"
        raise UnsupportedError("it holds no CIFAR batches", place=path, hint=hint)
    first = _open_batch(files[0], asked)
    variant, suffix = first.variant, files[0].path.suffix
    if len({file.path.name.startswith("test") for file in files}) > 1:
        training, test = ("data_batch_*", "test_*") if variant is CIFAR_10 else ("train*", "test*")
        raise UsageError(
            "it holds both a training and a test split",
            place=path,
            hint=f"Pick one with a glob: '{path / training}{suffix}' or '{path / test}{suffix}'",
        )
    if probe.is_dir:
        _check_batches(probe, files)
    return CifarSource(path, [first, *(_open_batch(file, variant) for file in files[1:])])


def _open_batch(file: Probe, variant: Variant | None) -> BinaryBatch | PickledBatch:
    if _is_pickled(file) or (has_header(file.head) and file.path.suffix != ".bin"):
        return PickledBatch(file.path, variant)
    by_size = CIFAR_10 if file.size % CIFAR_100.record_bytes else CIFAR_100
    return BinaryBatch(file, variant or _variant_of(file) or by_size)


class CifarSource(Source):
    """The records of one or more files, concatenated."""

    format = "cifar"

    def __init__(self, path: Path, batches: Sequence[BinaryBatch | PickledBatch]) -> None:
        self.path, self._batches, self._variant = path, batches, batches[0].variant
        self.schema = with_classes(batches[0])
        self._starts = offsets_of(np.array([batch.length for batch in batches]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return in_row_order(rows, lambda ascending: self._read(ascending, columns))

    def files(self) -> Iterator[Path]:
        return (batch.path for batch in self._batches)

    def locate(self, row: int) -> Location:
        file, inside = segment_of(self._starts, row)
        return Location.of(self._batches[file].path, row=inside)

    def details(self) -> dict[str, Any]:
        return {"dialect": self._variant.name}

    def _read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        by_file = segments(self._starts, rows)
        records = np.concatenate([self._batches[file].records(inside) for file, inside in by_file])
        if (wrong := self._variant.impossible(records)).any():
            raise RecordError(
                f"its label is not a class of CIFAR-{self._variant.name}",
                place=self.locate(int(rows[wrong][0])),
                hint="Copy or download it again",
            )
        values = {name: self._variant.decode(records, name) for name in columns}
        return Batch.of(self.schema.select(columns), values, len(rows))


def _variant_of(file: Probe) -> Variant | None:
    """Guess the variant from a file's name, its size, and whether its labels are plausible."""
    usual = _USUAL_NAME.fullmatch(file.path.name)
    if usual and usual["ten"] and usual["binary"]:
        return CIFAR_10
    if not file.path.name.lower().endswith(".bin"):
        return None
    for variant in (CIFAR_100, CIFAR_10):
        size = variant.record_bytes
        count = len(file.head) // size
        records = np.frombuffer(file.head, np.uint8, count * size).reshape(count, size)
        if not count or variant.impossible(records).any():
            continue
        labels, pixels = records[:, 0], records[:, len(variant.labels) :]
        # Masks and sparse tensors have a small value wherever one looks.
        telling = labels.min() < labels.max() and (pixels >= variant.classes[0]).mean() > 0.5
        convincing = telling and count >= _LEAST_RECORDS_TO_JUDGE
        complete = file.size % size == 0
        if (complete and (usual or convincing)) or (usual and convincing):
            return variant
    return None


def _is_pickled(file: Probe) -> bool:
    usual = _USUAL_NAME.fullmatch(file.path.name)
    if not usual or usual["binary"] or not file.head.startswith(b"\x80"):
        return False
    return bool(usual["ten"]) or _PICKLED_MARKS.search(file.head) is not None


def _check_batches(folder: Probe, files: Sequence[Probe]) -> None:
    """Give a note if some of CIFAR-10's five training files are missing."""
    for entry in folder.entries:
        if _USUAL_NAME.fullmatch(entry.name):
            require_target(entry.path)
    present, suffix = {file.path.stem for file in files}, files[0].path.suffix
    missing = [name + suffix for name in _TRAINING_BATCHES if name not in present]
    if 0 < len(missing) < len(_TRAINING_BATCHES):
        absent = listed(missing)
        notify(f"{folder.path}: CIFAR-10's training split also has {absent}, not found here")


def _files_in(folder: Probe) -> list[Probe]:
    names = [e.name for e in folder.entries if _USUAL_NAME.fullmatch(e.name) and e.is_file()]
    files = (Probe(folder.path / name) for name in sorted(names, key=natural_order))
    found = list(filter(detect, files))
    # Both versions may have been unpacked into one folder.
    return [file for file in found if file.path.suffix] or found
