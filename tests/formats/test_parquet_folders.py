import numpy as np
import pytest

import tensordb
from tensordb.core.errors import FormatError, TensorDBWarning, UnsupportedError
from tests.formats.arrow_samples import counted_reads, rows_of

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def by_x(rows):
    return sorted(rows, key=lambda row: row["x"])


@pytest.mark.parametrize(
    "values",
    [[2020, 9, -1], [1, None, 1], ["a b/c=%d", "é", None], ["007", "8", "9"], [2**40, 1, 2]],
    ids=str,
)
def test_partition_columns_are_those_of_pyarrow(here, values):
    table = pa.table({"x": [0, 1, 2], "y": values, "z": [0.5, 0.5, 1.5]})
    pq.write_to_dataset(table, "t", partition_cols=["y", "z"])
    expected = pytest.importorskip("pyarrow.dataset").dataset("t", partitioning="hive").to_table()
    assert by_x(rows_of("t")) == by_x(expected.to_pylist())
    assert tensordb.open("t").schema["y"].dtype == str(expected["y"].type)
    assert rows_of("t", columns=["z", "y"]) == [{"z": r["z"], "y": r["y"]} for r in rows_of("t")]


def test_a_partition_column_is_written_as_a_category(here):
    pq.write_to_dataset(pa.table({"x": [0, 1], "y": ["a", "b"]}), "t", partition_cols=["y"])
    tensordb.write(tensordb.open("t"), "one.parquet")
    assert pq.read_table("one.parquet")["y"].equals(pq.read_table("t")["y"])


def test_a_column_in_the_files_wins_and_an_empty_partition_has_no_rows(here):
    put(here / "t/y=10/part-0.parquet", x=[None], y=["stored"])
    put(here / "t/y=9/part-0.parquet", x=[1], y=["too"])
    (here / "t/y=11").mkdir()
    assert rows_of("t") == [{"x": 1, "y": "too"}, {"x": None, "y": "stored"}]


def test_a_folder_from_spark(here):
    for n in (10, 2):
        put(here / f"t/part-{n}-{'abcdef12' * 4}.snappy.parquet", x=[n])
    assert rows_of("t") == rows_of("t", format="parquet") == [{"x": 2}, {"x": 10}]
    (here / "t/_temporary").mkdir()
    with pytest.raises(FormatError, match="not finished"):
        tensordb.open("t")
    for name in ("_SUCCESS", ".part-2.crc", "._SUCCESS.crc"):
        (here / "t" / name).write_bytes(b"")
    pq.write_metadata(pa.schema([("x", pa.int64())]), "t/_metadata")
    put(here / "t/other.parquet", x=[0])
    assert rows_of("t") == [{"x": 0}, {"x": 2}, {"x": 10}]
    (here / "t/other.parquet").write_bytes(b"PAR1\0")
    with pytest.raises(FormatError, match=r"other\.parquet"):
        tensordb.open("t")


def test_splits_are_not_taken_for_parts(here):
    for split in ("train", "test"):
        put(here / f"t/{split}-00000-of-00001.parquet", x=[1])
    with pytest.raises(UnsupportedError, match="several datasets"):
        tensordb.open("t")


@pytest.mark.parametrize("format", [None, "parquet"])
def test_a_delta_table_is_not_read_as_its_files(here, format):
    put(here / "t/y=1/part-0.parquet", x=[1])
    (here / "t/_delta_log").mkdir()
    with pytest.raises(tensordb.TensorDBError):
        tensordb.open("t", format=format)


def test_partitions_must_have_the_same_names(here):
    put(here / "t/y=1/a.parquet", x=[1])
    put(here / "t/y=2/z=1/a.parquet", x=[1])
    with pytest.raises(UnsupportedError, match="partitioned by y, z"):
        tensordb.open("t")


def test_a_glob_or_one_partition_has_no_partition_columns(here):
    put(here / "t/y=1/a.parquet", x=[1])
    for source in ("t/*/*.parquet", "t/y=1"):
        with pytest.warns(TensorDBWarning, match="partition column 'y'"):
            assert rows_of(source) == [{"x": 1}]


def test_a_renamed_partition_is_another_job(here, cli):
    put(here / "t/y=1/a.parquet", x=[1])
    cli.ok("create", "t", "-o", "db")
    (here / "t/y=1").rename(here / "t/y=2")
    assert "another job" in cli.fails("create", "t", "-o", "db", "--resume")


def test_opening_reads_only_the_columns_whose_nulls_the_footer_does_not_show(here):
    rng = np.random.default_rng(0)
    images = [{"bytes": rng.bytes(3000), "path": None} for _ in range(1000)]
    put(here / "a.parquet", image=images, blob=[None, *(each["bytes"] for each in images[1:])])
    with counted_reads(here) as reads:
        schema = tensordb.open("a.parquet").schema
        assert rows_of("a.parquet", columns=["image.path"])[0] == {"image.path": None}
    assert str(schema) == "image.bytes=bytes, image.path=string?, blob=bytes?"
    assert sum(reads) < 1_000_000
