"""Rows of a remote MindRecord are found through its index, which SQLite itself judges."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.codecs.mindrecord import index_pages
from tensordb.formats.mindrecord import shortcuts
from tensordb.formats.mindrecord.index import PLACE_COLUMNS
from tensordb.formats.mindrecord.records import Records


def assert_agrees_with_sqlite(index, step=1):
    data = Path(index).read_bytes()
    with closing(sqlite3.connect(f"file:{index}?mode=ro&immutable=1", uri=True)) as database:
        expected = database.execute(f"SELECT {', '.join(PLACE_COLUMNS)} FROM INDEXES").fetchall()
        names = [name for _, name, *_ in database.execute("PRAGMA table_info(INDEXES)")]

    def find(row):
        keys = sum(name.startswith("INC_") for name in names)
        return index_pages.find_row(lambda at, size: data[at : at + size], b"INDEXES", row, 8, keys)

    assert [tuple(find(row)) for row in range(0, len(expected), step)] == expected[::step]
    with pytest.raises(LookupError):
        find(len(expected))


@pytest.mark.parametrize("labels", [0, 2])
def test_our_index_with_and_without_rowids(labels, tmp_path):
    columns = {f"label{n}": np.arange(30_000) << 20 * n for n in range(labels)}
    tensordb.write({"x": np.zeros((30_000, 2), np.float32), **columns}, tmp_path / "a.mindrecord")
    assert_agrees_with_sqlite(tmp_path / "a.mindrecord.db", step=7)
    with closing(sqlite3.connect(tmp_path / "b.db", isolation_level=None)) as copy:
        copy.execute("ATTACH ? AS ours", [str(tmp_path / "a.mindrecord.db")])
        copy.execute("CREATE TABLE INDEXES AS SELECT * FROM ours.INDEXES")
    assert_agrees_with_sqlite(tmp_path / "b.db", step=7)


def test_the_indexes_that_mindspore_wrote(shared_data):
    indexes = sorted(shared_data.glob("mindrecord/*/*.db"))
    assert len(indexes) > 10
    for index in indexes:
        assert_agrees_with_sqlite(index)


@pytest.mark.parametrize("index", ["right", "missing", "of other rows", "damaged"])
def test_rows_are_the_same_whatever_the_index(index, tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "_FAR_BYTES", 200)
    rng = np.random.default_rng(0)
    for name in ("other", "set"):
        rows = [{"x": rng.bytes(rng.integers(1, 40)), "label": n * n} for n in range(400)]
        tensordb.write(rows, tmp_path / name, "mindrecord")
    stored = tmp_path / "set.db"
    if index == "missing":
        stored.unlink()
    elif index == "of other rows":
        shutil.copy(tmp_path / "other.db", stored)
    elif index == "damaged":
        data = np.fromfile(stored, np.uint8)
        data[rng.integers(4096, len(data), size=300)] ^= 0x55
        data.tofile(stored)
    walks, walk = [], Records._walk
    monkeypatch.setattr(Records, "_walk", lambda s, *a: walks.append(a[1]) or walk(s, *a))
    for picked in ([399], [200, 201, 350], *rng.integers(400, size=(10, 8)).tolist()):
        dataset = tensordb.open(f"local://{tmp_path}/set")
        assert [dataset[row] for row in picked] == [rows[row] for row in picked]
        assert dataset[picked].load()["x"].tolist() == [rows[row]["x"] for row in picked]
    assert walks[0] == {"right": 1, "missing": 400}.get(index, walks[0])
