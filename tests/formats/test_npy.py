import io
import os
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import Batch, TensorDBError, TensorDBWarning
from tensordb.io import storage
from tests.formats.memory_storage import MemoryStorage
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


def test_names_that_are_not_utf8(here):
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    for number, name in enumerate((b"\xb1.npy", b"\xb2.npy")):
        np.save(folder / os.fsdecode(name), [number])
    tensordb.write(tensordb.open(folder), f"{folder}.npz")
    with np.load(f"{folder}.npz") as out:
        assert out["key"].tolist() == ["%B1.npy", "%B2.npy"]
    assert tensordb.open(folder / "*.npy").load()["data"].tolist() == [0, 1]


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


def saved(array):
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Stored array in format")
        np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("names", [["标签"], ["é"], ["é", "😀\\标", "it's"]])
def test_field_names_in_any_script(names, here):
    Path("a.npy").write_bytes(saved(np.ones(3, [(name, "i4") for name in names])))
    assert tensordb.open("a.npy")[2] == dict.fromkeys(names, 1)


@pytest.mark.parametrize("count", [600, 4000])
def test_thousands_of_fields(count, here):
    table = np.arange(2 * count, dtype="f4").view([(f"field_{n}", "f4") for n in range(count)])
    Path("a.npy").write_bytes(saved(table))
    assert list(tensordb.open("a.npy")[1].values()) == list(range(count, 2 * count))


def test_a_huge_header_is_over_a_limit(here, monkeypatch):
    np.save("a.npy", ARRAY)
    monkeypatch.setenv("TENSORDB_MAX_NPY_HEADER_BYTES", "10")
    with pytest.raises(TensorDBError) as caught:
        tensordb.open("a.npy")
    assert caught.value.kind == "over a limit"


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]", "c8", "V3", [("a", "i4")]])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_field_that_no_column_holds_can_be_left_out(dtype, save, here):
    table = np.zeros(2, [("g.x", "i4"), ("odd", dtype), ("y", "f4")])
    table["y"] = 1.5, 2.5
    with open("table", "wb") as file:
        save(file, table)
    assert tensordb.open("table", ["y", "g"])[1] == {"y": 2.5, "g": {"x": 0}}
    assert tensordb.open("z=table::y")[0] == {"z": 1.5}
    for columns in (None, ["odd", "y"]):
        with pytest.raises(TensorDBError, match="Leave the field out with columns=") as caught:
            tensordb.open("table", columns)
        assert caught.value.kind == "unsupported"


def test_other_members_of_an_archive_can_be_left_out(here):
    table = np.ones(2, [("y", "f4")])
    odd = {"when": np.zeros(2, "M8[s]"), "one": 1, "things": np.array([{}]), "long": np.ones(9)}
    np.savez("a.npz", table=table, **{"g.x": [3, 4]}, **odd)
    assert tensordb.open("a.npz", ["y", "g"])[1] == {"y": 1, "g": {"x": 4}}


@pytest.mark.parametrize("extra", [saved(np.arange(4)), bytes(8)])
def test_data_after_an_array_gets_a_note(extra, here):
    data = saved(np.arange(3)) + extra
    os.mkdir("samples")
    for name in ("a.npy", "samples/0.npy", "samples/1.npy"):
        Path(name).write_bytes(data)
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("data.npy", data)
    for source in ("a.npy", "a.npz", "samples"):
        with pytest.warns(TensorDBWarning, match="data follows the array"):
            assert tensordb.open(source).load()["data"].ravel()[-3:].tolist() == [0, 1, 2]


def test_what_an_archive_or_a_folder_also_holds_gets_a_note(here):
    np.savez("a.npz", x=[1])
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("labels.csv", "y\n1\n")
    with pytest.warns(TensorDBWarning, match="not labels.csv"):
        tensordb.open("a.npz")
    os.makedirs("samples/more")
    for name in ("0", "1", "2", "more/3"):
        np.save(f"samples/{name}", [1])
    with pytest.warns(TensorDBWarning, match="not those in more"):
        tensordb.open("samples")


@pytest.mark.parametrize("layout", ["float32[-1]", "float32[64]", "uint8[-1]", None])
def test_an_npy_file_named_bin_is_never_read_with_its_header(layout, here):
    os.mkdir("out")
    np.ones(64, "f4").tofile("out/1.bin")
    Path(f"out/{2 if layout else 0}.bin").write_bytes(saved(np.ones(32, "f4")))
    with pytest.raises(TensorDBError, match=r"\.bin: this is a \.npy file") as caught:
        tensordb.open("out", schema=f"x={layout}" if layout else ()).load()
    assert caught.value.kind == "unsupported"
    assert len(tensordb.open("out", schema="x=bytes").load()) == 2


@pytest.mark.parametrize("names", [("x", "y"), ("X_train", "X_test")])
def test_arrays_named_as_datasets_are_not_two_samples(names, here):
    for name in names:
        np.save(name, np.zeros(5))
    with pytest.raises(TensorDBError, match=r'several datasets.*format="npy:folder"'):
        tensordb.open(".")
    assert len(tensordb.open(".", format="npy:folder")) == 2


def test_a_wrong_header_length_is_damage_and_not_over_a_limit(here):
    Path("a.npy").write_bytes(saved(ARRAY).replace(b"NUMPY\x01", b"NUMPY\x02"))
    with pytest.raises(TensorDBError) as caught:
        tensordb.open("a.npy")
    assert caught.value.kind == "damaged"


def test_a_field_that_cannot_be_read_may_be_left_out_when_there_are_steps(cli, here):
    np.save("a.npy", np.array([(0, 5, 1), (0, 6, 0)], [("t", "M8[s]"), ("y", "i4"), ("ok", "i4")]))
    assert cli.ok("dump", "a.npy", "-c", "y", "-s", "where(ok == 1)", "--json").out == '{"y": 5}\n'
    assert tensordb.write("a.npy", "b.npz", columns=["y"]).rows == 2


@pytest.mark.parametrize("name", ["a.npy", "stored.npz", "packed.npz", "samples"])
def test_fortran_order_is_read_from_any_storage(name, here):
    np.save("a.npy", TWINS["both"])
    np.savez("stored.npz", data=TWINS["both"])
    np.savez_compressed("packed.npz", data=TWINS["both"])
    os.mkdir("samples")
    for row, value in enumerate(ARRAY):
        np.save(f"samples/{row}.npy", np.asfortranarray(value))
    nowhere = here / "nowhere"
    with storage.mounted(nowhere, MemoryStorage(nowhere, tree(here))):
        assert np.array_equal(tensordb.open(nowhere / name)[[3, 1]].load()["data"], ARRAY[[3, 1]])
