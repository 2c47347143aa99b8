"""Reading every row, and collecting the errors of those that cannot be read."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.bad_rows import bisect_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    ROW_ERRORS,
    FormatError,
    MissingError,
    RecordError,
    TensorDBError,
)
from tensordb.engine.flow import Chunk, Flow, OnProgress, RowLosses
from tensordb.engine.skipping import SkippedRow
from tensordb.formats.registry import formats_of

DATA_ERRORS = (*ROW_ERRORS, FormatError, MissingError)

# A column stops counting as pictures once its other values outnumber them by this many.
_PATIENCE = 256


@dataclass
class Findings:
    """The errors in some rows. They are copies, as a traceback would keep a whole batch alive."""

    unreadable: list[tuple[range, TensorDBError]] = field(default_factory=list)
    """Errors, each with the positions that it affects."""
    stopped: tuple[int, TensorDBError] | None = None
    """The position at which an error that affects a whole file ended the reading."""
    lead: Counter[str] = field(default_factory=Counter)
    """By column, how many more values begin as pictures than do not."""
    undecodable: defaultdict[str, list[tuple[range, TensorDBError]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, other: Findings) -> None:
        self.unreadable += other.unreadable
        self.lead.update(other.lead)
        for name, errors in other.undecodable.items():
            self.undecodable[name] += errors


def _identity(error: TensorDBError) -> tuple[str | None, str]:
    return error.place, error.cause


class RowCheck:
    """Reads all rows. If most of a column's bytes begin as pictures, they must all decode."""

    def __init__(self, flow: Flow, decode_pictures: bool) -> None:
        self._flow = replace(flow, skipping=False)
        self._skipping = replace(flow, skipping=True)
        formats = formats_of(flow.base)
        several_files = len(formats) > 1 or any(format.file_per_column for format in formats)
        self._by_column = several_files and not flow.base.sequential
        self._pictured = [c.name for c in flow.schema if c.dtype == "bytes" and decode_pictures]

    def run(self, threads: int, progress: OnProgress | None) -> list[tuple[range, TensorDBError]]:
        """Every error, with its positions, in their order."""
        flow, found = self._flow, Findings()
        start, end = 0, len(flow.base)
        while start < end:
            runner = flow.in_threads(threads, self._check)
            with closing(flow.chunks(range(start, end), runner)) as chunks:
                for chunk in chunks:
                    found.add(chunk.payload)
                    self._pictured = [n for n in self._pictured if found.lead[n] > -_PATIENCE]
                    start = chunk.span.stop
                    if chunk.payload.stopped is not None:
                        position, error = chunk.payload.stopped
                        start = self._end_of(position, error)
                        found.unreadable.append((range(position, start), error))
                        break
                    if progress is not None:
                        progress(start, end)
        bad = [e for n in self._pictured if found.lead[n] >= 0 for e in found.undecodable[n]]
        return sorted(found.unreadable + bad, key=lambda entry: entry[0].start)

    def _check(self, span: range) -> Chunk:
        found, load, began = Findings(), 0.0, time.perf_counter()
        for start, outcome in bisect_rows(span, self._skipping.run, DATA_ERRORS, span.start):
            if not isinstance(outcome, Chunk):
                found.stopped = start, copy(outcome)
                break
            load += outcome.load
            if outcome.rows:
                self._decode_pictures(outcome.payload, found)
            for skipped in outcome.losses.skipped:
                assert isinstance(skipped, SkippedRow)
                row = range(skipped.position, skipped.position + 1)
                found.unreadable += [(row, error) for error in self._errors_in(row, skipped.error)]
        return Chunk(span, len(span), found, RowLosses(), load, time.perf_counter() - began)

    def _errors_in(self, row: range, first: TensorDBError) -> list[TensorDBError]:
        """Where each column of a row is a file of its own, one bad file must not hide another."""
        flow, errors = self._flow, {_identity(first): first}
        if self._by_column:
            for name in flow.columns:
                try:
                    flow.selecting([name]).run(row)
                except DATA_ERRORS as error:
                    errors.setdefault(_identity(error), copy(error))
        return list(errors.values())

    def _end_of(self, position: int, error: TensorDBError) -> int:
        """The first position after those that `error` affects. Trying each could take too long."""
        end, reach = len(self._flow.base), 1
        while position + reach < end and self._fails_alike(position + reach, error):
            position, reach = position + reach, reach * 2
        unknown = range(position + 1, min(position + reach, end))
        affected = bisect_left(unknown, True, key=lambda at: not self._fails_alike(at, error))
        return unknown.start + affected

    def _fails_alike(self, position: int, earlier: TensorDBError) -> bool:
        try:
            self._flow.read(np.array([position]))
        except DATA_ERRORS as error:
            return _identity(error) == _identity(earlier)
        return False

    def _decode_pictures(self, batch: Batch, found: Findings) -> None:
        assert batch.origin is not None
        for name in self._pictured:
            column = batch.schema[name]
            for origin, value in zip(batch.origin, batch.columns[name], strict=True):
                if value is None:
                    continue
                items = value.flat if column.shape else [value]
                for data in items:
                    found.lead[name] += 1 if pictures.sniff(data) else -1
                    try:
                        pictures.check(data)
                    except RecordError as error:
                        error.at(column.place).at(self._flow.locate(int(origin["row"])))
                        position = int(origin["position"])
                        found.undecodable[name].append((range(position, position + 1), copy(error)))
