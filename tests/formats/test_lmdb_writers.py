"""An open dataset gives the values that it was opened with, or an error, whatever a writer does."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys

import lmdb
import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError
from tensordb.core.errors import RecordError
from tests import classic

ROWS = 60
WRITER = """
import lmdb, pickle, sys
with lmdb.open(sys.argv[1], map_size=1 << 28, sync=False) as env:
    for commit in range(10**6):
        with env.begin(write=True) as txn:
            for n in range(commit % 7, 60, 7):
                txn.put(b"%d" % n, pickle.dumps({"n": n, "pad": bytes(5000)}))
"""


def rows(shift=0):
    return {n: pickle.dumps({"n": n + shift, "pad": bytes(5000)}) for n in range(ROWS)}


def assert_noticed(read, *arguments):
    with pytest.raises(TensorDBError, match="after it was opened") as caught:
        read(*arguments)
    assert not isinstance(caught.value, RecordError)
    assert caught.value.kind == "environment"


@pytest.fixture
def db(tmp_path):
    return classic.put(tmp_path / "db", rows())


@pytest.fixture(params=[64, 0], ids=["descriptor", "no descriptor"])
def descriptors(request, monkeypatch):
    monkeypatch.setattr("tensordb.io.held_file._MOST_HELD", request.param and 10**6)
    return request.param


@pytest.mark.parametrize("writemap", [False, True])
@pytest.mark.parametrize("commits", [1, 2, 10])
@pytest.mark.parametrize("change", ["overwrite", "delete", "append"])
def test_a_commit(db, descriptors, change, commits, writemap):
    with lmdb.open(str(db), map_size=1 << 24, sync=False, writemap=writemap) as env:
        dataset, before = tensordb.open(db), (db / "data.mdb").stat()
        assert dataset[3]["n"] == 3
        for n in range(commits):
            with env.begin(write=True) as txn:
                if change == "delete":
                    txn.delete(b"%d" % n)
                else:
                    txn.put(b"%d" % (n + ROWS * (change == "append")), bytes(9000))
    # A coarse clock, or a write through a map, may leave the time as it was.
    os.utime(db / "data.mdb", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_noticed(dataset.__getitem__, 3)
    assert_noticed(dataset.load)
    assert [error.kind for error in dataset.source.audit()] == ["environment"]


@pytest.mark.parametrize("format", ["lmdb", "lmdb:datum"])
def test_skipping_does_not_hide_it(tmp_path, format):
    tensordb.write({"image": np.ones((9, 1, 2, 2), "u1")}, tmp_path / "db", format)
    plain, skipping = (tensordb.open(tmp_path / "db", on_error=how) for how in ("stop", "skip"))
    classic.put(tmp_path / "db", {99: b""})
    assert_noticed(plain.__getitem__, 0)
    assert_noticed(skipping.load)
    assert_noticed(tensordb.write, skipping, tmp_path / "out.npz")


def test_a_writer_in_another_process(db):
    datasets = [tensordb.open(db)]
    with subprocess.Popen([sys.executable, "-c", WRITER, db]) as writer:
        try:
            errors = 0
            while errors < 50 and writer.poll() is None:
                try:
                    assert datasets[-1].load()["n"].tolist() == list(range(ROWS))
                except TensorDBError as error:
                    assert "after it was opened" in str(error)
                    errors += 1
                    try:
                        datasets.append(tensordb.open(db))
                    except TensorDBError as error:
                        assert "after it was opened" in str(error)
        finally:
            writer.kill()
    assert errors == 50


def test_a_file_that_is_copied_over(db, tmp_path, descriptors):
    other = classic.put(tmp_path / "other", rows(shift=1))
    os.utime(db / "data.mdb", (1, 1))
    dataset = tensordb.open(db)
    shutil.copyfile(other / "data.mdb", db / "data.mdb")
    assert_noticed(dataset.__getitem__, 3)


@pytest.mark.parametrize("replace", [True, False], ids=["replaced", "removed"])
def test_a_file_that_is_renamed_over(db, tmp_path, descriptors, replace):
    other = classic.put(tmp_path / "other", rows(shift=1))
    dataset = tensordb.open(db)
    pickled = pickle.dumps(dataset)
    os.replace(other / "data.mdb", db / "data.mdb") if replace else shutil.rmtree(db)
    if descriptors:
        assert dataset[3]["n"] == 3
    else:
        assert_noticed(dataset.__getitem__, 3)
    assert_noticed(pickle.loads(pickled).__getitem__, 3)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_reports_it_and_lives(db):
    dataset = tensordb.open(db)
    classic.put(db, rows(shift=1))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_noticed(pool.apply_async(dataset.__getitem__, (3,)).get, 60)


@pytest.mark.parametrize("format", ["lmdb", "lmdb:datum"])
def test_a_shard_set_that_is_overwritten(tmp_path, format):
    def write(shade):
        images = np.full((9, 1, 2, 2), shade, "u1")
        tensordb.write({"image": images}, tmp_path / "set", format, shards=3, overwrite=True)

    write(1)
    dataset = tensordb.open(tmp_path / "set")
    pickled = pickle.dumps(dataset)
    write(2)
    assert_noticed(dataset.__getitem__, 8)
    assert_noticed(pickle.loads(pickled).__getitem__, 0)


def test_what_changes_nothing_is_no_error(db, tmp_path):
    dataset = tensordb.open(db)
    with lmdb.open(str(db), map_size=1 << 28) as env:
        with env.begin(write=True) as txn:
            txn.get(b"0")
        txn = env.begin(write=True)
        txn.put(b"3", b"never committed")
        txn.abort()
    os.chmod(db / "data.mdb", 0o444)
    os.link(db / "data.mdb", tmp_path / "link")
    assert dataset[3]["n"] == pickle.loads(pickle.dumps(dataset))[3]["n"] == 3


def test_another_machine_may_have_its_own_copy(db, tmp_path, monkeypatch):
    pickled = pickle.dumps(tensordb.open(db))
    shutil.copytree(db.rename(tmp_path / "original"), db)
    other = os.uname_result(("Linux", "another-host", "", "", ""))
    monkeypatch.setattr(os, "uname", lambda: other)
    assert pickle.loads(pickled)[3]["n"] == 3
    classic.put(db, rows(shift=1))
    assert_noticed(pickle.loads(pickled).__getitem__, 3)
