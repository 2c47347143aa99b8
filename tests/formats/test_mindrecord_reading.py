import hashlib
import json
import os
import pickle
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensordb
from tensordb.codecs import raw
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    FormatError,
    MissingError,
    MissingExtraError,
    RecordError,
    TensorDBError,
    TensorDBWarning,
)
from tensordb.formats.mindrecord.format import detect, is_index
from tensordb.io.probe import Probe
from tests.fixtures.mindrecord import make
from tests.formats.mindrecord_samples import (
    FIXTURES,
    batch_of,
    copied,
    edit_header,
    load,
    open_source,
    write,
)
from tests.support import assert_same

TYPES = batch_of(make.EVERY_TYPE, make.rows_for(make.EVERY_TYPE, 80))
TOKENS = batch_of(make.TOKENS, make.rows_for(make.TOKENS, 12))


def test_every_type_reads_as_filewriter_was_given_it():
    assert_same(load(FIXTURES / "types.mindrecord"), TYPES)


def test_single_rows_equal_those_of_a_batch(tmp_path):
    nans = np.array([0x7F800001, 0xFFC12345], np.uint32).view(np.float32)
    odd = Batch({"nan": nans, "x": [[], [1.5]]}, ["nan=float32", "x=float64[-1]"])
    with pytest.warns(tensordb.TensorDBWarning, match="empty values in x"):
        written = write(tmp_path / "a", odd)
    for path, batch in [(FIXTURES / "types.mindrecord", TYPES), (written, odd)]:
        source = open_source(path)
        rows = [source.read_row(row, batch.schema.names) for row in reversed(range(len(batch)))]
        assert_same(Batch.from_rows(rows[::-1]), Batch.from_rows(batch.to_rows()))


def test_an_appended_file_and_a_set_with_an_empty_shard():
    fields = {**make.SCALARS, "data": {"type": "bytes"}}
    assert_same(load(FIXTURES / "appended.mindrecord"), batch_of(fields, make.appended_rows()))
    expected = batch_of(make.SCALARS, make.rows_for(make.SCALARS, 1))
    assert_same(load(FIXTURES / "lone.mindrecord1"), expected)


def test_the_example_is_shaped_like_llnet():
    batch = load(make.EXAMPLE)
    assert str(batch.schema) == "label=int32, noise_darkened=float32[-1], origin=float32[-1]"
    assert np.allclose(batch["origin"], [row["origin"] for row in make.llnet_rows()])


@pytest.mark.parametrize(
    "name", ["graph-sns", "graph-testdata", "imagenet-4-shards", "nlp-v2-int-arrays", "two-images"]
)
def test_real_sets_read_as_in_mindspore(shared_data, name):
    folder = shared_data / "mindrecord" / name
    expected = json.loads((folder / "expected.json").read_text())
    batch = load(folder / expected["open"])
    assert len(batch) == expected["rows"]
    assert expected["columns"] == {
        c.name: {
            "dtype": c.dtype,
            "sha256": hashlib.sha256(raw.encode(c, batch[c.name])[0]).hexdigest(),
        }
        for c in batch.schema
    }
    assert list(open_source(folder / expected["open"]).audit()) == []


@pytest.mark.parametrize("longest", [1, 40, 9000], ids=["equal", "small", "large"])
def test_any_rows_and_columns_from_several_threads(tmp_path, longest):
    fields = {**make.SCALARS, **make.TOKENS, "Wave": make.EVERY_TYPE["Wave"]}
    batch = batch_of(fields, make.rows_for(fields, 120, longest))
    source = pickle.loads(pickle.dumps(open_source(write(tmp_path / "a", batch, shards=2))))

    def check(seed):
        random = np.random.default_rng(seed)
        rows = random.integers(0, 120, random.integers(1, 30))
        names = random.permutation(batch.schema.names)[: seed % 5].tolist()
        found = source.read(rows, names)
        assert_same(found, batch.select(names).take(rows))
        assert all(getattr(v, "values", v).flags.writeable for v in found.columns.values())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(40)))


def test_a_scan_reads_each_byte_once(tmp_path, monkeypatch):
    batch = Batch({"x": np.zeros((5000, 100), np.float32)})
    source, sizes, preadv = open_source(write(tmp_path / "a", batch)), [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *given: sizes.append(preadv(*given)) or sizes[-1])
    for start in range(0, 5000, 500):
        source.read(np.arange(start, start + 500), ["x"])
    assert sum(sizes) == 5000 * 408


def test_version_2_has_plain_integers(tmp_path):
    values = np.arange(-6, 6, dtype=np.int32).reshape(3, 4)
    path = write(tmp_path / "a", Batch({"x": values.view(np.float32)}))
    schema = [{"blob_fields": ["x"], "desc": "", "schema": {"x": {"type": "int32", "shape": [4]}}}]
    edit_header(path, version="2.0", schema=schema)
    assert_same(load(path), Batch({"x": values}))


def test_any_shard_stands_for_its_set(tmp_path):
    for name in ("set.mindrecord0", "set.mindrecord2", "set.mindrecord1.db"):
        assert_same(load(FIXTURES / name), TOKENS)
    assert_same(load(FIXTURES / "set.mindrecord1", only_shards=True), TOKENS[4:8])
    source = open_source(FIXTURES / "set.mindrecord1")
    assert set(source.files()) == set(FIXTURES.glob("set.*"))
    assert source.locate(9).endswith("set.mindrecord2, row 9 (row 1 of this shard)")
    (tmp_path / "link").symlink_to(FIXTURES / "set.mindrecord1")
    assert_same(load(tmp_path / "link"), TOKENS)


def test_renamed_files_and_windows_addresses(tmp_path):
    write(tmp_path / "types.mindrecord", TOKENS)
    assert_same(load(shutil.copy(FIXTURES / "types.mindrecord", tmp_path / "copy")), TYPES)
    for number in range(3):
        shutil.copy(FIXTURES / f"set.mindrecord{number}", tmp_path / f"new{number}")
    assert_same(load(tmp_path / "new1"), TOKENS)
    copied("set.mindrecord", tmp_path)
    addresses = [f"C:\\data\\set.mindrecord{number}" for number in range(3)]
    edit_header(tmp_path / "set.mindrecord0", shard_addresses=addresses)
    assert_same(load(tmp_path / "set.mindrecord0"), TOKENS)


def test_numbered_files_outside_the_set_are_pointed_out(tmp_path):
    first = write(tmp_path / "a.mindrecord0", TOKENS)
    write(tmp_path / "a.mindrecord1", TOKENS)
    with pytest.warns(TensorDBWarning, match=r"does not list a\.mindrecord1\. "):
        tensordb.open(first)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tensordb.open(first, only_shards=True)
        tensordb.open(FIXTURES / "set.mindrecord0")


def test_a_missing_or_foreign_shard_is_named(tmp_path):
    copied("set.mindrecord", tmp_path)
    (tmp_path / "set.mindrecord1").unlink()
    with pytest.raises(MissingError, match=r"lacks 1 shard: set\.mindrecord1"):
        open_source(tmp_path / "set.mindrecord0")
    shutil.copy(tmp_path / "set.mindrecord2", tmp_path / "set.mindrecord1")
    with pytest.raises(FormatError, match="mindrecord1: this is not shard 1"):
        open_source(tmp_path / "set.mindrecord0")


@pytest.mark.parametrize("name", ["a.mindrecord", "plain"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:200], "truncated"),
        (lambda data: bytes(1 << 14) + data[1 << 14 :], "unfinished"),
        (lambda data: data[::-1] + b"\0\0\0\0AES-GCMENCRYPT", "encrypted.*TENSORDB_MINDRECORD_KEY"),
        (lambda data: data.replace(b'"int32"', b'"array"'), r"before MindRecord 2\.0"),
        (lambda data: data.replace(b'"3.0"', b'"4.0"'), "version"),
        (lambda data: data.replace(b'"page":', b'"page";'), "not JSON"),
        (lambda data: (FIXTURES / "types.mindrecord.db").read_bytes(), "index of a MindRecord"),
    ],
)
def test_bad_files_are_recognised_and_explained(tmp_path, name, spoil, cause):
    path = tmp_path / name
    path.write_bytes(spoil((FIXTURES / "types.mindrecord").read_bytes()))
    assert detect(Probe(path))
    with pytest.raises(FormatError) as caught:
        open_source(path)
    assert caught.value.place == str(path)
    assert caught.match(cause)


@pytest.mark.parametrize("data", [bytes(1 << 15), b'\x08\0\0\0\0\0\0\0{"a": 1}', b"a,b\n1,2\n"])
def test_other_files_are_left_to_other_formats(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert not detect(Probe(tmp_path / "file"))


def test_an_index_is_one_only_beside_its_data(tmp_path):
    assert is_index(Probe(FIXTURES / "types.mindrecord.db"))
    assert not is_index(Probe(FIXTURES / "types.mindrecord"))
    shutil.copy(FIXTURES / "types.mindrecord.db", tmp_path / "a.db")
    assert not is_index(Probe(tmp_path / "a.db"))


def test_the_engine_says_how_to_install_mindspore(monkeypatch):
    monkeypatch.setitem(sys.modules, "mindspore", None)
    with pytest.raises(MissingExtraError, match=r"pip install '\.\[mindspore\]'"):
        open_source(FIXTURES / "types.mindrecord", engine="mindspore")


def test_a_damaged_record_spoils_only_its_row_and_its_half(tmp_path):
    batch = Batch({"label": np.arange(9), "x": np.arange(9, dtype=np.int32)[:, None] + 100})
    path = write(tmp_path / "a", batch)
    path.write_bytes(path.read_bytes().replace(b"\0\0\0\x01\0\x69", b"\0\0\0\x02\0\x69"))
    source = open_source(path)
    with pytest.raises(RecordError, match="a, row 5, column 'x': the record is damaged"):
        source.read(np.arange(9), ["x"])
    with pytest.raises(RecordError, match="a, row 5"):
        source.read_row(5, ["x"])
    assert source.read(np.array([4, 6]), ["x"])["x"].tolist() == [[104], [106]]
    assert source.read(np.array([5]), ["label"])["label"].tolist() == [5]


def test_changed_bytes_raise_nothing_but_our_errors(tmp_path):
    path = copied("types.mindrecord", tmp_path)
    files = {file: np.fromfile(file, np.uint8) for file in tmp_path.iterdir()}
    random = np.random.default_rng(0)
    for _ in range(120):
        for file, data in files.items():
            changed = data.copy()
            used = np.flatnonzero(data)
            near = used[:1500] if random.random() < 0.2 else used
            changed[random.choice(near, 2)] ^= 1 << random.integers(0, 8, 2, np.uint8)
            changed.tofile(file)
        try:
            list(open_source(path).audit())
            open_source(path).read_row(int(random.integers(80)), TYPES.schema.names)
            load(path)
        except TensorDBError as error:
            assert error.place and error.hint
