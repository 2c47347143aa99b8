"""Appends and edits that are killed, run at once, or meet a full disk."""

import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import time
import warnings
from functools import partial

import numpy as np
import pytest

import tensordb
from tensordb.converters import parts
from tensordb.formats.lmdb import appending, writer
from tests import classic
from tests.faults.processes import PATIENCE, STRESS, assert_explained, forked
from tests.faults.test_kills import die_before_change
from tests.support import COMMAND, assert_same, tree

OLD, NEW = 300, 200
OUTPUTS = {
    "lmdb": ("out.lmdb", {}),
    "lmdb-shards": ("out.lmdb", {"shards": 3}),
    "mindrecord-shards": ("out.mindrecord", {"shards": 2}),
    "parquet-shards": ("out.parquet", {"shards": 2}),
    "bin": ("out", {"format": "bin", "batch_size": 50, "last_batch": "keep"}),
}
CHANGES = [(action, output) for action in ("append", "edit") for output in OUTPUTS]
KILLS_A_CHANGE = 20 if STRESS else 1
# Neither step gives the same rows when it is run twice.
EDIT = ["where(row % 3 != 0)", "id |= add(1000)"]


def columns(start, stop):
    ids = np.arange(start, stop)
    return {"id": ids, "x": np.float32(ids[:, None] + np.arange(256) / 256)}


def in_small_steps():
    """So that a small job has many checkpoints and transactions to be killed between."""
    parts._CHECKPOINT_SECONDS = 0
    writer._TRANSACTION_BYTES = appending._TRANSACTION_BYTES = 30_000
    appending._ROWS_AT_ONCE = appending._DELETED_AT_ONCE = 25


class Change:
    """One append or edit, and the two states that its dataset may be seen in."""

    def __init__(self, action, output, folder):
        name, options = OUTPUTS[output]
        self._before, self.folder = folder / "before", folder / "work"
        self.path, source = self.folder / name, folder / "new.npz"
        tensordb.write(columns(0, OLD), self._before / name, **options)
        tensordb.write(columns(OLD, OLD + NEW), source)
        old = tensordb.open(self._before / name)
        if action == "append":
            self.arguments = ["convert", source, "-o", self.path, "--append"]
            new = tensordb.open([self._before / name, source])
        else:
            self.arguments = ["edit", self.path, *(word for s in EDIT for word in ("-s", s))]
            new = tensordb.open(self._before / name, steps=EDIT)
        self._rows = {"old": old.load(), "new": new.load()}
        self.reset()
        assert self.run().code == 0
        self._files = set(tree(self.folder))

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self._before, self.folder)

    def run(self, *flags, prepare=in_small_steps, **options):
        return forked(*self.arguments, *flags, prepare=prepare, **options)

    def state(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*an append has not ended")
            dataset = tensordb.open(self.path)
            assert tensordb.verify(self.path).ok
        state = "old" if len(dataset) == OLD else "new"
        assert_same(dataset.load(), self._rows[state])
        return state

    def resume(self):
        """Twice, since the second run must find nothing to do."""
        for _ in range(2):
            ended = self.run("--resume")
            assert ended.code == 0, ended.err
        assert self.state() == "new"
        assert set(tree(self.folder)) == self._files
        if (self.path / "data.mdb").exists():
            assert len(classic.items(self.path)) == len(self._rows["new"])


@pytest.mark.parametrize(("action", "output"), CHANGES)
def test_a_kill_at_a_random_moment(action, output, tmp_path, counts):
    change, draw = Change(action, output, tmp_path), random.Random(action + output)
    change.reset()
    began = time.monotonic()
    change.run()
    seconds = time.monotonic() - began
    for _ in range(KILLS_A_CHANGE):
        while True:
            change.reset()
            # The later moments, in which it commits, are the likelier ones.
            moment = seconds * draw.random() ** 0.5
            if change.run("-j", draw.choice([1, 2]), kill_after=moment).code == -signal.SIGKILL:
                break
            seconds *= 0.95
        # A look completes a swap, so some jobs are resumed without one.
        state = change.state() if draw.random() < 0.7 else "unseen"
        change.resume()
        counts.update(["kills of an append or an edit", f"kills that left the dataset {state}"])


@pytest.mark.parametrize(("action", "output"), CHANGES if STRESS else CHANGES[1::2])
def test_a_kill_before_each_rename(action, output, tmp_path, counts):
    change, states = Change(action, output, tmp_path), []
    for number in itertools.count():
        change.reset()
        ended = change.run("-j", 1, prepare=partial(die_before_change, number))
        if ended.code == 0:
            break
        assert ended.code == -signal.SIGKILL, ended.err
        states.append(change.state())
        change.resume()
        counts["kills of an append or an edit before a rename or a removal"] += 1
    assert set(states) == {"old", "new"} and states == sorted(states, reverse=True)


def die_before_transaction(number):
    in_small_steps()
    transact, calls = appending.transact, itertools.count()

    def counted(*arguments):
        if next(calls) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        transact(*arguments)

    appending.transact = counted


@pytest.mark.parametrize("then", ["resume", "clean", "another append", "edit"])
def test_a_kill_between_the_transactions_of_a_large_append(then, tmp_path):
    change = Change("append", "lmdb", tmp_path)
    change.reset()
    before = classic.items(change.path)
    assert change.run(prepare=partial(die_before_transaction, 3)).code == -signal.SIGKILL
    assert OLD < len(classic.items(change.path)) < OLD + NEW
    with pytest.warns(tensordb.TensorDBWarning, match="an append has not ended"):
        assert len(tensordb.open(change.path)) == OLD
    # The next one is killed too, while it removes those rows.
    assert change.run("--resume", prepare=partial(die_before_transaction, 2)).code != 0
    assert change.state() == "old"
    if then == "resume":
        change.resume()
    elif then == "clean":
        tensordb.clean(change.path)
        assert classic.items(change.path) == before
    else:
        with pytest.warns(tensordb.TensorDBWarning, match="has not ended|leftovers"):
            if then == "edit":
                tensordb.edit(change.path, "where(id < 305)")
            else:
                tensordb.write(columns(OLD, OLD + 5), change.path, append=True)
        rows = OLD if then == "edit" else OLD + 5
        assert [int(row["id"]) for row in tensordb.open(change.path)] == list(range(rows))
        assert len(classic.items(change.path)) == rows
    assert os.listdir(change.folder) == [change.path.name]


def test_running_it_again_after_a_kill_in_the_swap_adds_nothing_even_without_resume(tmp_path):
    change = Change("append", "parquet-shards", tmp_path)
    for number in itertools.count():
        change.reset()
        if change.run("-j", 1, prepare=partial(die_before_change, number)).code == 0:
            break
        if any(change.folder.rglob("publish.json")):
            assert change.run().code == 0
            assert change.state() == "new"
    assert number > 4


@pytest.mark.parametrize(("action", "output"), CHANGES if STRESS else CHANGES[:1])
def test_a_full_disk_changes_no_row(action, output, tmp_path, counts):
    change = Change(action, output, tmp_path)
    largest = max(map(len, tree(change.folder).values()))

    def fill(limit):
        in_small_steps()
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    # An append in place fails in the database itself at the last limit, and staging at the first.
    for limit in (4096, largest * 9 // 10):
        change.reset()
        names = set(tree(change.folder))
        ended = change.run(prepare=partial(fill, limit))
        assert_explained(ended)
        assert "disk is full" in ended.err
        assert (change.state(), set(tree(change.folder))) == ("old", names)
        change.resume()
        counts["full disks in an append or an edit"] += 1


@pytest.mark.parametrize("output", OUTPUTS if STRESS else ["lmdb"])
def test_appends_at_the_same_time_do_not_mix(output, tmp_path):
    name, options = OUTPUTS[output]
    tensordb.write(columns(0, 100), tmp_path / name, **options)
    for start in (100, 200, 300):
        tensordb.write(columns(start, start + 100), tmp_path / f"{start}.npz")
    running = {
        start: subprocess.Popen(
            [*COMMAND, "convert", f"{start}.npz", "-o", name, "--append", "-q"],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
        )
        for start in (100, 200, 300)
    }
    errors = {start: job.communicate(timeout=PATIENCE)[1] for start, job in running.items()}
    added = [start for start, job in running.items() if job.returncode == 0]
    assert added and all("another job" in errors[start] for start in errors.keys() - added), errors
    runs = tensordb.open(tmp_path / name).load()["id"].reshape(-1, 100)
    assert sorted(runs[:, 0]) == [0, *added]
    assert (runs == runs[:, :1] + np.arange(100)).all()
