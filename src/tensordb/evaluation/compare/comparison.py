"""`compare`: whether a device gives the results that the model should."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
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
from tensordb.evaluation.compare.pairing import Pairs, pair_files
from tensordb.evaluation.compare.reading import Files, with_dtypes
from tensordb.evaluation.compare.report import Comparison, Marks, Tally
from tensordb.evaluation.results.contents import known_outputs
from tensordb.formats.base.result_records import has_record, read_record

_SIDES = ("result", "golden")
_BLOCK_VALUES = 1 << 16
"""Files are measured in blocks whose float64 copies stay in the processor's cache."""
_TASK_VALUES, _TASK_FILES = 1 << 22, 2048
_MOST_AXES_OF_SCORES = 3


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
    declared = _declared(schema, len(pairs.golden.names))
    outputs = [
        _Output.of(pairs, k, own, known[k] if known else None, batches)
        for k, own in enumerate(declared)
    ]
    tallies = [Tally(marks, worst) for _ in outputs]
    tasks = [(k, span) for k, output in enumerate(outputs) for span in output.spans()]
    measure, done = _Measurer(outputs), 0
    workers = usable_cores() if workers is None else workers
    with ExitStack() as stack:
        spread = workers > 1 and len(tasks) > len(outputs) and may_start_workers()
        pool = stack.enter_context(closing(Pool(measure, workers))) if spread else None
        parts = pool.map(tasks) if pool else map(measure, tasks)
        for (k, span), part in zip(tasks, parts, strict=True):
            tallies[k].add(span, *part)
            done += len(span)
            if progress is not None:
                progress(done, len(pairs.stems) * len(outputs))
    reports = [
        tally.report(k, known[k].name if known else None, output.results, output.golden)
        for k, (tally, output) in enumerate(zip(tallies, outputs, strict=True))
    ]
    return Comparison(batches.rows(len(pairs.stems)), len(pairs.stems), reports)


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
    last_file: int | None = None
    last_rows: int = 0
    """The rows of the last file, without any padding."""

    @classmethod
    def of(cls, pairs: Pairs, known: Sequence[ModelTensor]) -> _Batches:
        if not has_record(pairs.golden.folder):
            return cls(max([1, *(known[0].shape or ())[:1]]) if known else 1)
        record = read_record(pairs.golden.folder)
        name = f"{record.stems[-1]}_0.bin" if record.stems else ""
        last = pairs.golden.names[0].index(name) if name in pairs.golden.names[0] else None
        return cls(record.batch_size, last, (record.rows - 1) % record.batch_size + 1)

    def rows(self, files: int) -> int:
        return files * self.size - (0 if self.last_file is None else self.size - self.last_rows)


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
    ) -> _Output:
        sides = [Files.of(side.folder, side.names[k]) for side in (pairs.results, pairs.golden)]
        (results, golden), length = with_dtypes(sides, declared, known)
        shapes = [column.shape for column in declared if column and column.shape]
        shapes += [known.shape] if known and known.shape is not None else []
        shapes += [side.one(0).shape for side in sides if side.kind == "npy"]
        return cls(results, golden, length, shapes[0] if shapes else None, batches)

    def spans(self) -> Iterator[range]:
        size = min(_TASK_VALUES // max(self.usual_length, 1) + 1, _TASK_FILES)
        return _split(range(len(self.golden.names)), size)

    def blocks(self, span: range) -> Iterator[tuple[Array, Array]]:
        """Yield both sides as ``[files, values]``: many files at once, where they are alike."""
        are_raw = self.results.kind == self.golden.kind == "raw"
        for files in _split(span, _BLOCK_VALUES // max(self.usual_length, 1) + 1):
            if are_raw and self.batches.last_file not in files:
                try:
                    yield self._stacked(files)
                    continue
                except RecordError:
                    pass  # Their sizes vary, or one is bad, which reading each will tell.
            yield from map(self._one, files)

    def classes(self, length: int) -> int:
        """How many class scores make one choice, or 0 if the output is not such scores."""
        are_floats = np.dtype(self.golden.dtype).kind == "f"
        shape = (length,) if self.shape is None else self.shape
        if not are_floats or not 0 < len(shape) <= _MOST_AXES_OF_SCORES:
            return 0
        if self.shape is not None and len(shape) == 1 and shape[0] in (self.batches.size, VARIES):
            return 0  # One number a row.
        return shape[-1] if shape[-1] > 1 and length % shape[-1] == 0 else 0

    def _stacked(self, files: range) -> tuple[Array, Array]:
        length = self.usual_length
        return self.results.stacked(files, length), self.golden.stacked(files, length)

    def _one(self, file: int) -> tuple[Array, Array]:
        ours, golden = self.results.one(file), self.golden.one(file)
        if ours.size != golden.size:
            raise RecordError(
                f"it has {ours.size:,} {self.results.dtype} values, and {self.golden.names[file]} "
                f"has {golden.size:,} {self.golden.dtype} values",
                place=self.results.folder / self.results.names[file],
                hint="Run both on the same input files. If a dtype is wrong, give the right one "
                f"with {option('--schema', 'result=DTYPE')} or {option('--model')}",
            )
        kept, (size, last_file, last_rows) = golden.size, self.batches
        has_batch_axis = self.shape is not None and self.shape[:1] in ((size,), (VARIES,))
        if file == last_file and has_batch_axis and golden.size == self.usual_length:
            kept = math.ceil(kept * last_rows / size)  # The rest is the result of padding.
        return ours.reshape(1, -1)[:, :kept], golden.reshape(1, -1)[:, :kept]


def _split(span: range, size: int) -> Iterator[range]:
    return (span[start : start + size] for start in range(0, len(span), size))


@dataclass(frozen=True)
class _Measurer:
    """Measures some files of one output, in any process."""

    outputs: Sequence[_Output]

    def __call__(self, task: tuple[int, range]) -> tuple[Array, int, int]:
        """Return each file's measures, and how many of how many top classes agree."""
        output, figures, same, choices = self.outputs[task[0]], [], 0, 0
        for ours, golden in output.blocks(task[1]):
            figures.append(measures.measure(ours, golden))
            if classes := output.classes(golden.shape[1]):
                agreement = measures.same_top_class(ours, golden, classes)
                same, choices = same + int(agreement.sum()), choices + len(agreement)
        return np.concatenate(figures), same, choices
