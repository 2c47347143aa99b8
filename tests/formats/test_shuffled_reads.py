"""Reading LMDB and MindRecord rows in any order: the values, and how much work they take."""

import os
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensordb
from tensordb import Batch, TensorDBError
from tensordb.codecs.tensorprotos import Decoder
from tensordb.formats.lmdb import row_index, shards
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.row_order import Numbered
from tensordb.formats.source import stored_sources
from tensordb.io import held_file, storage
from tests import classic
from tests.support import assert_same


@pytest.fixture
def reads(monkeypatch):
    """The size of each read that is asked of the system."""
    sizes, pread, preadv = [], os.pread, os.preadv
    monkeypatch.setattr(os, "pread", lambda fd, size, at: sizes.append(size) or pread(fd, size, at))
    monkeypatch.setattr(
        os, "preadv", lambda fd, into, at: sizes.append(len(into[0])) or preadv(fd, into, at)
    )
    return sizes


def tokens(rows):
    ids = np.random.default_rng(0).integers(30_522, size=(rows, 128), dtype=np.int32)
    return Batch({"ids": ids, "label": np.arange(rows) % 1000})


@pytest.mark.parametrize("version", classic.FORMAT_VERSIONS)
@pytest.mark.parametrize(
    ("pattern", "first"),
    [("{index}", 0), ("{index}", 1), ("é-{index:08d}.7", 0), ("{index}/{index}", 0)],
)
def test_the_index_finds_what_py_lmdb_stored(tmp_path, monkeypatch, pattern, first, version):
    monkeypatch.setattr(row_index, "_MOST_ROWS", 1024)  # So that it is also emptied.
    rng = np.random.default_rng(0)
    sizes = rng.choice([0, 1, 50, 300, 2020, 2040, 4081], size=3000)
    items = [(pattern.format(index=n).encode(), rng.bytes(s)) for n, s in enumerate(sizes, first)]
    others = {b"007": b"a", b"12 ": b"b", b"13\0": b"c", b"99999": b"d", b"1" * 400: b"e"}
    database = Database(classic.put(tmp_path, dict(items) | others, **version))
    order, rows = Numbered(database, len(items), pattern, first), rng.permutation(len(items))
    expected = [items[row] for row in rows]
    assert list(map(order.item, rows.tolist())) == expected
    assert [item for run in order.runs(rows) for item in run] == expected
    assert order.sizes(rows).tolist() == sizes[rows].tolist()


@pytest.mark.parametrize("seed", range(30))
def test_the_index_treats_damage_as_the_walk_through_the_tree_does(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    path = classic.put(tmp_path, {n: b"%d," % n * (1 if n % 9 else 900) for n in range(400)})
    data = bytearray((path / "data.mdb").read_bytes())
    leaves = [at for at in range(8192, len(data), 4096) if data[at + 10] == 2]
    for _ in range(3):
        data[rng.choice(leaves) + rng.integers(4096)] = rng.choice([0, 1, *b"0123456789", 255])
    (path / "data.mdb").write_bytes(data)

    def outcomes(leaves_a_walk):
        monkeypatch.setattr(row_index, "_LEAVES_A_WALK", leaves_a_walk)
        order = Numbered(Database(path), 400, "{index}")
        for row in range(400):
            try:
                yield order.item(row)
            except TensorDBError as error:
                yield str(error)

    assert list(outcomes(1000)) == list(outcomes(0))


@pytest.mark.parametrize("writer", ["tensordb", "another tool"])
def test_a_glance_reads_a_few_pages_and_an_epoch_little_more_than_a_call_a_row(
    tmp_path, reads, writer
):
    batch, path = tokens(8000), tmp_path / "db"
    tensordb.write(batch, path, "lmdb")
    if writer == "another tool":
        parse = classic.generated("classic").TensorProtos.FromString
        messages = {key: parse(value) for key, value in classic.items(path).items()}
        for message in messages.values():
            message.DiscardUnknownFields()
        path = classic.put(tmp_path, {k: m.SerializeToString() for k, m in messages.items()})
    dataset = tensordb.open(path)
    reads.clear()
    assert dataset[4321][dataset.schema.names[1]] == 321
    assert sum(reads) < 5 * 4096

    rows = np.random.default_rng(1).permutation(len(batch))
    found = Batch.concat([dataset[some].load() for some in np.split(rows, 250)])
    for values, expected in zip(found.columns.values(), batch[rows].columns.values(), strict=True):
        np.testing.assert_array_equal(values, expected)
    assert len(reads) < 1.3 * len(batch)

    reads.clear()
    assert len(dataset.load()) == len(batch)
    # Keys are sorted as text, so the first thousand rows lie apart, among the later ones.
    assert len(reads) < 1000 + len(batch) / 8


def test_the_first_large_read_indexes_each_leaf_once(tmp_path, monkeypatch):
    tensordb.write({"text": list(map(str, range(2000)))}, tmp_path / "db_lmdb")
    indexed, read_entries = [], row_index._read_entries

    def watched(file, group, width):
        indexed.extend(group)
        return read_entries(file, group, width)

    monkeypatch.setattr(row_index, "_read_entries", watched)
    assert tensordb.open(tmp_path / "db_lmdb").load()["text"][-1] == "1999"
    assert len(indexed) == len(set(indexed)) > 1


@pytest.mark.parametrize("odd_row", [None, 0, 200, 399])
def test_a_column_that_may_vary_is_decoded_in_one_buffer_until_it_does(
    tmp_path, monkeypatch, odd_row
):
    rows = [{"x": np.full(4 + (row == odd_row), row, np.float32)} for row in range(600)]
    batch = Batch.from_rows(rows, tensordb.Schema(["x=float32[-1]"]))
    tensordb.write(batch, tmp_path, "lmdb")
    successes, decode_joined = [], Decoder.decode_joined

    def watched(*arguments):
        found = decode_joined(*arguments)
        successes.append(found is not None)
        return found

    monkeypatch.setattr(Decoder, "decode_joined", watched)
    dataset = tensordb.open(tmp_path)
    assert_same(Batch.concat([dataset[at : at + 200].load() for at in (0, 200, 400)]), batch)
    assert successes[1:] == ([False] if odd_row else [True, True])


@pytest.mark.parametrize("width", [8, 2000], ids=["in its leaf", "on pages of its own"])
@pytest.mark.parametrize("rows", [150, [150, 3], slice(None)], ids=["one", "a few", "all"])
class TestOnceTheIndexIsWarm:
    @pytest.fixture
    def values(self, width):
        return np.arange(200 * width, dtype=np.float32).reshape(200, width)

    @pytest.fixture
    def read(self, tmp_path, values, rows):
        tensordb.write({"x": values}, tmp_path / "db", "lmdb")
        dataset = tensordb.open(tmp_path / "db")
        np.testing.assert_array_equal([dataset[row]["x"] for row in range(200)], values)
        return lambda: (dataset[rows] if rows == 150 else dataset[rows].load())["x"]

    def test_another_database_copied_over_it_is_an_error(self, tmp_path, values, read):
        tensordb.write({"x": -values}, tmp_path / "other", "lmdb")
        (tmp_path / "db/data.mdb").write_bytes((tmp_path / "other/data.mdb").read_bytes())
        with pytest.raises(TensorDBError, match="was changed"):
            read()

    def test_a_file_that_was_cut_short_is_an_error(self, tmp_path, read):
        os.truncate(tmp_path / "db/data.mdb", 8192)
        with pytest.raises(TensorDBError, match="was changed"):
            read()

    def test_a_flipped_bit_is_an_error_that_names_its_row(self, tmp_path, values, read):
        file = tmp_path / "db/data.mdb"
        before, row = file.stat(), values[150].tobytes()
        file.write_bytes(file.read_bytes().replace(row, bytes([row[0] ^ 1]) + row[1:]))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(TensorDBError, match=r"row 150\b.*checksum"):
            read()


@pytest.mark.parametrize("rows", [slice(7, 8), slice(5, 9), slice(None)])
def test_a_zeroed_page_of_a_value_without_a_checksum_is_an_error(tmp_path, rows):
    tensors = [{"dims": [1500], "data_type": 1, "float_data": [n] * 1500} for n in range(200)]
    path = classic.put(tmp_path, {n: classic.record(tensor) for n, tensor in enumerate(tensors)})
    data = bytearray((path / "data.mdb").read_bytes())
    page = data.index(np.full(8, 7, np.float32).tobytes()) // 4096 * 4096
    data[page : page + 16] = bytes(16)
    (path / "data.mdb").write_bytes(data)
    with pytest.raises(TensorDBError, match=r"row 7\b.*page \d+ of the database is all zeros"):
        tensordb.open(path)[rows].load()


@pytest.mark.parametrize("rows", [1, 4096, 4097])
def test_loading_gives_what_batches_do_and_says_where_each_row_came_from(tmp_path, rows):
    tensordb.write({"x": np.arange(5000)}, tmp_path, "lmdb")
    view = tensordb.open(tmp_path)[np.arange(rows)[::-1]]
    loaded, batched = view.load(), Batch.concat(list(view.batches(1000)))
    assert_same(loaded, batched)
    np.testing.assert_array_equal(loaded.origin, batched.origin)


@pytest.mark.parametrize("name", ["db_lmdb", "db.mindrecord"])
def test_threads_and_copies_share_nothing_that_could_go_wrong(tmp_path, name):
    batch = tokens(3000)
    tensordb.write(batch, tmp_path / name)
    dataset = tensordb.open(tmp_path / name)
    rows = np.random.default_rng(1).permutation(len(batch))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(dataset.__getitem__, rows.tolist()))
    assert_same(Batch.from_rows(found, batch.schema), batch[rows])
    assert all(row["ids"].flags.writeable and row["ids"].flags.aligned for row in found)
    copy = pickle.dumps(dataset)
    assert len(copy) < 10_000
    assert_same(pickle.loads(copy)[rows].load(), batch[rows])


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("name", ["db_lmdb", "db.mindrecord"])
def test_a_replaced_file_gives_its_old_rows_or_an_error(tmp_path, monkeypatch, name, is_held):
    monkeypatch.setattr(held_file, "_MOST_HELD", 1000 * is_held)
    monkeypatch.setattr(held_file, "_held", weakref.WeakSet())
    tensordb.write({"x": np.arange(300.0)}, tmp_path / name)
    dataset = tensordb.open(tmp_path / name)
    assert [dataset[row]["x"] for row in range(300)] == list(range(300))
    tensordb.write({"x": -np.arange(300.0)}, tmp_path / name, overwrite=True)
    if is_held:
        assert (dataset[5]["x"], dataset[5:7].load()["x"].tolist()) == (5, [5, 6])
        dataset = pickle.loads(pickle.dumps(dataset))
    for read in (dataset.load, lambda: dataset[5]):
        with pytest.raises(TensorDBError, match="was changed, replaced or removed"):
            read()


def test_a_removed_database_that_was_not_held_open_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(held_file, "_MOST_HELD", 0)
    tensordb.write({"x": np.arange(300.0)}, tmp_path / "db", "lmdb")
    dataset = tensordb.open(tmp_path / "db")
    assert len(dataset.load()) == 300
    (tmp_path / "db/data.mdb").unlink()
    with pytest.raises(TensorDBError, match="was changed, replaced or removed"):
        dataset[5]


@pytest.mark.parametrize("name", ["db_lmdb", "db.mindrecord"])
def test_many_shards_are_read_under_a_low_limit_on_open_files(tmp_path, name):
    tensordb.write({"x": np.arange(100)}, tmp_path / name, shards=100)
    program = (
        "import resource, sys, tensordb; resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32));"
        "print(tensordb.open(sys.argv[1]).load()['x'].sum())"
    )
    command = [sys.executable, "-c", program, min(tmp_path.iterdir())]
    assert subprocess.check_output(command, text=True) == "4950\n"


def test_optional_arrays_of_a_batch_can_be_changed(tmp_path):
    tensordb.write({"x": [np.arange(3), None, np.arange(3)]}, tmp_path, "lmdb", compact=True)
    assert tensordb.open(tmp_path).load()["x"][0].flags.writeable


def test_a_shuffled_epoch_opens_each_shard_once(tmp_path, monkeypatch):
    batch = tokens(1000)
    tensordb.write(batch, tmp_path / "db", "lmdb", shards=100)
    opened, open_database = [], shards.open_database
    monkeypatch.setattr(
        shards, "open_database", lambda *a: opened.append(a[0]) or open_database(*a)
    )
    dataset, rows = tensordb.open(tmp_path / "db"), np.random.default_rng(1).permutation(1000)
    assert_same(Batch.concat([dataset[some].load() for some in np.split(rows, 40)]), batch[rows])
    assert len(opened) == 100


def test_a_bad_row_among_scattered_ones_is_named_in_its_own_shard(tmp_path):
    tensordb.write({"x": [b"row %d" % row for row in range(9)]}, tmp_path, "lmdb", shards=3)
    file = tmp_path / "shard-00001/data.mdb"
    file.write_bytes(file.read_bytes().replace(b"row 4", b"row ?"))
    with pytest.raises(TensorDBError, match=r"shard-00001, row 1\b.*checksum"):
        tensordb.open(tmp_path)[[8, 4, 0]].load()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("db_lmdb", {}),
        ("db_lmdb", {"shards": 3}),
        ("db_lmdb", {"key_format": "{index:03d}_{key}"}),
        ("db.mindrecord", {"shards": 2}),
    ],
)
def test_the_size_of_a_row_is_known_before_it_is_read(tmp_path, name, options):
    sizes = np.random.default_rng(0).choice([1, 3000, 500_000], 30)
    for row, size in enumerate(sizes):
        (tmp_path / "in").mkdir(exist_ok=True)
        np.save(tmp_path / f"in/{row:02d}.npy", np.ones(size, np.float32))
    tensordb.write(tensordb.open(tmp_path / "in"), tmp_path / name, **options)
    path = tmp_path / name
    [source] = stored_sources(tensordb.open(path if path.exists() else f"{path}0").source)
    rows = np.random.default_rng(1).integers(30, size=50)
    extra = source.row_bytes(rows, source.schema.names) - 4 * sizes[rows]
    assert ((extra >= 0) & (extra < 1000)).all()


def test_a_missing_row_does_not_hide_the_sizes_of_the_others(tmp_path):
    tensordb.write({"x": [bytes(1000 * row) for row in range(5)]}, tmp_path / "db", "lmdb")
    items = classic.items(tmp_path / "db")
    items[b"9"] = items.pop(b"3")
    [source] = stored_sources(tensordb.open(classic.put(tmp_path / "moved", items)).source)
    assert (source.row_bytes(np.arange(1, 5), ["x"]) // 1000).tolist() == [1, 2, 0, 4]


def peak_of(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_column_is_read_without_holding_the_large_one_beside_it(tmp_path):
    tensordb.write({"x": np.zeros((400, 50_000), np.float32), "y": range(400)}, tmp_path, "lmdb")
    assert peak_of(tensordb.open(tmp_path).source.read, np.arange(400), ["y"]) < 30e6


@pytest.mark.filterwarnings("ignore:MindRecord has fewer types")
@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize("name", ["db_lmdb", "db.mindrecord"])
def test_a_huge_row_is_copied_only_a_few_times(tmp_path, name, dtype):
    row = np.resize(np.arange(120, dtype=dtype), (1, 48_000_000 // np.dtype(dtype).itemsize + 1))
    stored = row.nbytes
    if (name, dtype) == ("db.mindrecord", "uint8"):
        stored += row.size // 4  # Two bits give the width of each value.
    # The allocator is primed with 30 MB that are never touched.
    assert peak_of(tensordb.write, {"x": row}, tmp_path / name) < 3 * stored + 32e6
    np.testing.assert_array_equal(tensordb.open(tmp_path / name)[0]["x"], row[0])


@pytest.mark.parametrize("count", [1, 20, 500])
def test_spans_are_read_exactly_or_not_at_all(tmp_path, count):
    rng = np.random.default_rng(count)
    data = rng.bytes(2_000_000)
    (tmp_path / "file").write_bytes(data)
    starts, sizes = rng.integers(1_990_000, size=count), rng.integers(10_000, size=count)
    with storage.open_file(tmp_path / "file") as file:
        expected = [data[at : at + size] for at, size in zip(starts, sizes, strict=True)]
        assert file.read_spans(starts, sizes).views() == expected
        assert file.read_each(starts.tolist(), sizes.tolist()) == expected
        starts, sizes = np.append(starts, 1_999_999), np.append(sizes, 2)
        with pytest.raises(TensorDBError, match="truncated"):
            file.read_spans(starts, sizes)
        with pytest.raises(TensorDBError, match="truncated"):
            file.read_each(starts.tolist(), sizes.tolist())
