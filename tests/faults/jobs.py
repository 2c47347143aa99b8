"""The jobs that get killed, and what must hold of whatever they leave."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import lmdb
import numpy as np

import tensordb
from tensordb import TensorDBError
from tests.faults.processes import forked
from tests.support import assert_same, tree

ROWS = 400
_PLUGIN = Path(__file__).with_name("plugin.py")
_FILTER = ("-s", "where(label != 3)")
_SKIP = ("-s", "label |= cast(int8)", "--on-error", "skip")
_BATCHES = ("--to", "bin", "-c", "id,x,label", "-b", "3", "--last-batch", "pad")

WRITERS = {
    "lmdb": ("out.lmdb",),
    "lmdb-shards": ("out.lmdb", "--shards", "3"),
    "lmdb-filter": ("out.lmdb", *_FILTER),
    "lmdb-skip": ("out.lmdb", *_SKIP),
    "mindrecord": ("out.mindrecord",),
    "mindrecord-shards": ("out.mindrecord", "--shards", "3"),
    "mindrecord-filter": ("out.mindrecord", *_FILTER),
    "webdataset-shards": ("out.tar", "--shards", "3"),
    "tfrecord-filter": ("out.tfrecord", *_FILTER),
    "bin": ("out", *_BATCHES, "--npy", "label=label.npy"),
    "bin-skip": ("out", *_BATCHES, *_SKIP),
}
"""The output's name, and flags. With a filter or skipping, the row count is not known ahead."""


class Job:
    """One job, an older output in its way, and the result that it gives when left alone."""

    def __init__(self, writer, folder, rows=ROWS):
        self._name, *self._flags = WRITERS[writer]
        self._source, self._older = folder / "source.lmdb", folder / "older"
        self.folder = folder / "work"
        self.path = self.folder / self._name
        tensordb.write(_columns(rows), self._source)
        # Another number of shards, so that the old files are not simply replaced one by one.
        other_shards = ("--shards", "4") if "--shards" in self._flags else ()
        self._old = self._run_unbroken(self._older, "--rows", "7:19", *other_shards)
        self._new = self._run_unbroken(folder / "unbroken")

    def arguments(self, *more, folder=None):
        traced = ("--plugin", _PLUGIN, "-s", "id |= trace")
        output = (folder or self.folder) / self._name
        return list(map(str, ["convert", self._source, "-o", output, *traced, *self._flags, *more]))

    def reset(self, overwrite):
        """Returns the flags that the job then needs."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._has_old = overwrite
        if overwrite:
            shutil.copytree(self._older, self.folder)
        else:
            self.folder.mkdir()
        return ["--overwrite"] if overwrite else []

    def rows_saved(self):
        """How many of the source's rows the receipts say need no more work."""
        receipts = self.folder.rglob("receipts/*.json")
        return sum(json.loads(path.read_bytes())["positions"] for path in receipts)

    def state(self):
        """Whatever opens is the whole old output or the whole new one, and one of them is safe."""
        shown = [path for path in self.folder.glob("[!.]*") if path.suffix != ".db"]
        if any("-of-" in path.name for path in shown):  # Each such shard is a dataset by itself.
            shown = [self.path]
        states = {self._version_of(path) for path in shown} - {None}
        assert len(states) <= 1, "old and new shards are mixed"
        if states:
            return states.pop()
        if any(self.folder.rglob("publish.json")):
            return "whole, between renames"
        assert not self._has_old, "the old output is lost, and there is no new one"
        return "absent"

    def assert_finished(self):
        """The same files as an unbroken run's, and no others."""
        found, wanted = _contents(self.folder), self._new.files
        assert sorted(found) == sorted(wanted)
        assert [name for name in wanted if found[name] != wanted[name]] == []

    def _version_of(self, path):
        try:
            dataset = tensordb.open(path)
        except TensorDBError:
            return None
        is_old = self._has_old and len(dataset) == len(self._old.rows)
        assert_same(dataset.load(), (self._old if is_old else self._new).rows)
        assert not list(dataset.source.audit())
        return "old" if is_old else "new"

    def _run_unbroken(self, folder, *more):
        ended = forked(*self.arguments(*more, folder=folder))
        assert ended.code == 0, ended.err
        return _Output(tensordb.open(folder / self._name).load(), _contents(folder))


@dataclass
class _Output:
    rows: tensordb.Batch
    files: dict


def _contents(folder):
    """Each file's bytes, but an LMDB's entries: the gaps in its pages hold stale memory."""
    return {
        name: _entries(folder / name) if name.endswith("data.mdb") else data
        for name, data in tree(folder).items()
    }


def _entries(file):
    environment = lmdb.open(str(file.parent), readonly=True, lock=False)
    with environment, environment.begin() as transaction:
        return list(transaction.cursor())


def _columns(rows):
    rng = np.random.default_rng(0)
    return {
        "id": np.arange(rows),
        "x": rng.random((rows, 256), np.float32),
        "label": rng.choice([0, 1, 2, 3, 1000], rows, p=[0.3, 0.3, 0.2, 0.15, 0.05]),
        "tokens": [rng.integers(9999, size=1 + row % 7) for row in range(rows)],
    }
