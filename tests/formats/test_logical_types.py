"""Times, decimals and categories come back as they went in, and never outlive their values."""

import pytest

import tensordb
from tensordb.core.errors import SchemaError, TensorDBWarning
from tests.formats.arrow_samples import category, ignore_time_notes, rows_of, typed_table, write_ipc

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

pytestmark = [ignore_time_notes, pytest.mark.usefixtures("here")]
OUTPUTS = ["out.parquet", "out.arrow", "out.feather"]


def write(table, name):
    if name.endswith(".parquet"):
        pq.write_table(table, name, row_group_size=2)
    else:
        write_ipc(table, name, stream=name.endswith(".arrow"), rows=2)
    return name


def read(name):
    if name.endswith(".parquet"):
        file = pq.ParquetFile(name)
        return pa.concat_tables(map(file.read_row_group, range(file.num_row_groups)))
    return (pa.ipc.open_stream if name.endswith(".arrow") else pa.ipc.open_file)(name).read_all()


def converted(source, output="out.arrow", **keywords):
    tensordb.write(tensordb.open(source, **keywords), output, overwrite=True, read_back=True)
    return read(output)


def categories(table, name):
    return table[name].chunk(0).dictionary.to_pylist()


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("source", ["in.parquet", "in.feather"])
def test_types_come_back(source, output):
    expected = read(write(read(write(typed_table(), source)), f"theirs-{output}"))
    tensordb.write(tensordb.open(source), "db", format="lmdb")
    for found in (converted(source, output), converted("db", output)):
        assert found.schema.types == expected.schema.types
        assert found.to_pylist() == expected.to_pylist()
        assert categories(found, "size") == ["small", "unused", "large"]
        assert found["tags"].chunk(0).values.dictionary.to_pylist() == ["b", "a", "c"]
        assert rows_of(output) == rows_of(source)


@pytest.mark.parametrize("output", OUTPUTS)
def test_pandas_gets_its_frame_back(output):
    pd = pytest.importorskip("pandas")
    names = ["zoned", "local", "day", "span", "price", "size", "kind"]
    frame = typed_table().select(names).to_pandas()
    frame.to_parquet("in.parquet")
    pd.testing.assert_frame_equal(converted("in.parquet", output).to_pandas(), frame)


def test_types_that_parquet_lacks_pass_through_it():
    table = pa.table(
        {
            "seconds": pa.array([1, None], pa.timestamp("s", "+05:30")),
            "clock": pa.array([[1], []], pa.list_(pa.time32("s"))),
            "day": pa.array([86_400_000, 0], pa.date64()),
            "grade": category([1, 0], [5, 3, 4], ordered=True),
        }
    )
    in_parquet = converted(write(table, "in.arrow"), "out.parquet")
    assert in_parquet["seconds"].cast(table["seconds"].type).equals(table["seconds"])
    found = converted("out.parquet")
    assert all(found[name].equals(table[name]) for name in table.column_names)


def test_a_time_of_day_is_not_dropped_from_a_date():
    write(pa.table({"d": pa.array([5]).view(pa.date64())}), "in.arrow")
    with pytest.raises(SchemaError, match="time of day"):
        converted("in.arrow", "out.parquet")
    assert converted("in.arrow", "out.parquet", steps=['d |= cast("int64")'])["d"][0].as_py() == 5


@pytest.mark.parametrize(
    "step",
    ["t |= add(1)", "t = t + t", "t = t - 1", 'constant("t", 1)', "t = n", "t |= clip(0, 1)"],
)
def test_a_step_that_changes_values_drops_the_type(step):
    times = pa.array([5], pa.timestamp("ms"))
    write(pa.table({"t": times, "u": times, "n": [1]}), "in.arrow")
    found = converted("in.arrow", steps=["copy = u", 'rename({"u": "v"})', "where(n > 0)", step])
    assert not pa.types.is_timestamp(found["t"].type)
    assert found["v"].type == found["copy"].type == times.type


def test_assigning_to_a_batch_drops_the_type():
    batch = tensordb.open(write(typed_table(), "in.arrow")).load()
    batch["naive"] = [7, 8, 9]
    assert batch.schema["naive"].logical is None and batch.schema["zoned"].logical


def test_a_declared_schema_keeps_the_type():
    write(typed_table(), "in.arrow")
    assert converted("in.arrow", schema=["naive=int64?"])["naive"].type == pa.timestamp("us")


def test_sources_keep_only_the_type_that_they_share():
    for name, kind in (("a", pa.timestamp("ms", "UTC")), ("b", pa.timestamp("ms")), ("c", "int64")):
        times = pa.array([1], kind)
        records = pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([times], ["t"]))
        write(pa.table({"t": times, "r": records}), f"{name}.arrow")
    with pytest.warns(TensorDBWarning, match=r"tz=UTC\] in .*a.arrow and timestamp\[ms\] in"):
        tensordb.write(tensordb.open(["a.arrow", "b.arrow"]), "both.arrow")
    assert read("both.arrow")["t"].type == pa.int64()
    assert converted(["a.arrow", "c.arrow"]).to_pylist() == [{"t": 1, "r": [{"t": 1}]}] * 2
    assert converted(["b.arrow", "b.arrow"])["t"].type == pa.timestamp("ms")


@pytest.mark.parametrize(
    ("other", "expected", "ordered"),
    [("ac", "abc", True), ("ca", "abc", False), ("d", "abcd", False)],
)
def test_the_categories_of_sources_are_merged(other, expected, ordered):
    write(pa.table({"k": category([0], list("abc"), ordered=True)}), "a.arrow")
    write(pa.table({"k": category([0], list(other), ordered=True)}), "b.parquet")
    found = converted(["a.arrow", "b.parquet"])
    assert (categories(found, "k"), found["k"].type.ordered) == (list(expected), ordered)
    assert found["k"].to_pylist() == ["a", other[0]]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("source", ["in.parquet", "in.arrow"])
@pytest.mark.parametrize("most", [1000, 3])
def test_each_group_may_have_its_own_categories(monkeypatch, source, output, most):
    for writer in ("arrow.sink._StreamWriter", "arrow.sink._FileWriter"):
        monkeypatch.setattr(f"tensordb.formats.{writer}.group_bytes", 100)
    monkeypatch.setattr("tensordb.formats.base.arrow.meanings._MOST_CATEGORIES", most)
    chunks = [category([None] * 2 if n == 1 else [1, 0], [f"a{n}", f"b{n}"]) for n in range(100)]
    table = pa.table({"k": pa.chunked_array(chunks)})
    assert converted(write(table, source), output).to_pylist() == table.to_pylist()


def test_a_type_that_another_tool_changed_is_not_believed():
    table = converted(write(typed_table(), "in.arrow"), "out.parquet", columns=["naive", "kind"])
    table = table.set_column(0, "naive", table["naive"].cast(pa.int64()))
    table = table.set_column(1, table.field("kind"), category([0, 0, 0], ["y", "x"], "int32"))
    found = converted(write(table, "changed.parquet"))
    assert (found["naive"].type, categories(found, "kind")) == (pa.int64(), ["y", "x"])


def test_inspect_shows_the_types(cli):
    write(typed_table(), "in.arrow")
    shown = cli.ok("inspect", "in.arrow", notes="whole numbers").out
    assert "timestamp[ms, tz=Europe/Paris]" in shown and "ordered category" in shown


def test_a_picture_is_named_by_its_bytes():
    write(pa.table({"image": [{"bytes": b"", "path": "a"}]}), "in.arrow")
    with pytest.raises(tensordb.TensorDBError, match=r"mean 'image\.bytes'"):
        tensordb.open("in.arrow", steps=["image |= decode"])
