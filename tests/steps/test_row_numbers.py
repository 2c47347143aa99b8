"""The source's row number in steps."""

import numpy as np
import pytest

import tensordb
from tests.steps.running import run

X = np.arange(50) * 10


@pytest.fixture
def data(here):
    tensordb.write({"x": X}, "a.npz")
    return "a.npz"


def column(dataset, name):
    return [row[name] for row in dataset]


def test_rows_are_deleted_by_number_without_a_new_column(cli, data):
    cli.ok("convert", data, "-s", "where(row not in [3, 17, 42])", "-o", "b.npz", "-j", 2)
    assert tensordb.open("b.npz").schema.names == ("x",)
    assert np.load("b.npz")["x"].tolist() == np.delete(X, [3, 17, 42]).tolist()


@pytest.mark.parametrize("step", ["n = row", 'row_number("n")', "n = row * 1 | cast(int32)"])
def test_the_number_is_that_before_rows_filters_and_shuffles(data, step):
    steps = ["where(x != 70)", 'shuffle("all")', "repeat(2)", step]
    dataset = tensordb.open(data, rows="5:20,40", steps=steps)
    assert sorted(column(dataset, "n")) == sorted([5, 6, *range(8, 20), 40] * 2)
    assert [n * 10 for n in column(dataset, "n")] == column(dataset, "x")


def test_concatenated_sources_are_counted_as_dump_does(cli, data):
    shown = cli.ok("dump", data, data, "-s", "where(row in [3, 53])").out
    assert [line for line in shown.splitlines() if "row" in line] == ["row 3", "row 53"]
    batches = tensordb.Pipeline([data, data], steps=["where(row in (3, 54))"], batch_size=8)
    assert [batch["x"].tolist() for batch in batches] == [[30, 40]]


def test_a_dataset_is_counted_by_its_own_index(data):
    part = tensordb.open(data, steps=['shuffle("all")'])[10:20]
    tensordb.write(part, "b.npz", steps=["where(row in [0, 3])", "row = row"])
    assert column(tensordb.open("b.npz"), "x") == [part[0]["x"], part[3]["x"]]
    assert column(tensordb.open("b.npz"), "row") == [0, 3]


def test_a_column_named_row_wins():
    result = run({"row": [7, 0, 5]}, "row_number", "where(row != 0)", "n = row + 1")
    assert (result["n"].tolist(), result["row_number"].tolist()) == ([8, 6], [0, 2])


def test_row_is_still_text_where_a_literal_belongs():
    result = run({"name": ["row", "col"]}, "where(name in [row])", "constant(kind, row)")
    assert result.to_rows() == [{"name": "row", "kind": "row"}]


def test_lists_of_text_work_in_conditions():
    names = {"name": ["a", "ab", None, "b"]}
    assert run(names, 'where(name in ["a", "b"])')["name"].tolist() == ["a", "b"]
    assert run(names, 'where(name not in ["a", "b"])')["name"].tolist() == ["ab", None]


@pytest.mark.parametrize(
    ("step", "hint"), [("where(index > 1)", "is called row"), ("y = x[row]", "'row = row'")]
)
def test_a_near_miss_names_the_right_form(step, hint):
    with pytest.raises(tensordb.TensorDBError, match=hint):
        run({"x": np.zeros((2, 2))}, step)
