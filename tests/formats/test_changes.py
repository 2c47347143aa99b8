"""``--append`` and ``edit`` in the formats that are written again and swapped."""

from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensordb
from tensordb import Batch, Column
from tests.formats.arrow_samples import typed_table
from tests.formats.test_contract import WRITABLE, batch_for
from tests.formats.test_own_outputs import RELEASED
from tests.support import assert_same, tree

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore::tensordb.TensorDBWarning"),
]
LAYOUTS = [
    ("mindrecord", "out.mindrecord", {}),
    ("mindrecord", "out.mindrecord", {"shards": 3}),
    ("parquet", "out.parquet", {}),
    ("parquet", "out.parquet", {"shards": 3}),
    ("arrow", "out.arrow", {"shards": 2}),
    ("arrow", "out.feather", {}),
    ("webdataset", "out.tar", {}),
    ("webdataset", "out.tar", {"shards": 3}),
    ("hdf5", "out.h5", {}),
    ("npz", "out.npz", {}),
    ("bin", "out", {"names": "{column}_{index}.bin", "first_index": 1}),
]


def labelled(keys, labels, classes):
    schema = [Column("key", "string"), Column("label", "int32", classes=classes)]
    return Batch({"key": list(keys), "label": np.int32(labels)}, schema)


def actions(path):
    return [entry["action"] for entry in tensordb.inspect(path).history]


@pytest.mark.parametrize(("format", "name", "options"), LAYOUTS)
def test_an_append_and_an_edit_give_what_one_job_would(format, name, options):
    rows = batch_for(1, 12, WRITABLE[format])
    tensordb.write(rows[:2], f"changed/{name}", format, append=True, **options)
    tensordb.write(rows[2:], "new_lmdb")
    for _ in range(2):
        tensordb.write("new_lmdb", f"changed/{name}", append=True, resume=True)
    assert_same(tensordb.open(f"changed/{name}").load(), rows)
    steps = ["where(row not in [0, 5])"]
    tensordb.edit(f"changed/{name}", steps=steps)
    tensordb.write(rows, f"direct/{name}", format, steps=steps, **options)
    assert_same(tensordb.open(f"changed/{name}").load(), tensordb.open(f"direct/{name}").load())
    assert set(tree("changed")) == set(tree("direct"))
    assert actions(f"changed/{name}") == ["write", "append", "edit"]
    assert tensordb.verify(f"changed/{name}").ok


@pytest.mark.parametrize(("format", "name", "options"), [x for x in LAYOUTS if x[0] != "npz"])
def test_classes_match_by_name_and_keys_stay(format, name, options):
    tensordb.write(labelled("ab", [0, 1], ("cat", "dog")), name, format, **options)
    tensordb.write(labelled("cd", [0, 1], ("ant", "cat")), name, append=True)
    Path("fixes.csv").write_text("key,label\nb,ant\n")
    tensordb.edit(name, steps=['lookup("fixes.csv", missing="keep")'])
    dataset = tensordb.open(name)
    assert dataset.schema["label"].classes == ("cat", "dog", "ant")
    assert dataset.load()["label"].tolist() == [0, 2, 2, 0]
    assert dataset.load().row_keys.tolist() == list("abcd")


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.feather", "t.tar"])
def test_logical_types_stay(name):
    tensordb.write(typed_table(), name)
    before = tensordb.open(name)
    schema, rows = before.schema.to_json(), before.load()
    tensordb.write(typed_table(), name, append=True)
    tensordb.edit(name, steps=["where(row > 0)"])
    assert tensordb.open(name).schema.to_json() == schema
    assert_same(tensordb.open(name).load(), Batch.concat([rows, rows])[1:])


@pytest.mark.parametrize("name", ["set.mindrecord", "set.mindrecord1", "table.parquet", "bin"])
def test_released_outputs_can_be_changed(name):
    for file, data in tree(RELEASED / "1").items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_bytes(data)
    rows = tensordb.open(name).load()
    tensordb.write(tensordb.open(RELEASED / "1" / name), name, append=True)
    tensordb.edit(name, steps=["where(row > 2)"])
    assert_same(tensordb.open(name).load(), rows)
    assert actions(name) == ["append", "edit"]
    assert set(tree(".")) == set(tree(RELEASED / "1"))


@pytest.mark.parametrize(
    "flags",
    [
        "-b 2 --npy label=labels --folder x=x --first-index 0 --name x={index:03d}.bin --info list",
        "-b 2 --expect x=float32[2,3]",
        "-b 3 --last-batch keep",
    ],
)
def test_the_command_that_made_an_export_can_append_to_it(cli, flags):
    for week in range(2):
        tensordb.write({"x": np.full((4, 3), week, np.float32), "label": range(4)}, f"{week}.npz")
        cli.ok(
            "convert",
            f"{week}.npz",
            "--to",
            "bin",
            "-o",
            "out",
            "--append",
            *flags.split(),
            notes=...,
        )
    cli.ok("edit", "out", "-s", "where(row > 0)", notes=...)
    assert tensordb.open("out").load()["x"][:, 0].tolist() == [0, 0, 0, 1, 1, 1, 1]


def test_an_edit_of_an_export_may_remove_a_column_that_its_layout_names():
    rows = {"x": np.arange(2), "y": np.arange(2), "z": np.arange(2)}
    tensordb.write(rows, "out", "bin", folders={"x": "in", "y": "other"}, npy={"z": "z.npy"})
    tensordb.edit("out", columns=["x"])
    assert {name.partition("/")[0] for name in tree("out")} == {
        "in",
        "tensordb.json",
        "tensordb.side",
    }


def test_what_another_program_has_changed_is_refused_and_left_alone(cli):
    for name in ("new.npz", "a.parquet", "a.h5"):
        tensordb.write({"x": np.arange(3)}, name)
    table = pq.read_table("a.parquet")
    pq.write_table(table.append_column("y", pa.array([1, 2, 3])), "a.parquet")
    with h5py.File("a.h5", "r+") as file:
        file.attrs["licence"] = "CC0"
    before = tree(".")
    for name in ("a.parquet", "a.h5"):
        assert "tensordb convert" in cli.fails("edit", name, "-s", "where(x > 0)")
        assert "tensordb convert" in cli.fails("convert", "new.npz", "-o", name, "--append")
    assert tree(".") == before


def test_a_history_that_outgrows_the_comment_of_an_npz_is_cut():
    tensordb.write({"x": np.arange(3)}, "a.npz")
    for seed in range(9):
        tensordb.edit("a.npz", steps=[f"where(x not in {list(range(9, 200))})"] * 10, seed=seed)
    history = tensordb.inspect("a.npz").history
    assert history[-1]["seed"] == 8
    assert len(history) + history[1]["cut"]["jobs"] == 10


def test_an_export_keeps_what_stitching_needs():
    pictures = {"image": np.arange(32, dtype=np.uint8).reshape(2, 4, 4)}
    keywords = {"steps": ["patches(image, size=2, stride=2)"], "columns": ["image"], "append": True}
    tensordb.write(pictures, "out", "bin", **keywords)
    with pytest.raises(tensordb.TensorDBError, match="for stitching"):
        tensordb.write(pictures, "out", "bin", **keywords)
    before = tensordb.open("out").source
    carried = before.read(np.arange(1, 8), before.hidden.names)
    tensordb.edit("out", steps=["where(row > 0)"])
    export = tensordb.open("out").source
    assert (export.schema.names, len(export.hidden)) == (("image",), 5)
    assert_same(export.read(np.arange(7), export.hidden.names), carried)
