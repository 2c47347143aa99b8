import pickle

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column, Ragged, Schema, TensorDBError
from tensordb.core.errors import SchemaError
from tests.support import assert_same, random_batch, random_column


def rows(count=4):
    return [
        {
            "img": {"tensor": np.full((2, 2), n, np.float16), "name": f"n{n}"},
            "tokens": np.arange(n, dtype=np.int16),
            "score": None if n % 2 else np.float32(n),
            "boxes": [{"xy": np.array([n, k], np.uint8), "tag": "t" * k} for k in range(n)],
        }
        for n in range(count)
    ]


@pytest.fixture
def batch():
    return Batch.from_rows(rows())


def test_the_schema_comes_from_all_rows_and_keeps_dtypes(batch):
    assert str(batch.schema) == (
        "img.tensor=float16[2,2], img.name=string, tokens=int16[-1], score=float32?, "
        "boxes=records(xy=uint8[2], tag=string)"
    )
    assert batch["img"]["tensor"].shape == (4, 2, 2)
    assert isinstance(batch["tokens"], Ragged)
    assert batch["score"].tolist() == [0, None, 2, None]
    assert [len(boxes) for boxes in batch["boxes"]] == [0, 1, 2, 3]
    assert batch["boxes"][2]["xy"].tolist() == [[2, 0], [2, 1]]


def test_rows_and_batches_invert_each_other(batch, tmp_path):
    assert_same(Batch.from_rows(batch.to_rows()), batch)
    assert_same(Batch.from_rows(list(batch)), batch)
    assert_same(pickle.loads(pickle.dumps(batch)), batch)
    assert batch.to_rows()[1]["img"]["name"] == batch.to_rows()[1]["img.name"] == "n1"
    tensordb.write(batch, tmp_path / "db", "lmdb")
    assert_same(tensordb.open(tmp_path / "db").load(), batch)


@pytest.mark.parametrize("seed", range(20))
def test_indexing_agrees_with_a_list_of_rows(seed):
    rng = np.random.default_rng(seed)
    batch = random_batch(rng, [random_column(rng, f"c{n}", optional=0.3) for n in range(4)], 9)
    listed = batch.to_rows()
    for _ in range(10):
        chosen = slice(*rng.integers(-11, 11, 2).tolist(), int(rng.choice([1, 2, -1, -3])))
        assert_same(batch[chosen], Batch.from_rows(listed[chosen], batch.schema))
        picks = rng.integers(-9, 9, rng.integers(5)).tolist()
        assert_same(batch[picks], Batch.from_rows([listed[n] for n in picks], batch.schema))


def test_assignments_to_a_row_write_through(batch):
    row = batch[-3]
    row["img"]["tensor"] = [[1, 2], [3, 4]]
    row["tokens"] = [7, 8, 9]
    row["score"] = 0.5
    row["boxes"][0]["tag"] = "new"
    batch[0]["img"] = {"name": "first"}
    assert batch["img.tensor"][1].tolist() == [[1, 2], [3, 4]]
    assert batch["tokens"].tolist() == [[], [7, 8, 9], [0, 1], [0, 1, 2]]
    assert (batch["score"][1], batch["score"][1].dtype) == (0.5, np.float32)
    assert batch["boxes"][1]["tag"].tolist() == ["new"]
    assert batch["img"]["name"][0] == "first"


def test_assigning_a_column_is_checked(batch):
    batch["img"]["tensor"] = np.ones((4, 2, 2), np.float16)
    batch["extra"] = np.arange(4, dtype=np.uint8)
    assert batch["img.tensor"].sum() == 16
    assert batch.schema["extra"] == Column("extra", "uint8")
    for name, values, cause in [
        ("extra", np.arange(3, dtype=np.uint8), "differ in length"),
        ("extra", np.array([0, 1, 2, 256]), "cannot hold the value 256"),
        ("extra", np.array([0, 1, 2, -1], np.int8), "cannot hold the value -1"),
        ("extra", [0, 1, 2, 0.5], "cannot hold the value 0.5"),
        ("extra", [0, 1, 2, None], "missing value"),
        ("img.tensor", np.ones((4, 4), np.float16), "shape"),
        ("img.tensor", np.full((4, 2, 2), 0.1), "cannot hold the value 0.1"),
        ("img.name", [1, 2, 3, 4], "type int"),
    ]:
        with pytest.raises(TensorDBError, match=cause):
            batch[name] = values
    assert batch["extra"].tolist() == [0, 1, 2, 3]


def test_bad_indices(batch):
    with pytest.raises(IndexError, match="no row 4 in 4 rows"):
        batch[4]
    with pytest.raises(KeyError, match="Did you mean 'tokens'"):
        batch["token"]
    with pytest.raises(TypeError):
        batch[1.5]


def test_a_ragged_whose_rows_agree_stacks_without_a_copy():
    values = Batch({"x": np.ones((3, 5), np.float32)}, ["x=float32[-1]"])["x"]
    assert isinstance(values, Ragged)
    assert np.shares_memory(np.asarray(values), values.values)
    with pytest.raises(TensorDBError, match=r"shapes \[1\] and \[2\]"):
        np.asarray(Batch({"x": [[1], [1, 2]]})["x"])


@pytest.mark.parametrize(
    ("values", "layout"),
    [
        ([1, 2**63], "uint64"),
        ([1, 2.5], "float64"),
        ([[], [1, 2]], "int64[-1]"),
        ([b"a\0", b""], "bytes"),
        ([["a"], ["b", "c"]], "string[-1]"),
        (np.array(["a", "bc"]), "string"),
        (np.arange(2, dtype=">i2"), "int16"),
    ],
)
def test_loose_values_are_kept_exactly(values, layout):
    batch = Batch({"x": values})
    assert batch.schema == Schema([f"x={layout}"])
    assert batch["x"].tolist() == list(values)


@pytest.mark.parametrize(
    "values", [[1, "a"], [1, [1]], [-1, 2**63], [2**53 + 1, 0.5], [object()], 3]
)
def test_values_that_no_column_holds_are_refused(values):
    with pytest.raises(TensorDBError, match="column 'x'"):
        Batch({"x": values})


def test_batches_compare_by_value(batch):
    assert batch == Batch.from_rows(rows()) == rows()
    assert batch != batch[::-1]
    assert batch != rows(3)
    assert Batch({"x": [np.nan]}) == Batch({"x": [np.nan]}) != Batch({"x": np.float32([np.nan])})
    plain = [{"list": [{"x": 1}, {"x": 2}]}]
    assert Batch.from_rows(plain).to_rows() == plain


def test_an_integer_beside_floats_is_not_rounded():
    with pytest.raises(TensorDBError, match=str(2**53 + 1)):
        Batch.from_rows([{"x": [2**53 + 1, 2.5]}])


@pytest.mark.parametrize("single", [5, "abcd", b"abcd", None])
@pytest.mark.parametrize("name", ["text", "new"])
def test_a_single_value_is_no_column(name, single):
    with pytest.raises(SchemaError, match="single value"):
        Batch({"text": list("wxyz")})[name] = single


def test_class_names_never_go_stale(tmp_path):
    def labelled(*classes):
        return Batch({"label": [0, 1]}, [Column("label", "int64", classes=classes)])

    batches = [labelled("a", "b"), labelled("a", "b")]
    assert Batch.concat(batches).schema["label"].classes == ("a", "b")
    assert tensordb.write(batches, tmp_path / "a.lmdb").schema["label"].classes == ("a", "b")
    batch = labelled("a", "b")
    batch["label"] = batch["label"] + 1
    assert batch.schema["label"].classes is None
