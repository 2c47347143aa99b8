"""An export with a set of folders for each bucket, since a device takes one shape a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensordb.core.arrays import Array, Indices
from tensordb.core.errors import UsageError, located
from tensordb.core.wording import option
from tensordb.formats.bin.format import BinOptions
from tensordb.formats.bin.owned import ExportFolder
from tensordb.formats.bin.sink import BinSink
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Stage, Writer


class BucketSink(ExportFolder):
    """Takes rows that are sorted by bucket, and makes a complete export of each bucket."""

    def __init__(self, path: Path, spec: OutputSpec, options: BinOptions) -> None:
        super().__init__(path, spec)
        self.options = options
        if options.batch_size is not None:
            raise UsageError(
                "bucket(…) sets the batch sizes", place=option("-b"), hint="Leave it out"
            )
        self._sinks = []
        for bound, batch_size, rows in spec.buckets:
            with located(f"bucket {bound}"):
                own = replace(spec, rows=rows, history=())
                batched = BinOptions(**options.given, batch_size=batch_size)
                self._sinks.append(BinSink(path / f"bucket_{bound}", own, batched))
        self.entries = [sink.path.name for sink in self._sinks]
        self._parts = [(sink, part) for sink in self._sinks for part in sink.plan()]

    def footprint(self) -> tuple[int, int]:
        sizes, files = zip(*(sink.footprint() for sink in self._sinks), strict=True)
        return sum(sizes), sum(files)

    def plan(self) -> list[Part]:
        parts, start = [], 0
        for number, (_, part) in enumerate(self._parts):
            stop = start + (part.stop or 0) - part.start
            parts.append(Part(number, start, stop))
            start = stop
        return parts

    def prepare(self, stage: Stage) -> None:
        for sink in self._sinks:
            own = _stage_of(sink, stage)
            own.out.mkdir(exist_ok=True)
            own.scratch.mkdir(exist_ok=True)
            sink.prepare(own)

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        sink, own = self._parts[part.number]
        return sink.open_part(_stage_of(sink, stage), own, saved)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        for sink, own in self._by_bucket(parts):
            sink.commit(_stage_of(sink, stage), own)
        rows, columns = self.summary(parts)["rows"], self.spec.schema.to_json()
        return self.write_manifest(
            stage, {"buckets"}, rows=rows, columns=columns, buckets=self.entries
        )

    def check_staged(self, stage: Stage, parts: Sequence[Checkpoint]) -> None:
        for sink, own in self._by_bucket(parts):
            sink.check_staged(_stage_of(sink, stage), own)

    def is_kept(self, rows: Indices, written: int) -> Array:
        kept, end = super().is_kept(rows, written), 0
        if self.options.last_batch == "drop":
            for bucket in self.spec.buckets:
                end += bucket.rows
                kept &= (rows < end - bucket.rows % bucket.batch_size) | (end <= rows)
        return kept

    def summary(self, parts: Sequence[Checkpoint]) -> dict[str, Any]:
        first, *others = (sink.summary(own) for sink, own in self._by_bucket(parts))
        return {key: sum((other[key] for other in others), value) for key, value in first.items()}

    def _by_bucket(self, parts: Sequence[Checkpoint]) -> Iterator[tuple[BinSink, list[Checkpoint]]]:
        for sink in self._sinks:
            pairs = zip(self._parts, parts, strict=True)
            yield sink, [done for (owner, _), done in pairs if owner is sink]


def _stage_of(sink: BinSink, stage: Stage) -> Stage:
    return Stage(stage.out / sink.path.name, stage.scratch / sink.path.name)
