"""A look at a large database that is not on the local disk takes few and small reads."""

import hashlib
import pickle
from contextlib import contextmanager

import numpy as np
import pytest

import tensordb
from tensordb.core.errors import UnsupportedError
from tensordb.io import storage
from tests import classic
from tests.support import assert_same

REQUEST_BYTES = 1 << 16


class CountingStorage(storage.Storage):
    """The local disk, with the size of each read."""

    def __init__(self):
        self.reads, self._disk = [], storage.LocalStorage()

    def status(self, path):
        return self._disk.status(path)

    def entries(self, folder):
        return self._disk.entries(folder)

    def open(self, path):
        return CountingFile(path, self.reads)

    def moved(self):
        """The bytes, if each read is a request of a least size and nothing is cached."""
        return sum(max(size, REQUEST_BYTES) for size in self.reads)


class CountingFile(storage.File):
    def __init__(self, path, reads):
        self.path, self._reads, self._file = path, reads, storage.LocalFile(path)

    def size(self):
        return self._file.size()

    def read_into(self, buffer, offset):
        if count := self._file.read_into(buffer, offset):
            self._reads.append(count)
        return count

    def close(self):
        self._file.close()


@contextmanager
def distant(path):
    with storage.mounted(path, counting := CountingStorage()):
        yield counting


def tensor(n, size):
    pixels = {"dims": [size], "data_type": 3, "byte_data": bytes(size)}
    return classic.record(pixels, {"data_type": 2, "int32_data": [n]})


def datum(n, size):
    return classic.datum((1, 1, size), data=bytes(size), label=n)


def pickled(n, size):
    return pickle.dumps({"x": np.zeros(size, np.uint8), "n": n})


OTHER_TOOLS = {
    "classic": (str, tensor),
    "caffe": (lambda n: f"{n:08d}_{n * 7 % 1000}.jpg", datum),
    "pickle": (str, pickled),
}
OURS = {"ours": {}, "sharded": {"shards": 2}, "keyed": {"key_format": "{index:08d}_{key}"}}


def make(path, kind, size, count):
    if kind in OURS:
        numbers = np.arange(count)
        rows = {"x": np.zeros((count, size), np.uint8), "n": numbers, "key": numbers.astype(str)}
        tensordb.write(rows, path, "lmdb", compact=True, **OURS[kind])
        return path
    key, value = OTHER_TOOLS[kind]
    count_key = {"length": pickle.dumps(count)} if kind == "pickle" else {}
    return classic.put(path, {key(n): value(n, size) for n in range(count)} | count_key)


@pytest.mark.parametrize(("size", "count"), [(1000, 9000), (4000, 9000), (150_000, 200)])
@pytest.mark.parametrize("kind", [*OURS, *OTHER_TOOLS])
def test_one_row_is_cheap(tmp_path, kind, size, count):
    path = make(tmp_path / "db", kind, size, count)
    local = tensordb.open(path)
    for row in (0, count // 2, count - 1):
        with distant(path) as counting:
            found = tensordb.open(path)[row : row + 1].load()
        assert_same(found, local[row : row + 1].load())
        assert counting.moved() < 12e6


@pytest.mark.parametrize(
    "key",
    [str, "img_{:05d}.png".format, lambda n: hashlib.sha1(b"%d" % n).hexdigest()],
    ids=["numbers", "names", "hashes"],
)
def test_all_rows_are_those_of_the_local_file(tmp_path, key):
    entries = {key(n): datum(n, 1000) for n in range(9000)}
    path = classic.put(tmp_path, entries | {"__len__": b"9000", "num_samples": b"9000"})
    with distant(path):
        found = tensordb.open(path).load()
    assert_same(found, tensordb.open(path).load())


def test_keys_that_only_seem_to_count_give_no_wrong_row(tmp_path):
    keys = [f"{n - (n == 5000):05d}_{n}" for n in range(9000)]
    path = classic.put(tmp_path, dict.fromkeys(keys, datum(0, 1000)))
    with distant(path), pytest.raises(UnsupportedError, match="04999"):
        tensordb.open(path).load()
