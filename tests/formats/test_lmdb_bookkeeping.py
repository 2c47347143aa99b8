"""Which entries of an LMDB are rows, in every dialect and for every kind of key."""

import fractions
import gzip
import hashlib
import io
import json
import pickle
import struct
import warnings

import lmdb
import msgpack
import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb.formats.lmdb.bookkeeping import find_named_databases
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.pages import PageFile
from tests import classic

WORDS = "ant bee cat dog eel fox gnu hen ibis jay kiwi lynx".split()  # noqa: SIM905


def picture(n):
    file = io.BytesIO()
    Image.new("L", (2, 2), n).save(file, "PNG")
    return file.getvalue()


def as_json(value):
    return json.dumps(value).encode()


# For each dialect: row n, and how its writers store plain data.
DIALECTS = {
    "pickle": (lambda n: pickle.dumps({"n": n}), pickle.dumps),
    "msgpack": (lambda n: msgpack.packb({"n": n}), msgpack.packb),
    "images": (picture, as_json),
    "datum": (lambda n: classic.datum((1, 1, 1), data=b"a", label=n), as_json),
    "tensorprotos": (lambda n: classic.record({"data_type": 2, "int32_data": [n]}), pickle.dumps),
    "raw": (lambda n: gzip.compress(b"row %d" % n, mtime=0), as_json),
}
KEYS = {
    "numbers": str,
    "from 1": lambda n: str(n + 1),
    "padded": "{:08d}".format,
    "gaps": lambda n: str(n * 7),
    "hashes": lambda n: hashlib.sha1(b"%d" % n).hexdigest(),
    "packed": lambda n: struct.pack(">I", n),
    "paths": lambda n: f"train/{WORDS[n]}.jpg",
    "names": "img_{:03d}".format,
}


def opened(path, **options):
    """The rows, the dialect and the notes."""
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        dataset = tensordb.open(path, **options)
    notes = " ".join(str(note.message).removeprefix(f"{path}: ") for note in told)
    return dataset.load().to_rows(), dataset.source.details()["dialect"], notes


def assert_left_out(tmp_path, rows, extra):
    """With the `extra` entries the database reads as it does without, apart from one note."""
    expected, dialect, notes = opened(classic.put(tmp_path / "clean", rows))
    assert not notes
    path = classic.put(tmp_path / "extra", rows | extra)
    found, found_dialect, notes = opened(path)
    assert (repr(found), found_dialect) == (repr(expected), dialect)
    assert notes.startswith(f"left out {len(extra)} entr")
    assert all(repr(key) in notes for key in extra)
    assert not list(tensordb.open(path, format="lmdb:raw").source.audit())
    everything, _, notes = opened(path, format="lmdb:raw")
    assert (len(everything), notes) == (len(rows) + len(extra), "")
    return found, dialect


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_entries_that_sort_first_last_and_between(tmp_path, dialect, keys):
    row, dumps = DIALECTS[dialect]
    extra = {"#info": {"by": "me"}, "__metadata__": {"nframes": 12}, "count": 12, "zoo": ["a"]}
    rows = {KEYS[keys](n): row(n) for n in range(12)}
    _, found = assert_left_out(tmp_path, rows, {key: dumps(v) for key, v in extra.items()})
    assert found == dialect


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_bookkeeping_may_outnumber_the_rows(tmp_path, dialect, count):
    row, dumps = DIALECTS[dialect]
    extra = {"num_examples": count, "format": "json", "version": "1.0a", "id_to_idx": {"a": 0}}
    rows = {n: row(n) for n in range(count)}
    assert_left_out(tmp_path, rows, {key: dumps(value) for key, value in extra.items()})


@pytest.mark.parametrize(
    ("row", "key", "value"),
    [
        (pickle.dumps({"n": 1}), "num_examples", pickle.dumps(12)),
        (msgpack.packb({"n": 1}), "__metadata__", msgpack.packb({"nframes": 12})),
        (pickle.dumps({"n": 1}), "5_meta", pickle.dumps({"n": "a description"})),
        (pickle.dumps({"n": 1}), "args", pickle.dumps(fractions.Fraction(1))),
        (pickle.dumps({"n": 1}), "done", b""),
        (pickle.dumps({"n": 1}), "ids", pickle.dumps(list(range(200_000)))),
        (pickle.dumps(7), "size", pickle.dumps(12)),
        (b"some text", "size", b"12"),
        (b"\0\1\2\3", "size", struct.pack("<q", 12)),
        (b"<n>1</n>", "length", b"12"),
    ],
    ids=range(10),
)
def test_one_entry_beside_numbered_rows(tmp_path, row, key, value):
    assert_left_out(tmp_path, dict.fromkeys(range(12), row), {key: value})


@pytest.mark.parametrize("count", [12, 3000])
@pytest.mark.parametrize("key", ["#count", "num_examples"])
def test_the_order_is_numeric(tmp_path, key, count):
    rows = {n: pickle.dumps({"n": n}) for n in range(count)}
    found, _ = assert_left_out(tmp_path, rows, {key: pickle.dumps(count)})
    assert found == [{"n": n} for n in range(count)]


@pytest.mark.parametrize(
    "rows",
    [
        {f"{name}-{n:09d}": b"text" for name in ("image", "label") for n in (1, 2)}
        | {"num-samples": b"2"},
        {0: b"a.jpg A", 1: b"b.jpg B", "total_number": b"2"},
        {f"{size}-{n:05d}": picture(n) for size in (8, 16) for n in (0, 1)} | {"length": b"2"},
    ],
    ids=["ocr", "ocr lines", "stylegan2"],
)
def test_dialects_with_several_keys_a_row(tmp_path, rows):
    assert_left_out(tmp_path, rows, {"!meta": as_json({"a": 1}), "info": b"some text"})


def test_basicsr(tmp_path):
    rows = {"a": bytes(12), "a.meta": b"2, 2, 3", "b": bytes(12), "b.meta": b"2, 2, 3"}
    assert assert_left_out(tmp_path, rows, {"__info__": as_json({"a": 1})})[1] == "basicsr"


@pytest.mark.parametrize("key", ["#first", "1_between", "last"])
def test_an_entry_added_to_a_database_of_ours(tmp_path, key):
    tensordb.write({"x": np.arange(12)}, tmp_path / "ours", "lmdb")
    found, _ = assert_left_out(tmp_path, classic.items(tmp_path / "ours"), {key: b"notes"})
    assert found == [{"x": n} for n in range(12)]


@pytest.mark.parametrize("keys", [*KEYS.values(), WORDS.__getitem__])
@pytest.mark.parametrize("value", [b"", b"12", pickle.dumps(11), b"\x80\x04cut"])
def test_an_entry_keyed_like_the_rows_is_a_row(tmp_path, keys, value):
    entries = {keys(n): value if n == 5 else pickle.dumps({"n": n}) for n in range(12)}
    assert len(tensordb.open(classic.put(tmp_path, entries))) == 12


@pytest.mark.parametrize("seed", range(40))
def test_no_row_is_dropped_for_its_key_alone(tmp_path, seed):
    rng = np.random.default_rng(seed)
    row = list(DIALECTS.values())[seed % len(DIALECTS)][0]
    usual = [*KEYS.values(), WORDS.__getitem__][rng.integers(len(KEYS) + 1)]
    odd = ["metadata", "__pad__", "r2d2", "a/b", "x.y", "文字", "7", "num_examples", "ice cream"]
    keys = {*map(usual, range(rng.integers(1, 12))), *rng.choice(odd, rng.integers(1, 5))}
    found, _, notes = opened(classic.put(tmp_path, {key: row(1) for key in keys}))
    assert len(found) == len(keys)
    assert "left out" not in notes


def test_an_odd_key_with_a_value_like_the_rows_gets_a_note(tmp_path):
    entries = dict.fromkeys([0, 1, 2, "mean"], pickle.dumps(np.ones(3)))
    found, _, notes = opened(classic.put(tmp_path, entries))
    assert [row["key"] for row in found] == ["0", "1", "2", "mean"]
    assert "read as rows" in notes and "'mean'" in notes


@pytest.mark.parametrize("value", [np.ones(3), 40, ["a", "b"], {"n": 1}, "text"])
def test_a_vocabulary_keeps_the_words_length_and_keys(tmp_path, value):
    entries = dict.fromkeys([*WORDS, "length", "keys"], pickle.dumps(value))
    found, _, notes = opened(classic.put(tmp_path, entries))
    assert (len(found), notes) == (14, "")


@pytest.mark.parametrize("value", [40, ["a", "b"], {"n": 1}])
def test_known_names_keep_their_meaning_among_words(tmp_path, value):
    entries = dict.fromkeys(WORDS, value) | {"length": 12, "keys": WORDS[::-1], "__len__": 12}
    found, _, notes = opened(
        classic.put(tmp_path, {k: pickle.dumps(v) for k, v in entries.items()})
    )
    assert ([row["key"] for row in found], notes) == (WORDS[::-1], "")


@pytest.mark.parametrize(
    "entries",
    [
        {"name": b"x", "sha256": bytes(32), "version": b"1", "options": b"{}"},
        {"2020": b"{}", "name": b"x", "data": bytes(32)},
        {"img_1": bytes(32), "img_2": bytes(32), "img_last": b"text"},
        {"0": b"{}", "cat": b"a", "dog": b"b"},
        {**dict.fromkeys(range(9), bytes(32)), **{f"{n}_label": b"cat" for n in range(8)}},
        {"a1": bytes(32), "b2": bytes(32), "c3": bytes(32), "cat": bytes(32), "dog": b"text"},
    ],
)
def test_entries_that_are_data_themselves_stay(tmp_path, entries):
    found, _, notes = opened(classic.put(tmp_path, entries))
    assert (len(found), notes) == (len(entries), "")


def test_only_bookkeeping_is_no_rows(tmp_path):
    path = classic.put(tmp_path, {"__len__": pickle.dumps(0), "__keys__": pickle.dumps([])})
    assert opened(path)[0] == []


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (str, ["#info", "meta_v2"]),
        (KEYS["hashes"], ["__meta__", "classes", "count"]),
        (lambda n: f"train/{n}.jpg", ["count", "zoo"]),
        (lambda n: "".join(chr(97 + int(digit)) for digit in str(n)), ["__meta__"]),
    ],
)
def test_a_large_database_is_not_scanned_on_opening(tmp_path, monkeypatch, keys, names):
    monkeypatch.setattr("tensordb.formats.lmdb.bookkeeping._SEARCHED_LEAVES", 10)
    monkeypatch.setattr("tensordb.formats.lmdb.row_order._SCANNED_KEYS", 10)
    entries = dict.fromkeys(map(keys, range(30_000)), bytes(900)) | dict.fromkeys(names, b"{}")
    path, pages, page = classic.put(tmp_path, entries), set(), PageFile.page
    monkeypatch.setattr(PageFile, "page", lambda *args: pages.add(args[1]) or page(*args))
    with pytest.warns(tensordb.TensorDBWarning, match=", ".join(map(repr, names))):
        dataset = tensordb.open(path)
    assert len(dataset) == 30_000
    assert len(pages) < PageFile(path / "data.mdb").meta.leaves / 4


def test_a_key_among_the_numbers_of_a_large_database(tmp_path):
    path = classic.put(tmp_path, dict.fromkeys(range(30_000), bytes(20)) | {"1234_meta": b"{}"})
    with pytest.warns(tensordb.TensorDBWarning, match="'1234_meta'"):
        assert tensordb.open(path)[10_000]["key"] == "10000"


def add_named(path, names, **options):
    with lmdb.open(str(path), max_dbs=300, map_size=1 << 28, sync=False) as env:
        for name in names:
            with env.begin(env.open_db(name.encode(), **options), write=True) as transaction:
                transaction.put(b"0", b"a row")
    return path


@pytest.mark.parametrize("format", [None, "lmdb:raw"])
@pytest.mark.parametrize("dupsort", [False, True])
@pytest.mark.parametrize("count", [1, 200])
def test_named_databases_alone_are_refused_by_name(tmp_path, count, dupsort, format):
    add_named(tmp_path, [f"video{n:03d}" for n in range(count)], dupsort=dupsort)
    with pytest.raises(tensordb.TensorDBError, match=r"sub-databases \(video000") as caught:
        tensordb.open(tmp_path, format=format)
    assert caught.value.kind == "unsupported"


@pytest.mark.parametrize("names", [["meta"], ["12"], [f"5{n:03d}" for n in range(200)]])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_named_databases_among_rows_are_left_out(tmp_path, dialect, names):
    path = classic.put(tmp_path, {n: DIALECTS[dialect][0](n) for n in range(12)})
    expected, _, _ = opened(path)
    found, _, notes = opened(add_named(path, names))
    assert repr(found) == repr(expected)
    assert f"{len(names)} named database" in notes and repr(names[0]) in notes
    assert len(opened(path, format="lmdb:raw")[0]) == 12


@pytest.mark.parametrize("keys", [str, "row{:05d}".format])
def test_a_named_database_keyed_like_the_rows_of_a_large_one(tmp_path, monkeypatch, keys):
    monkeypatch.setattr("tensordb.formats.lmdb.bookkeeping._SEARCHED_LEAVES", 10)
    path = classic.put(tmp_path, {keys(n): bytes(900) for n in range(3000) if n != 1234})
    found, _, notes = opened(add_named(path, [keys(1234)]))
    assert len(found) == 2999
    assert notes.startswith(f"left out 1 named database: {keys(1234)!r}.")


@pytest.mark.parametrize("version", classic.FORMAT_VERSIONS)
def test_free_pages_are_not_taken_for_a_named_database(tmp_path, monkeypatch, version):
    monkeypatch.setattr("tensordb.formats.lmdb.bookkeeping._SEARCHED_LEAVES", 10)
    for step in (1, 2, 3, 5, 700):
        classic.put(tmp_path, dict.fromkeys(range(0, 3000, step), bytes(900 + step * 9)), **version)
    database, pages, page = Database(add_named(tmp_path, ["odd"])), set(), PageFile.page
    monkeypatch.setattr(PageFile, "page", lambda *args: pages.add(args[1]) or page(*args))
    assert [name.rstrip(b"\0") for name in find_named_databases(database)] == [b"odd"]
    assert len(pages) < 50


@pytest.mark.parametrize(
    "entries",
    [
        {f"{n:05d}": picture(1) for n in range(100)} | {f"label_{n:05d}": b"3" for n in range(20)},
        {f"user{n}": pickle.dumps({"name": "a", "age": n, "mail": "x"}) for n in range(12)}
        | {"admin": pickle.dumps({"name": "root", "age": None, "mail": None})},
        {f"img_{n}": pickle.dumps(n) for n in range(20)} | {"img_last": pickle.dumps(20)},
        {f"{n:x}": pickle.dumps(n) for n in range(11)},
    ],
    ids=["a partial series", "empty fields", "equal to the count", "hex keys"],
)
def test_rows_that_only_look_like_bookkeeping_are_kept(tmp_path, entries):
    with lmdb.open(str(tmp_path), map_size=1 << 22) as env, env.begin(write=True) as txn:
        for key, value in entries.items():
            txn.put(key.encode(), value)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        assert len(tensordb.open(tmp_path)) == len(entries)
    assert not [note for note in told if "left out" in str(note.message)]
