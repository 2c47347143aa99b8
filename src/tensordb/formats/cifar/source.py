"""Recognising and reading CIFAR's binary files, and explaining its other downloads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.cifar import CIFAR_10, CIFAR_100, VARIANTS, Variant
from tensordb.core.arrays import Indices, offsets_of, segment_of, segments
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, UnsupportedError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.text import listed, natural_order
from tensordb.formats.source import ReadOptions, Source, in_row_order
from tensordb.io.fixed_records import read_records
from tensordb.io.globs import require_target
from tensordb.io.probe import Probe

_USUAL_NAME = re.compile(r"(?:(?P<ten>data_batch_\d+|test_batch)|train|test)(?P<binary>\.bin)?")
_TRAINING_BATCHES = [f"data_batch_{number}.bin" for number in range(1, 6)]
_LEAST_RECORDS_TO_JUDGE = 8
_PYTHON_VERSION = "it is the Python version of CIFAR, which is pickled"
_USE_BINARY = "Download the binary version, cifar-10-binary.tar.gz or cifar-100-binary.tar.gz"


def detect(probe: Probe) -> bool:
    """Whether a path holds CIFAR, even as an archive or as pickles, which opening refuses."""
    if probe.is_dir:
        return bool(_files_in(probe))
    return _is_pickled(probe) or _is_archive(probe) or _variant_of(probe) is not None


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open one binary file, or a folder that holds the files of one split."""
    probe = Probe(path)
    asked = next((variant for variant in VARIANTS if variant.name == options.dialect), None)
    if options.dialect is not None and asked is None:
        raise UsageError(f"there is no cifar:{options.dialect}", hint="Use cifar:10 or cifar:100")
    if _is_archive(probe):
        if b"-bin" not in probe.unzipped_head[:32]:
            raise UnsupportedError(_PYTHON_VERSION, place=path, hint=_USE_BINARY)
        raise UnsupportedError("it is CIFAR's archive", place=path, hint="Unpack it with tar -xf")
    files = _files_in(probe) if probe.is_dir else [probe]
    if not files:
        hint = "Name the files themselves"
        raise UnsupportedError("it holds no CIFAR batches", place=path, hint=hint)
    if any(map(_is_pickled, files)):
        raise UnsupportedError(_PYTHON_VERSION, place=path, hint=_USE_BINARY)
    by_size = CIFAR_10 if files[0].size % CIFAR_100.record_bytes else CIFAR_100
    variant = asked or _variant_of(files[0]) or by_size
    if len({file.path.name.startswith("test") for file in files}) > 1:
        training, test = ("data_batch_*", "test_*") if variant is CIFAR_10 else ("train*", "test*")
        raise UsageError(
            "it holds both a training and a test split",
            place=path,
            hint=f"Pick one with a glob: '{path / training}.bin' or '{path / test}.bin'",
        )
    if probe.is_dir:
        _check_batches(probe, files)
    return CifarSource(path, files, variant)


class CifarSource(Source):
    """The records of one or more binary files, concatenated."""

    format = "cifar"

    def __init__(self, path: Path, files: Sequence[Probe], variant: Variant) -> None:
        for file in files:
            if file.size % variant.record_bytes or not file.size:
                raise FormatError(
                    f"the file is truncated: {file.size:,} bytes are not a whole number of "
                    f"CIFAR-{variant.name} records of {variant.record_bytes:,}",
                    place=file.path,
                    hint="Copy or download it again",
                )
        self.path, self.schema, self._variant = path, variant.schema, variant
        self._paths = [file.path for file in files]
        self._starts = offsets_of(np.array([file.size for file in files]) // variant.record_bytes)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return in_row_order(rows, lambda ascending: self._read(ascending, columns))

    def files(self) -> Iterator[Path]:
        return iter(self._paths)

    def locate(self, row: int) -> Location:
        file, inside = segment_of(self._starts, row)
        return Location.of(self._paths[file], row=inside)

    def details(self) -> dict[str, Any]:
        return {"dialect": self._variant.name}

    def _read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        size, by_file = self._variant.record_bytes, segments(self._starts, rows)
        pieces = [read_records(self._paths[file], 0, size, inside) for file, inside in by_file]
        records = np.concatenate(pieces)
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
    return bool(usual["ten"]) or re.search(rb"filenames|_label|numpy", file.head) is not None


def _is_archive(file: Probe) -> bool:
    return file.unzipped_head.startswith(b"cifar-10") and file.unzipped_head[257:262] == b"ustar"


def _check_batches(folder: Probe, files: Sequence[Probe]) -> None:
    """Give a note if some of CIFAR-10's five training files are missing."""
    for entry in folder.entries:
        if _USUAL_NAME.fullmatch(entry.name):
            require_target(entry.path)
    present = {file.path.name for file in files}
    missing = [name for name in _TRAINING_BATCHES if name not in present]
    if 0 < len(missing) < len(_TRAINING_BATCHES):
        absent = listed(missing)
        notify(f"{folder.path}: CIFAR-10's training split also has {absent}, not found here")


def _files_in(folder: Probe) -> list[Probe]:
    names = [e.name for e in folder.entries if _USUAL_NAME.fullmatch(e.name) and e.is_file()]
    files = (Probe(folder.path / name) for name in sorted(names, key=natural_order))
    return list(filter(detect, files))
