"""What a release stored opens, whole, for ever. The fixtures are never made again."""

import shutil

import numpy as np
import pytest

import tensordb
from tensordb import Batch
from tests.support import ROOT, assert_same, tree

VERSION_1 = ROOT / "tests/fixtures/released/1"
IN_OTHER_FORMATS = ROOT / "tests/fixtures/released/1-other-formats"
CHANGED = ROOT / "tests/fixtures/released/1-changed"
WITH_MODELS = ROOT / "tests/fixtures/released/1-models"

PLAIN = Batch(
    {
        "x": np.float32([[1.5, -0.0], [np.nan, np.inf], [3, 4]]),
        "tokens": [np.int64([1, -2]), np.int64([]), np.int64([2**40])],
        "label": np.int32([7, 8, 9]),
        "blob": [b"\0\xff", b"", b"z"],
        "key": ["a/é.png", "b.png", "c.png"],
    }
)
RICH = Batch(
    {
        **PLAIN.columns,
        "img": {"pixels": np.uint8([[0, 255]] * 3), "half": np.float16([[0.5]] * 3)},
        "wide": np.uint64([0, 2**63, 2**64 - 1]),
        "flag": [True, None, False],
        "boxes": [[], [{"xy": np.int16([1, -1])}], [{"xy": np.int16([2, 3])}] * 2],
    }
)
STORED = {
    "lmdb": RICH,
    "lmdb-compact-shards": RICH,
    "lmdb-keyed.mdb": PLAIN,
    "lmdb-empty": PLAIN[:0],
    "bin": PLAIN,
    "bin-batched": PLAIN.select(["x", "label"]),
    "set.mindrecord0": PLAIN,
    "table.parquet": RICH,
}


@pytest.mark.parametrize("name", STORED)
def test_version_1_opens_whole(name):
    assert_same(tensordb.open(VERSION_1 / name).load(), STORED[name])
    assert tensordb.verify(VERSION_1 / name).ok


@pytest.mark.parametrize(
    ("name", "rows"),
    [("rows.arrow", RICH), ("rows.tar", RICH), ("rows.tfrecord", PLAIN), ("rows.h5", PLAIN)],
)
def test_our_notes_in_other_formats_give_the_columns_and_class_names_back(name, rows):
    dataset = tensordb.open(IN_OTHER_FORMATS / name)
    assert_same(dataset.load(), rows)
    assert dataset.schema["label"].classes == tuple("abcdefghij")


@pytest.mark.parametrize("name", ["one.mdb", "shards", "t.parquet", "t.npz"])
def test_a_dataset_that_was_appended_to_opens_with_its_history_and_knows_its_jobs(name, tmp_path):
    copy = shutil.copytree(CHANGED, tmp_path / "copy")
    dataset = tensordb.open(copy / name)
    assert dataset["label"].tolist() == [0, 1, 2]
    assert dataset.schema["label"].classes == (None if name == "t.npz" else ("cat", "dog", "fox"))
    assert [job["action"] for job in tensordb.inspect(copy / name).history] == ["write", "append"]
    assert tensordb.verify(copy / name).ok
    source = copy / ("new.npz" if name == "t.npz" else "new.mdb")
    report = tensordb.write(source, copy / name, append=True, resume=True)
    assert report.status == "finished before"


def test_the_rows_of_an_append_that_did_not_end_are_left_out():
    with pytest.warns(tensordb.TensorDBWarning, match="an append has not ended"):
        assert tensordb.open(CHANGED / "stopped.mdb")["label"].tolist() == [0, 1]


def test_logical_types_come_back_from_an_lmdb(tmp_path):
    import pyarrow.parquet as pq

    tensordb.write(IN_OTHER_FORMATS / "typed.mdb", tmp_path / "typed.parquet")
    table = pq.read_table(tmp_path / "typed.parquet")
    assert [str(field.type) for field in table.schema] == [
        "timestamp[ms, tz=UTC]",
        "decimal128(5, 2)",
    ]
    assert [str(column[0]) for column in table.columns] == ["1970-01-01 00:00:01+00:00", "1.50"]


def test_an_export_of_version_1_keeps_its_keys_carried_columns_and_buckets():
    batched = tensordb.open(VERSION_1 / "bin-batched")
    assert batched.load().row_keys.tolist() == PLAIN["key"].tolist()
    assert batched.source.read(np.arange(3), ["patch_top"])["patch_top"].tolist() == [5, 5, 5]
    buckets = tensordb.open(VERSION_1 / "bin-buckets").load()
    assert buckets["tokens"].tolist() == [[0], [2**40], [1, -2, 0]]


def test_an_export_for_a_model_and_its_results_open_whole():
    inputs = tensordb.open(WITH_MODELS / "inputs")
    assert inputs.load()["x"].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert tensordb.inspect(WITH_MODELS / "inputs").details["feeds"] == ["x -> pixels"]
    results = tensordb.open(WITH_MODELS / "results").load()
    assert np.concatenate(list(results["pixels_out"])).tolist()[:3] == [[1, 2], [3, 4], [5, 6]]
    assert tensordb.score(WITH_MODELS / "results", WITH_MODELS / "inputs", "x", "mae")["mae"] == 0
    assert all(tensordb.verify(WITH_MODELS / name).ok for name in ("inputs", "results"))


def test_a_pipeline_file_of_version_1_gives_the_same_files(cli, tmp_path):
    copy = shutil.copytree(VERSION_1, tmp_path / "copy")
    cli.ok("run", copy / "job.json", "--overwrite", notes=["ais_bench refuses", "out of order"])
    data = [
        {n: d for n, d in tree(at / "bin-batched").items() if "json" not in n}
        for at in (copy, VERSION_1)
    ]
    assert data[0] == data[1]
