"""`compare`: whether a device gives the results that the model should."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensordb.codecs.models import ModelTensor
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError, UsageError, did_you_mean
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed
from tensordb.core.threads import usable_cores
from tensordb.core.wording import option
from tensordb.engine.pool import Pool, may_start_workers
from tensordb.evaluation.compare import measures
from tensordb.evaluation.compare.measures import TOP_CLASS
from tensordb.evaluation.compare.pairing import Pairs, pair_files
from tensordb.evaluation.compare.reading import Files, with_dtypes
from tensordb.evaluation.compare.report import Comparison, Marks, Measured, Tally
from tensordb.evaluation.results.contents import known_outputs
from tensordb.formats.base.result_records import has_record, read_record

_SIDES = ("result", "golden")
_BLOCK_VALUES = 1 << 16
"""Files are measured in blocks whose float64 copies stay in the processor's cache."""
_TASK_VALUES, _TASK_FILES = 1 << 22, 2048
_PROBED_FILES = 9
_MOST_AXES_OF_SCORES = 3
_RUN_AGAIN = "Run the model again, and check that the disk has room"


def compare(
    results: Path,
    golden: Path,
    *,
    model: Path | None,
    schema: Sequence[str],
    minimum: Mapping[str, float],
    maximum: Mapping[str, float],
    worst: int,
    common: bool,
    workers: int | None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    marks = Marks.of(minimum, maximum)
    known = known_outputs(model, golden) or known_outputs(None, results)
    pairs = pair_files(results, golden, common, len(known) or None)
    batches = _Batches.of(pairs, known)
    probed = nsmallest(_PROBED_FILES, islice(pairs.stems(), _TASK_FILES))
    outputs = [
        _Output.of(pairs, k, declared, known[k] if known else None, batches, probed)
        for k, declared in enumerate(_declared(schema, pairs.outputs))
    ]
    tallies, done = [Tally(marks, worst) for _ in outputs], 0
    length = sum(output.usual_length for output in outputs)
    size = min(_TASK_VALUES // max(length, 1) + 1, _TASK_FILES)
    measure, workers = _Measurer(outputs), usable_cores() if workers is None else workers
    with ExitStack() as stack:
        tasks = _runs(pairs.stems(), size)
        parts: Iterator[list[Measured]] = map(measure, tasks)
        if workers > 1 and pairs.files > size and may_start_workers():
            parts = stack.enter_context(closing(Pool(measure, workers))).map(tasks)
        for part in parts:
            for tally, measured in zip(tallies, part, strict=True):
                tally.add(measured)
            done += len(part[0].stems)
            if progress is not None:
                progress(done, pairs.files)
    if not any(tally.values for tally in tallies):
        raise RecordError("every file is empty, on both sides", place=results, hint=_RUN_AGAIN)
    reports = [
        tally.report(known[k].name if known else None, output.results, output.golden)
        for k, (tally, output) in enumerate(zip(tallies, outputs, strict=True))
    ]
    if TOP_CLASS in minimum and not any(TOP_CLASS in report.figures for report in reports):
        cause = f"no output holds class scores, so there is no {TOP_CLASS}"
        raise UsageError(cause, place=option("--min", keyword="minimum"), hint="Leave it out")
    return Comparison(batches.rows(pairs.files), pairs.files, reports)


def _declared(texts: Sequence[str], outputs: int) -> list[list[Column | None]]:
    """For each output, what ``--schema`` says of the results and of the golden files."""
    schema = Schema(texts)
    names = [*_SIDES, *(f"{side}_{k}" for k in range(outputs) for side in _SIDES)]
    for column in schema:
        if column.name not in names or not column.numeric:
            hint = did_you_mean(column.name, names) if column.numeric else "Give a numeric dtype"
            hint = hint or f"Declare one of {listed(names)}"
            raise UsageError(f"cannot declare {column}", place=option("--schema"), hint=hint)
    return [[schema.get(f"{s}_{k}") or schema.get(s) for s in _SIDES] for k in range(outputs)]


class _Batches(NamedTuple):
    """How many rows the files hold, as far as that is known."""

    size: int
    last_stem: str | None = None
    last_rows: int = 0
    """The rows of the last file, without any padding."""
    padded: tuple[int, ...] = ()
    """The outputs that have a complete batch in every file, and so also the results of padding."""

    @classmethod
    def of(cls, pairs: Pairs, known: Sequence[ModelTensor]) -> _Batches:
        if not has_record(folder := pairs.golden.listing.folder):
            return cls(max([1, *(known[0].shape or ())[:1]]) if known else 1)
        record = read_record(folder)
        last = next((stem for stem in record.stems[-1:] if pairs.results.has(stem, 0)), None)
        size = record.batch_size
        padded = (k for k, output in enumerate(record.outputs) if output.shape[:1] == (size,))
        return cls(size, last, (record.rows - 1) % size + 1, tuple(padded))

    def rows(self, files: int) -> int:
        return files * self.size - (0 if self.last_stem is None else self.size - self.last_rows)


@dataclass(frozen=True)
class _Output:
    results: Files
    golden: Files
    usual_length: int
    shape: tuple[int, ...] | None
    batches: _Batches

    @classmethod
    def of(
        cls,
        pairs: Pairs,
        k: int,
        declared: Sequence[Column | None],
        known: ModelTensor | None,
        batches: _Batches,
        stems: Sequence[str],
    ) -> _Output:
        sides = [Files.of(naming, k, stems[0]) for naming in (pairs.results, pairs.golden)]
        (results, golden), length = with_dtypes(sides, declared, known, stems)
        shapes = [column.shape for column in declared if column and column.shape]
        shapes += [known.shape] if known and known.shape is not None else []
        shapes += [side.one(stems[0]).shape for side in sides if side.kind == "npy"]
        return cls(results, golden, length, shapes[0] if shapes else None, batches)

    def measure(self, stems: list[str]) -> Measured:
        figures, values, same, choices = [], 0, 0, 0
        for ours, golden in self._blocks(stems):
            figures.append(measures.measure(ours, golden))
            values += golden.size
            if classes := self._classes(golden.shape[1]):
                agreement = measures.same_top_class(ours, golden, classes)
                same, choices = same + int(agreement.sum()), choices + len(agreement)
        return Measured(stems, np.concatenate(figures), values, same, choices)

    def _blocks(self, stems: list[str]) -> Iterator[tuple[Array, Array]]:
        """Yield both sides as ``[files, values]``: many files at once, where they are alike."""
        are_raw, length = self.results.kind == self.golden.kind == "raw", self.usual_length
        for run in _runs(stems, _BLOCK_VALUES // max(length, 1) + 1):
            if are_raw and length and self.batches.last_stem not in run:
                try:
                    yield self.results.stacked(run, length), self.golden.stacked(run, length)
                    continue
                except RecordError:
                    pass  # Their sizes vary, or one is bad, which reading each will tell.
            yield from map(self._one, run)

    def _classes(self, length: int) -> int:
        """How many class scores make one choice, or 0 if the output is not such scores."""
        are_floats = np.dtype(self.golden.dtype).kind == "f"
        shape = (length,) if self.shape is None else self.shape
        if not are_floats or not 0 < len(shape) <= _MOST_AXES_OF_SCORES:
            return 0
        if self.shape is not None and len(shape) == 1 and shape[0] in (self.batches.size, VARIES):
            return 0  # One number a row.
        return shape[-1] if shape[-1] > 1 and length % shape[-1] == 0 else 0

    def _one(self, stem: str) -> tuple[Array, Array]:
        ours, golden = self.results.one(stem), self.golden.one(stem)
        if ours.size != golden.size:
            raise RecordError(
                f"it has {ours.size:,} {self.results.dtype} values, and {self.golden.path(stem)} "
                f"has {golden.size:,} {self.golden.dtype} values",
                place=self.results.path(stem),
                hint="Run both on the same input files. If a dtype is wrong, give the right one "
                f"with {option('--schema', 'result=DTYPE')} or {option('--model')}",
            )
        if not golden.size and self.shape is not None and min(self.shape, default=1) > 0:
            cause = f"it is empty, and the output has the shape {list(self.shape)}"
            raise RecordError(cause, place=self.results.path(stem), hint=_RUN_AGAIN)
        kept, batches = golden.size, self.batches
        if stem == batches.last_stem and self.golden.output in batches.padded:
            kept = kept * batches.last_rows // batches.size
        return ours.reshape(1, -1)[:, :kept], golden.reshape(1, -1)[:, :kept]


def _runs(stems: Iterable[str], size: int) -> Iterator[list[str]]:
    remaining = iter(stems)
    return iter(lambda: list(islice(remaining, size)), [])


@dataclass(frozen=True)
class _Measurer:
    """Measures every output of some inputs, in any process."""

    outputs: Sequence[_Output]

    def __call__(self, stems: list[str]) -> list[Measured]:
        return [output.measure(stems) for output in self.outputs]
