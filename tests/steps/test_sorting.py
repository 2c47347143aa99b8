import pickle
import tracemalloc
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import tensordb
from tensordb import Pipeline, TensorDBError, TensorDBWarning
from tensordb.steps.row_hashes import HashList

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:dropped")]


def ids(source, *steps, epoch=0, **options):
    batches = Pipeline(source, steps, 1000, **options).epoch(epoch)
    return [int(n) for batch in batches for n in batch["id"]]


def saved(layout, values, path="rows_lmdb"):
    batch = tensordb.Batch({"id": range(len(values)), "x": values}, ["id=int64", f"x={layout}"])
    tensordb.write(batch, path, format="lmdb" if path == "rows_lmdb" else None)
    return path


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    choices = {
        "small": np.array([-128, -1, 0, 127], np.int8),
        "large": np.array([0, 2**53, 2**53 + 1, 2**64 - 1], np.uint64),
        "real": np.array([-np.inf, -0.0, 0.0, 1.5, np.inf, np.nan], np.float32),
        "flag": [True, False],
        "text": ["a", "B", "a b", "é", "10x", "9x"],
    }
    frame = pd.DataFrame({name: random.choice(some, 300) for name, some in choices.items()})
    frame["id"] = range(len(frame))
    tensordb.write({name: frame[name].to_numpy() for name in frame}, "table.parquet")
    return frame


@pytest.mark.parametrize("seed", range(15))
def test_sort_and_unique_agree_with_pandas(table, seed):
    random = np.random.default_rng(seed)
    names = random.permutation(list(table)[:-1])[: seed % 3 + 1].tolist()
    down = (random.random(len(names)) < 0.5).tolist()
    wanted = table.sort_values(names, ascending=[not d for d in down], kind="stable")
    assert ids("table.parquet", f"sort({names}, descending={down})") == list(wanted["id"])
    wanted = table.drop_duplicates(names)
    assert ids("table.parquet", f"unique({', '.join(names)})") == list(wanted["id"])


@pytest.mark.parametrize(
    ("layout", "values", "up", "down"),
    [
        ("float64?", [None, np.nan, 2.0, None, np.inf, -1], "524103", "425103"),
        ("int64?", [None, 2**62 + 1, -(2**63), 2**62], "2310", "1320"),
        ("string?", ["b", None, "", "a\0", "a"], "24301", "03421"),
        ("bytes?", [b"\xff", None, b"a\0", b"a"], "3201", "0231"),
        ("bool?", [None, True, False], "210", "120"),
    ],
)
def test_nan_and_then_nulls_come_last_in_both_directions(layout, values, up, down):
    path = saved(layout, values, "rows.parquet")
    assert ids(path, "sort(x)") == list(map(int, up))
    assert ids(path, "sort(x, descending=True)") == list(map(int, down))


OTHER_NAN = np.array([0xFFC00001], np.uint32).view(np.float32)[0]
BOX = {"name": "cat", "box": [1, 2]}


@pytest.mark.parametrize(
    ("layout", "values", "kept"),
    [
        ("int32[-1]", [[1, 2], [], [1, 2, 0], [1, 2], [0], [], [2, 1]], [0, 1, 2, 4, 6]),
        ("uint8[-1,-1]", [[[1, 2]], [[1], [2]], [[1, 2]]], [0, 1]),
        ("float32[2]", np.array([[0, np.nan], [-0.0, OTHER_NAN], [np.nan, 0]], "f4"), [0, 2]),
        ("int64?", [0, None, 0, None], [0, 1]),
        ("int64[-1]?", [[], None, [0], None, []], [0, 1, 2]),
        ("bytes?", [b"", b"\0", None, b"a", b"a\0", b"a"], [0, 1, 2, 3, 4]),
        ("string[-1]", [["ab", "c"], ["a", "bc"], ["abc"], ["ab", "c"], [], [""]], [0, 1, 2, 4, 5]),
        (
            "records(name=string,box=int32[-1])",
            [[BOX], [], [BOX, BOX], [BOX], [], [{**BOX, "box": [1]}]],
            [0, 1, 2, 5],
        ),
    ],
)
def test_unique_compares_values_of_any_layout(layout, values, kept):
    assert ids(saved(layout, values, "rows.parquet"), "unique(x)") == kept


def test_values_do_not_run_together_across_columns():
    a, b = [[1, 2], [1], [3], [1, 2]], [[3], [2, 3], [1, 2], [3]]
    tensordb.write({"id": range(4), "a": a, "b": b}, "rows.parquet")
    assert ids("rows.parquet", "unique(a, b)") == [0, 1, 2]


def test_by_default_unique_compares_all_but_the_key():
    tensordb.write({"key": list("abc"), "x": [1, 1, 1], "y": [5, 5, 6]}, "rows.jsonl")
    with pytest.warns(TensorDBWarning, match="dropped 1 row with the same x, y as an earlier row"):
        kept = tensordb.open("rows.jsonl", steps=["unique"])
    assert [row["key"] for row in kept] == ["a", "c"]
    assert len(tensordb.open("rows.jsonl", steps=["unique(key, x)"])) == 3


def test_rows_whose_hashes_are_only_half_equal_stay_apart():
    hashes = np.random.default_rng(0).integers(0, 4, (150_000, 2)).astype(np.uint64) << np.uint64(
        60
    )
    listed = HashList()
    listed.add(hashes)
    rows = pd.DataFrame(hashes).reset_index()
    assert np.array_equal(listed.take_firsts(), rows.groupby([0, 1])["index"].transform("min"))


@pytest.mark.parametrize("name", ["rows.csv", "rows.tfrecord", "rows.mindrecord"])
def test_they_follow_other_steps_with_any_workers(table, cli, name):
    tensordb.write(table[["id", "small"]].astype("int64").assign(x=table["id"] * 7 % 50), name)
    steps = ["where(small != 0)", "y = x * -1", "unique(x)", "sort(y)", "slice(1)"]
    left = table[table["small"] != 0].assign(x=table["id"] * 7 % 50)
    wanted = left.drop_duplicates("x").sort_values("x", ascending=False)["id"].tolist()[1:]
    flags = [word for step in steps for word in ("-s", step)]
    for workers in (0, 2):
        done = cli.ok("create", name, *flags, "-o", workers, "-j", workers, "--shards", 3)
        assert ids(str(workers)) == wanted
        assert done.err.count("dropped") == 1
        assert f"dropped {len(left) - len(wanted) - 1} rows with the same x" in done.err


@pytest.mark.parametrize(("step", "kept"), [("unique(x)", [0, 2, 5]), ("sort(x)", [2, 0, 3, 5])])
def test_bad_rows_are_skipped_and_reported_once(step, kept):
    path = saved("int64", [5, 999, 1, 5, -1, 7])
    steps = ['x |= cast("uint8")', step]
    with pytest.warns(TensorDBWarning) as notes:
        report = tensordb.write(tensordb.open(path), "out.npz", steps=steps, on_error="skip")
    assert np.load("out.npz")["id"].tolist() == kept
    assert len(report.losses.skipped) == 2
    assert not any("never runs" in str(note.message) for note in notes)
    with pytest.raises(TensorDBError, match="row 1"):
        ids(path, *steps)
    with pytest.raises(TensorDBError, match="more rows are bad"):
        ids(path, *steps, on_error="skip", max_errors=1)
    with pytest.raises(TensorDBError, match="more rows are bad"):
        ids(path, *steps, 'id |= cast("bool")', on_error="skip", max_errors=2)


@pytest.mark.parametrize("step", ["unique(x)", "sort(x)", 'split("val", 0.5, group=x)'])
def test_the_pass_is_made_once_for_all_epochs_and_copies(step):
    seen = []

    @tensordb.step
    def watched(value):
        seen.append(int(value))
        return value

    np.savez("rows.npz", id=np.arange(50), x=np.arange(50), noisy=np.zeros(50))
    steps = ["x |= watched", "noisy |= noise(1)", step, "repeat(20)"]
    recipe = tensordb.Job("rows.npz", steps=steps, columns=["id"]).recipe
    recipe.flow()
    for copy in (recipe, pickle.loads(pickle.dumps(recipe))):
        assert sum(map(len, copy.flow(3).batches())) > 200
    assert Counter(filter(None, seen)) == Counter(range(1, 50))  # Binding looks at row 0.


def test_after_a_random_step_each_epoch_gets_its_own_pass():
    path = saved("int64", np.arange(60) % 10)
    for epoch in (0, 1):
        shuffled = pd.Series(ids(path, 'shuffle(buffer="all")', epoch=epoch))
        kept = ids(path, 'shuffle(buffer="all")', "unique(x)", epoch=epoch)
        assert kept == shuffled[~(shuffled % 10).duplicated()].tolist()
    twice = tensordb.open(path, steps=['x |= cast("float64") | noise(1)', "sort(x)", "repeat(2)"])
    assert (np.diff([row["x"] for row in twice]) < 0).sum() == 1


@pytest.mark.parametrize("step", ["unique(a, b, c)", "sort(a, b, c, d)"])
def test_a_further_row_takes_at_most_32_bytes(step):
    random, rows = np.random.default_rng(0), 1_200_000
    np.savez("rows.npz", **{name: random.random(rows).round(2) for name in "abcd"})
    peaks = []
    for count in (rows // 2, rows):
        tracemalloc.start()
        tensordb.open("rows.npz", steps=[step], rows=slice(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (peaks[1] - peaks[0]) / (rows // 2) <= 32


@pytest.mark.parametrize("step", ["unique(x)", "sort(x)", 'split("val", group=x)'])
def test_no_rows_give_no_rows(step):
    assert ids(saved("int64", [1]), "where(x > 1)", step) == []


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["sort(x)"], "cannot sort by x=int64"),
        (["sort([])"], "no column is named"),
        (["unique([])"], "no column is named"),
        (["unique(y)"], "no column 'y'"),
        (["sort(id, descending=[True, False])"], "2 values for 1 column"),
        (["repeat()", "unique(x)"], "unique needs all the rows"),
    ],
)
def test_mistakes(steps, cause):
    with pytest.raises(TensorDBError, match=cause):
        ids(saved("int64[2]", [[1, 2]]), *steps)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        [Decimal("10.50"), None, Decimal("100.00"), Decimal("9.25"), Decimal("-1e-9")],
        pd.Categorical(["high", "low", None, "mid"], ["low", "mid", "high"], ordered=True),
    ],
)
def test_decimals_and_ordered_categories_sort_as_in_pandas(values, descending):
    frame = pd.DataFrame({"x": values, "id": range(len(values))})
    frame.to_parquet("a.parquet")
    expected = list(frame.sort_values("x", ascending=not descending)["id"])
    assert ids("a.parquet", f"sort(x, descending={descending})") == expected


def test_reverse_points_to_descending():
    with pytest.raises(TensorDBError, match="Did you mean 'descending'"):
        ids(saved("int8", [1]), "sort(x, reverse=True)")
