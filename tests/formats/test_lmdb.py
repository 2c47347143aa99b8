import json
import multiprocessing
import os
import pickle
import shutil
import sys

import lmdb
import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError
from tensordb.codecs.tensorprotos import checksum
from tensordb.formats.lmdb.database import Database
from tensordb.formats.manifest import dump_manifest
from tests import classic
from tests.support import assert_same, tree


@pytest.fixture
def db(tmp_path):
    tensordb.write(tensordb.sample("classic", 24), tmp_path / "db", "lmdb")
    return tmp_path / "db"


def labelled(label, size=2):
    image = {"dims": [size], "data_type": 1, "float_data": [label] * size}
    return classic.record(image, {"data_type": 2, "int32_data": [label]})


def label_of(dataset):
    return int(dataset[13]["label"])


def test_the_classic_loader_reads_what_create_writes(cli, here):
    images = np.random.default_rng(0).random((120, 3, 8, 4), dtype=np.float32)
    np.save("x.npy", images)
    np.save("y.npy", np.arange(120) - 5)
    cli.ok("create", "image=x.npy", "label=y.npy", "--output_file", "db")
    rows = classic.load(here / "db")
    assert list(rows) == sorted(str(n).encode() for n in range(120))
    for key, (image, label) in rows.items():
        np.testing.assert_array_equal(image, images[int(key)])
        assert label == int(key) - 5
    assert os.listdir("db") == ["data.mdb"]


def test_the_old_file_format_is_written_whatever_the_environment_says(tmp_path, monkeypatch):
    monkeypatch.setenv("LMDB_DEFAULT_LIB_VERSION", "1")
    tensordb.write({"x": [1]}, tmp_path / "one.mdb")
    assert (tmp_path / "one.mdb").read_bytes()[16:24] == bytes.fromhex("dec0efbe 01000000")


@pytest.mark.parametrize("version", classic.FORMAT_VERSIONS)
@pytest.mark.parametrize("seed", range(4))
def test_the_page_reader_agrees_with_py_lmdb(tmp_path, seed, version):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1, 50, 2020, 2040, 4080, 4081, 30_000], size=int(rng.integers(1, 900)))
    stored = {rng.bytes(rng.integers(1, 300)): rng.bytes(size) for size in sizes}
    classic.put(tmp_path, stored, **version)
    with lmdb.open(str(tmp_path), map_size=1 << 28) as env, env.begin(write=True) as txn:
        for key in list(stored)[1::3]:
            txn.delete(key)
    expected, database = classic.items(tmp_path), Database(tmp_path)
    assert [database.item_at(n) for n in range(len(database))] == list(expected.items())
    assert {key: database.get(key) for key in stored} == {key: expected.get(key) for key in stored}
    assert list(database.audit()) == []


@pytest.mark.parametrize("keys", ["{}", "{:08d}", "from 1", "with gaps"])
def test_a_classic_database_is_read_in_numeric_order(tmp_path, keys):
    spell = {"from 1": lambda n: n + 1, "with gaps": lambda n: n * 3}.get(keys, keys.format)
    dataset = tensordb.open(classic.put(tmp_path, {spell(n): labelled(n) for n in range(25)}))
    assert dataset.load()["tensor_1"].tolist() == list(range(25))
    assert (
        dataset.schema.names == ("tensor_0", "tensor_1", "key")[: 3 if keys == "with gaps" else 2]
    )


def test_a_shape_that_sampling_missed_has_a_hint_that_works(tmp_path, cli):
    classic.put(tmp_path, {n: labelled(n, 2 + (n == 2001)) for n in range(9000)})
    message = cli.fails("dump", tmp_path, "--rows", "2000:2002")
    assert "key '2001'" in message
    assert "--schema 'tensor_0=float32[-1]'" in message
    assert len(tensordb.open(tmp_path, schema="tensor_0=float32[-1]")[2001]["tensor_0"]) == 3


def test_dims_that_disagree_with_the_data_name_the_key(tmp_path, cli):
    bad = classic.record(
        {"dims": [2], "data_type": 1, "float_data": [1]}, {"data_type": 2, "int32_data": [1]}
    )
    source = classic.put(tmp_path / "in", {0: labelled(0), 1: bad, 2: labelled(2)})
    assert "key '1'" in cli.fails("export-bin", source, "-o", tmp_path / "out")
    assert os.listdir(tmp_path) == ["in"]


def test_reading_leaves_no_lock_and_blocks_nobody(db):
    before = tree(db)
    first, second = tensordb.open(db), tensordb.open(db / "data.mdb")
    with lmdb.open(str(db), readonly=True, lock=False):
        assert label_of(first) == label_of(second) == label_of(tensordb.open(db)) == 3
    assert tree(db) == before


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_works_in_a_worker(db, method):
    dataset = tensordb.open(db)
    dataset[0]
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(dataset.__getitem__, (13,))["label"] == 3


def test_the_map_grows_and_no_row_is_lost(tmp_path):
    data = np.arange(70 << 18, dtype=np.float32).reshape(70, -1)
    tensordb.write({"x": data}, tmp_path / "db", "lmdb")
    np.testing.assert_array_equal(tensordb.open(tmp_path / "db").load()["x"], data)


@pytest.mark.parametrize("size", [1, 100, 4096, 8192, 12288, 0.5, -4096, -1])
def test_a_truncated_file_is_refused_on_opening(db, cli, size):
    whole = (db / "data.mdb").stat().st_size
    os.truncate(db / "data.mdb", int(size * whole) if size == 0.5 else size % whole)
    assert "data.mdb" in cli.fails("inspect", db)


def test_a_flipped_bit_is_found_and_can_be_overridden(db, cli):
    original = tensordb.open(db)[7]["image"].tobytes()
    data = bytearray((db / "data.mdb").read_bytes())
    data[data.index(original) + 100] ^= 1
    (db / "data.mdb").write_bytes(data)
    message = cli.fails("dump", db)
    assert "key '7'" in message
    assert "checksum" in message
    assert tensordb.open(db, checksums=False)[7]["image"].tobytes() != original


def test_checksums_without_a_manifest_mean_damage(db, tmp_path, cli):
    rest = classic.put(tmp_path / "rest", {k: v for k, v in classic.items(db).items() if k != b"0"})
    assert "--no-checksums" in cli.fails("inspect", rest)
    assert tensordb.open(rest, checksums=False)[0]["tensor_1"] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"finished": False}, "unfinished"), ({"rows": 25}, "counts 25"), ({"version": 2}, "newer"),
     ({"requires": ["zstd"]}, "'zstd'")],
)  # fmt: skip
def test_what_the_manifest_rules_out(db, tmp_path, change, cause):
    items = classic.items(db)
    fields = json.loads(checksum.manifest_of(items[b"0"])) | change
    items[b"0"] = checksum.with_manifest(items[b"0"], dump_manifest("lmdb", (), fields))
    with pytest.raises(TensorDBError, match=cause):
        tensordb.open(classic.put(tmp_path / "changed", items))


def test_key_formats(db, tmp_path, cli):
    cli.ok("create", db, "-o", tmp_path / "padded", "--key-format", "row-{index:04d}")
    assert list(classic.items(tmp_path / "padded"))[:2] == [b"row-0000", b"row-0001"]
    assert_same(tensordb.open(tmp_path / "padded").load(), tensordb.open(db).load())
    keyed = {"x": [1, 2], "key": ["z/b.png", "a.png"]}
    tensordb.write(keyed, tmp_path / "keyed", "lmdb", key_format="{index:02d}_{stem}")
    assert list(classic.items(tmp_path / "keyed")) == [b"00_b", b"01_a"]
    assert tensordb.open(tmp_path / "keyed")[1]["x"] == 2
    for bad in ("fixed", "{index.real}", "{index:x>4}", "{stem}{index:03d}", "{index"):
        assert "--key-format" in cli.fails("create", db, "-o", tmp_path / "no", "--key-format", bad)


def test_shards_are_classic_databases_and_open_as_one(db, tmp_path, cli):
    out = tmp_path / "set"
    cli.ok("create", db, "-o", out, "--shards", 5)
    shards = sorted(out.glob("shard-*"))
    assert [len(classic.load(shard)) for shard in shards] == [5, 5, 5, 5, 4]
    assert classic.load(shards[1])[b"0"][1] == 5
    assert_same(tensordb.open(out)[::-1].load(), tensordb.open(db)[::-1].load())
    tensordb.open(out).source.check_complete()
    os.truncate(shards[1] / "data.mdb", 9000)
    with pytest.raises(TensorDBError, match="truncated"):
        tensordb.open(out).source.check_complete()
    shutil.copy(shards[2] / "data.mdb", shards[1])
    assert "not the shard 1" in cli.fails("dump", out)
    shutil.rmtree(shards[3])
    assert "shard-00003" in cli.fails("inspect", out)


@pytest.mark.parametrize("version", classic.FORMAT_VERSIONS)
@pytest.mark.parametrize(
    ("flag", "name"),
    [(0x04, "dupsort"), (0x08, "integer keys"), (0x02, "reversed keys")],
)
def test_other_kinds_of_keys_are_unsupported(tmp_path, version, flag, name):
    classic.put(tmp_path, {0: b"a"}, **version)
    # py-lmdb cannot set flags on the main database, as the C library and mdb_load can.
    with open(tmp_path / "data.mdb", "r+b") as file:
        for page in (0, 4096):
            file.seek(page + (24 if version else 16) + 76)
            file.write(bytes([flag]))
    with pytest.raises(TensorDBError, match=name) as caught:
        tensordb.open(tmp_path)
    assert caught.value.kind == "unsupported"


def test_a_value_longer_than_one_read(tmp_path, monkeypatch):
    """Linux stops a read at 2 GiB. Here it stops at 10,000 bytes."""
    value, pread = np.random.default_rng(0).bytes(35_000), os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, at: pread(fd, min(size, 10_000), at))
    monkeypatch.setattr("tensordb.formats.lmdb.pages._LONGEST_READ", 10_000)
    assert tensordb.open(classic.put(tmp_path, {0: value}))[0]["value"] == value


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("subdir", [True, False])
def test_a_path_that_is_not_utf8(tmp_path, subdir):
    path = classic.put(tmp_path / os.fsdecode(b"caf\xe9"), {0: labelled(5)}, subdir=subdir)
    assert pickle.loads(pickle.dumps(tensordb.open(path)))[0]["tensor_1"] == 5
