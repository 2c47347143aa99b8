"""Pickle files, judged by the values that the pickle module was given."""

import datetime
import gzip
import os
import pickle
import tracemalloc
from argparse import Namespace
from functools import partial

import numpy as np
import pytest

import tensordb
from fuzz.pickles import Tensor, python_2_dumps, with_tensors
from tensordb.core.errors import FormatError, LimitError, RecordError, TensorDBWarning
from tensordb.core.schema import NUMERIC_DTYPES
from tests.support import assert_same, random_elements

WRITERS = {
    **{f"protocol {n}": partial(pickle.dumps, protocol=n) for n in range(6)},
    **{f"Python 2, protocol {n}": partial(python_2_dumps, protocol=n) for n in range(3)},
    "gzip": lambda value: gzip.compress(pickle.dumps(value)),
}
X, Y = np.arange(20 * 64, dtype="f4").reshape(20, 64), np.arange(20)
SPLITS = ((X, Y), (X[:5] + 1, Y[:5]), (X[:5] + 2, Y[:5]))


@pytest.fixture
def save(tmp_path):
    def write(value, dumps=pickle.dumps, name="data.pkl"):
        (tmp_path / name).write_bytes(dumps(value))
        return tmp_path / name

    return write


@pytest.mark.parametrize("writer", WRITERS)
def test_arrays_keep_every_bit_in_any_layout_and_order(save, writer):
    rng, columns = np.random.default_rng(0), {}
    for dtype in NUMERIC_DTYPES:
        base = random_elements(rng, dtype, (9, 9, 9))
        swapped = base.astype(base.dtype.newbyteorder())
        views = base, base.T, base.transpose(1, 0, 2), base[:, 0, 0], base[:, :0], swapped
        columns |= {f"{dtype}_{at}": view for at, view in enumerate(views)}
    dataset = pickle.loads(pickle.dumps(tensordb.open(save(columns, WRITERS[writer]))))
    for rows in (list(range(9)), [8, 2, 3, 3, 0], [4]):
        batch = dataset[rows].load()
        for name, array in columns.items():
            expected = array[rows].astype(array.dtype.name)
            assert (batch[name].dtype, batch[name].shape) == (expected.dtype, expected.shape)
            assert batch[name].tobytes() == expected.tobytes()


@pytest.mark.parametrize("writer", WRITERS)
def test_a_list_of_rows(save, writer):
    rows = [{"x": X[:n], "blob": bytes([200] * 60 * n), "meta": {"n": n}} for n in range(20)]
    rows[17]["rare"] = 0.5
    dataset = tensordb.open(save(rows, WRITERS[writer]))
    assert str(dataset.schema) == "x=float32[-1,64], blob=bytes, meta.n=int64, rare=float64?"
    assert_same(dataset.load(), tensordb.Batch.from_rows(rows))


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (X, "data=float32[64]"),
        ((X, Y), "field_0=float32[64], field_1=int64"),
        ([X, Y], "field_0=float32[64], field_1=int64"),
        ([X.reshape(20, 8, 8), Y.tolist()], "image=float32[8,8], label=int64"),
        (list(X), "value=float32[64]"),
        (list(zip(X.reshape(20, 8, 8), Y, strict=True)), "image=float32[8,8], label=int64"),
        ({"a": [{"n": 1}] * 20, "b": {"x": X}}, "a.n=int64, b.x=float32[64]"),
        ({"x": X, "s": Y.astype("U9"), "b": Y.astype("S20")}, "x=float32[64], s=string, b=bytes"),
        ({"t": np.array([X[:n, 0] for n in Y], object)}, "t=float32[-1]"),
        (dict(enumerate(X)), "value=float32[64], key=string"),
    ],
    ids=range(10),
)
def test_the_usual_layouts(save, value, schema):
    batch = tensordb.open(save(value)).load()
    assert (len(batch), str(batch.schema)) == (20, schema)


def test_lists_of_numbers_keep_their_values(save):
    lists = {"a": [1, -2], "b": [2**63, 1], "c": [True, False], "d": [1, 0.5], "e": list(X[0, :2])}
    batch = tensordb.open(save(lists)).load()
    assert str(batch.schema) == "a=int64, b=uint64, c=bool, d=float64, e=float32"
    assert {name: batch[name].tolist() for name in lists} == lists


def test_a_row_beyond_the_sample_names_its_schema(save, monkeypatch):
    monkeypatch.setattr("tensordb.formats.pickle.source._SAMPLED_ROWS", 2)
    path = save([{"n": 0}, {"n": 1, "rare": 0.5}, {"n": 2}])
    with pytest.raises(RecordError, match=r"row 1.*rare=float64\?"):
        tensordb.open(path).load()
    assert tensordb.open(path, schema=["rare=float64?"])[1]["rare"] == 0.5


def test_text_arrays_and_keys_keep_their_values(save):
    names = np.array([["naïve " * n, "文"] for n in range(20)])
    assert tensordb.open(save(names.T.copy().T)).load()["data"].tolist() == names.tolist()
    batch = tensordb.open(save({"b": X[0], "a": X[1]}), format="pickle:rows").load()
    assert (batch["key"].tolist(), batch["value"].tolist()) == (["b", "a"], X[:2].tolist())


def test_splits_are_chosen_by_item(save, cli, tmp_path):
    path = save(SPLITS, lambda value: gzip.compress(python_2_dumps(value)), "mnist.pkl.gz")
    assert "--item 0" in cli.fails("inspect", path)
    assert "Choose one of 0, 1, 2" in cli.fails("inspect", path, "--item", "test")
    for item, (x, y) in enumerate(SPLITS):
        assert_same(
            tensordb.open(path, item=str(item)).load(), tensordb.Batch({"field_0": x, "field_1": y})
        )
    assert tensordb.open(path, item="2/0")[0]["data"][0] == 2
    cli.ok("convert", path, "--item", "1", "-o", tmp_path / "out_lmdb")
    cli.fails("convert", path, "--item", "2", "-o", tmp_path / "out_lmdb", "--resume")


def test_columns_of_one_length_are_chosen_by_name(save, cli):
    path = save({"data": X, "target": Y, "names": ["a", "b"], "about": "text"})
    assert "names has 2 rows" in cli.fails("inspect", path)
    assert len(tensordb.open(path, ["data", "target"]).load()) == 20
    assert len(tensordb.open(save({"x": X, "a": [{"n": 1}]}), ["a.n"]).load()) == 1
    with pytest.warns(TensorDBWarning, match="left out .*: about, when"):
        tensordb.open(save({"x": X, "about": "text", "when": Y.astype("M8[s]")}))


@pytest.mark.parametrize("value", [[X, X], list(SPLITS), {"0": X, "1": X}], ids=range(3))
def test_a_few_items_that_are_alike_are_not_guessed(save, cli, value):
    assert "pickle:rows" in cli.fails("inspect", path := save(value))
    assert len(tensordb.open(path, format="pickle:rows").load()) == len(value)
    assert len(tensordb.open(path, item="0").load()) == 20


def test_tensors_and_objects(save):
    tensor = Tensor(X.ravel(), 3, (20, 2, 5), (2, 300, 1))
    expected = np.lib.stride_tricks.as_strided(X.ravel()[3:], tensor.shape, (8, 1200, 4))
    with pytest.warns(TensorDBWarning, match="argparse.Namespace"):
        dataset = tensordb.open(save(Namespace(x=tensor), with_tensors))
    assert dataset[[5, 6, 1]].load()["x"].tolist() == expected[[5, 6, 1]].tolist()
    with pytest.warns(TensorDBWarning, match="'day' is left out.*datetime.date"):
        tensordb.open(save([{"n": 1, "day": datetime.date(2020, 1, 1)}]))


@pytest.mark.parametrize("writer", ["protocol 2", "protocol 5", "Python 2, protocol 2", "gzip"])
def test_arrays_are_not_loaded(save, writer):
    path = save({"x": np.zeros((4000, 5000), "u1")}, WRITERS[writer])
    tensordb.open(path)
    tracemalloc.start()
    tensordb.open(path)[3999]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.parametrize(("value", "protocol"), [(list(range(50_000)), 4), (np.ones(200_000), 0)])
def test_what_has_to_be_loaded_is_limited(save, monkeypatch, value, protocol):
    monkeypatch.setenv("TENSORDB_MAX_PICKLE_BYTES", "1000000")
    with pytest.raises(LimitError, match=r"data\.pkl: .*TENSORDB_MAX_PICKLE_BYTES"):
        tensordb.open(save(value, partial(pickle.dumps, protocol=protocol)))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_cut_file_is_damaged(save, writer):
    data = WRITERS[writer]({"x": X, "y": Y})
    for size in (len(data) // 20, len(data) // 2, len(data) - 1):
        with pytest.raises(FormatError, match=r"data\.pkl") as caught:
            tensordb.open(save(data[:size], bytes), format="pickle")
        assert caught.value.kind == "damaged"


def test_damaged_text_is_a_bad_row(save):
    data = pickle.dumps(np.array(["a" * 99, "b"])).replace(b"b\0\0\0\0", b"b\0\0\xff\0")
    with pytest.raises(RecordError, match=r"data\.pkl.*not Unicode"):
        tensordb.open(save(data, bytes)).load()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps(MakesAFolder()), "calls posix.mkdir"),
        (pickle.dumps(X) * 2, "followed by another pickle"),
        (pickle.dumps(7), "a single value"),
        (pickle.dumps([]), "no rows"),
        (pickle.dumps(X.astype(complex)), "dtype"),
        (pickle.dumps({"a": 1}), "pickle:rows"),
    ],
    ids=range(6),
)
def test_refusals(save, cli, here, data, cause):
    message = cli.fails("inspect", save(data, bytes))
    assert cause in message and "lmdb" not in message
    assert not os.path.exists("made")


def test_a_pandas_table_is_named(tmp_path, cli):
    pytest.importorskip("pandas").DataFrame({"a": Y}).to_pickle(tmp_path / "table.pkl")
    assert "to_parquet" in cli.fails("inspect", tmp_path / "table.pkl")


def test_a_pickle_beside_other_data_is_not_its_rival(save, tmp_path):
    save(Y)
    np.save(tmp_path / "x.npy", X)
    with pytest.warns(TensorDBWarning, match="only x.npy is read"):
        assert tensordb.open(tmp_path).source.format == "npy"
