"""A source that only reads forward gives its rows in any order in linear time."""

import numpy as np
import pytest

from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.schema import Schema
from tensordb.formats.base.streams import StreamSource
from tensordb.formats.base.views import Concatenation
from tensordb.formats.memory import InMemory

BLOCK = 100


class Counting(InMemory, StreamSource):
    """Each row holds its number, and every 97th is bad."""

    schema = Schema(["n=int64"])

    def __init__(self, rows, seekable=False):
        self.rows, self.seekable, self.passed = rows, seekable, 0

    def __len__(self):
        return self.rows

    def scan(self, start, columns):
        row = start // BLOCK * BLOCK if self.seekable else 0
        while row < self.rows:
            stop = row + 1 if row % 97 == 96 else min(row // 97 * 97 + 96, self.rows)
            self.passed += stop - row
            if row % 97 == 96:
                yield row, RecordError(f"{row} is bad")
            else:
                yield row, Batch.of(self.schema, {"n": np.arange(row, stop)}, stop - row)
            row = stop


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr("tensordb.formats.base.blocks._KEPT_BYTES", 10_000)
    monkeypatch.setattr("tensordb.formats.base.streams._KEPT_BYTES_OF_ALL", 30_000)


def read_all(source, order, size=50):
    order = order[order % 97 != 96]
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        assert source.read(rows, ["n"])["n"].tolist() == rows.tolist()


ORDERS = {
    "backwards": lambda rows: rows[::-1],
    "backwards in strides": lambda rows: rows[::-7],
    "shuffled": np.random.default_rng(0).permutation,
    "interleaved": lambda rows: rows.reshape(10, -1).T.ravel(),
    "forwards in many strides": lambda rows: rows.reshape(-1, 40).T.ravel(),
}


@pytest.mark.parametrize("seekable", [False, True])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("rows", [2000, 20_000])
def test_any_order_costs_a_few_passes(rows, order, seekable):
    source = Counting(rows, seekable)
    read_all(source, ORDERS[order](np.arange(rows)))
    assert source.passed <= 8 * rows
    with pytest.raises(RecordError, match="193 is bad"):
        source.read(np.array([500, 193, 0]), ["n"])


def test_epochs_in_order_need_no_copy_on_disk(monkeypatch):
    monkeypatch.delattr("tensordb.formats.base.streams.SpooledRuns")
    source = Counting(2000)
    for _ in range(20):
        read_all(source, np.arange(2000))


def test_a_small_stream_is_shuffled_in_memory(monkeypatch):
    monkeypatch.setattr("tensordb.formats.base.blocks._KEPT_BYTES", 1 << 20)
    monkeypatch.delattr("tensordb.formats.base.streams.SpooledRuns")
    read_all(Counting(2000, seekable=True), ORDERS["shuffled"](np.arange(2000)), size=1)


def test_concatenated_streams_share_their_memory_and_their_copy():
    sources = [Counting(97 * 10) for _ in range(40)]
    joined, rng = Concatenation(sources), np.random.default_rng(0)
    good = np.flatnonzero(np.arange(len(joined)) % 97 != 96)
    for rows in (*np.array_split(good, 50), *np.array_split(rng.permutation(good), 50)):
        assert (joined.read(rows, ["n"])["n"] == rows % 970).all()
        assert sum(s._cursor.recent.nbytes for s in sources if s._cursor) < 40 * 2000 + 30_000
    assert len({source._cursor.spooled._file for source in sources}) == 1
