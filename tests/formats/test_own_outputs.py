"""`Format.own_output`: which datasets are tensordb's own, and how to write each again."""

import gzip
import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensordb
from tensordb import Batch, Column, TensorDBError
from tensordb.formats.registry import parse_format
from tensordb.formats.source import ReadOptions
from tests.formats.arrow_samples import typed_table, write_ipc
from tests.formats.mindrecord_samples import FIXTURES
from tests.formats.test_contract import WRITABLE, batch_for
from tests.support import ROOT, assert_same, tree

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore::tensordb.TensorDBWarning"),
]
RELEASED = ROOT / "tests/fixtures/released"
ROWS = {"x": np.arange(6), "y": np.ones((6, 2), np.float32)}
NAMES = {"": "{column}_{index}.bin"}
LAYOUTS = [
    ("mindrecord", "out.mindrecord", {}),
    ("mindrecord", "out2", {"shards": 11}),
    ("parquet", "out.parquet", {}),
    ("parquet", "out.parquet", {"shards": 1}),
    ("parquet", "out-00000-of-00002.parquet", {}),
    ("parquet", "out", {"shards": 3}),
    ("arrow", "out.arrow", {"shards": 2}),
    ("arrow", "out.feather", {}),
    ("webdataset", "out.tar", {}),
    ("webdataset", "out.tar", {"shards": 3}),
    ("hdf5", "out.h5", {}),
    ("npz", "out.npz", {}),
    ("bin", "out", {}),
    ("bin", "out", {"batch_size": 3, "last_batch": "keep", "columns": ["label", "key"]}),
    ("bin", "out", {"names": NAMES, "first_index": 5}),
    ("bin", "out", {"batch_size": 4, "last_batch": "pad", "columns": ["label", "v"]}),
    ("bin", "out", {"names": {"v": "{stem}.npy"}, "folders": {"v": "in"}, "npy": {"label": "l"}}),
]


def own_output(format, path):
    return parse_format(format)[0].own_output(Path(path), ReadOptions())


def refusal(format, path):
    with pytest.raises(TensorDBError, match=r"cannot change it in place.*convert") as caught:
        own_output(format, path)
    return str(caught.value)


def assert_written_again(format, path):
    """Returns the files of the copy."""
    own = own_output(format, path)
    assert set(own.options) == set(parse_format(format)[0].write_options.declared())
    again = Path("again", own.path.name)
    tensordb.write(tensordb.Dataset(own.source), again, format, **own.options)
    old, new = (tensordb.open(each) for each in (own.path, again))
    assert_same(new.load(), old.load())
    assert new.schema.to_json() == old.schema.to_json()
    assert np.array_equal(new.load().row_keys, old.load().row_keys)
    assert own_output(format, again).options == own.options
    files = set(tree("again"))
    shutil.rmtree("again")
    return files


@pytest.mark.parametrize(("format", "name", "options"), LAYOUTS)
def test_writing_an_own_output_again_gives_the_same_rows_and_files(format, name, options):
    for seed, rows in enumerate((0, 7, 13)):
        batch = batch_for(seed, rows, WRITABLE[format])
        label = Column("label", "int32", classes=("cat", "dog"))
        added = {
            label: np.arange(rows, dtype=np.int32) % 2,
            Column("v", "float32", (2,)): np.ones((rows, 2), np.float32),
            Column("key", "string"): [f"é/{row}.png" for row in range(rows)],
        }
        columns = {**batch.columns, **{column.name: v for column, v in added.items()}}
        batch = Batch(columns, [*batch.schema, *added])
        tensordb.write(batch, f"{seed}/{name}", format, **options)
        assert assert_written_again(format, f"{seed}/{name}") == set(tree(str(seed)))
        assert own_output(format, f"{seed}/{name}").path == Path(f"{seed}/{name}")


@pytest.mark.parametrize(
    ("format", "name"),
    [("parquet", "t.parquet"), ("arrow", "t.arrow"), ("arrow", "t.ipc"), ("webdataset", "t.tar")],
)
def test_logical_types_and_the_shapes_of_empty_arrays_are_still_our_own(format, name):
    tensordb.write(typed_table(), name, shards=2)
    assert len(assert_written_again(format, name)) == 2
    tensordb.write({"a": [np.ones((0, 3)), np.ones((2, 1))]}, f"e{name}")
    assert assert_written_again(format, f"e{name}") == {f"e{name}"}


def test_hdf5_groups_and_shapes_are_still_our_own():
    tensordb.write({"a": {"b": [np.ones((1, 3)), np.ones((2, 1))]}}, "out.h5")
    assert assert_written_again("hdf5", "out.h5") == {"out.h5"}


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("mindrecord", "1/set.mindrecord1"),
        ("parquet", "1/table.parquet"),
        ("bin", "1/bin"),
        ("bin", "1/bin-batched"),
        ("arrow", "1-other-formats/rows.arrow"),
        ("hdf5", "1-other-formats/rows.h5"),
        ("webdataset", "1-other-formats/rows.tar"),
    ],
)
def test_released_outputs_are_our_own(format, name):
    assert assert_written_again(format, RELEASED / name) <= set(tree((RELEASED / name).parent))


@pytest.mark.parametrize(
    ("format", "suffix", "shard"),
    [
        ("mindrecord", ".mr", "new.mr1"),
        ("mindrecord", ".mr", "new.mr0.db"),
        ("parquet", ".parquet", "new-00001-of-00002.parquet"),
        ("webdataset", ".tar", "new-00000-of-00002.tar"),
    ],
)
def test_any_shard_of_a_renamed_set_stands_for_the_set(format, suffix, shard):
    tensordb.write(ROWS, "old" + suffix, shards=2)
    for name in tree("."):
        Path(name).rename(name.replace("old", "new"))
    own = own_output(format, shard)
    assert (own.path.name, len(own.source), own.options) == ("new" + suffix, 6, {"shards": 2})
    Path("new" + suffix).write_text("another file")
    with pytest.raises(TensorDBError, match="has the name of the set"):
        own_output(format, shard)


def test_shards_of_different_jobs_and_a_set_that_lacks_one_are_refused():
    tensordb.write(ROWS, "a.parquet", shards=2)
    tensordb.write(ROWS, "b.parquet", shards=2, steps=["where(x < 9)"])
    Path("b-00001-of-00002.parquet").replace("a-00001-of-00002.parquet")
    assert "one job" in refusal("parquet", "a.parquet")
    with pytest.raises(TensorDBError, match="only 1 of its 2 shards"):
        own_output("parquet", "b-00000-of-00002.parquet")


def test_the_files_of_other_tools_are_not_our_own():
    table = pa.table({"x": [1, 2]})
    pq.write_table(table, "a.parquet")
    pq.write_table(table, "set-00000-of-00001.parquet")
    write_ipc(table, Path("a.arrow"))
    np.savez("a.npz", x=[1, 2])
    with h5py.File("a.h5", "w") as file:
        file["x"] = [1, 2]
    with tarfile.open("a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("0.txt"))
    Path("folder").mkdir()
    Path("folder/0.bin").write_bytes(b"1234")
    Path("empty").touch()
    others = [*Path().iterdir(), "missing", "set.parquet", ".", RELEASED / "1-models/results"]
    others.append(next(FIXTURES.rglob("*.db")).with_suffix(""))
    for format in {format for format, _, _ in LAYOUTS}:
        assert parse_format(format)[0].keeps_history(None)
        assert [own_output(format, path) for path in others] == [None] * len(others)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda table: pq.write_table(table, "a.parquet"),
        lambda table: pq.write_table(
            table, "a.parquet", compression="zstd", write_page_checksum=True
        ),
        lambda table: pq.write_table(
            table.append_column("z", table["x"]), "a.parquet", write_page_checksum=True
        ),
        lambda table: pq.write_table(
            table.replace_schema_metadata({**table.schema.metadata, b"licence": b"CC0"}),
            "a.parquet",
            write_page_checksum=True,
        ),
    ],
)
def test_parquet_that_pyarrow_has_written_again_is_refused(rewrite):
    tensordb.write(ROWS, "a.parquet")
    rewrite(pq.read_table("a.parquet"))
    assert "another program" in refusal("parquet", "a.parquet")
    assert tensordb.inspect("a.parquet").history == []


def test_arrow_that_pyarrow_has_written_again_or_that_has_the_other_name_is_refused():
    tensordb.write(ROWS, "a.feather")
    table = pa.ipc.open_file(Path("a.feather").read_bytes()).read_all()
    write_ipc(table.slice(1), Path("b.feather"))
    assert "another program" in refusal("arrow", "b.feather")
    assert ".feather" in refusal("arrow", Path("a.feather").rename("a.arrow"))


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.create_dataset("z", data=np.arange(6)),
        lambda file: file.create_dataset("z", data=1),
        lambda file: file.create_group("z"),
        lambda file: file.attrs.create("z", 1),
        lambda file: file["x"].attrs.create("z", 1),
        lambda file: file.update(z=h5py.SoftLink("/x")),
        lambda file: file.update(z=np.dtype("f4")),
    ],
)
def test_hdf5_with_an_addition_is_refused(change):
    tensordb.write(ROWS, "a.h5")
    with h5py.File("a.h5", "r+") as file:
        change(file)
    assert "has added" in refusal("hdf5", "a.h5")


def test_npz_with_another_member_is_refused():
    tensordb.write(ROWS, "a.npz")
    with np.load("a.npz") as arrays:
        assert arrays.files == list(ROWS)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("README", "text")
    assert "has added" in refusal("npz", "a.npz")


@pytest.mark.parametrize("member", ["README", ".hidden", "000000009.x.cls"])
def test_a_tar_with_another_member_is_refused(member):
    tensordb.write(ROWS, "a.tar")
    Path("a.tar.gz").write_bytes(gzip.compress(Path("a.tar").read_bytes()))
    assert "compressed" in refusal("webdataset", "a.tar.gz")
    with tarfile.open("a.tar", "a") as tar:
        tar.addfile(tarfile.TarInfo(member))
    assert "has added" in refusal("webdataset", "a.tar")


def test_a_tar_with_another_member_before_its_last_is_refused():
    tensordb.write(ROWS, "a.tar")
    data = Path("a.tar").read_bytes()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        at = tar.getmembers()[-1].offset
    Path("a.tar").write_bytes(data[:at] + tarfile.TarInfo(".hidden").tobuf() + data[at:])
    assert "in no sample" in refusal("webdataset", "a.tar")


@pytest.mark.parametrize("name", ["1/bin-buckets", "1/bin-buckets/bucket_1", "1-models/inputs"])
def test_an_export_that_cannot_be_made_from_its_rows_is_refused(name):
    assert ("model" if "model" in name else "buckets") in refusal("bin", RELEASED / name)


@pytest.mark.parametrize(("given", "kept"), [("pad", "pad"), ("keep", "keep"), ("drop", "pad")])
def test_an_export_remembers_what_to_do_with_a_last_batch_unless_that_loses_rows(given, kept):
    tensordb.write(ROWS, "out", "bin", batch_size=2, last_batch=given, expect="x=int64[2]")
    options = own_output("bin", "out").options
    assert (options["last_batch"], list(options["expect"])) == (kept, ["x=int64[2]"])
