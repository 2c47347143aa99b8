import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import tensordb
from tensordb import Batch, Pipeline, Ragged, TensorDBError
from tests.examples.manual import photos
from tests.support import assert_same, random_batch, random_column

X = np.arange(40, dtype=np.float32).reshape(20, 2)
IDS = [np.arange(n % 4, dtype=np.int32) for n in range(20)]
MAYBE = [None if n % 3 == 1 else n for n in range(20)]


@pytest.fixture
def dataset(here):
    columns = {"x": X, "n": range(20), "ids": IDS, "maybe": MAYBE, "s": list(map(str, range(20)))}
    tensordb.write(columns, "db", "lmdb")
    return tensordb.open("db")


@pytest.mark.parametrize(
    "index",
    [3, -1, np.s_[2:9:3], np.s_[5:5], [4, 1, 4], X[:, 0] > 9, np.s_[:, 1], (2, 0), ([1, 2], [0, 1]),
     np.s_[..., 0], ...],
)  # fmt: skip
def test_a_column_is_indexed_as_an_array_is(dataset, index):
    got = dataset["x"][index]
    assert (got.dtype, got.shape, got.tolist()) == (X.dtype, X[index].shape, X[index].tolist())


def test_a_column_stands_in_for_an_array(dataset):
    x = dataset["x"]
    assert dataset.columns == ["x", "n", "ids", "maybe", "s"]
    assert (len(x), x.shape, x.dtype, x.tolist()) == (20, X.shape, X.dtype, X.tolist())
    assert np.array(x, np.int8).tolist() == np.stack(list(x)).tolist() == X.tolist()
    assert (np.mean(x), (1 + x).tolist()) == (X.mean(), (1 + X).tolist())
    assert dataset[dataset["s"] == "7"]["n"].tolist() == [7]
    assert pickle.loads(pickle.dumps(x))[1].tolist() == [2, 3]
    assert np.asarray(dataset[:0]["x"]).shape == (0, 2)
    with pytest.raises(KeyError, match="Did you mean 'ids'"):
        dataset["idz"]


def test_columns_that_are_ragged_or_have_nulls(dataset):
    ids, maybe = dataset["ids"], dataset["maybe"]
    assert (ids.shape, ids.dtype, type(ids[:3])) == ((20, -1), np.int32, Ragged)
    assert [row.tolist() for row in np.asarray(ids, object)] == [row.tolist() for row in IDS]
    assert np.asarray(dataset[2::4]["ids"]).shape == (5, 2)
    with pytest.raises(ValueError, match=r"column 'ids'.*cannot be stacked"):
        np.asarray(ids)
    assert (maybe.dtype, maybe.tolist()) == (object, MAYBE)
    np.testing.assert_array_equal(np.asarray(maybe, float), np.array(MAYBE, float))


def test_a_column_reads_no_other(dataset, monkeypatch):
    asked, read = set(), dataset.source.read
    view = dataset.with_steps("y = x * 2").filter(lambda row: row["n"] % 2).shuffle()
    assert len(view) == 10
    monkeypatch.setattr(
        dataset.source, "read", lambda rows, names: asked.update(names) or read(rows, names)
    )
    assert sorted(np.asarray(view["y"]).tolist()) == (X[1::2] * 2).tolist()
    assert asked == {"x"}


def test_groups_and_lists_of_columns(here):
    tensordb.write({"img": {"a": [1, 2], "b": [3, 4]}, "n": [5, 6]}, "db", "lmdb")
    dataset = tensordb.open("db")
    assert dataset["img"]["b"].tolist() == dataset["img.b"].tolist() == [3, 4]
    assert dataset["img.b"][1] == 4
    assert dataset[["n", "img"]].columns == ["n", "img.a", "img.b"]


def test_rows_by_picture_name_and_by_lmdb_key(dataset):
    photos()
    pictures = tensordb.open("photos")
    keys = pictures["key"].tolist()
    for view in (pictures, pictures[["label"]].shuffle(), pictures.map(lambda row: {"one": 1})):
        assert view.by_key(keys[12])["label"] == 1
    assert pictures.by_key(keys[::-5])["key"].tolist() == keys[::-5]
    assert dataset[5:].by_key(b"7")["n"] == dataset.by_key("7")["n"] == 7
    assert dataset.with_steps("key = n - 5").by_key(-2)["n"] == 3  # Whose hash is that of -1.


def test_keys_that_are_absent_or_repeated(dataset):
    with pytest.raises(KeyError, match=r"key '20': no row has this key.* key is '0'"):
        dataset.by_key("20")
    with pytest.raises(ValueError, match="2 rows have this key: 0, 2"):
        dataset[[3, 4, 3]].by_key("3")
    with pytest.raises(TensorDBError, match="the rows have no keys"):
        tensordb.sample("classic", 3).by_key("0")
    with pytest.raises(KeyError, match="no rows"):
        dataset[:0].by_key("0")


def test_keys_are_read_once(dataset, monkeypatch):
    keyed, sizes, read = dataset.with_steps("key = s"), [], dataset.source.read
    keyed.by_key("0")
    monkeypatch.setattr(
        dataset.source, "read", lambda rows, names: sizes.append(len(rows)) or read(rows, names)
    )
    assert keyed.by_key("19")["n"] == 19
    assert sum(sizes) <= 2


def test_further_steps_do_what_they_would_in_one_list(dataset):
    steps = ["where(n > 3)", "x |= noise(1)", "shuffle(buffer=8)", "x |= noise(1)"]
    expected = tensordb.open("db", steps=steps, seed=4).load()
    for view in (
        dataset.with_steps(steps, seed=4),
        dataset.with_steps(*steps, seed=4),
        tensordb.open("db", seed=4).filter("n > 3").with_steps(steps[1]).with_steps(steps[2:]),
        tensordb.open(tensordb.open("db", steps=steps[:2], seed=4), steps=steps[2:], seed=4),
    ):
        assert_same(view.load(), expected)
    assert_same(Batch.concat(list(Pipeline(dataset, steps, 3, seed=4))), expected)
    for columns in (None, ["n"]):
        twice = tensordb.open(["db", "db"], columns).with_steps("source_id")
        assert twice["source_id"].tolist() == [0] * 20 + [1] * 20


def test_steps_on_a_view_do_not_repeat_earlier_draws(dataset):
    view = dataset.with_steps("a = x | noise(1)")[:].with_steps("b = x | noise(1)")
    assert_same(view.load(), dataset.with_steps("a = x | noise(1)", "b = x | noise(1)").load())


def test_open_applies_its_keywords_to_a_dataset(dataset):
    assert tensordb.open(dataset[10:], ["n"], rows="::4")["n"].tolist() == [10, 14, 18]
    assert tensordb.open(dataset, schema="x=float32[1,2]")["x"].shape == (20, 1, 2)
    with pytest.raises(TensorDBError, match="already open"):
        tensordb.open(dataset, format="lmdb")


def scaled(row, factor=2):
    return {"x": row["x"] * factor, "count": len(row["ids"])}


def is_odd(row):
    return row["n"] % 2


def test_a_chain_is_lazy_picklable_and_writable(dataset):
    view = dataset.map(partial(scaled, factor=3)).filter(is_odd).shuffle(1)[2:].filter("count > 1")
    order = dataset[1::2].with_steps('shuffle(buffer="all")', seed=1)["n"].tolist()
    rows = [n for n in order[2:] if n % 4 == 3]
    tensordb.write(view, "out.lmdb", workers=2, shards=2)
    for each in (view, pickle.loads(pickle.dumps(view)), tensordb.open("out.lmdb")):
        assert each.columns == [*dataset.columns, "count"]
        assert (each["n"].tolist(), each["x"].tolist()) == (rows, (X[rows] * 3).tolist())


def test_functions_run_only_when_they_must(dataset):
    calls = []
    view = dataset[["x", "n"]].map(lambda row: calls.append(row["n"]) or {"x": row["x"] + 1})
    assert (len(view.shuffle()), view[7]["x"].tolist(), calls) == (20, [15, 16], [0, 7])
    seen = set()
    firsts = dataset.filter(lambda row: (n := len(row["ids"])) not in seen and not seen.add(n))
    assert not seen
    assert firsts["n"].tolist() == [int(row["n"]) for row in firsts] == [0, 1, 2, 3]


def test_map_updates_rows_as_hugging_face_does(dataset):
    def change(row, number):
        row["x"] += 1
        del row["maybe"]
        return {"chars": [ord(char) for char in row["s"]], "at": {"row": number}}

    view = dataset[5:].map(change, with_indices=True, remove_columns=["s", "ids"])
    assert str(view.schema) == "x=float32[2], n=int64, chars=int64[-1], at.row=int64"
    assert (view[6]["chars"].tolist(), view[6]["at"]["row"]) == ([49, 49], 6)
    assert view["x"].tolist() == (X[5:] + 1).tolist()
    assert_same(dataset.map(lambda row: None).load(), dataset.load())
    assert dataset.filter(lambda _, at: at < 2, with_indices=True)["n"].tolist() == [0, 1]
    assert dataset[:0].map(scaled).shuffle().filter(is_odd).load().to_rows() == []


def test_map_infers_what_varies_or_asks_for_it(dataset):
    view = dataset.map(lambda row: {"mask": row["ids"] > 0, "y": row["maybe"]})
    assert [view.schema[name].layout for name in ("mask", "y")] == ["bool[-1]", "int64?"]

    def rare(row):
        return {"y": 0.5 if row["n"] == 4 else 1}

    with pytest.raises(TensorDBError, match=r"row 4.*column 'y'.*differs.*returns="):
        dataset.map(rare).load()
    assert dataset.map(rare, returns={"y": "float32"})["y"][3:5].tolist() == [1, 0.5]
    with pytest.raises(TensorDBError, match="not as returns= says"):
        dataset.map(rare, returns="y=int8").load()


def test_class_names_travel_unless_the_labels_change(here):
    photos()
    pictures = tensordb.open("photos")
    view = pictures.map(lambda row: {**row, "size": len(row["image"])}).filter(bool).shuffle(2)
    tensordb.write(view, "out.lmdb")
    written = tensordb.open("out.lmdb")
    assert written.schema["label"].classes == ("cat", "dog")
    assert sorted(written["key"]) == sorted(pictures["key"])
    assert pictures.map(lambda row: {"label": 1 - row["label"]}).schema["label"].classes is None


def test_a_failing_function_names_the_row_and_the_line(dataset):
    def inverse(row):
        return {"y": 1 / (int(row["n"]) % 10)}

    for view in (dataset[1:].map(inverse), dataset[1:].filter(inverse)):
        with pytest.raises(TensorDBError, match=r"row 10.*test_views.py, line \d+: inverse raised"):
            view.load()
    with pytest.warns(tensordb.TensorDBWarning, match="division by zero"):
        assert len(tensordb.open(dataset.map(inverse), on_error="skip")) == 18
    with pytest.raises(TensorDBError, match=r"row 0.*KeyError: 'nope'"):
        dataset.map(lambda row: row["nope"])
    with pytest.raises(TensorDBError, match="not a dict"):
        dataset.map(lambda row: row["x"])
    with pytest.raises(TensorDBError, match=r"not a function.*with_steps"):
        dataset.map("x |= log")


def test_resume_tells_functions_and_their_values_apart(dataset):
    def times(factor):
        return dataset.map(lambda row: {"x": row["x"] * factor})

    def with_global(factor):
        return dataset.map(eval("lambda row: {'x': row['x'] * factor}", {"factor": factor}))

    makers = [times, with_global, dataset.shuffle, lambda n: dataset.map(partial(scaled, factor=n))]
    for number, make in enumerate(makers):
        tensordb.write(make(2), f"{number}.lmdb")
        assert tensordb.write(make(2), f"{number}.lmdb", resume=True).status == "finished before"
        with pytest.raises(TensorDBError, match="another job"):
            tensordb.write(make(3), f"{number}.lmdb", resume=True)


@pytest.mark.parametrize("seed", range(10))
def test_to_pandas_keeps_dtypes_nulls_and_arrays(here, seed):
    rng = np.random.default_rng(seed)
    schema = tensordb.Schema(random_column(rng, f"c{at}", optional=0.5) for at in range(12))
    batch = random_batch(rng, schema, 9)
    tensordb.write(batch, "db", "lmdb")
    frame = tensordb.open("db").to_pandas()
    assert list(frame) == list(schema.names)
    for column in schema:
        series = frame[column.name]
        if column.numeric and not column.shape and column.layout != "float16?":
            assert str(series.dtype).lower().removesuffix("ean") == column.dtype
        for got, wanted in zip(series.array, batch[column.name], strict=True):
            if wanted is None:
                assert pd.isna(got)
            else:
                np.testing.assert_array_equal(got, wanted, strict=column.numeric)


@pytest.mark.filterwarnings("ignore:.*read as whole numbers")
def test_to_pandas_gives_back_times_categories_and_records(here):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-31", None], utc=True),
            "kind": pd.Categorical(["b", "a"], ["b", "c", "a"], ordered=True),
            "big": pd.array([2**63 - 1, None], "Int64"),
            "text": ["a", None],
        }
    )
    frame.to_parquet("table.parquet")
    pd.testing.assert_frame_equal(tensordb.open("table.parquet").to_pandas(), frame)
    tensordb.write([{"boxes": [{"x": 1}]}, {"boxes": []}], "boxes.jsonl")
    assert tensordb.open("boxes.jsonl").to_pandas()["boxes"].tolist() == [[{"x": 1}], []]


def test_collate_measures_none_as_empty():
    rows = [{"v": None, "y": None, "s": None}, {"v": np.arange(3), "y": 1, "s": "a"}]
    batch = tensordb.collate(rows)
    assert (list(batch), batch["v_length"].tolist()) == (["v", "y", "s", "v_length"], [0, 3])
    assert tensordb.collate(rows[:1], lengths={"v": 0})["v_length"].tolist() == [0]


def test_likely_guesses_work_or_give_a_hint(dataset):
    assert (dataset["x"].max(), dataset["x"].mean(0).tolist()) == (X.max(), X.mean(0).tolist())
    keyed = dataset.with_steps("key = s")
    assert keyed["7"]["n"] == 7
    for rows in (dataset, keyed):
        with pytest.raises(TensorDBError, match=r"no column 'idz'.*by_key"):
            rows["idz"]
    for several in ([dataset, dataset], {"x": "db", "n": dataset}):
        with pytest.raises(TensorDBError, match="cannot be concatenated or joined"):
            tensordb.open(several)


def test_collate_pads_and_measures():
    rows = [
        {"mel": np.ones((2, n), np.float16), "a": {"ids": np.arange(4 - n)}, "y": n, "s": str(n)}
        for n in (1, 3)
    ]
    batch = tensordb.collate(rows, pad={"a.ids": -1}, lengths={"mel": 1, "a.ids": 0})
    assert (batch["mel"].dtype, batch["mel"][0].tolist()) == (np.float16, [[1, 0, 0]] * 2)
    assert batch["a"]["ids"].tolist() == [[0, 1, 2], [0, -1, -1]]
    assert (batch["mel_length"].tolist(), batch["a"]["ids_length"].tolist()) == ([1, 3], [3, 1])
    assert (batch["y"].tolist(), batch["s"]) == ([1, 3], ["1", "3"])
    assert list(tensordb.collate(rows[:1])) == list(tensordb.collate(rows))
    ids, labels, lengths = tensordb.collate([(row["a"]["ids"], row["y"]) for row in rows])
    assert (ids.shape, labels.tolist(), lengths.tolist()) == ((2, 3), [1, 3], [3, 1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pad": -1}, "uint8 cannot hold the value -1"),
        ({"pad": {"y": 1}}, "no column 'y'"),
        ({"lengths": {"x": 1}}, "no axis 1"),
    ],
)
def test_collate_refuses_what_cannot_apply(options, cause):
    with pytest.raises(TensorDBError, match=cause):
        tensordb.collate([{"x": np.ones(n, np.uint8)} for n in (1, 2)], **options)
