import os

import numpy as np
import pytest

import tensordb
from tensordb import Batch
from tests.support import assert_same, tree

ARRAY = np.arange(5 * 3 * 4, dtype=np.float32).reshape(5, 3, 4)
TWINS = {
    "big-endian": ARRAY.astype(">f4"),
    "fortran": np.asfortranarray(ARRAY),
    "both": np.asfortranarray(ARRAY.astype(">f4")),
    "strided": np.repeat(ARRAY, 2, axis=2)[:, :, ::2],
}


@pytest.mark.parametrize("twin", TWINS)
def test_every_memory_layout_gives_the_same_bytes(twin, here):
    np.save("a.npy", TWINS[twin])
    np.savez("stored.npz", data=TWINS[twin])
    np.savez_compressed("deflated.npz", data=TWINS[twin])
    sources = [tensordb.open(name) for name in ("a.npy", "stored.npz", "deflated.npz")]
    for number, data in enumerate([*sources, {"data": TWINS[twin]}]):
        tensordb.write(data, f"out{number}", "bin")
        assert [tree(f"out{number}/data")[f"{n:07d}.bin"] for n in range(5)] == [
            row.tobytes() for row in ARRAY
        ]
    for source in sources:
        np.testing.assert_array_equal(source[[4, 0, 4]].load()["data"], ARRAY[[4, 0, 4]])


def test_text_and_structured_arrays(here):
    table = np.array([(1, (0.5, 2), "é")], dtype=[("id", ">i2"), ("xy", "f4", 2), ("name", "U3")])
    np.save("table.npy", table)
    expected = Batch({"id": np.int16([1]), "xy": np.float32([[0.5, 2]]), "name": ["é"]})
    assert_same(tensordb.open("table.npy").load(), expected)


def test_numpy_reads_what_is_written(here):
    tensordb.write({"x": ARRAY, "name": ["a", "", "ccc", "d", "é"]}, "out.npz")
    tensordb.write({"x": list(ARRAY)}, "out.npy", schema="x=float32[-1,4]")
    with np.load("out.npz") as archive:
        np.testing.assert_array_equal(archive["x"], ARRAY)
        assert archive["name"].tolist() == ["a", "", "ccc", "d", "é"]
    np.testing.assert_array_equal(np.load("out.npy"), ARRAY)


def test_a_folder_of_samples(here):
    os.mkdir("samples")
    for number in (10, 2, 1):
        np.save(f"samples/{number}.npy", np.full(number, number, np.int16))
    dataset = tensordb.open("samples")
    assert str(dataset.schema) == "data=int16[-1], key=string"
    assert [(row["key"], len(row["data"])) for row in dataset] == [
        ("1.npy", 1),
        ("2.npy", 2),
        ("10.npy", 10),
    ]


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}, 1], object), "object array"), (np.float32(1), "single value"),
     (np.zeros(2, complex), "complex128"), (np.zeros(2, "M8[s]"), "datetime64")],
)  # fmt: skip
def test_arrays_that_are_no_columns(array, cause, here, cli):
    np.save("a.npy", array)
    np.savez("a.npz", x=array)
    for name in ("a.npy", "a.npz"):
        message = cli.fails("create", name, "-o", "db")
        assert name in message
        assert cause in message


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("size", [9, 60, 200])
def test_truncation(name, size, here, cli):
    (np.save if name == "a.npy" else np.savez)(name, ARRAY)
    os.truncate(name, size)
    assert name in cli.fails("inspect", name)


def test_what_an_array_cannot_hold_names_the_row(here):
    for data, cause in [
        ({"x": [[1], [1], [1, 2]]}, r"row 2, column 'x': it has shape \[2\]"),
        ({"x": [1, None]}, "row 1, column 'x'.*missing value"),
        ({"x": [b"a", b"b\0"]}, "row 1, column 'x'.*zero byte"),
    ]:
        with pytest.raises(tensordb.TensorDBError, match=cause):
            tensordb.write(data, "out.npz")
    assert os.listdir() == []


def test_a_folder_of_samples_is_written_by_key_or_by_number(here):
    tensordb.write({"x": [[1], [2, 3]]}, "numbered", "npy:folder", read_back=True)
    tensordb.write({"x": [[1], [2, 3]], "key": ["d/b.png", "a.jpg"]}, "named", "npy:folder")
    assert np.load("numbered/0000001.npy").tolist() == np.load("named/a.npy").tolist() == [2, 3]
    with pytest.raises(tensordb.TensorDBError, match=r"also called a\.npy"):
        tensordb.write({"x": [1, 2], "key": ["d/a.png", "a.jpg"]}, "twice", "npy:folder")
