from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pytest

import tensordb
from tensordb.codecs.json_values import json_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    RecordError,
    SchemaError,
    TensorDBError,
    TensorDBWarning,
)
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.base.views import Renamed
from tensordb.formats.parquet.format import Parquet
from tensordb.io.files import opened
from tests.formats.table_samples import random_batch, rows_or_errors, written_in_pieces
from tests.support import assert_same

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ignore_time_notes = pytest.mark.filterwarnings("ignore:.*read as whole numbers")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


@pytest.fixture
def short_groups(monkeypatch):
    monkeypatch.setattr("tensordb.formats.parquet.sink.ParquetWriter.group_bytes", 600)


def test_any_batch_comes_back(tmp_path):
    for seed in range(200):
        batch, path = random_batch(seed), tmp_path / f"{seed}.parquet"
        tensordb.write(batch, path)
        assert_same(tensordb.open(path).load(), batch)


def test_batching_leaves_no_trace(path, short_groups):
    sink = partial(Parquet().sink, options=Sharding())
    for seed in range(60):
        batch = random_batch(seed)
        files = {written_in_pieces(sink, path, batch, size) for size in (1, 4, 100)}
        assert len(files) == 1
        assert_same(tensordb.open(path).load(), batch)


def test_the_file_is_natural_to_pyarrow(path):
    columns = {"x": np.ones((2, 1, 2), np.uint8), "t": [[1], []], "s": ["a", None]}
    tensordb.write(columns, path)
    table = pq.read_table(path)
    assert table.to_pydict() == {**columns, "x": [[[1, 1]], [[1, 1]]]}
    assert table["x"].type == pa.list_(pa.list_(pa.uint8(), 2), 1)


def test_a_late_empty_array_keeps_its_shape(path, short_groups):
    batch = Batch({"x": [np.ones((2, 2))] * 30 + [np.ones((0, 5)), np.ones((1, 0))]})
    tensordb.write(batch, path)
    assert_same(tensordb.open(path).load(), batch)


def test_stale_metadata_is_not_believed(path):
    tensordb.write({"a": [1], "b": [2]}, path)
    pq.write_table(pq.read_table(path).set_column(0, "a", [["text"]]).drop(["b"]), path)
    assert_same(tensordb.open(path).load(), Batch({"a": ["text"]}))


@pytest.mark.parametrize("statistics", [True, False])
def test_files_from_pyarrow(path, statistics):
    tensors = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    table = {
        "n": pa.array([1, None], pa.int16()),
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "big": pa.array([["a"], []], pa.large_list(pa.large_string())),
        "image": [{"bytes": b"\1", "path": None}, {"bytes": b"", "path": "p"}],
        "boxes": [[{"x": 1.5, "y": None}], []],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "when": pa.array([5, 6], pa.timestamp("ms", "UTC")),
        "price": [Decimal("1.10"), Decimal("2.25")],
        "nothing": [None, None],
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
    }
    pq.write_table(pa.table(table), path, row_group_size=1, write_statistics=statistics)
    with pytest.warns(TensorDBWarning, match="'when' is timestamp"):
        dataset = tensordb.open(path)
    assert str(dataset.schema) == (
        "n=int16?, kind=string, big=string[-1], image.bytes=bytes, image.path=string?, "
        "boxes=records(x=float64, y=string?), map=records(key=string, value=int8)?, "
        "when=int64, price=string, nothing=string?, tensor=float32[2,2]"
    )
    assert [list(row.values()) for row in json_rows(dataset.load())] == [
        [
            *(1, "a", ["a"], "AQ==", None, [{"x": 1.5, "y": None}], [{"key": "k", "value": 1}]),
            *(5, "1.10", None, tensors[0].tolist()),
        ],
        [None, "b", [], "", "p", [], None, 6, "2.25", None, tensors[1].tolist()],
    ]


def test_what_no_column_holds_is_refused_by_column_or_row(path):
    table = {"deep": [[[{"a": 1}]]] * 3, "x": [[[1], [2, 3]], [[4]], [[None]]]}
    pq.write_table(pa.table(table), path)
    with pytest.raises(SchemaError, match=r"'deep'.*columns="):
        tensordb.open(path).load()
    uneven, good, holed = rows_or_errors(tensordb.open(path, columns=["x"]))
    assert "row 0" in uneven and "uneven" in uneven
    assert good[0].tolist() == [[4]]
    assert "row 2" in holed and "null" in holed


def test_a_flipped_bit_costs_one_row_group(path, short_groups):
    values = np.random.default_rng(0).random(150)
    tensordb.write({"x": values}, path)
    data = bytearray(path.read_bytes())
    data[data.index(values[70].tobytes())] ^= 1
    path.write_bytes(data)
    results = rows_or_errors(tensordb.open(path))
    assert all("checksum" in result for result in results[50:100])
    assert results[:50] + results[100:] == [[x] for x in (*values[:50], *values[100:])]
    assert len(tensordb.open(path, checksums=False).load()) == 150


def test_a_cut_file_is_refused(path):
    tensordb.write({"x": [1, 2]}, path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FormatError, match=r"t\.parquet.*not a complete"):
        tensordb.open(path)


@ignore_time_notes
def test_a_damaged_footer_never_ends_the_process(path):
    pq.write_table(pa.table({"x": [1, None], "s": [["a"], []]}), path, store_schema=False)
    data = path.read_bytes()
    footer_size = int.from_bytes(data[-8:-4], "little")
    for at in range(len(data) - 8 - footer_size, len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x0A]) + data[at + 1 :])
        with suppress(TensorDBError):
            tensordb.open(path, format="parquet").load()


def test_a_permuted_tensor_has_its_logical_shape(path):
    stored = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    storage = pa.FixedSizeListArray.from_arrays(stored.ravel(), 24)
    pq.write_table(pa.table({"x": pa.ExtensionArray.from_storage(kind, storage)}), path)
    assert np.array_equal(tensordb.open(path).load()["x"], stored.transpose(0, 3, 1, 2))


def test_a_partition_column_is_mentioned(tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2], "y": [0, 1]}), tmp_path, partition_cols=["y"])
    with pytest.warns(tensordb.TensorDBWarning, match="partition column 'y'"):
        assert len(tensordb.open(f"{tmp_path}/*/*.parquet")) == 2


@ignore_time_notes
@pytest.mark.parametrize(
    "wrap",
    [lambda t: t, lambda t: [t, t], lambda t: {"at": t, "n": 7}, lambda t: [{"at": t, "n": 7}]],
)
def test_an_int96_date_beyond_nanoseconds_is_a_bad_row(path, wrap):
    dates = [datetime(1969, 1, 2, 3, 4, 5, 678901), datetime(9999, 12, 31), datetime(1600, 1, 1)]
    table = pa.table({"id": [0, 1, 2, 3], "t": [*map(wrap, dates), None]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)
    good, late, early, missing = rows_or_errors(tensordb.open(path))
    assert (good[0], missing[:2]) == (0, [3, None])
    assert "row 1" in late and "9999-12-31" in late and "1600-01-01" in early
    first = tensordb.open(path, rows=slice(1)).load()
    assert str(np.datetime64(dates[0], "ns").astype(np.int64)) in str(list(json_rows(first)))
    assert tensordb.open(path, columns=["id"]).load()["id"].tolist() == [0, 1, 2, 3]
    with pytest.raises(RecordError) as caught:
        tensordb.open(path).load()
    assert (caught.value.kind, caught.value.row) == ("unsupported", 1)


@ignore_time_notes
@pytest.mark.filterwarnings("ignore:.*lose their type")
def test_times_in_different_units_are_not_concatenated(tmp_path):
    for unit in ("ms", "us"):
        table = pa.table({"id": [1], "t": pa.array([5], pa.timestamp(unit))})
        pq.write_table(table, tmp_path / f"{unit}.parquet")
    with pytest.raises(SchemaError, match=r"column 't'.* in us.* in ms"):
        tensordb.open(f"{tmp_path}/*.parquet").load()
    assert len(tensordb.open(f"{tmp_path}/*.parquet", columns=["id"]).load()) == 2


def test_a_time_inside_a_struct_is_mentioned(path):
    pq.write_table(pa.table({"meta": [{"at": datetime(2020, 1, 1)}]}), path)
    with pytest.warns(TensorDBWarning, match=r"timestamp\[us\]"):
        tensordb.open(path)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("value", [7, [1.5], [[1, 2]], [{"src": "a"}]], ids=str)
def test_a_column_without_values_takes_its_type_from_other_files(tmp_path, order, value):
    for number, blank in enumerate([None, []] if isinstance(value, list) else [None]):
        paths = [tmp_path / f"{number}{name}.parquet" for name in "ab"]
        for each, cell in zip(paths, [blank, value][::order], strict=True):
            pq.write_table(pa.table({"x": [cell]}), each)
        rows = json_rows(tensordb.open(paths).load())
        assert [row["x"] for row in rows] == [blank, value][::order]


def test_a_footer_whose_total_is_left_at_zero(shared_data):
    path = shared_data / "misc" / "repeated_no_annotation.parquet"
    expected = pq.read_table(path).flatten().to_pylist()
    assert len(expected) == 6
    assert list(json_rows(tensordb.open(path).load())) == expected


def test_class_names_are_stored(path):
    schema = [tensordb.Column("label", "int64", classes=("ant", "猫"))]
    tensordb.write(Batch({"label": [1, 0]}, schema), path)
    assert tensordb.open(path).schema["label"].classes == ("ant", "猫")
    assert pq.read_table(path).to_pydict() == {"label": [1, 0]}


def test_a_file_that_is_left_halfway_holds_no_descriptor(path):
    tensordb.write({"x": [1, 2]}, path)
    with opened(path) as lowest_free:
        pass
    dataset = tensordb.open(path)
    assert dataset[0] == {"x": 1}
    with opened(path) as descriptor:
        assert descriptor <= lowest_free


@pytest.mark.filterwarnings("ignore:.*read as whole numbers")
def test_the_time_unit_of_a_column_is_found_through_views(tmp_path):
    for name in "ab":
        table = pa.table({"t": pa.array([1000], pa.timestamp("ms")), "n": [1]})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    source = Renamed(tensordb.open(tmp_path / "*.parquet").source, {"n": "t", "t": "n"})
    assert [source.time_unit(name) for name in ("n", "t", "other")] == ["ms", None, None]
