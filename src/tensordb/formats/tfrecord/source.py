"""A TFRecord file as rows. It has no header, so opening it reads it through once."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensordb.core.batch import Batch
from tensordb.core.errors import ColumnError, FormatError, LimitError, RecordError, UnsupportedError
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.formats.base.streams import Block, StreamSource, all_good, decode_block
from tensordb.formats.source import ReadOptions
from tensordb.formats.tfrecord import examples, framing
from tensordb.io.compression import compression_of
from tensordb.io.gzipped import ForwardReader
from tensordb.io.probe import Probe

_BLOCK_BYTES = 1 << 20
_BLOCK_ROWS = 1024


class TFRecordSource(StreamSource):
    format = "tfrecord"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        probe = Probe(path)
        if probe.is_dir:
            raise UnsupportedError("it is a folder", place=path, hint=f"Give a glob: '{path}/*'")
        self.path = path
        self._compression = _compression_of(probe)
        self._zipped = self._compression != "none"
        self.seekable = not self._zipped
        self._checksums = options.checksums
        self._rows = 0
        self._marks = [(0, 0)]
        """The row and the offset at which each block begins."""
        self._stored = self._survey()
        self.schema = Schema(_declared(column, options.schema) for column in self._stored)

    def __len__(self) -> int:
        return self._rows

    def untyped(self) -> list[tuple[str]]:
        """A feature that never has a kind is guessed to be optional bytes."""
        if self._bad_rows:  # Any of them may have had a value.
            return []
        return [(name,) for name in self._kindless if self.schema[name].layout == "bytes?"]

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        decode = partial(self._decode, self.schema.select(columns))
        block = bisect_right(self._marks, start, key=lambda mark: mark[0]) - 1
        row, offset = self._marks[block if self.seekable else 0]
        for _, records in self._blocks(offset):
            if row + len(records) > start:
                parsed = list(map(examples.parse, records))
                yield decode_block(row, parsed, decode, self.locate)
            row += len(records)

    def details(self) -> dict[str, Any]:
        details = {"compression": self._compression}
        return {**details, "unreadable_rows": self._bad_rows} if self._bad_rows else details

    def unchecked(self) -> list[str]:
        cut = "tfrecord stores no count, so a file that is cut between two records passes"
        return [] if self._zipped else [cut]

    def _survey(self) -> Schema:
        survey = examples.Survey()
        first_error = None
        for end, records in self._blocks(0):
            for features in map(examples.parse, records):
                if not isinstance(features, RecordError):
                    survey.add(features)
                elif first_error is None:
                    first_error = features
            self._rows += len(records)
            self._marks.append((self._rows, end))
        self._bad_rows = self._rows - survey.records
        if first_error is not None and not survey.records:
            hint = first_error.hint
            if first_error.kind != "unsupported":
                hint = "Check that it is a complete TFRecord file of tf.Example"
            cause = f"no record in it can be read: {first_error.cause}"
            raise FormatError(cause, place=self.path, hint=hint, kind=first_error.kind)
        self._kindless = survey.kindless()
        return survey.schema()

    def _blocks(self, offset: int) -> Iterator[tuple[int, list[bytes | RecordError]]]:
        """Runs of records, each with the offset at which it ends."""
        reader = ForwardReader(self.path, self._zipped, offset)
        block = []
        try:
            for record in framing.records(reader, self._checksums):
                block.append(record)
                if len(block) == _BLOCK_ROWS or reader.position - offset >= _BLOCK_BYTES:
                    yield reader.position, block
                    block, offset = [], reader.position
        except LimitError as error:
            raise (error if error.path else error.at(self.path)) from None
        if block:
            yield reader.position, block

    def _decode(self, schema: Schema, records: list[Any]) -> Batch:
        good = all_good(records)
        values = {c.name: examples.decode_column(good, self._stored[c.name], c) for c in schema}
        return Batch.of(schema, values, len(good))


def _compression_of(probe: Probe) -> str:
    if framing.begins_frame(probe.head):  # A plain file's first length can look like any magic.
        return "none"
    compression = compression_of(probe.head, or_zlib=True)
    return compression.name if compression else "none"


def _declared(stored: Column, declared: Schema) -> Column:
    wanted = declared.get(stored.name) or stored
    if (stored.numeric and not wanted.numeric) or wanted.shape.count(VARIES) > 1:
        raise ColumnError(
            f"it is stored as {stored.layout} and cannot be read as {wanted.layout}",
            place=stored.place,
            hint="Declare numbers as numbers, with at most one axis of -1",
        ).about(stored.name)
    return wanted
