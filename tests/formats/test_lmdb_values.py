"""JSON values, pickled objects and named databases in LMDB."""

import collections
import dataclasses
import gzip
import json
import pickle
import zlib
from argparse import Namespace

import lmdb
import numpy as np
import pytest

import tensordb
from fuzz.pickles import Tensor, saved_by_torch, with_tensors
from tensordb.codecs import pickles
from tensordb.core.errors import LimitError, RecordError, TensorDBWarning
from tests import classic
from tests.support import assert_same

ROWS = [{"seq": "AC文" * n, "pos": [[n, 0.5]] * n, "meta": {"n": n}} for n in range(1, 13)]
PACKERS = {"plain": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


@pytest.mark.parametrize("packer", PACKERS)
def test_json_is_raw_until_it_is_asked_for(tmp_path, packer):
    values = {n: PACKERS[packer](json.dumps(row).encode()) for n, row in enumerate(ROWS)}
    classic.put(tmp_path, values | {"length": b"12"})
    with pytest.warns(TensorDBWarning) as notes:
        assert str(tensordb.open(tmp_path).schema) == "key=string, value=bytes"
    assert any("lmdb:json" in str(note.message) for note in notes)
    dataset = pickle.loads(pickle.dumps(tensordb.open(tmp_path, format="lmdb:json")))
    assert_same(dataset.load(), tensordb.Batch.from_rows(ROWS))


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (b'{"n": ', "damaged"),
        (b'{"n": "\\ud800"}', "damaged"),
        (b'{"n": "\xff"}', "damaged"),
        (gzip.compress(b'{"n": 1}')[:-3], "damaged"),
        (gzip.compress(b'{"n": 1}') * 2, "damaged"),
        (b"[" * 40 + b"]" * 40, "over a limit"),
        (b"[" * 100_000, "over a limit"),
        (zlib.compress(b" " * 3_000_000 + b'{"n": 1}'), "over a limit"),
    ],
    ids=range(8),
)
def test_a_bad_json_value_is_one_bad_row(tmp_path, monkeypatch, value, kind):
    monkeypatch.setenv("TENSORDB_MAX_DECOMPRESSED_BYTES", "1000000")
    classic.put(tmp_path, {0: b'{"n": 0}', 1: value, 2: b'{"n": 2}'})
    with pytest.raises(tensordb.TensorDBError) as caught:
        tensordb.open(tmp_path, format="lmdb:json").load()
    assert (caught.value.kind, caught.value.key) == (kind, "1")


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Sample:
    pixels: np.ndarray
    label: int


class Slotted:
    __slots__ = ("a",)


class Fields(dict):
    pass


class Items(list):
    pass


@pytest.mark.parametrize("protocol", range(6))
def test_objects_load_as_their_plain_state(protocol):
    graph = Namespace(store=Namespace(n=1))
    graph.store.parent = graph
    value = [graph, Point(1, 2), Fields(a=1), Items([1, 2]), collections.deque([3])]
    expected = [{"store": {"n": 1}}, (1, 2), {"a": 1}, [1, 2], [3]]
    if protocol > 1:
        value.append(slotted := Slotted())
        slotted.a = 4
        expected.append({"a": 4})
    assert pickles.load(pickle.dumps(value, protocol)) == expected


def test_rows_that_are_objects(tmp_path):
    classic.put(tmp_path, {n: pickle.dumps(Sample(np.ones(2, "f4") * n, n)) for n in range(3)})
    with pytest.warns(TensorDBWarning, match=r"their plain state: .*Sample"):
        dataset = tensordb.open(tmp_path)
    assert str(dataset.schema) == "pixels=float32[2], label=int64"
    assert dataset[2]["pixels"].tolist() == [2, 2]


def test_a_few_objects_do_not_change_the_columns_of_plain_rows(tmp_path):
    rows = [{"n": 0}, Namespace(other=1), {"n": 2}]
    dataset = tensordb.open(classic.put(tmp_path, dict(enumerate(map(pickle.dumps, rows)))))
    assert str(dataset.schema) == "n=int64"
    with pytest.raises(RecordError, match="it has 'other'"):
        dataset[1]


@pytest.mark.parametrize("zipped", [False, True])
def test_values_of_torch_save_are_raw_until_they_are_asked_for(tmp_path, zipped):
    tensor = Tensor(np.arange(8, dtype="f4"), 1, (2, 2), (1, 3))
    classic.put(tmp_path, {0: saved_by_torch({"x": tensor}, zipped)})
    with pytest.warns(TensorDBWarning, match="torch.save.*lmdb:pickle"):
        assert tensordb.open(tmp_path).schema.names == ("key", "value")
    assert tensordb.open(tmp_path, format="lmdb:pickle")[0]["x"].tolist() == [[1, 4], [2, 5]]


@pytest.mark.parametrize(
    "view",
    [(8, (1,), (1,)), (0, (3, 3), (3, 1)), (7, (2,), (-1,)), (-1, (1,), (1,)), (0, (2,), ()),
     (0, (1 << 27,), (0,)), (0, (1 << 70,), (0,)), (0, (2,), (1 << 64,))],
)  # fmt: skip
def test_a_tensor_stays_within_its_storage_and_the_limits(view):
    with pytest.raises((RecordError, LimitError)):
        pickles.load(with_tensors(Tensor(np.zeros(8, "f4"), *view)))


def put_named(path, databases, **options):
    with lmdb.open(str(path), max_dbs=9, map_size=1 << 26, sync=False, **options) as environment:
        for name, values in databases.items():
            database = environment.open_db(name.encode(), dupsort=name == "dupsort")
            with environment.begin(database, write=True) as transaction:
                for key, value in enumerate(values):
                    transaction.put(b"%d" % key, pickle.dumps({"v": value}))
    return path


@pytest.mark.parametrize("version", classic.FORMAT_VERSIONS)
def test_a_named_database_is_read_by_name(tmp_path, version):
    databases = {"train": range(900), "größe": [bytes(9000), b"a"], "empty": []}
    put_named(tmp_path, databases, **version)
    for name, values in databases.items():
        dataset = pickle.loads(pickle.dumps(tensordb.open(tmp_path, database=name)))
        assert [row["v"] for row in dataset] == list(values)
        assert dataset.source.details()["database"] == name
        assert not list(dataset.source.audit())


def test_errors_list_the_named_databases(tmp_path, cli):
    path = put_named(tmp_path / "db", {"a": [1], "b": [2], "dupsort": [3]})
    assert "(a, b, dupsort). Choose one, as in --database a" in cli.fails("inspect", path)
    assert "Choose one of a, b, dupsort" in cli.fails("inspect", path, "--database", "c")
    assert "several values a key" in cli.fails("inspect", path, "--database", "dupsort")
    plain = classic.put(tmp_path / "plain", {"a": b"value"})
    assert "It has none" in cli.fails("inspect", plain, "--database", "a")


def test_the_name_counts_in_the_fingerprint(tmp_path, cli):
    path, out = put_named(tmp_path / "db", {"a": [1], "b": [2]}), tmp_path / "out_lmdb"
    cli.ok("convert", path, "--database", "a", "-o", out)
    cli.fails("convert", path, "--database", "b", "-o", out, "--resume")
    assert tensordb.open(out)[0] == {"v": 1}
