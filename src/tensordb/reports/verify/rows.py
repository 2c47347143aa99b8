"""Reading every row, and going on past whatever cannot be read."""

from __future__ import annotations

from collections import Counter, defaultdict
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, LimitError, MissingError, RecordError, TensorDBError
from tensordb.engine.flow import Chunk, Flow, OnProgress, RowLosses
from tensordb.formats.registry import formats_of

ROW_ERRORS = (RecordError, LimitError)
FILE_ERRORS = (FormatError, MissingError)

# A column is given up as one of pictures once it has this many more values that are none.
_PATIENCE = 256


@dataclass
class Findings:
    """What some rows showed. Errors are copies, as a traceback would keep a whole batch alive."""

    unreadable: list[tuple[range, TensorDBError]] = field(default_factory=list)
    """Errors, each with the positions that it costs."""
    stopped: tuple[int, TensorDBError] | None = None
    """The position at which a fault of a whole file ended the reading."""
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
    """Bytes count as pictures, and so have to decode, where most of a column begins as one."""

    def __init__(self, flow: Flow, decode_pictures: bool) -> None:
        self._flow = replace(flow, skipping=False)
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
        found = Findings()
        return Chunk(span, len(span), found, RowLosses(), self._bisect(span, found))

    def _bisect(self, span: range, found: Findings) -> float:
        """Check `span`, halving it where it fails, and return its load."""
        try:
            chunk = self._flow.run(span)
        except (*ROW_ERRORS, *FILE_ERRORS) as error:
            if len(span) == 1:
                if isinstance(error, FILE_ERRORS):
                    found.stopped = span.start, copy(error)
                else:
                    found.unreadable += [(span, e) for e in self._errors_in(span, copy(error))]
                return 0.01
        else:
            self._decode_pictures(chunk.payload, found)
            return chunk.load
        middle = len(span) // 2
        return sum(
            self._bisect(h, found) for h in (span[:middle], span[middle:]) if not found.stopped
        )

    def _errors_in(self, row: range, first: TensorDBError) -> list[TensorDBError]:
        """Where each column of a row is a file of its own, one bad file must not hide another."""
        flow, errors = self._flow, {_identity(first): first}
        formats = formats_of(flow.base)
        if len(formats) > 1 or any(format.file_per_column for format in formats):
            for name in () if flow.base.sequential else flow.columns:
                try:
                    flow.selecting([name]).run(row)
                except (*ROW_ERRORS, *FILE_ERRORS) as error:
                    errors.setdefault(_identity(error), copy(error))
        return list(errors.values())

    def _end_of(self, position: int, fault: TensorDBError) -> int:
        """The first position after those that `fault` spoils. Trying each could take for ever."""
        end, reach = len(self._flow.base), 1
        while position + reach < end and self._fails_alike(position + reach, fault):
            position, reach = position + reach, reach * 2
        end = min(position + reach, end)
        while end - position > 1:
            middle = (position + end) // 2
            position, end = (
                (middle, end) if self._fails_alike(middle, fault) else (position, middle)
            )
        return end

    def _fails_alike(self, position: int, fault: TensorDBError) -> bool:
        try:
            self._flow.read(np.array([position]))
        except (*ROW_ERRORS, *FILE_ERRORS) as error:
            return _identity(error) == _identity(fault)
        return False

    def _decode_pictures(self, batch: Batch, found: Findings) -> None:
        for name in self._pictured if len(batch) else ():
            assert batch.origin is not None
            column = batch.schema[name]
            for origin, value in zip(batch.origin, batch.columns[name], strict=True):
                for data in () if value is None else value.flat if column.shape else [value]:
                    found.lead[name] += 1 if pictures.sniff(data) else -1
                    try:
                        pictures.check(data)
                    except RecordError as error:
                        error.at(column.place).at(self._flow.locate(int(origin["row"])))
                        position = int(origin["position"])
                        found.undecodable[name].append((range(position, position + 1), copy(error)))
