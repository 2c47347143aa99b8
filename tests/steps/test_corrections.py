"""`lookup` with a list of corrections."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensordb
from tensordb import Batch, Column, TensorDBError, TensorDBWarning
from tests.steps.running import identical, run

pytestmark = pytest.mark.usefixtures("here")

CLASSES = ("cat", "dog", "eel")
LABEL = Column("label", "int32", classes=CLASSES)
KEEP = 'lookup("fix.csv", missing="keep")'
BY_ROW = 'lookup("fix.csv", on=row, missing="keep")'


def save(text):
    Path("fix.csv").write_text(text, encoding="utf-8")


def corrected(column, values, cells, arguments=""):
    """The column after corrections for its first rows."""
    column = Column.parse(f"x={column}") if isinstance(column, str) else column.replace(name="x")
    save("row,x\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)))
    result = run({"x": values}, f"{BY_ROW[:-1]}{arguments})", schema=[column])
    assert result.schema[0].to_json() == column.to_json()
    return [np.asarray(value).tolist() for value in result["x"]]


def stored(keys, path="k.parquet"):
    rows = {"key": keys, "label": np.zeros(len(keys), np.int32)}
    tensordb.write(Batch(rows, ["key=string", LABEL]), path)
    return path


def labels(source, *steps, **keywords):
    return [int(row["label"]) for row in tensordb.open(source, steps=steps, **keywords)]


@pytest.mark.parametrize("workers", [1, 2])
def test_corrections_agree_with_pandas_update(cli, workers):
    rng = np.random.default_rng(workers)
    frame = pd.DataFrame({"key": [f"k{n}" for n in range(3000)]})
    frame["n"], frame["w"] = rng.integers(0, 9, 3000, np.int32), rng.random(3000, np.float32)
    tensordb.write(frame, "a.parquet")
    fixes = frame.sample(40, random_state=0).assign(n=np.arange(40.0), w=np.arange(40) / 8)
    fixes.iloc[::3, 1] = fixes.iloc[::4, 2] = np.nan
    fixes.to_csv("fix.csv", index=False)
    cli.ok("convert", "a.parquet", "-s", KEEP, "-o", "b.parquet", "-j", workers)
    wanted = fixes.combine_first(frame)[list(frame)].astype(frame.dtypes)
    pd.testing.assert_frame_equal(pd.read_parquet("b.parquet"), wanted, check_index_type=False)


@pytest.mark.parametrize(
    ("column", "values", "cells", "wanted"),
    [
        (LABEL, [0, 0, 1, 1, 2], ["eel", "1", "", "-1"], [2, 1, 1, -1, 2]),
        (LABEL, [0, 1], ["dog ", " "], [1, 1]),
        (LABEL.replace(shape=(1,)), [[0], [0]], ["dog"], [[1], [0]]),
        (LABEL.replace(shape=(-1,)), [[0], [0], [1]], ['"[1,2]"', "[]"], [[1, 2], [], [1]]),
        (LABEL.replace(classes=("true", "None")), [0, 1], ["None", "true"], [1, 0]),
        (LABEL.replace(classes=("a", "e\u0301")), [0], ["\u00e9"], [1]),
        ("uint8?", [None, 1, None], ["7", "NA"], [7, 1, None]),
        ("float32", [0, 0], ["0.1"], [float(np.float32(0.1)), 0]),
        ("float32[2]", [[0, 0], [1, 1]], ['"[0.5,2]"'], [[0.5, 2], [1, 1]]),
        ("bool", [False, False], ["TRUE"], [True, False]),
        ("string", ["a", "b", "c"], ["1.50", "", "1e3"], ["1.50", "b", "1e3"]),
        ("string", ["a", "b"], ["x", '""'], ["x", "b"]),
        ("bytes", [b"a", b"b"], ["eHl6"], [b"xyz", b"b"]),
        ("int32", [4], [], [4]),
    ],
)
def test_a_column_keeps_its_type(column, values, cells, wanted):
    assert corrected(column, values, cells) == wanted


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("uint8", "300", "uint8 cannot hold the value 300"),
        ("int32", "1.5", "cannot hold the value 1.5"),
        ("float16", "1e9", "cannot hold"),
        (LABEL, "3", "'3' is not a class"),
        (LABEL, "1.5", "is not a class"),
        (LABEL, "dgo", "'dgo' is not a class. The classes are 0 to 2: cat, dog, eel"),
        (LABEL.replace(classes=("a", "b", "a")), "a", "the classes 0, 2 are all named 'a'"),
    ],
)
def test_a_value_that_does_not_fit_names_its_line(column, cell, cause):
    with pytest.raises(TensorDBError, match=f"fix.csv, line 3, column 'x': .*{cause}"):
        corrected(column, [0, 0], ["1", cell])


@pytest.mark.parametrize("classes", [("1", "2", "3"), ("001", "002", "003")])
@pytest.mark.parametrize("cell", ["2", "2.0"])
def test_a_label_that_is_a_name_and_a_number_is_not_guessed(classes, cell):
    column = LABEL.replace(classes=classes)
    with pytest.raises(TensorDBError, match='labels="names" or labels="numbers"'):
        corrected(column, [0], [cell])
    assert corrected(column, [0], [cell], ", labels=names") == [1]
    assert corrected(column, [0], [cell], ", labels=numbers") == [2]


def test_labels_with_their_own_classes_match_by_name():
    theirs = LABEL.replace(dtype="int64", classes=("eel", "dog"))
    tensordb.write(Batch({"key": ["b"], "label": [0]}, ["key=string", theirs]), "fix.parquet")
    assert labels(stored(["a", "b"]), 'lookup("fix.parquet", missing="keep")') == [0, 2]


@pytest.mark.filterwarnings("ignore:.*read as whole numbers")
def test_a_new_column_is_optional_and_logical_types_stay():
    kind = pa.array(["x", "y"]).dictionary_encode()
    table = pa.table({"kind": kind, "at": pa.array([1, 2], pa.timestamp("ms")), "id": [7, 8]})
    pq.write_table(table, "a.parquet")
    save("id,note,at,kind\n008,new,5,z\n")
    step = 'lookup("fix.csv", on=id, missing="keep")'
    tensordb.write(tensordb.open("a.parquet", steps=[step]), "b.parquet")
    result = pq.read_table("b.parquet")
    assert result.schema.types[:3] == table.schema.types
    assert result.select(["kind", "note"]).to_pydict() == {
        "kind": ["x", "z"],
        "note": [None, "new"],
    }
    assert result["at"].cast(pa.int64()).to_pylist() == [1, 5]


@pytest.mark.parametrize(
    ("keys", "written"),
    [
        (["006", "007", "123"], ["007", "123"]),
        (["006", "007", "123"], ["7", "123"]),
        (["7", "007", "x"], ["007", "x"]),
        (["a/06.png", "a/07.png", "a/10.png"], ["7", "10"]),
        (["1.1", "1.10", "1e3"], ["1.10", "1e3"]),
    ],
)
def test_keys_match_as_a_spreadsheet_saves_them(keys, written):
    save("key,label\n{},dog\n{},2\n".format(*written))
    assert labels(stored(keys), KEEP) == [0, 1, 2]


@pytest.mark.parametrize("key", ["00000003", "3"])
@pytest.mark.parametrize("pattern", ["{index}", "{index:08d}"])
def test_the_index_keys_of_an_lmdb_match(key, pattern):
    tensordb.write({"label": np.zeros(5, np.int32)}, "a_lmdb", key_format=pattern)
    save(f"key,label\n{key},9\n")
    assert labels("a_lmdb", KEEP) == [0, 0, 0, 9, 0]


@pytest.mark.parametrize(("path", "options"), [("a_lmdb", {"shards": 2}), ("a.npz", {})])
def test_row_numbers_do_not_stand_in_for_other_keys(path, options):
    tensordb.write({"label": np.zeros(6, np.int32)}, path, **options)
    save("key,label\n1,9\n")
    with pytest.raises(TensorDBError, match=r"have no keys.* on=row"):
        labels(path, KEEP)


def test_row_numbers_are_those_of_the_source():
    save("row,label\n3,dog\n1.0,eel\n")
    steps = "where(row != 2)", BY_ROW, "slice(None, None, -1)"
    assert labels(stored(list("abcde")), *steps, rows="1:") == [0, 1, 2]


@pytest.mark.parametrize("keys", [["cats/7.jpg", "dogs/7.jpg"], ["007", "7"]])
def test_one_correction_never_changes_two_keys(keys):
    save("key,label\n7,dog\n")
    with pytest.raises(TensorDBError, match=r"line 2: its key matches both .* exact=True"):
        labels(stored(keys), KEEP)
    save(f"key,label\n{keys[1]},dog\n")
    assert labels("k.parquet", f"{KEEP[:-1]}, exact=True)") == [0, 1]


def test_corrections_that_match_no_row_are_listed(cli):
    save("key,label\na,1\ntypo,1\n,2\n")
    note = "line 3: 2 corrections of 3 matched none of the rows that reach lookup: 'typo', an empty"
    job = "convert", stored(["a", "b"]), "-s", KEEP, "-s", 'shuffle("all")', "-o", "b.parquet"
    cli.ok(*job, notes=note)
    assert sorted(labels("b.parquet")) == [0, 1]


def test_a_key_that_a_spreadsheet_has_rounded_matches_nothing():
    save("key,label\n1.23457E+15,dog\n")
    with pytest.warns(TensorDBWarning, match="1 correction of 1 matched none"):
        assert labels(stored(["1", "1234567890123456"]), KEEP) == [0, 0]


def test_errors_name_the_option_that_helps(cli):
    save("key,label\na,1\n")
    assert 'missing="keep"' in cli.fails("dump", stored(["b"]), "-s", 'lookup("fix.csv")')
    save("key,Label\nb,1\n")
    assert "'Label', where the rows have 'label'" in cli.fails("dump", "k.parquet", "-s", KEEP)
    save("row,label\n0,1\n0,2\n")
    assert "add on=row" in cli.fails("dump", "k.parquet", "-s", KEEP)
    assert "line 3: it has the key '0', and so has fix.csv, line 2" in cli.fails(
        "dump", "k.parquet", "-s", BY_ROW
    )


@pytest.mark.parametrize(
    ("cell", "arguments", "wanted", "classes"),
    [
        ("2", "default=-1", np.int32([2, -1]), CLASSES),
        ("eel", "default=dog", np.int32([2, 1]), CLASSES),
        ("2", "missing=drop", np.int32([2]), CLASSES),
        ("7", "missing=drop", np.int32([7]), None),
        ("2", "default=2**40", np.int64([2, 2**40]), None),
        ("0.5", "missing=drop", np.float64([0.5]), None),
        ("cow", "missing=drop", np.array(["cow"], object), None),
    ],
)
def test_other_modes_keep_the_type_where_the_values_fit(cell, arguments, wanted, classes):
    save(f"row,label\n0,{cell}\n")
    result = run({"label": [0, 0]}, f'lookup("fix.csv", on=row, {arguments})', schema=[LABEL])
    identical(result["label"], wanted)
    assert result.schema["label"].classes == classes


def test_other_modes_mention_that_empty_cells_erase():
    save("row,label\n0,\n1,dog\n")
    with pytest.warns(TensorDBWarning, match="erase the old values"):
        result = run({"label": [0, 0]}, 'lookup("fix.csv", on=row)', schema=[LABEL])
    assert (result.schema["label"].layout, result["label"].tolist()) == ("int32?", [None, 1])


def test_json_corrects_too():
    Path("fix.json").write_text(json.dumps({"b": "eel"}))
    assert labels(stored(["a", "b"]), 'lookup("fix.json", missing="keep")') == [0, 2]
