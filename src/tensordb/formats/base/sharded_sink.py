"""Writing one file, or a set of numbered files of which each is a dataset by itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordb.formats.contract import Format
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, equal_parts
from tensordb.io import storage
from tensordb.io.files import is_taken
from tensordb.io.numbered_shards import shard_name, shards_beside
from tensordb.io.probe import Probe


class ShardedSink(Sink):
    """With `shards`, ``train.tar`` is written as ``train-00000-of-00004.tar`` and so on.

    Its format must ask for the number of rows (`Format.needs_row_count`) when there are shards.
    """

    def __init__(self, path: Path, spec: OutputSpec, format: Format, shards: int | None) -> None:
        super().__init__(path, spec)
        self.format, self.shards = format, shards

    def file_name(self, number: int) -> str:
        """The name of the file that the part with this number writes."""
        return self.path.name if self.shards is None else shard_name(self.path, number, self.shards)

    def existing(self) -> list[Path]:
        # One file leaves any shards alone, since merging them is a usual reason to write it.
        shards = () if self.shards is None else shards_beside(self.path)
        return [path for path in (self.path, *shards) if is_taken(path)]

    def owned_files(self) -> Iterator[str | Path]:
        for path in self.existing():
            if storage.is_file(path) and self.format.detect(Probe(path)):
                yield from self.format.owned_files(path)

    def footprint(self) -> tuple[int, int]:
        return super().footprint()[0], self.shards or 1

    def plan(self) -> list[Part]:
        return equal_parts(self.spec.rows, self.shards)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        return [self.file_name(number) for number in range(len(parts))]

    def name_to_open(self, published: str) -> str:
        return self.path.name
