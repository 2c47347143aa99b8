"""Tables and columns of pandas, pyarrow, polars and NumPy, as `write` and `Batch` take them."""

import io
import subprocess
import sys
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pytest

import tensordb
from tensordb import Batch, TensorDBError, TensorDBWarning
from tensordb.codecs.json_values import json_rows
from tests.formats.table_samples import random_batch
from tests.support import assert_same

BIG = 2**60 + 1


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


@pytest.fixture
def written(tmp_path):
    def write(data, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.lmdb"
        tensordb.write(data, path, **options)
        return tensordb.open(path).load()

    return write


def contents(batch):
    """Each column's layout and its values, as plain Python."""
    rows = list(json_rows(batch))
    return {
        column.name: (column.layout, [row[column.name] for row in rows]) for column in batch.schema
    }


def test_a_dataframe_keeps_each_column_exactly(pd, written):
    frame = pd.DataFrame(
        {
            "id": [BIG, 2],
            "score": np.float32([0.5, np.nan]),
            "count": pd.array([BIG, None], "Int64"),
            "small": pd.array([1, 2], "UInt8"),
            "none": pd.array([None, None], "Float32"),
            "flag": [True, False],
            "maybe": pd.array([None, True], "boolean"),
            "text": ["a", None],
            "typed": pd.array(["", None], "string"),
            "loose": pd.Series([BIG, np.nan], dtype=object),
            "kind": pd.Categorical(["cat", None]),
            "code": pd.Categorical([None, BIG]),
            "sparse": pd.arrays.SparseArray([0, BIG]),
            "raw": [b"\0", b""],
            "tokens": [[BIG, 1], []],
            "image": [np.ones((1, 2), np.uint8), None],
            "meta": [{"w": 1}, None],
            "boxes": [[{"x": 1.5}], []],
            7: [1, 2],
        }
    )
    expected = {
        "id": ("int64", [BIG, 2]),
        "score": ("float32", [0.5, "NaN"]),
        "count": ("int64?", [BIG, None]),
        "small": ("uint8", [1, 2]),
        "none": ("float32?", [None, None]),
        "flag": ("bool", [True, False]),
        "maybe": ("bool?", [None, True]),
        "text": ("string?", ["a", None]),
        "typed": ("string?", ["", None]),
        "loose": ("int64?", [BIG, None]),
        "kind": ("string?", ["cat", None]),
        "code": ("int64?", [None, BIG]),
        "sparse": ("int64", [0, BIG]),
        "raw": ("bytes", ["AA==", ""]),
        "tokens": ("int64[-1]", [[BIG, 1], []]),
        "image": ("uint8[1,2]?", [[[1, 1]], None]),
        "meta.w": ("int64?", [1, None]),
        "boxes": ("records(x=float64)", [[{"x": 1.5}], []]),
        "7": ("int64", [1, 2]),
    }
    for batch in (written(frame), Batch(frame), written(dict(frame))):
        assert contents(batch) == expected
    assert len(written(frame[:0])) == 0


def test_chunks_of_a_dataframe(pd, written):
    frame = pd.DataFrame({"id": pd.array([BIG, None, 3], "Int64"), "x": [0.5, 1.5, 2.5]})
    assert_same(written([frame[:1], frame[1:]]), Batch(frame))
    assert_same(written(frame.itertuples(index=False)), Batch(frame))


@pytest.mark.parametrize("schema", [None, "note=string?"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_column_that_is_empty_in_one_chunk(pd, written, schema, size):
    text = "id,note,flag,x,never\n1,,True,1,\n2,,False,2,\n3,a,,,\n4,b,,,\n5,,,0.5,\n"
    rows = written(pd.read_csv(io.StringIO(text), chunksize=size), schema=schema)
    assert rows["note"].tolist() == [None, None, "a", "b", None]
    assert_same(rows, Batch(pd.read_csv(io.StringIO(text))))


def test_nan_is_missing_only_where_it_cannot_be_a_value(pd, written):
    nan = float("nan")
    rows = written([{"a": nan, "x": np.float32(nan), "y": nan}, {"a": "p", "x": np.float32(1)}])
    assert contents(rows) == {
        "a": ("string?", [None, "p"]),
        "x": ("float32", ["NaN", 1]),
        "y": ("float64?", ["NaN", None]),
    }
    empty = pd.DataFrame({"n": [nan]})
    for data in (empty, [empty]):
        for layout in ("string?", "int64?"):
            assert contents(written(data, schema=f"n={layout}")) == {"n": (layout, [None])}
        with pytest.raises(TensorDBError, match="column 'n'"):
            written(data, schema="n=string")


@pytest.mark.filterwarnings("ignore:.*read as whole numbers")
@pytest.mark.parametrize(
    "form", ["pandas", "zoned", "category", "index", "arrow", "nested", "numpy"]
)
def test_tables_must_count_time_in_one_unit(pd, pa, written, form):
    if form not in ("nested", "numpy"):
        pytest.importorskip("pandas", "2", reason="pandas 1 counts only nanoseconds")

    def table(unit, time=1000):
        times = np.array([time], f"datetime64[{unit}]")
        frame = pd.DataFrame({"t": times, "n": [1]})
        return {
            "pandas": frame,
            "zoned": frame.assign(t=frame["t"].dt.tz_localize("UTC")),
            "category": frame.astype({"t": "category"}),
            "index": frame.set_index("t"),
            "arrow": pa.table(frame),
            "nested": pa.table(
                {"t": pa.StructArray.from_arrays([pa.array(times)], ["at"]), "n": [1]}
            ),
            "numpy": np.rec.fromarrays([times, [1]], names="t,n"),
        }[form]

    with pytest.raises(TensorDBError, match="count in ns, and those of earlier tables in ms"):
        written([table("ms"), table("ns")])
    assert len(written([table("ms"), table("ns", "NaT"), table("ms")])) == 3
    assert len(written([table("ms"), table("ns")], columns=["n"])) == 2


def test_an_index_that_pandas_stored_as_a_range_gets_a_note(pd, pa, written, tmp_path):
    frame = pd.DataFrame({"v": [0.5, 0.25]}, index=pd.RangeIndex(101, 103, name="id"))
    table, path = pa.Table.from_pandas(frame), tmp_path / "ids.parquet"
    frame.to_parquet(path)
    for read, data in [(tensordb.open, path), (Batch, table), (written, table), (written, [table])]:
        with pytest.warns(TensorDBWarning, match="index 'id' is not read"):
            assert read(data).schema.names == ("v",)
    written(pa.Table.from_pandas(frame.rename_axis(None)))
    written(pa.Table.from_pandas(frame.assign(id=[101, 102])))
    written(table.replace_schema_metadata({"pandas": "[not JSON"}))


def test_a_series_is_the_column_data(pd, written):
    series = pd.Series([BIG, None], dtype="Int64", name="id")
    assert contents(written(series)) == {"data": ("int64?", [BIG, None])}
    with pytest.warns(TensorDBWarning, match="index .*is not written"):
        written(pd.Series([1], index=["a"]))


def test_a_meaningful_index_is_written(pd, written):
    frame = pd.DataFrame({"id": [BIG, 2], "name": ["a", "b"], "x": [0.5, 1.5]})
    for indexed in ("id", ["id", "name"]):
        assert_same(written(frame.set_index(indexed)), Batch(frame))
    assert_same(written(frame.set_index("name", drop=False)), Batch(frame))
    assert written(frame.set_axis(["p", "q"]))["index"].tolist() == ["p", "q"]
    assert Batch(frame.set_index("id"), ["name=string", "x=float32"]).schema.names == ("name", "x")
    with pytest.warns(TensorDBWarning, match="unnamed integer index is not written"):
        assert_same(written(frame.set_axis([70, 30])), Batch(frame))


def test_column_names(pd, written):
    levels = pd.MultiIndex.from_tuples([("a", "min"), ("a", 2), ("b", "")])
    assert written(pd.DataFrame([[1, 2, 3]], columns=levels)).schema.names == ("a.min", "a.2", "b")
    for twice in (pd.DataFrame([[1, 2]], columns=["a", "a"]), {1: [1], "1": [2]}):
        with pytest.raises(TensorDBError, match="named twice"):
            written(twice)
    with pytest.raises(TensorDBError, match="two keys"):
        written([{"a.b": 1, "a": {"b": 2}}])


def test_times_are_integers_with_a_note(pd, written):
    times = pd.Series(np.array(["1970-01-01T00:00:01", "NaT"], "datetime64[ns]"))
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("+02:00")
    for series in (times, zoned, times.astype("category"), times - pd.Timestamp(0)):
        with pytest.warns(TensorDBWarning, match=r"'t' is \w+64\[ns\]"):
            assert contents(written(pd.DataFrame({"t": series}))) == {
                "t": ("int64?", [10**9, None])
            }


@pytest.mark.parametrize("cells", [[1j, 2j], [Decimal(1), Decimal(2)], [1, "a"], [BIG, 0.5]])
def test_what_no_column_holds_is_refused_unless_left_out(pd, written, cells):
    frame = pd.DataFrame({"id": [1, 2], "odd": pd.Series(cells, dtype=object)})
    with pytest.raises(TensorDBError, match="column 'odd'"):
        written(frame)
    assert written(frame, columns=["id"]).schema.names == ("id",)


def test_series_with_different_indexes(pd):
    x = pd.Series([1, 2])
    with pytest.raises(TensorDBError, match=r"different orders.*reset_index"):
        Batch({"x": x, "y": x[::-1]})
    with pytest.warns(TensorDBWarning, match="paired by position"):
        assert Batch({"x": x, "y": x.set_axis([5, 6])})["y"].tolist() == [1, 2]


def test_a_dataframe_as_one_column_is_a_matrix_if_no_value_changes(pd):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    assert contents(Batch({"x": frame})) == {"x": ("float64[2]", [[1, 0.5], [2, 1.5]])}
    with pytest.raises(TensorDBError, match=str(BIG)):
        Batch({"x": frame.assign(a=[BIG, 2])})
    with pytest.raises(TensorDBError, match="one by one"):
        Batch({"x": frame.assign(a=["p", "q"])})


def test_libraries_are_imported_only_if_the_user_has(pd, tmp_path):
    program = f"""
import sys, tensordb
tensordb.write({{"x": [1]}}, {str(tmp_path / "a.csv")!r})
assert not {{"pandas", "pyarrow", "polars"}} & sys.modules.keys()
sys.modules["pyarrow"] = None
import pandas
frame = pandas.DataFrame({{"n": pandas.array([1, None], "Int8"), "s": ["a", "b"]}})
tensordb.write(frame, {str(tmp_path / "b.csv")!r})
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (tmp_path / "b.csv").read_text() == "n,s\n1,a\n,b\n"


class ArrowStream:
    """Any other library's table, which offers nothing but the Arrow interface."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


ARROW_CONTENTS = {
    "id": ("int64?", [1, BIG, None]),
    "score": ("float32", [0.5, 1.5, 2.5]),
    "kind": ("string", ["a", "b", "a"]),
    "tokens": ("int8[-1]", [[1], [], [2, 3]]),
    "meta.n": ("int64", [BIG, 2, 3]),
}


@pytest.fixture
def table(pa):
    return pa.table(
        {
            "id": [1, BIG, None],
            "score": np.float32([0.5, 1.5, 2.5]),
            "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
            "tokens": pa.array([[1], [], [2, 3]], pa.list_(pa.int8())),
            "meta": [{"n": BIG}, {"n": 2}, {"n": 3}],
        }
    )


def test_arrow_tables(table, written):
    for make in (
        lambda: table,
        lambda: table.to_batches()[0],
        lambda: table.to_reader(max_chunksize=1),
        lambda: ArrowStream(table),
        lambda: dict(zip(table.column_names, table.columns, strict=True)),
    ):
        assert contents(written(make())) == contents(Batch(make())) == ARROW_CONTENTS
    assert contents(written(table.to_batches(max_chunksize=2))) == ARROW_CONTENTS
    assert contents(written(table["id"])) == {"data": ARROW_CONTENTS["id"]}
    assert written(table.to_reader(1), rows=slice(None, None, -1))["kind"].tolist() == [*"aba"]
    assert written(table[:0]).schema.names == tuple(ARROW_CONTENTS)


def test_a_dataframe_backed_by_arrow(pd, table, written):
    assert contents(written(table.to_pandas(types_mapper=pd.ArrowDtype))) == ARROW_CONTENTS


def test_polars(table, written):
    frame = pytest.importorskip("polars").from_arrow(table)
    assert contents(written(frame)) == contents(Batch(frame.to_dict())) == ARROW_CONTENTS


def test_a_bad_row_of_an_arrow_table_is_named_or_skipped(pa, written):
    table = pa.table({"x": [[1], [None], [3]]})
    with pytest.raises(TensorDBError, match="row 1, column 'x'"):
        written(table)
    with pytest.warns(TensorDBWarning, match="skipped.*row 1"):
        assert written(table, on_error="skip")["x"].tolist() == [[1], [3]]


def test_any_batch_comes_back_through_pyarrow(pa, written, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    for seed in range(25):
        batch, path = random_batch(seed), tmp_path / f"{seed}.parquet"
        tensordb.write(batch, path)
        assert_same(written(parquet.ParquetFile(path).read().to_reader(2)), batch)


def test_a_structured_array(written):
    fields = [("id", ">i8"), ("xy", "f4", 2), ("tag", [("name", "U3")])]
    array = np.array([(BIG, [1, 2], ("a",))], fields)
    expected = {
        "id": ("int64", [BIG]),
        "xy": ("float32[2]", [[1, 2]]),
        "tag.name": ("string", ["a"]),
    }
    for batch in (written(array), written(array.view(np.recarray)), Batch(array)):
        assert contents(batch) == expected


def test_masked_rows_are_missing(written):
    masked = np.ma.array([[BIG, 2], [3, 4]], mask=[[0, 0], [1, 1]])
    assert contents(written(masked)) == {"data": ("int64[2]?", [[BIG, 2], None])}
    assert contents(Batch({"x": masked[:, 0]})) == {"x": ("int64?", [BIG, None])}
    assert contents(Batch({"x": masked[:1]})) == {"x": ("int64[2]", [[BIG, 2]])}
    records = np.ma.array([(1, 0.5)], dtype=[("a", "i1"), ("b", "f4")], mask=[(1, 0)])
    assert contents(written(records)) == {"a": ("int8?", [None]), "b": ("float32", [0.5])}
    with pytest.raises(TensorDBError, match=r"column 'data'.*masked elements"):
        written(masked.T)


@pytest.mark.parametrize(
    ("cell", "schema"),
    [
        ((BIG, 0.5), None),
        ([np.int64(BIG), 0.5], None),
        ([np.array([BIG]), np.array([0.5])], None),
        ([np.uint64(2**63 + 1), np.int64(-1)], None),
        ([2**24 + 1, 0.5], ["x=float32[2]"]),
    ],
)
def test_an_integer_in_a_list_is_never_rounded(cell, schema):
    with pytest.raises(TensorDBError, match="cannot hold"):
        Batch({"x": [cell]}, schema)


def test_signed_and_unsigned_integers_stay_integers():
    assert contents(Batch({"x": [[np.uint64(BIG), 1]]})) == {"x": ("uint64[2]", [[BIG, 1]])}


def test_a_named_tuple_is_matched_by_name(written):
    row = namedtuple("Row", "a b")(1, 2)
    assert written([row], schema=["b=int64", "a=int64"])[0] == {"a": 1, "b": 2}


def test_nested_lists_as_pandas_reads_them_from_arrow(pd, pa, written):
    columns = {"m": [[[1, 2]], [[3, 4]]], "s": [["a"], []], "r": [[{"x": [[1]]}], []]}
    assert contents(written(pa.table(columns).to_pandas())) == contents(Batch(columns))


def test_a_value_within_a_row_is_not_changed_either(pd, pa, written):
    for cell in (
        pd.Series([BIG, None], dtype="Int64"),
        pa.array([BIG, None]),
        pd.DataFrame({"id": [BIG], "x": [0.5]}),
        [np.ma.array([1, 2], mask=[0, 1])],
        [1.0, np.ma.masked],
    ):
        for data in ({"a": [cell]}, [{"a": cell}]):
            with pytest.raises(TensorDBError, match=r"missing or masked|would round"):
                written(data)
