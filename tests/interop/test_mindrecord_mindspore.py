"""MindSpore judges what we read and write. Without it these tests fail: none is skipped."""

import multiprocessing
import os
import shutil
from collections import Counter

import numpy as np
import pytest
from mindspore.dataset import MindDataset, PKSampler
from mindspore.mindrecord import FileReader, set_enc_key

import tensordb
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, TensorDBWarning
from tensordb.formats.mindrecord import page_sizes
from tensordb.formats.mindrecord.pages import Geometry
from tensordb.formats.mindrecord.repair import repair
from tests.fixtures.mindrecord import make
from tests.formats.mindrecord_samples import (
    CLASSES,
    FIXTURES,
    add_hash,
    batch_of,
    labelled,
    load,
    open_source,
    write,
)
from tests.support import assert_same

SCHEMAS = {
    "every type": make.EVERY_TYPE,
    "scalars only": make.SCALARS,
    "one array": make.TOKENS,
    "a blob called id": {"id": {"type": "bytes"}},
    "llnet": make.LLNET,
    "wide": {f"{'x' * n}{n}": {"type": ("int64", "string")[n % 3 == 0]} for n in range(15, 45)},
}
KEY = "0123456789abcdef"


def through_minddataset(path, schema, **options):
    dataset = MindDataset(str(path), **{"shuffle": False, **options})
    rows = [
        {c.name: row[c.name].tobytes() if c.dtype == "bytes" else row[c.name][()] for c in schema}
        for row in dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    ]
    return Batch.from_rows(rows, schema)


def through_filereader(path, schema):
    reader = FileReader(str(path))
    try:
        return Batch.from_rows(list(reader.get_next()), schema)
    finally:
        reader.close()


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.parametrize(
    ("shards", "sizes", "appended"),
    [(1, None, 0), (3, (1 << 14, 1 << 15), 0), (2, (1 << 15, 1 << 15), 90)],
    ids=["default", "small pages", "appended"],
)
def test_what_filewriter_writes_reads_the_same_in_both(tmp_path, name, shards, sizes, appended):
    rows, path = make.rows_for(SCHEMAS[name], 200), tmp_path / ("a0" if shards > 1 else "a")
    make.write(tmp_path / "a", SCHEMAS[name], rows[appended:], shards, sizes)
    if appended:
        make.append(path, rows[:appended])
    ours = load(path)
    assert len(ours) == 200
    assert_same(ours, through_minddataset(path, ours.schema))
    assert list(open_source(path).audit()) == []


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.parametrize(("count", "shards"), [(1, None), (2, 4), (600, 3)])
def test_mindspore_reads_what_we_write_in_order(tmp_path, monkeypatch, name, count, shards):
    monkeypatch.setattr(page_sizes, "WORKING", Geometry(1 << 14, 1 << 15))
    batch = batch_of(SCHEMAS[name], make.rows_for(SCHEMAS[name], count))
    path = write(tmp_path / "a", batch, shards)
    assert_same(through_minddataset(path, batch.schema), batch)
    assert_same(through_filereader(path, batch.schema), batch)


def test_ranks_and_indexed_columns(tmp_path):
    batch = batch_of(make.EVERY_TYPE, make.rows_for(make.EVERY_TYPE, 120))
    path = write(tmp_path / "a", batch, shards=3)
    for rank in range(2):
        found = through_minddataset(path, batch.schema, num_shards=2, shard_id=rank)
        assert_same(found, batch[rank::2])
    for names in (["big", "label"], ["score"], ["name", "weight"]):
        expected = batch.select(names)
        assert_same(through_minddataset(path, expected.schema, columns_list=names), expected)


def test_pksampler_gives_what_it_gives_for_filewriters_files(tmp_path):
    # MindSpore 2.10 takes a sampled row's group number for its row number, in its own files too.
    # So the classes come out right only where each has a shard to itself.
    rows = sorted(make.rows_for(make.EVERY_TYPE, 80), key=lambda row: row["label"])
    batch = batch_of(make.EVERY_TYPE, rows)
    make.write(tmp_path / "theirs", make.EVERY_TYPE, rows, shards=4)
    theirs, ours = (
        through_minddataset(path, batch.schema, sampler=PKSampler(5), shuffle=None)
        for path in (tmp_path / "theirs0", write(tmp_path / "ours", batch, shards=4))
    )
    assert Counter(ours["label"].tolist()) == dict.fromkeys(range(4), 5)
    assert_same(ours, theirs)


def test_awkward_names_and_values(tmp_path):
    odd, edges = [np.nan, np.inf, -0.0], np.array([-(1 << 63), 0, (1 << 63) - 1])
    batch = Batch(
        {
            **dict.fromkeys(["0", "INC", "ROW_ID", "_", "a", "A", "select"], edges),
            "f": np.array(odd, np.float32),
            "g": np.array(odd),
        }
    )
    assert_same(through_minddataset(write(tmp_path / "a", batch), batch.schema), batch)


def test_a_value_of_40_mib(tmp_path):
    batch = Batch({"data": [b"a", bytes(range(256)) * (160 << 10), b"c"], "label": [0, 1, 2]})
    assert_same(through_minddataset(write(tmp_path / "a", batch, shards=2), batch.schema), batch)


def test_empty_values_and_no_rows(tmp_path):
    for schema in (["x=float32[-1]"], ["x=int32[-1]"]):
        batch = Batch({"x": [[], [1], []]}, schema)
        with pytest.warns(TensorDBWarning, match="empty values in x"):
            path = write(tmp_path / "a", batch)
        assert_same(through_filereader(path, batch.schema), batch)
    assert len(through_filereader(write(tmp_path / "b", batch[:0]), batch.schema)) == 0


def test_filewriter_appends_to_ours(tmp_path):
    rows = make.rows_for(make.EVERY_TYPE, 90)
    batch = batch_of(make.EVERY_TYPE, rows)
    path = write(tmp_path / "a", batch[:10])
    make.append(path, rows[10:])
    assert_same(load(path), batch)
    assert_same(through_minddataset(path, batch.schema), batch)


@pytest.mark.parametrize(("rows", "size"), [(1, 385_000), (1, 30 << 20), (0, 385_000)])
def test_filewriter_appends_a_large_row_to_a_small_file(tmp_path, rows, size):
    batch = Batch({"data": [b"small", b"x" * size], "label": [0, 1]})
    path = write(tmp_path / "a", batch[:rows])
    make.append(path, [{"data": b"x" * size, "label": 1}])
    assert_same(load(path), batch[1 - rows :])
    assert_same(through_minddataset(path, batch.schema), batch[1 - rows :])


def test_mindspore_ignores_class_names_and_hashes(tmp_path):
    batch = labelled()
    path = write(tmp_path / "a", batch, shards=2)
    assert_same(through_filereader(path, batch.schema), batch)
    for file in tmp_path.iterdir():
        add_hash(file, "sha256")
    assert_same(through_minddataset(path, batch.schema), batch)
    assert load(path, engine="mindspore").schema["label"].classes == CLASSES
    assert list(open_source(path, engine="mindspore").audit()) == []
    with open(path, "r+b") as file:
        file.seek(-10_000, os.SEEK_END)
        file.write(b"changed")
    [fault] = open_source(path, engine="mindspore").audit()
    assert fault.kind == "damaged"


def test_mindspore_ignores_a_long_history(tmp_path):
    batch, path = Batch({"x": np.arange(5)}), tmp_path / "a.mindrecord"
    tensordb.write(batch, tmp_path / "caf\udce9 猫.npz")
    tensordb.Job([tmp_path / "caf\udce9 猫.npz"] * 200, rows="0:5").with_output(path).run()
    assert len(tensordb.inspect(path).history[0]["sources"]) == 200
    assert_same(through_minddataset(path, batch.schema), batch)
    assert_same(through_filereader(path, batch.schema), batch)


def test_filewriter_appends_to_a_file_with_class_names(tmp_path):
    path = write(tmp_path / "a", labelled())
    make.append(path, [{"label": 2, "x": 8}])
    assert load(path)["label"].tolist() == [1, 0, 1, 2]
    assert load(path).schema["label"].classes is None  # FileWriter drops our key.


@pytest.mark.parametrize("name", ["types.mindrecord", "set.mindrecord0"])
def test_mindspore_opens_a_renamed_set_after_its_repair(tmp_path, name):
    for old in FIXTURES.glob(name.rstrip("0") + "*"):
        shutil.copy(old, tmp_path / f"new-{old.name}")
    path, expected = tmp_path / f"new-{name}", load(FIXTURES / name)
    with pytest.raises(RuntimeError):
        through_minddataset(path, expected.schema)
    repair(open_source(path))
    assert_same(through_minddataset(path, expected.schema), expected)


def test_the_engine_serves_a_forked_worker_in_the_middle_of_a_scan(tmp_path):
    batch = batch_of(make.EVERY_TYPE, make.rows_for(make.EVERY_TYPE, 80))
    batch[70]["tokens"] = []
    with pytest.warns(TensorDBWarning, match="empty values in tokens"):
        source = open_source(write(tmp_path / "a", batch, shards=2), engine="mindspore")

    def check(start, stop):
        assert_same(source.read(np.arange(start, stop), batch.schema.names), batch[start:stop])

    check(0, 10)
    worker = multiprocessing.get_context("fork").Process(target=check, args=(50, 80))
    worker.start()
    worker.join()
    assert worker.exitcode == 0
    check(10, 80)


def test_the_engine_opens_an_encrypted_file(tmp_path, monkeypatch):
    rows, path = make.rows_for(make.EVERY_TYPE, 20), tmp_path / "a"
    set_enc_key(KEY)
    try:
        make.write(path, make.EVERY_TYPE, rows)
    finally:
        set_enc_key(None)
    before = sorted(tmp_path.iterdir())
    for engine in ("native", "mindspore"):
        with pytest.raises(FormatError, match=r"encrypted \(AES-GCM\)"):
            open_source(path, engine=engine)
    monkeypatch.setenv("TENSORDB_MINDRECORD_KEY", KEY[::-1])
    with pytest.raises(FormatError, match="the key is wrong"):
        open_source(path, engine="mindspore")
    monkeypatch.setenv("TENSORDB_MINDRECORD_KEY", KEY)
    assert_same(load(path, engine="mindspore"), batch_of(make.EVERY_TYPE, rows))
    assert sorted(tmp_path.iterdir()) == before
