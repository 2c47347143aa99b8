"""Lists of rows, on the command line, in Python and in pipeline files."""

import json

import numpy as np
import pytest

import tensordb

X = np.arange(60) * 10


@pytest.fixture
def data(here):
    tensordb.write({"key": [f"k{row}" for row in range(60)], "x": X}, "a.npz")
    return "a.npz"


def dumped(cli, *arguments):
    return [json.loads(line)["x"] for line in cli.ok("dump", *arguments, "--json").out.splitlines()]


@pytest.mark.parametrize(
    "text",
    ["42,3,17", "42, 3, 17,", "[42, 3, 17]", "(42,3,17,)", "[42  3 17]", "42\r\n3\r\n17\r\n"],
)
def test_a_list_is_read_as_people_type_it(cli, data, text):
    assert dumped(cli, data, "--rows", text) == [420, 30, 170]


def test_a_list_may_hold_slices_negative_rows_and_repeats(cli, data):
    wanted = np.r_[X[0:3], X[50], X[-1], X[58:99], X[9:5:-2], X[50]]
    assert dumped(cli, data, "--rows", "0:3,50,-1, 58 : 99,9:5:-2,50") == wanted.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3,60", "there is no row 60: it has 60 rows"),
        ("3,-61", "there is no row -61"),
        ("3,x", "cannot read 'x'"),
        ("3,1.0", "cannot read '1.0'"),
        ("[0 1 ... 9]", "cannot read '...'"),
        (":1,000", "write a number without them"),
        ("", "cannot read ''"),
        (",", "cannot read ','"),
    ],
)
def test_a_wrong_list_is_an_error(cli, data, text, message):
    assert message in cli.fails("dump", data, "--rows", text)


@pytest.mark.parametrize("rows", [[42, 3, -1], (7,), [], np.array([5, 5, 1], np.uint8)])
def test_python_takes_lists_and_arrays(data, rows):
    wanted = X[np.array(rows, int)].tolist()
    assert [row["x"] for row in tensordb.open(data, rows=rows)] == wanted
    batches = tensordb.Pipeline(data, rows=rows, batch_size=2)
    assert [x for batch in batches for x in batch["x"]] == wanted


@pytest.mark.parametrize("rows", [X > 20, [1.5], [[1, 2]], np.zeros((2, 2), int), [None]])
def test_python_refuses_what_is_not_row_numbers(data, rows):
    with pytest.raises(tensordb.TensorDBError, match="rows"):
        tensordb.open(data, rows=rows)


def test_a_pipeline_file_stores_the_list(cli, data, here):
    tensordb.Job(data, rows=np.array([42, 3])).with_output("b.npz").save("job.json")
    cli.ok("run", "job.json")
    assert np.load("b.npz")["x"].tolist() == [420, 30]
    edited = json.loads((here / "job.json").read_text()) | {"rows": [1, "5:7"]}
    (here / "job.json").write_text(json.dumps(edited))
    cli.ok("run", "job.json", "--overwrite")
    assert np.load("b.npz")["x"].tolist() == [10, 50, 60]


def test_reports_take_a_list(cli, data):
    tensordb.write({"key": [f"k{row}" for row in range(60)][::-1], "x": X[::-1]}, "b.npz")
    assert "Equal: 2 rows" in cli.ok("diff", data, "b.npz", "--join", "key", "--rows", "9,2").out
    found = cli("verify", data, "--rows", "40,1", "-s", "x |= cast(uint8)", "--json")
    assert [problem["row"] for problem in json.loads(found.out)["damage"]] == [40]
