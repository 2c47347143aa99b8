"""An Arrow table or stream from a Python program, read by the same rules as a Parquet file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tensordb.core.arrays import offsets_of, segment_of
from tensordb.core.interop.tables import arrow_reader
from tensordb.formats.base.streams import Block, StreamSource, sifted
from tensordb.formats.memory import InMemory
from tensordb.formats.parquet.columns import TableColumns
from tensordb.io.spool import Spool

_BLOCK_BYTES = 8 << 20
_MOST_BLOCK_ROWS = 1 << 15


class ArrowSource(InMemory, StreamSource):
    """A table is read in place. A stream can be read only once, so it is copied into `folder`."""

    seekable = True

    def __init__(self, data: Any, folder: Path | None) -> None:
        reader = arrow_reader(data)
        in_memory = isinstance(data, pa.Table | pa.RecordBatch)
        self._blocks: list[Any] | _SpooledBatches = [] if in_memory else _SpooledBatches(folder)
        self._columns = TableColumns(self.path, reader.schema)
        counts = []
        for block in _blocks(reader):
            for name, array in zip(block.schema.names, block.columns, strict=True):
                self._columns.find_nulls(name, array)
            self._blocks.append(block)
            counts.append(len(block))
        self._starts = offsets_of(np.array(counts, dtype=np.int64))
        self.schema = self._columns.schema()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        fields = self._columns.fields_for(columns)
        convert = partial(self._columns.convert, self.schema.select(columns))
        for number in range(segment_of(self._starts, start)[0], len(self._blocks)):
            first, block = int(self._starts[number]), self._blocks[number].select(fields)
            yield from sifted(first, block, convert, lambda row, _: self.locate(row))


def _blocks(reader: Any) -> Iterator[Any]:
    for batch in reader:
        step = min(len(batch) * _BLOCK_BYTES // max(batch.nbytes, 1), _MOST_BLOCK_ROWS) or 1
        for start in range(0, len(batch), step):
            yield batch.slice(start, step)


class _SpooledBatches:
    """Record batches on disk. Pickling a slice would store all of the batch that it came from."""

    def __init__(self, folder: Path | None) -> None:
        self._spool = Spool(folder)

    def __len__(self) -> int:
        return len(self._spool)

    def append(self, batch: Any) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        self._spool.append(sink.getvalue())

    def __getitem__(self, number: int) -> Any:
        return pa.ipc.open_stream(self._spool[number]).read_next_batch()
