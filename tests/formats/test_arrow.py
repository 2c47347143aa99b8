import io
import json
from contextlib import suppress

import numpy as np
import pytest

import tensordb
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    LimitError,
    SchemaError,
    TensorDBError,
    TensorDBWarning,
    UnsupportedError,
)
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.registry import format_named
from tensordb.formats.sink import OutputSpec
from tests.formats.arrow_samples import (
    HAS_VIEWS,
    category,
    counted_reads,
    random_table,
    rows_of,
    write_ipc,
)
from tests.formats.table_samples import random_batch, rows_or_errors, written_in_pieces
from tests.support import assert_same

pa = pytest.importorskip("pyarrow")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.arrow"


@pytest.fixture
def small_slices(monkeypatch):
    for module in ("arrow.buffers", "arrow.source"):
        monkeypatch.setattr(f"tensordb.formats.{module}.SMALL_BYTES", 16)
    for module in ("arrow.slices", "base.arrow.columns"):
        monkeypatch.setattr(f"tensordb.formats.{module}.BLOCK_BYTES", 4000)


@pytest.fixture
def short_groups(monkeypatch):
    for writer in (
        "arrow.sink._StreamWriter",
        "arrow.sink._FileWriter",
        "parquet.sink.ParquetWriter",
    ):
        monkeypatch.setattr(f"tensordb.formats.{writer}.group_bytes", 600)


def sink_for(path, spec):
    return format_named(path).sink(path, spec, Sharding())


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("stream", [False, True])
def test_any_rows_are_those_of_the_table(path, tmp_path, small_slices, stream, compression):
    for seed, batch_rows in enumerate([None, 13]):
        table = random_table(seed, 70)
        tensordb.write(table, tmp_path / f"{seed}.parquet")
        expected = tensordb.open(tmp_path / f"{seed}.parquet").load()
        write_ipc(table, path, stream, batch_rows, compression=compression)
        assert_same(tensordb.open(path).load(), expected)
        for start, name in zip(range(1, 70, 3), expected.schema.names, strict=False):
            found = tensordb.open(path, rows=slice(start, None), columns=[name]).load()
            assert_same(found, expected.select([name])[start:])


def test_feather_from_pandas(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": [1.5, 2.5], "s": ["a", None], "l": [[1], [2, 3]]})
    frame.to_feather(tmp_path / "unnamed")
    assert rows_of(tmp_path / "unnamed") == [
        {"x": 1.5, "s": "a", "l": [1]},
        {"x": 2.5, "s": None, "l": [2, 3]},
    ]


@pytest.mark.skipif(not HAS_VIEWS, reason="pyarrow has no string views")
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_views_of_text_that_lies_out_of_order(path, small_slices, compression):
    texts = np.array([f"a long text, number {n}" for n in range(900)])
    _, views, *data = pa.array(texts.tolist(), pa.string_view()).buffers()
    order = np.random.default_rng(0).permutation(900)
    views = pa.py_buffer(np.frombuffer(views, np.int32)[:3600].reshape(-1, 4)[order])
    array = pa.Array.from_buffers(pa.string_view(), 900, [None, views, *data])
    write_ipc(pa.table({"s": array}), path, compression=compression)
    assert tensordb.open(path).load()["s"].tolist() == texts[order].tolist()


@pytest.mark.parametrize("deltas", [False, True])
def test_dictionaries_that_change_in_a_stream(path, deltas):
    lists = ["a"], ["a", "b"], ["c", None], ["c", None], ["d"], ["d", "e"]
    table = pa.table({"k": pa.chunked_array([category([len(x) - 1], x) for x in lists])})
    write_ipc(table, path, stream=True, emit_dictionary_deltas=deltas)
    for start in range(len(table)):
        assert rows_of(path, rows=slice(start, None)) == table.to_pylist()[start:]


def test_a_column_of_a_type_that_is_not_read_leaves_the_others(path, small_slices):
    union = pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([1, 2])])
    write_ipc(pa.table({"u": union, "n": [3, None]}), path)
    assert rows_of(path, columns=["n"], rows=slice(1, None)) == [{"n": None}]
    with pytest.raises(SchemaError, match="'u'"):
        rows_of(path)


@pytest.mark.parametrize("batch_rows", [None, 1000])
def test_one_row_costs_little(path, monkeypatch, batch_rows):
    for module in ("arrow.slices", "base.arrow.columns"):
        monkeypatch.setattr(f"tensordb.formats.{module}.BLOCK_BYTES", 100_000)
    images = [{"bytes": b"%200d" % n, "path": None} for n in range(40_000)]
    write_ipc(pa.table({"image": images}), path, True, batch_rows)
    with counted_reads(path.parent) as reads:
        assert tensordb.open(path)[33_333]["image"]["bytes"] == b"%200d" % 33_333
    assert sum(reads) < path.stat().st_size / 10


@pytest.mark.parametrize("suffix", [".arrow", ".feather"])
def test_any_batch_comes_back_however_it_was_cut(tmp_path, short_groups, suffix):
    path = tmp_path / f"t{suffix}"
    for seed in range(30):
        batch = random_batch(seed)
        assert len({written_in_pieces(sink_for, path, batch, size) for size in (1, 100)}) == 1
        assert_same(tensordb.open(path).load(), batch)


def test_the_name_chooses_the_layout(tmp_path):
    columns = {"key": ["a", "b"], "t": [[1], []], "s": ["a", None]}
    for name, opener in (("a.arrow", pa.ipc.open_stream), ("a.feather", pa.ipc.open_file)):
        tensordb.write(columns, tmp_path / name)
        assert opener((tmp_path / name).read_bytes()).read_all().to_pydict() == columns
        assert tensordb.open(tmp_path / name).source.has_keys


@pytest.mark.parametrize("suffix", [".arrow", ".feather", ".parquet"])
def test_shards_open_by_the_name_of_their_set(here, cli, suffix):
    tensordb.write({"x": np.arange(10)}, "x.npz")
    cli.ok("convert", "x.npz", "-o", f"t{suffix}", "--shards", "4", "-s", "where(x > 0)")
    cli.ok("convert", "x.npz", "-o", f"t{suffix}", "--shards", "3", "--overwrite", "--read-back")
    assert sorted(file.name for file in here.glob("t*")) == [
        f"t-0000{n}-of-00003{suffix}" for n in range(3)
    ]
    assert tensordb.open(f"t{suffix}").load()["x"].tolist() == list(range(10))


class Pipe(io.RawIOBase):
    def __init__(self):
        self.data = b""

    def write(self, data):
        self.data += bytes(data)
        return len(data)


def piped(path, batch, finish=True):
    pipe, sink = Pipe(), sink_for(path, OutputSpec(batch.schema, None))
    writer = sink.open_stream(pipe)
    try:
        writer.write(sink.encode(batch))
        if finish:
            writer.finish()
    finally:
        writer.close()
    assert not pipe.closed
    return pipe.data


@pytest.mark.parametrize("suffix", [".arrow", ".parquet"])
def test_a_pipe_gets_the_bytes_of_the_file_and_no_end_after_a_failure(
    tmp_path, short_groups, suffix
):
    path, batch = tmp_path / f"t{suffix}", Batch({"x": np.arange(200)})
    complete = written_in_pieces(sink_for, path, batch, 7)
    assert piped(path, batch) == complete
    unfinished = piped(path, batch, finish=False)
    assert complete.startswith(unfinished) and len(unfinished) < len(complete)
    with pytest.raises(SchemaError, match=r"empty array.*Write a file"):
        piped(path, Batch({"x": [np.ones((2, 2))] * 30 + [np.ones((0, 5))]}))


def test_a_late_empty_array_keeps_its_shape(tmp_path, short_groups):
    batch = Batch({"x": [np.ones((2, 2))] * 30 + [np.ones((0, 5)), np.ones((1, 0))]})
    for name in ("a.arrow", "a.feather"):
        tensordb.write(batch, tmp_path / name)
        assert_same(tensordb.open(tmp_path / name).load(), batch)


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_file_is_refused_or_mentioned(path, stream):
    data = write_ipc(pa.table({"x": range(20)}), path, stream, rows=10).read_bytes()
    for size in range(8, len(data), 4):
        path.write_bytes(data[:size])
        with pytest.raises(
            (FormatError, TensorDBWarning), match=r"t\.arrow.*(complete|end marker)"
        ):
            tensordb.open(path)


def test_a_second_stream_is_mentioned(path):
    path.write_bytes(write_ipc(pa.table({"x": [1]}), path, stream=True).read_bytes() * 2)
    with pytest.warns(TensorDBWarning, match="first stream"):
        tensordb.open(path)


def test_damage_costs_one_record_batch(path):
    data = write_ipc(pa.table({"s": list("abcdef")}), path, rows=2).read_bytes()
    path.write_bytes(data.replace(b"\0cd", b"\0\xffd"))
    results = rows_or_errors(tensordb.open(path))
    assert results[:2] + results[4:] == [["a"], ["b"], ["e"], ["f"]]
    assert all("record batch 1 is damaged" in result for result in results[2:4])


@pytest.mark.filterwarnings("ignore::tensordb.TensorDBWarning")
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_changed_byte_gives_rows_or_an_error(path, small_slices, compression):
    table = random_table(0, 5).select(["kind", "records", "pair"])
    data = write_ipc(table, path, stream=True, compression=compression).read_bytes()
    for at in range(0, len(data), 11):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x4A]) + data[at + 1 :])
        with suppress(TensorDBError):
            rows_of(path, format="arrow")


def test_a_row_that_inflates_past_the_limit_is_refused(path, monkeypatch):
    write_ipc(pa.table({"b": [bytes(20 << 20)]}), path, compression="zstd")
    monkeypatch.setenv("TENSORDB_MAX_DECOMPRESSED_BYTES", "1000000")
    with pytest.raises(LimitError, match=r"t\.arrow"):
        rows_of(path)


def test_a_raw_tensor_that_starts_with_minus_one_is_not_a_stream(tmp_path):
    np.array([-1, 16, 8, 0, 0, 0], np.int32).tofile(tmp_path / "0.bin")
    assert tensordb.open(tmp_path, schema=["x=int32[6]"]).source.format == "bin"


def save(folder, shards):
    folder.mkdir(parents=True)
    for name, values in shards.items():
        write_ipc(pa.table({"x": values}), folder / name, stream=True)
    (folder / "dataset_info.json").write_text("{}")
    state = {"_data_files": [{"filename": name} for name in shards]}
    (folder / "state.json").write_text(json.dumps(state))


def test_a_saved_dataset_has_the_shards_of_its_state(here):
    save(here / "d", {"b.arrow": [1], "a.arrow": [None], "c.arrow": [3]})
    write_ipc(pa.table({"x": [9]}), here / "d/cache-1.arrow", stream=True)
    assert rows_of("d") == rows_of("d", format="arrow") == [{"x": 1}, {"x": None}, {"x": 3}]
    (here / "d/a.arrow").unlink()
    with pytest.raises(FormatError, match=r"a\.arrow is missing"):
        tensordb.open("d")


@pytest.mark.parametrize("state", ["{", "[]", '{"_data_files": [{"filename": "../a.arrow"}]}'])
def test_a_bad_state_is_refused(here, state):
    save(here / "d", {"../a.arrow": [1]})
    (here / "d/state.json").write_text(state)
    with pytest.raises(FormatError, match=r"state\.json"):
        tensordb.open("d")


def test_a_split_is_chosen_by_its_folder(here):
    save(here / "d/train", {"a.arrow": [1]})
    save(here / "d/test", {"a.arrow": [2]})
    (here / "d/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(UnsupportedError, match=r"train, test.*d/train"):
        tensordb.open("d")
    assert rows_of("d/test") == [{"x": 2}]
    (here / "d/dataset_dict.json").write_text('{"splits": ["train"]}')
    assert rows_of("d") == [{"x": 1}]
