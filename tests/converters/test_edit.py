"""``tensordb edit``: the result, the dry run, and what is refused."""

import json
import os
import shutil
import stat

import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError, TensorDBWarning
from tests import classic
from tests.examples.manual import save_pictures
from tests.support import assert_same, tree
from tests.test_released_formats import STORED, VERSION_1

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def db():
    ids = np.arange(10)
    columns = {"x": np.float32(ids[:, None] * [1, 2]), "label": np.int16(ids % 3)}
    tensordb.write({**columns, "note": [None if n % 5 == 0 else "ok" for n in ids]}, "db_lmdb")
    return "db_lmdb"


def test_where_deletes_rows_and_the_index_keys_are_renumbered(db, cli, here):
    expected = tensordb.open(db)[[0, 1, 2, 4, 5, 6, 8, 9]].load()
    said = cli.ok("edit", db, "-s", "where(row not in [3, 7])").out
    assert said.startswith("Edited db_lmdb (lmdb), which now has 8 rows, from 10")
    assert_same(tensordb.open(db).load(), expected)
    assert sorted(map(int, classic.load(here / db))) == list(range(8))
    assert os.listdir() == [db]


def test_lookup_corrects_labels_and_adds_a_column(cli, here):
    save_pictures("photos", ["cat/1.png", "cat/2.png", "dog/3.png"])
    cli.ok("create", "photos", "-o", "db")
    before = tensordb.open("db").load()
    (here / "fixes.csv").write_text("key,label\ncat/2.png,dog\n")
    cli.ok("edit", "db", "-s", 'lookup("fixes.csv", missing="keep")')
    (here / "ages.csv").write_text("key,age\ncat/1.png,4\n")
    cli.ok("edit", "db", "-s", 'lookup("ages.csv", missing="null")', "-s", "age |= fill_null(-1)")
    after = tensordb.open("db").load()
    assert str(after.schema) == "image=bytes, label=int32, key=string, age=int64"
    assert after.schema["label"].classes == ("cat", "dog")
    assert (after["label"].tolist(), after["age"].tolist()) == ([0, 1, 1], [4, -1, -1])
    assert_same(after.select(["image", "key"]), before.select(["image", "key"]))


@pytest.mark.parametrize("pattern", ["{index:03d}_{key}", "n{index:03d}{stem}-{key}!"])
@pytest.mark.parametrize("shards", [None, 2])
def test_the_layout_and_the_keys_after_the_index_stay(pattern, shards, here):
    rows = {"key": [f"d/{n}.a.png" for n in range(6)], "x": np.arange(12).reshape(6, 2)}
    layout = {"columns": "x", "key_format": pattern, "compact": True, "shards": shards}
    tensordb.write(rows, "db_lmdb", **layout)
    tensordb.write(rows, "expected_lmdb", rows="2:", **layout)
    tensordb.edit("db_lmdb", "slice(2)")
    found, expected = (
        [list(classic.items(file)) for file in sorted((here / name).rglob("data.mdb"))]
        for name in ("db_lmdb", "expected_lmdb")
    )
    assert found == expected
    assert tensordb.open("db_lmdb").source.details()["compact"]


@pytest.mark.filterwarnings("ignore:.*(ais_bench refuses|MindDataset returns garbage)")
@pytest.mark.parametrize("name", [name for name in STORED if name != "lmdb-empty"])
def test_what_version_1_stored_can_be_edited(name):
    shutil.copytree(VERSION_1, "old")
    tensordb.edit(f"old/{name}", "slice(None, None, -1)")
    assert_same(tensordb.open(f"old/{name}").load(), STORED[name].take(slice(None, None, -1)))


@pytest.mark.parametrize(
    ("flags", "counts", "said"),
    [
        (["-s", "where(label != 0)"], (6, 4, 0, 0), "change 0 rows and delete 4 rows"),
        (["-s", "label |= clip(0, 1)"], (10, 0, 3, 0), "change 3 rows and delete 0 rows"),
        (["-s", "x |= mul(2)", "-s", "where(row < 4)"], (4, 6, 3, 0), "change 3 rows"),
        (["-s", "note |= fill_null('')"], (10, 0, 2, 0), "change 2 rows"),
        (["-s", "label |= cast(int64)"], (10, 0, 10, 0), "change 10 rows"),
        (["-s", "shuffle(buffer=10)"], (10, 0, 0, 0), "and reorder the rows"),
        (["--rows", "1,1,2"], (3, 8, 0, 1), "delete 8 rows and add 1 row"),
        (["-s", "unbatch(x)"], (20, 0, 10, 10), "add 10 rows"),
        (
            ["-s", "y = x", "-c", "y"],
            (10, 0, 0, 0),
            "column y and delete the columns x, label, note",
        ),
    ],
)
def test_a_dry_run_counts_the_rows_that_would_change_or_go(db, cli, flags, counts, said):
    before = tree(".")
    report = json.loads(cli.ok("edit", db, *flags, "--dry-run", "--json").out)
    keys = "rows", "removed_rows", "changed_rows", "added_rows"
    assert tuple(report[key] for key in keys) == counts
    assert said in cli.ok("edit", db, *flags, "--dry-run").out
    assert tree(".") == before
    cli.ok("edit", db, *flags, "--read-back")
    assert len(tensordb.open(db)) == counts[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "nothing says what to change"),
        (["-s", "where(label > 9)"], "would delete every row"),
        (["-s", "where(label > 9)", "--dry-run"], "would delete every row"),
        (["--rows", "3,4", "-s", "label |= add(1)"], "where(row in [3, 17])"),
        (["-s", "label |= mul(30000)"], "row 2"),
        (["-s", "lable |= add(1)"], "Did you mean"),
    ],
)
def test_a_refused_edit_changes_nothing(db, cli, flags, message):
    before = tree(".")
    assert message in cli.fails("edit", db, *flags)
    assert tree(".") == before and os.listdir() == [db]


def test_one_shard_a_glob_and_a_format_without_a_history_are_refused(db, cli):
    cli.ok("convert", db, "-o", "set_lmdb", "--shards", 2)
    cli.ok("convert", db, "-o", "t.parquet", "--shards", 2)
    cli.ok("convert", db, "-o", "t.jsonl")
    before = tree(".")
    for path, message in {
        "set_lmdb/shard-00001": "Name set_lmdb",
        "set_lmdb/shard-00001/data.mdb": "Name set_lmdb",
        "t-00000-of-00002.parquet": "Name t.parquet",
        "t-*.parquet": "not a glob",
        "t.jsonl": "tensordb convert",
        "absent": "no such file",
    }.items():
        assert message in cli.fails("edit", path, "-s", "slice(1)")
    assert tree(".") == before


def test_skipping_deletes_damaged_rows(here):
    tensordb.write({"text": ["first", "second", "third"]}, "db.mdb")
    (here / "db.mdb").write_bytes((here / "db.mdb").read_bytes().replace(b"second", b"sEcond"))
    with pytest.warns(TensorDBWarning, match="skipped db.mdb, row 1"):
        tensordb.edit("db.mdb", on_error="skip")
    assert tensordb.open("db.mdb").load()["text"].tolist() == ["first", "third"]


def test_classes_names_the_labels(db, cli, here):
    (here / "names.txt").write_text("a\nb\nc\n")
    cli.ok("edit", db, "--classes", "names.txt", notes="stores no class names")
    assert tensordb.open(db).schema["label"].classes == ("a", "b", "c")


def test_a_link_and_the_permissions_stay(db):
    os.chmod(db, 0o700)
    os.chmod(f"{db}/data.mdb", 0o600)
    os.symlink(db, "latest")
    tensordb.edit("latest", rows=[0, 1])
    assert os.readlink("latest") == db and len(tensordb.open(db)) == 2
    assert [stat.S_IMODE(os.stat(p).st_mode) for p in (db, f"{db}/data.mdb")] == [0o700, 0o600]


def test_resume_makes_an_edit_once_and_asks_if_other_jobs_came_after_it(db, cli, here):
    (here / "fixes.csv").write_text("row,label\n0,7\n")
    fix = 'lookup("fixes.csv", on=row, missing="keep")'
    for step in ("slice(1)", "drop(note)", fix):
        for is_done in (False, True):
            said = cli.ok("edit", db, "-s", step, "--resume").out
            assert said.startswith("Nothing to do") == is_done
    (here / "fixes.csv").write_text("row,label\n1,8\n")
    cli.ok("edit", db, "-s", fix, "--resume")
    assert tensordb.open(db).load()["label"].tolist() == [7, 8, 0, 1, 2, 0, 1, 2, 0]
    with pytest.raises(TensorDBError, match="was changed since"):
        tensordb.edit(db, "slice(1)", resume=True)
    assert tensordb.edit(db, "slice(1)").rows == 8
    assert [entry["action"] for entry in tensordb.inspect(db).history] == ["write", *["edit"] * 5]


def test_losing_the_class_names_gives_a_note(cli):
    save_pictures("photos", ["cat/1.png", "dog/2.png"])
    cli.ok("create", "photos", "-o", "db")
    step = "label |= remap({0: 1, 1: 1})"
    cli.ok("edit", "db", "-s", step, "--dry-run", notes="loses its class names (cat, dog)")


@pytest.mark.parametrize(
    ("name", "format"),
    [(f"t.{suffix}", None) for suffix in ("h5", "npz", "parquet", "arrow", "tar", "mindrecord")]
    + [("t", "bin"), ("t", "lmdb")],
)
def test_a_dataset_that_was_open_gives_its_old_rows_or_says_that_it_changed(name, format):
    tensordb.write({"y": np.arange(5)}, name, format)
    dataset = tensordb.open(name)
    tensordb.edit(name, "where(row > 1)")
    try:
        assert dataset["y"].tolist() == [0, 1, 2, 3, 4]
    except TensorDBError as error:
        assert "after it was opened" in str(error)
