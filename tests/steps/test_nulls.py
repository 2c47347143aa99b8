"""Filling missing values."""

import numpy as np
import pandas as pd
import pytest

import tensordb
from tensordb import Column, TensorDBError
from tests.steps.running import identical, run

LABEL = Column("x", "int32", optional=True, classes=("cat", "dog", "eel"))


def filled(layout, present, argument):
    result = run({"x": [present, None]}, f"x |= fill_null({argument})", schema=[f"x={layout}?"])
    assert result.schema["x"].layout == layout
    identical(result["x"][0], np.array(present, result.schema["x"].numpy)[()])
    return np.asarray(result["x"][1]).tolist()


@pytest.mark.parametrize(
    ("layout", "present", "argument", "wanted"),
    [
        ("int8", 5, "-1", -1),
        ("uint64", 5, "2**64 - 1", 2**64 - 1),
        ("float32", 0.5, "0.1", float(np.float32(0.1))),
        ("bool", True, "False", False),
        ("string", "a", '""', ""),
        ("bytes", b"a", 'b"none"', b"none"),
        ("int32[1]", [3], "0", [0]),
        ("uint8[2,2]", [[1, 2], [3, 4]], "7", [[7, 7], [7, 7]]),
        ("uint8[2,2]", [[1, 2], [3, 4]], "[8, 9]", [[8, 9], [8, 9]]),
        ("string[2]", ["a", "b"], '"c"', ["c", "c"]),
        ("int32[-1]", [1], "[4, 5]", [4, 5]),
        ("float32[-1,2]", [[1, 2]], "[]", []),
    ],
)
def test_a_constant_fills_any_kind_of_column(layout, present, argument, wanted):
    assert filled(layout, present, argument) == wanted


@pytest.mark.parametrize(
    ("layout", "present", "argument"),
    [
        ("uint8", 1, "-1"),
        ("int32", 1, "0.5"),
        ("int32", 1, "nan"),
        ("int32", 1, '"7"'),
        ("int32", 1, "[1, 2]"),
        ("int32", 1, "None"),
        ("int32", 1, "nothing"),
        ("float16", 1, "1e9"),
        ("string", "a", "0"),
        ("int32[2]", [1, 2], "[1, 2, 3]"),
        ("int32[2]", [1, 2], "[]"),
        ("int32[2,2]", [[1, 2], [3, 4]], "[[1], [2, 3]]"),
        ("int32[-1]", [1], "0"),
    ],
)
def test_a_constant_that_does_not_fit_is_an_error(layout, present, argument):
    with pytest.raises(TensorDBError, match="fill_null"):
        filled(layout, present, argument)


def test_another_column_fills_as_in_pandas(cli, here):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: pd.array(rng.integers(0, 99, 500), "Int16") for name in "ab"})
    frame = frame.mask(rng.random(frame.shape) < 0.4)
    tensordb.write(frame, "a.parquet")
    cli.ok(
        "convert", "a.parquet", "-o", "b.npz", "-s", "a |= fill_null(b | fill_null(-1))", "-c", "a"
    )
    identical(np.load("b.npz")["a"], frame.a.fillna(frame.b).fillna(-1).to_numpy(np.int16))


def test_labels_keep_their_classes_and_match_by_name():
    other = Column("y", "int64", classes=("eel", "cat"))
    rows = {"x": [1, None, None], "y": [0, 0, 1], "name": ["", "dog", "eel"]}
    for argument, wanted in [('"eel"', [1, 2, 2]), ("y", [1, 2, 0]), ("name", [1, 1, 2])]:
        result = run(rows, f"x |= fill_null({argument})", schema=[LABEL, other, "name=string"])
        identical(result["x"], np.int32(wanted))
        assert result.schema["x"].classes == LABEL.classes
    with pytest.raises(TensorDBError, match="'cow' is not a class"):
        run({"x": [1]}, 'x |= fill_null("cow")', schema=[LABEL])


def test_only_the_values_that_are_used_must_fit(cli, here):
    (here / "a.csv").write_text("x,y\n1,300\n,2\n,300\n,\n")
    job = "dump", "a.csv", "--schema", "x=uint8?", "-s", "x |= fill_null(y)", "-c", "x", "--json"
    outcome = cli.ok(*job, "--on-error", "skip")
    assert outcome.out == '{"x": 1}\n{"x": 2}\n'
    assert "row 2, column 'x': uint8 cannot hold the value 300" in outcome.err


def test_a_row_that_lacks_both_is_an_error():
    with pytest.raises(TensorDBError, match="it is missing, and so is y"):
        run({"x": [1, None], "y": [1, None]}, "x |= fill_null(y)")


def test_nan_is_not_missing():
    with pytest.warns(tensordb.TensorDBWarning, match="To replace NaN"):
        assert np.isnan(run({"x": [np.nan]}, "x |= fill_null(0)")["x"][0])
