"""Runs of a stream's rows, good and bad, and the two places where they wait to be read."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tensordb.core.arrays import Indices, is_run
from tensordb.core.bad_rows import ERROR_BYTES, Failures
from tensordb.core.batch import Batch
from tensordb.core.schema import Schema
from tensordb.io.spool import SharedSpool

_KEPT_BYTES = 24 << 20
_BLOCK_OVERHEAD = 1024
# A shuffle reads a page for each row, and a page costs some time for each column.
_PAGE_BYTES = 4096
_PAGE_BYTES_A_COLUMN = 512


@dataclass
class Run:
    """Consecutive rows: the good ones as a batch, and the errors of the others by their index."""

    good: Batch
    failures: Failures = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.good) + len(self.failures)

    @cached_property
    def nbytes(self) -> int:
        return self.good.nbytes + len(self.failures) * ERROR_BYTES + _BLOCK_OVERHEAD

    @cached_property
    def _bad(self) -> Indices:
        return np.array(sorted(self.failures), np.int64)

    def take(self, rows: Indices) -> Run:
        """Return these ascending rows. The batch may be a view, and the errors are copies."""
        failures: Failures = {}
        if self.failures:
            before = self._bad.searchsorted(rows)
            is_bad = self._bad.take(before, mode="clip") == rows
            bad = zip(np.flatnonzero(is_bad).tolist(), rows[is_bad].tolist(), strict=True)
            failures = {at: copy(self.failures[row]) for at, row in bad}
            rows = (rows - before)[~is_bad]
        return Run(self.good.take(slice(rows[0], rows[-1] + 1) if is_run(rows) else rows), failures)


class RecentRuns:
    """The runs that a reader passed last, in memory."""

    def __init__(self) -> None:
        self._runs: list[tuple[int, Run]] = []
        self.nbytes = 0

    def find(self, row: int) -> tuple[int, Run] | None:
        """The run that holds `row`, after the number of its first row."""
        runs = self._runs
        at = bisect_right(runs, row, key=lambda entry: entry[0]) - 1
        return runs[at] if at >= 0 and row < runs[at][0] + len(runs[at][1]) else None

    def add(self, first: int, run: Run) -> None:
        if self.nbytes > _KEPT_BYTES:
            self.trim(_KEPT_BYTES * 7 // 8)
        self._runs.append((first, run))
        self.nbytes += run.nbytes

    def would_hold(self, rows: int) -> bool:
        """Whether this many rows would all be kept, if they are like those that are here."""
        return 0 < rows * self.nbytes <= _KEPT_BYTES * sum(len(run) for _, run in self._runs)

    def trim(self, most: int, keep_latest: bool = False) -> None:
        """Drop the oldest runs until `most` bytes are left."""
        dropped = 0
        while self.nbytes > most and dropped < len(self._runs) - keep_latest:
            self.nbytes -= self._runs[dropped][1].nbytes
            dropped += 1
        del self._runs[:dropped]


class SpooledRuns:
    """All of a stream's rows in a temporary file, in pages that are cheap to read for one row."""

    def __init__(self, runs: Iterable[tuple[int, Run]]) -> None:
        self._file = SharedSpool.of_this_process()
        self._firsts, self._pages = array("q"), array("q")
        self._schema = Schema()
        for first, run in runs:
            if len(run.good):
                self._schema = run.good.schema
            page_bytes = _PAGE_BYTES + _PAGE_BYTES_A_COLUMN * len(self._schema)
            step = max(len(run) * page_bytes // run.nbytes, 1)
            for start in range(0, len(run), step):
                page = run.take(np.arange(start, min(start + step, len(run))))
                good, size = page.good, len(page) * run.nbytes // len(run)
                fields = good.columns, len(good), good.row_keys, good.origin
                self._pages.append(self._file.add((fields, page.failures, size)))
                self._firsts.append(first + start)

    def find(self, row: int) -> tuple[int, Run] | None:
        """As `RecentRuns.find`."""
        if (at := bisect_right(self._firsts, row) - 1) < 0:
            return None
        fields, failures, size = self._file[self._pages[at]]
        page = Run(Batch.of(self._schema, *fields), failures)
        page.nbytes = size
        return (self._firsts[at], page) if row < self._firsts[at] + len(page) else None
