"""Reading HDF5 files that h5py wrote."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import tensordb
from tensordb import TensorDBWarning
from tensordb.core.errors import FormatError, LimitError, RecordError, UnsupportedError
from tensordb.formats.hdf5 import handles, readers
from tensordb.formats.hdf5.format import Hdf5
from tensordb.io import storage
from tensordb.io.probe import Probe
from tests.formats.memory_storage import MemoryStorage

pytestmark = pytest.mark.usefixtures("here")
TEXT = h5py.string_dtype()
STORAGE = {
    "contiguous": {},
    "chunked": {"chunks": True},
    "gzip": {"compression": "gzip", "shuffle": True},
    "lzf": {"compression": "lzf"},
}


def save(path="a.h5", options=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file.create_dataset(name.replace("__", "/"), data=data, **(options or {}))
    return path


def lists(rows, dtype):
    values = np.empty(len(rows), h5py.vlen_dtype(dtype))
    for at, row in enumerate(rows):
        values[at] = np.array(row, dtype)
    return values


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read that the library makes."""
    sizes, original = [], handles._Input.readinto
    monkeypatch.setattr(
        handles._Input, "readinto", lambda self, to: sizes.append(len(to)) or original(self, to)
    )
    return sizes


@pytest.mark.parametrize("options", STORAGE.values(), ids=STORAGE)
def test_each_type_becomes_a_column(options):
    colour = h5py.enum_dtype({"red": 0, "green": 1, "blue": 2}, "i1")
    table = np.zeros(3, [("n", ">i2"), ("at", [("xy", "f4", 2)]), ("name", TEXT)])
    table["n"], table["at"]["xy"], table["name"] = [1, 2, 3], [[1, 2]] * 3, ["a", "", "ccc"]
    save(
        options=options,
        big=np.arange(6, dtype=">f8").reshape(3, 2),
        colour=np.array([2, 0, 1], colour),
        fixed=np.array([b"ab", b"", "é".encode()]),
        flag=[True, False, True],
        g__h__half=np.float16([1, 2, 3]),
        opaque=np.array([b"a\0", b"bc", b"\0\0"], "V2"),
        table=table,
        text=np.array([["é", ""], ["a", "b"], ["c", "d"]], TEXT),
        tokens=lists([[1, 2], [], [3]], ">i4"),
    )
    batch = tensordb.open("a.h5")[[2, 0, 2, 1]].load()[[1, 3, 0]]
    assert {str(column): batch[column.name].tolist() for column in batch.schema} == {
        "big=float64[2]": [[0, 1], [2, 3], [4, 5]],
        "colour=int8": [2, 0, 1],
        "fixed=string": ["ab", "", "é"],
        "flag=bool": [True, False, True],
        "g.h.half=float16": [1, 2, 3],
        "opaque=bytes": [b"a\0", b"bc", b"\0\0"],
        "table.n=int16": [1, 2, 3],
        "table.at.xy=float32[2]": [[1, 2]] * 3,
        "table.name=string": ["a", "", "ccc"],
        "text=string[2]": [["é", ""], ["a", "b"], ["c", "d"]],
        "tokens=int32[-1]": [[1, 2], [], [3]],
    }
    assert batch.schema["colour"].classes == ("red", "green", "blue")


@pytest.mark.parametrize("seed", range(40))
def test_any_chunks_and_order_give_what_h5py_does(seed, monkeypatch):
    monkeypatch.setattr(readers, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(readers, "_TILE_BYTES", 400)
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 60)), *rng.integers(1, 9, rng.integers(4)).tolist())
    data = rng.integers(1000, size=shape).astype(rng.choice(["<i2", ">f4", "<u8"]))
    data = data.astype(str).astype(TEXT) if seed % 4 == 0 else data
    chunks = tuple(int(rng.integers(1, size + 1)) for size in shape)
    with h5py.File("a.h5", "w", userblock_size=512 * (seed % 3)) as file:
        compression = [None, "gzip", "lzf"][rng.integers(3)]
        file.create_dataset("x", data=data, chunks=chunks, compression=compression)
        file["plain"] = data
    dataset = tensordb.open("a.h5")
    for rows in (np.arange(len(data)), *(rng.integers(len(data), size=5) for _ in range(20))):
        batch = dataset[rows].load()
        assert batch["x"].tolist() == batch["plain"].tolist() == data[rows].tolist()


@pytest.mark.parametrize("chunks", [(1, 64), (500, 64), (4000, 8)])
def test_no_order_of_reading_decompresses_a_chunk_again_and_again(chunks, bytes_read):
    data = np.random.default_rng(0).random((4000, 64))
    save(options={"chunks": chunks, "compression": "gzip"}, x=data)
    for rows, passes in ((range(4000), 1.2), (np.random.default_rng(0).permutation(4000), 5)):
        dataset = tensordb.open("a.h5")
        bytes_read.clear()
        assert all((dataset[int(row)]["x"] == data[row]).all() for row in rows)
        assert sum(bytes_read) < passes * os.path.getsize("a.h5")


def test_skipping_forward_within_a_chunk_does_not_read_it_again(bytes_read, monkeypatch):
    monkeypatch.setattr(readers, "_BLOCK_BYTES", 800)
    data = np.random.default_rng(0).random(20_000)
    dataset = tensordb.open(save(options={"chunks": (10_000,), "compression": "gzip"}, x=data))
    assert [dataset[row]["x"] for row in range(0, len(data), 1000)] == data[::1000].tolist()
    assert sum(bytes_read) < 1.2 * os.path.getsize("a.h5")


def test_rows_whose_chunks_span_more_than_memory_go_through_the_disk():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (2000, 200_000), "u1", chunks=(2000, 500), fillvalue=7)
        file["y"] = np.zeros((2000, 200), "u1")
    tracemalloc.start()
    try:
        assert (tensordb.open("a.h5")[0]["x"] == 7).all()
        assert tracemalloc.get_traced_memory()[1] < 80e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{}, {"chunks": (2,)}])
def test_the_sizes_of_variable_rows_are_known_without_reading_them(options):
    table = np.zeros(3, [("a", TEXT), ("n", "i1"), ("b", TEXT)])
    table["a"], table["b"] = ["x" * 50_000, "", ""], ["", "", "x" * 70_000]
    save(options=options, table=table, tokens=lists([[], range(10_000), []], "i8"))
    source = tensordb.open("a.h5").source
    sizes = source.row_bytes(np.array([2, 0, 1]), source.schema.names)
    assert (sizes // 1000).tolist() == [70, 50, 80]


def test_datasets_of_different_lengths_have_to_be_chosen(cli):
    save(list_classes=[b"cat", b"dog"], train__x=np.ones((5, 2)), train__y=range(5), test__x=[1])
    error = cli.fails("inspect", "a.h5")
    assert "5 rows (train.x, train.y), 2 rows (list_classes), 1 row (test.x)" in error
    assert "differ in length" in cli.fails("dump", "a.h5", "-c", "train.x,test.x")
    assert tensordb.open("a.h5", ["train"]).schema.names == ("train.x", "train.y")
    assert len(tensordb.open(["x=a.h5::train.x", "y=a.h5::train.y"])) == 5
    stepped = tensordb.open("a.h5", ["train.x", "z"], steps=["z = train.y + 1"])
    assert stepped.load()["z"].tolist() == [1, 2, 3, 4, 5]


def test_scalars_are_left_out_with_a_note():
    save(x=[1, 2], rate=0.5, nothing=h5py.Empty("f4"))
    with pytest.warns(TensorDBWarning, match="no rows, so it is read without nothing, rate"):
        assert tensordb.open("a.h5").schema.names == ("x",)
    tensordb.open("a.h5", ["x"])
    with pytest.raises(UnsupportedError, match="no dataset with an axis of rows"):
        tensordb.open(save(rate=0.5))


def test_an_enum_that_does_not_count_from_zero_loses_its_names_with_a_note():
    save(x=np.array([5], h5py.enum_dtype({"on": 5}, "i1")))
    with pytest.warns(TensorDBWarning, match="without the names of x"):
        assert tensordb.open("a.h5")[0]["x"] == 5


def add_virtual(file):
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("other.h5", "x", (2,))
    file.create_virtual_dataset("bad", layout)


def add_link_through_a_link(file):
    file["bad"] = h5py.SoftLink("/outside/x")
    file["outside"] = h5py.ExternalLink("other.h5", "/")


UNREADABLE = {
    "a link to another file, 'other.h5'": lambda file: file.update(
        bad=h5py.ExternalLink("other.h5", "x")
    ),
    "a link to another file": add_link_through_a_link,
    "stored in another file": lambda file: file.create_dataset(
        "bad", (2,), "u1", external=[("other.h5", 0, 2)]
    ),
    "virtual dataset": add_virtual,
    "leads nowhere": lambda file: file.update(bad=h5py.SoftLink("/bad")),
    "filter 32999": lambda file: file.create_dataset(
        "bad", (2,), "u1", compression=32999, allow_unknown_filter=True
    ),
    "complex128": lambda file: file.update(bad=[1j, 2j]),
    "references": lambda file: file.create_dataset("bad", (2,), h5py.ref_dtype),
    "bytes of data in a file": lambda file: file.create_dataset("bad", (1 << 50,), "u1"),
    "bytes in a chunk": lambda file: file.create_dataset(
        "bad", (2,), "u1", maxshape=(None,), chunks=(1 << 30,)
    ),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_dataset_that_cannot_be_read_is_an_error_unless_it_is_left_out(cause, cli):
    save("other.h5", x=[8, 9])
    with h5py.File("a.h5", "w") as file:
        file["x"] = [1, 2]
        UNREADABLE[cause](file)
    for flags in ((), ("-c", "bad")):
        error = cli.fails("dump", "a.h5", *flags)
        assert "a.h5, dataset 'bad'" in error
        assert cause in error
    assert tensordb.open("a.h5", ["x"]).load()["x"].tolist() == [1, 2]


def test_links_inside_the_file_are_followed_and_cycles_end():
    with h5py.File(save(g__x=[1, 2]), "a") as file:
        file["g/up"], file["h"] = file["/"], h5py.SoftLink("/g")
        file["alias"], file["g/near"] = h5py.SoftLink("h/x"), h5py.SoftLink("./x")
    with pytest.warns(TensorDBWarning, match="one of its names, so it is read without g.up, h"):
        assert dict(tensordb.open("a.h5")[1]) == {"alias": 2, "g": {"near": 2, "x": 2}}


def test_a_user_block_is_skipped_and_a_tar_header_is_none(here):
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["x"] = [1, 2]
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    with pytest.warns(TensorDBWarning, match="MATLAB stores axes in reverse"):
        assert tensordb.open("a.mat").load()["x"].tolist() == [1, 2]
    with tarfile.open("a.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(save(x=[1]))
    assert not Hdf5().detect(Probe(here / "a.tar"))


@pytest.mark.parametrize("options", [{}, STORAGE["gzip"]])
def test_text_that_is_not_utf8_is_a_bad_row_or_bytes(options):
    save(options=options, x=np.array([b"a", b"\xff", b"c"], TEXT))
    with pytest.raises(RecordError, match=r"a.h5, row 1, column 'x'.*not UTF-8.*x=bytes"):
        tensordb.open("a.h5").load()
    assert tensordb.open("a.h5", schema=["x=bytes"])[1]["x"] == b"\xff"


def test_arrays_of_uint8_may_be_declared_as_bytes():
    save(x=lists([[0, 255], []], "u1"))
    assert tensordb.open("a.h5", schema=["x=bytes"]).load()["x"].tolist() == [b"\0\xff", b""]


@pytest.mark.parametrize("options", STORAGE.values(), ids=STORAGE)
def test_a_cut_file_names_the_dataset(options):
    noise = np.random.default_rng(0).random((2, 5000))
    size = os.path.getsize(save(options=options, a=noise[0], g__b=noise[1]))
    opened = tensordb.open("a.h5")
    os.truncate("a.h5", size - 1000)
    with pytest.raises(FormatError, match=f"dataset 'g/b': the file is truncated.* {size:,}"):
        tensordb.open("a.h5")
    with pytest.raises(FormatError, match=r"a\.h5: the file was changed.* after it was opened"):
        opened.load()
    for length in (3000, 1000, 200, 50, 8):
        os.truncate("a.h5", length)
        with pytest.raises(FormatError, match=r"a\.h5"):
            tensordb.open("a.h5")


def test_a_file_that_is_still_being_written_gets_a_note():
    with h5py.File("a.h5", "w", libver="latest") as file:
        file["x"] = [1]
        file.flush()
        with pytest.warns(TensorDBWarning, match="has not closed it"):
            tensordb.open("a.h5")


def overwrite(offset, data):
    with open("a.h5", "r+b") as file:
        file.seek(offset)
        file.write(data)


def test_a_damaged_chunk_names_the_dataset(cli):
    with h5py.File(save(options=STORAGE["gzip"], g__x=np.arange(999))) as file:
        offset = file["g/x"].id.get_chunk_info(0).byte_offset
    overwrite(offset + 20, bytes(9))
    assert "a.h5, dataset 'g/x': it is damaged" in cli.fails("dump", "a.h5")


def test_a_value_that_declares_gigabytes_is_refused():
    with h5py.File(save(x=lists([[1], [2, 3]], "i8"))) as file:
        offset = file["x"].id.get_offset()
    overwrite(offset + 16, b"\xff" * 4)
    with pytest.raises(LimitError, match="dataset 'x', row 1"):
        tensordb.open("a.h5").load()


def test_the_library_reads_through_the_storage(here):
    save(options=STORAGE["gzip"], x=np.arange(999), text=np.array(["é"] * 999, TEXT))
    top, content = here / "nowhere", (here / "a.h5").read_bytes()
    with storage.mounted(top, MemoryStorage(top, {"b.h5": content})):
        assert dict(tensordb.open(top / "b.h5")[998]) == {"text": "é", "x": 998}


def texts_of(dataset):
    return [dataset[row]["text"] for row in range(199, -1, -1)]


def test_threads_forks_and_copies_read_more_files_than_are_kept_open(monkeypatch):
    monkeypatch.setattr(handles, "_MOST_OPEN", 2)
    texts = [str(number) for number in range(200)]
    for part in range(5):
        options = STORAGE["gzip" if part % 2 else "contiguous"]
        save(f"{part}.h5", options, text=np.array(texts[40 * part :][:40], TEXT))
    dataset = tensordb.open("*.h5")
    with ThreadPoolExecutor(3) as threads:
        found = threads.map(texts_of, [dataset, dataset, pickle.loads(pickle.dumps(dataset))])
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(texts_of(dataset) != texts[::-1]), daemon=True
        )
        child.start()
        assert list(found) == [texts[::-1]] * 3
    child.join(20)
    assert child.exitcode == 0


def test_a_program_ends_cleanly_with_a_file_open():
    save(x=np.array(["a"], TEXT))
    code = "import tensordb; kept = tensordb.open('a.h5'); kept[0]"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
