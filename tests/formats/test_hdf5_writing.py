"""Writing HDF5 files, judged by h5py."""

import json
import resource
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensordb
from tensordb import Batch, Column
from tensordb.core.errors import OutputExistsError, RecordError, SchemaError
from tensordb.core.schema import NUMERIC_DTYPES
from tensordb.formats.hdf5 import writer
from tests.support import assert_same, random_batch, random_column

pytestmark = pytest.mark.usefixtures("here")
# A filter leaves the number of rows open.
COUNTED_OR_NOT = pytest.mark.parametrize("steps", [[], ["where(n >= 0)"]], ids=["counted", "open"])


def mixed(rows):
    lengths = np.random.default_rng(0).integers(40, size=rows).tolist()
    return Batch(
        {
            "n": np.arange(rows),
            "img": {"pixels": np.ones((rows, 2, 3), np.uint8)},
            "key": [f"é{n}" for n in range(rows)],
            "img.file": [bytes(range(length)) for length in lengths],
            "tokens": [np.arange(length, dtype=np.int32) for length in lengths],
            "boxes": [np.ones((length % 3, 4), np.float32) for length in lengths],
        }
    )


@COUNTED_OR_NOT
def test_h5py_finds_plain_datasets(steps):
    batch = mixed(9)
    tensordb.write(batch, "a.h5", steps=steps, read_back=True)
    with h5py.File("a.h5") as file:
        assert list(file["/"]) == ["n", "img", "key", "tokens", "boxes", "boxes__shape"]
        assert (file["n"].chunks is None) == (not steps)
        assert file["n"][:].tolist() == list(range(9))
        assert np.array_equal(file["img/pixels"], batch["img.pixels"])
        assert file["key"].asstr()[:].tolist() == batch["key"].tolist()
        assert [value.tobytes() for value in file["img/file"]] == batch["img.file"].tolist()
        assert [value.tolist() for value in file["tokens"]] == batch["tokens"].tolist()
        boxes = map(np.reshape, file["boxes"], file["boxes__shape"])
        assert [value.tolist() for value in boxes] == batch["boxes"].tolist()
        for item in (file, file["img"], file["n"]):
            assert h5py.h5g.get_objinfo(item.id).mtime == 0
    assert_same(tensordb.open("a.h5").load(), batch)


@pytest.mark.parametrize("seed", range(30))
def test_any_columns_come_back(seed):
    rng = np.random.default_rng(seed)
    shapes = ((), (3,), (0,), (2, 3), (-1,), (2, -1), (-1, -1))
    columns = [random_column(rng, name, NUMERIC_DTYPES, shapes) for name in ("b.x", "a", "b.c")]
    columns += [random_column(rng, "blob", ["bytes"], shapes[:4]), Column("n", "uint8")]
    batch = random_batch(rng, columns, [0, 1, 7][seed % 3])
    tensordb.write(batch, "a.hdf5", steps=["where(n >= 0)"] if seed % 2 else [])
    assert_same(tensordb.open("a.hdf5").load(), batch)


def test_keys_and_class_names_are_kept():
    classes = tuple(f"class {number}" for number in range(20_000))
    schema = ["key=string", Column("label", "int32", classes=classes)]
    tensordb.write(Batch({"key": ["a.png"], "label": [3]}, schema), "a.h5")
    batch = tensordb.open("a.h5", ["label"]).load()
    assert (batch.schema["label"].classes, batch.row_keys.tolist()) == (classes, ["a.png"])
    with h5py.File("a.h5") as file:
        assert json.loads(file["label"].attrs["tensordb"])["classes"][3] == "class 3"


def test_timestamps_come_back_in_parquet():
    table = pa.table({"at": pa.array([1, 2], pa.timestamp("ms", "UTC"))})
    pq.write_table(table, "a.parquet")
    with pytest.warns(tensordb.TensorDBWarning, match="read as whole numbers"):
        tensordb.write("a.parquet", "a.h5")
    tensordb.write("a.h5", "b.parquet")
    assert pq.read_table("b.parquet")["at"].equals(table["at"])


@COUNTED_OR_NOT
def test_the_bytes_do_not_depend_on_the_batches(steps, here, monkeypatch):
    monkeypatch.setattr(writer, "_BLOCK_BYTES", 20_000)
    batch, write = mixed(600), writer.Hdf5Writer.write
    tensordb.write(batch, "whole.h5", steps=steps, workers=2)

    def in_pieces(self, encoded):
        for start in range(0, len(encoded[0]), 7):
            write(self, [values[start : start + 7] for values in encoded])

    monkeypatch.setattr(writer.Hdf5Writer, "write", in_pieces)
    tensordb.write(batch, "pieces.h5", steps=steps, workers=1)
    assert (here / "whole.h5").read_bytes() == (here / "pieces.h5").read_bytes()


def test_dots_stay_in_names_that_cannot_be_groups():
    names = ["a.b", "a", "c..d", "e.", "é.ü"]
    schema = [Column(name, "int64") for name in names]
    tensordb.write(Batch.of(tensordb.Schema(schema), dict.fromkeys(names, np.arange(2)), 2), "a.h5")
    assert list(tensordb.open("a.h5").schema.names) == names
    with h5py.File("a.h5") as file:
        assert list(file["/"]) == ["a.b", "a", "c..d", "e.", "é"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1, None]}, "row 1, column 'x': HDF5 cannot hold a missing value"),
        ({"x": ["a", "b\0"]}, "row 1, column 'x'.* zero byte"),
        ({"x": ["\udcff"]}, "row 0, column 'x'.* not valid Unicode"),
        ({"x": [["a"], ["b", "c"]]}, "lists of string that vary"),
        ({"x": [[{"a": 1}]]}, "lists of records"),
        ({"a/b": [1]}, "not a name"),
        ({"x": [np.ones((1, 2)), np.ones((2, 2))], "x__shape": [1, 2]}, "its shapes need"),
    ],
)
def test_what_hdf5_cannot_hold_is_refused(columns, message, here):
    with pytest.raises(SchemaError, match=message):
        tensordb.write(Batch(columns), "a.h5")
    assert not (here / "a.h5").exists()


def test_a_shape_that_does_not_fit_is_a_bad_row():
    tensordb.write(mixed(3), "a.h5")
    with h5py.File("a.h5", "a") as file:
        file["boxes__shape"][1] = [9, 4]
    with pytest.raises(RecordError, match="row 1, column 'boxes'"):
        tensordb.open("a.h5").load()


@pytest.mark.parametrize(
    ("limit", "flags"), [(1000, []), (300_000, ["-s", "where(n >= 0)"]), (3_000_000, [])]
)
def test_a_full_disk_gives_the_usual_error(limit, flags, here):
    texts = ["x" * 300] * 30_000
    tensordb.write(Batch({"n": np.arange(len(texts)), "text": texts}), "a.h5")
    done = subprocess.run(
        [sys.executable, "-m", "tensordb", "convert", "a.h5", "-o", "b.h5", *flags],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 2
    assert "the disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (here / "b.h5").exists()


NOT_ROWS = {
    "attributes": lambda file: file.attrs.update(keras_version="2.4"),
    "an empty group": lambda file: file.create_group("optimizer/vars"),
    "another length": lambda file: file.update(other=[1]),
    "a scalar": lambda file: file.update(step=1),
    "a link": lambda file: file.update(link=h5py.ExternalLink("b.h5", "x")),
}


@pytest.mark.parametrize("more", [None, *NOT_ROWS])
def test_overwrite_replaces_only_a_file_of_rows(more, here):
    with h5py.File("a.h5", "w") as file:
        file["dense/kernel"], file["dense/bias"] = np.ones((4, 4)), np.ones(4)
        NOT_ROWS.get(more, len)(file)
    before = (here / "a.h5").read_bytes()
    if more is None:
        tensordb.write(mixed(2), "a.h5", overwrite=True)
        tensordb.write(mixed(3), "a.h5", overwrite=True)
        assert len(tensordb.open("a.h5")) == 3
    else:
        with pytest.raises(OutputExistsError, match="not a complete dataset"):
            tensordb.write(mixed(2), "a.h5", overwrite=True)
        assert (here / "a.h5").read_bytes() == before
