"""Putting records into one database."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from tensordb.codecs.tensorprotos import checksum
from tensordb.core.arrays import offsets_of
from tensordb.formats.lmdb.environment import open_environment, transact
from tensordb.formats.lmdb.format import DATA_FILE
from tensordb.formats.lmdb.names import KeyFormat, side_file_of
from tensordb.formats.sink import Checkpoint, State, Writer
from tensordb.io.files import require_kept

Describe = Callable[[int | None], bytes]
"""Gives the manifest for a row count, or that of an unfinished database for None."""

# Large enough to spread the cost of a commit, and small enough to stay in the processor's cache.
_TRANSACTION_BYTES = 4 << 20
_ENTRY_OVERHEAD = 128


class LmdbWriter(Writer):
    """Transactions are cut by the records' sizes alone, so the file is the same on every run."""

    def __init__(
        self, path: Path, keys: KeyFormat, describe: Describe | None, saved: Checkpoint | None
    ) -> None:
        self._path, self._keys, self._describe = path, keys, describe
        self._file = path / DATA_FILE if path.is_dir() else path
        require_kept(self._file, saved.state["bytes"] if saved else 0)
        self._env = open_environment(path)
        self.rows = self._committed = self._sent = self._env.stat()["entries"]
        self._committer = ThreadPoolExecutor(1)
        self._commit: Future[None] | None = None
        self._pending: list[tuple[bytes, bytearray]] = []
        self._pending_bytes = 0

    def write(self, encoded: tuple[list[bytearray], Sequence[str] | None]) -> None:
        records, row_keys = encoded
        first = self._sent + len(self._pending)
        keys = self._keys.keys(range(first, first + len(records)), row_keys)
        if self._describe and first == 0 and records:
            records = [checksum.with_manifest(records[0], self._describe(None)), *records[1:]]
        if self._describe:
            checksum.stamp(keys, records)
        sizes = np.fromiter(map(len, records), np.int64, len(records)) + _ENTRY_OVERHEAD
        items, totals, done = list(zip(keys, records, strict=True)), offsets_of(sizes), 0
        while done < len(items):
            room = _TRANSACTION_BYTES - self._pending_bytes
            stop = min(int(totals.searchsorted(totals[done] + room)), len(items))
            self._pending += items[done:stop]
            self._pending_bytes += int(totals[stop] - totals[done])
            if self._pending_bytes >= _TRANSACTION_BYTES:
                self._flush()
            done = stop

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._committed, {"bytes": self._file.stat().st_size})

    def finish(self) -> State:
        self._flush()
        self._await_commit()
        if self._describe and not self._committed:
            side_file_of(self._path).write_bytes(self._describe(0))
        elif self._describe:
            with self._env.begin(buffers=True) as transaction:
                first, old = next(iter(transaction.cursor()))
                key = bytes(first)
                record = checksum.with_manifest(old, self._describe(self._committed))
                checksum.stamp([key], [record])
                has_changed = record != old
            if has_changed:
                self._put([(key, record)])
        return {}

    def close(self) -> None:
        self._committer.shutdown()
        self._env.close()

    def _flush(self) -> None:
        """Put the pending records. Return during the commit, so that encoding can go on.

        It does wait for the puts: each lets go of the interpreter lock, and winning that back from
        a busy thread would cost more than the put.
        """
        self._await_commit()
        if self._pending:
            committing = threading.Event()
            self._commit = self._committer.submit(self._put, self._pending, committing.set)
            self._commit.add_done_callback(lambda _: committing.set())
            committing.wait()
        self._sent += len(self._pending)
        self._pending, self._pending_bytes = [], 0

    def _await_commit(self) -> None:
        if self._commit is not None:
            self._commit.result()
        self._committed = self._sent

    def _put(
        self, items: Sequence[tuple[bytes, Any]], before_commit: Callable[[], None] = lambda: None
    ) -> None:
        def put(transaction: lmdb.Transaction) -> None:
            transaction.cursor().putmulti(items)
            before_commit()

        transact(self._env, put)
