"""A TFRecord file as rows. It has no header, so opening it reads it through once."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.batch import Batch
from tensordb.core.errors import (
    ColumnError,
    FormatError,
    LimitError,
    RecordError,
    UnsupportedError,
    notify,
)
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.formats.base.streams import Block, StreamSource, all_good, decode_block
from tensordb.formats.source import ReadOptions
from tensordb.formats.tfrecord import examples, framing, wire
from tensordb.formats.tfrecord.columns import is_raw, list_dtype, manifests_in, written_schema
from tensordb.io.compression import compression_of
from tensordb.io.gzipped import ForwardReader
from tensordb.io.probe import Probe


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
        found, manifests = self._survey()
        written = written_schema(manifests, found, path, options.checksums)
        if not self._rows:  # A file without records has nowhere to name its columns.
            written = options.schema
        self._is_ours = written is not None
        if written is None:
            self._stored = {column.name: column.dtype for column in found}
            self.schema = Schema(_declared(column, options.schema) for column in found)
        else:
            self._stored = {column.name: list_dtype(column) for column in written}
            self.schema = Schema(_with_declared_dtype(column, options.schema) for column in written)
        if manifests and written is None:
            notify(
                f"{path}: not all of its records have the columns that tensordb wrote, so it is "
                "read as plain features, without their dtypes, shapes and class names"
            )

    def __len__(self) -> int:
        return self._rows

    def untyped(self) -> list[tuple[str]]:
        """A feature that never has a kind is guessed to be optional bytes."""
        if self._bad_rows or self._is_ours:  # Any bad row may have had a value.
            return []
        return [(name,) for name in self._kindless if self.schema[name].layout == "bytes?"]

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        schema = self.schema.select(columns)
        block = bisect_right(self._marks, start, key=lambda mark: mark[0]) - 1
        row, offset = self._marks[block if self.seekable else 0]
        for _, records in self._blocks(offset):
            if row + len(records) > start:
                features, errors = wire.parse(records)
                rows = [errors.get(at, at) for at in range(len(records))]
                yield decode_block(row, rows, partial(self._decode, schema, features), self.locate)
            row += len(records)

    def details(self) -> dict[str, Any]:
        details = {"compression": self._compression}
        return {**details, "unreadable_rows": self._bad_rows} if self._bad_rows else details

    def unchecked(self) -> list[str]:
        cut = "tfrecord stores no count, so a file that is cut between two records passes"
        return [] if self._zipped else [cut]

    def _survey(self) -> tuple[Schema, set[bytes]]:
        """The schema that the features suggest, and the manifests that the records hold."""
        survey = examples.Survey()
        first_error, manifests = None, set()
        for end, records in self._blocks(0):
            features, errors = wire.parse(records)
            survey.add(features, len(records) - len(errors))
            manifests |= manifests_in(r for r in records if isinstance(r, bytes))
            first_error = first_error or next(iter(errors.values()), None)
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
        return survey.schema(), manifests

    def _blocks(self, offset: int) -> Iterator[tuple[int, list[bytes | RecordError]]]:
        """Runs of records, each with the offset at which it ends."""
        reader = ForwardReader(self.path, self._zipped, offset)
        try:
            for run in framing.runs(reader, self._checksums):
                yield reader.position, run
        except LimitError as error:
            raise (error if error.path else error.at(self.path)) from None

    def _decode(self, schema: Schema, features: wire.Features, rows: list[Any]) -> Batch:
        good = np.array(all_good(rows), np.int64)
        values = {
            c.name: examples.decode_column(features, good, self._stored[c.name], c, self._is_ours)
            for c in schema
        }
        return Batch.of(schema, values, len(good))


def _compression_of(probe: Probe) -> str:
    if framing.begins_frame(probe.head):  # A plain file's first length can look like any magic.
        return "none"
    compression = compression_of(probe.head, or_zlib=True)
    return compression.name if compression else "none"


def _with_declared_dtype(written: Column, declared: Schema) -> Column:
    """A list can be read as another dtype, as in any file. Raw bytes would turn into nonsense."""
    wanted = declared.get(written.name)
    if wanted is None or wanted.fields is not None or is_raw(written):
        return written
    return written.replace(dtype=wanted.dtype) if wanted.numeric == written.numeric else written


def _declared(stored: Column, declared: Schema) -> Column:
    wanted = declared.get(stored.name) or stored
    if (stored.numeric and not wanted.numeric) or wanted.shape.count(VARIES) > 1:
        raise ColumnError(
            f"it is stored as {stored.layout} and cannot be read as {wanted.layout}",
            place=stored.place,
            hint="Declare numbers as numbers, with at most one axis of -1",
        ).about(stored.name)
    return wanted
