import itertools
import json
import os
import shutil
from contextlib import nullcontext

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column, Schema
from tensordb.api.dataset import Dataset
from tensordb.formats.base.views import keyed_by_column
from tensordb.formats.memory import BatchSource
from tests.support import random_batch, random_column


def held(data, schema=None):
    return Dataset(BatchSource(data if isinstance(data, Batch) else Batch(data, schema)))


def diff_of(a, b, **options):
    return tensordb.diff(held({"x": a}), held({"x": b}), **options)


@pytest.mark.parametrize("target", ["a_lmdb", "a.mindrecord", "a.npz", "a.parquet"])
def test_a_conversion_is_equal(cli, here, target):
    tensordb.write(tensordb.sample("llnet", 300), "source", format="bin")
    tensordb.write("source", target)
    assert "Equal: 300 rows, 3 columns" in cli.ok("diff", "source", target).out


def test_one_changed_element_is_found(cli, here):
    x = np.zeros((3000, 4, 5), np.float32)
    tensordb.write({"x": x, "y": np.arange(3000)}, "a_lmdb")
    x[1700, 2, 3], x[2900, 0, 1:3] = 0.5, -2
    tensordb.write({"y": np.arange(3000), "x": x}, "b.npz")
    outcome = cli("diff", "a_lmdb", "b.npz", "--rows", "1000:", "--json")
    found = json.loads(outcome.out)
    assert (outcome.code, found["rows"], found["differing_rows"]) == (1, 2000, 2)
    first = {"row": 1700, "column": "x", "element": [2, 3], "a": "0.0", "b": "0.5"}
    assert found["differences"][0] == first
    column = found["columns"]["x"]
    assert (column["elements"], column["max_error"], column["max_error_row"]) == (3, 2, 2900)
    assert "x[2, 3]" in cli("diff", "a_lmdb", "b.npz").out
    assert "within the tolerance" in cli.ok("diff", "a_lmdb", "b.npz", "--atol", 2).out
    cli.ok("diff", "a_lmdb", "b.npz", "-c", "y")
    assert "atol" in cli.fails("diff", "a_lmdb", "b.npz", "--atol", -1)


def test_no_cast_hides_or_invents_a_difference():
    edges = [0, 1, -1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
    columns = [
        np.array(edges, np.int64),
        np.array([0, 1, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64),
        np.array([*edges, 2.0**64, -1 + 2**-50, 1e-300, 0.1, np.inf, np.nan], np.float64),
        np.array([0.1, 1, 2**63, np.inf, -np.inf, np.nan], np.float32),
    ]
    for a, b in itertools.product(columns, repeat=2):
        a, b = np.repeat(a, len(b)), np.tile(b, len(a))
        pairs = zip(a.tolist(), b.tolist(), strict=True)
        found = diff_of(a, b)
        assert found.differing_rows == sum(x != y and (x == x or y == y) for x, y in pairs)
        assert (found.columns[0].schema is None) == (a.dtype == b.dtype)
    assert diff_of([2**62], [2**62 + 1]).columns[0].max_error == 1


def test_tolerances_are_numpy_s():
    rng = np.random.default_rng(0)
    a = rng.choice([0, 1, 100, np.nan, np.inf], 500)
    b = np.where(rng.random(500) < 0.8, a + rng.normal(0, 0.1, 500), rng.permutation(a))
    found = diff_of(a, b, atol=0.05, rtol=0.001)
    assert found.differing_rows == (~np.isclose(a, b, 0.001, 0.05, equal_nan=True)).sum()
    assert json.dumps(found.to_json(), allow_nan=False)


@pytest.mark.parametrize("seed", range(15))
def test_random_rows_differ_where_they_were_swapped(seed):
    rng = np.random.default_rng(seed)
    schema = Schema(random_column(rng, name, optional=0.4) for name in "abc")
    batch = random_batch(rng, schema, 30)
    assert tensordb.diff(held(batch), held(batch)).equal
    order = np.where(rng.random(30) < 0.3, rng.permutation(30), np.arange(30))

    def same(x, y):
        if x is None or y is None or isinstance(x, str | bytes):
            return type(x) is type(y) and x == y
        with np.errstate(invalid="ignore"):
            return np.array_equal(x, y, equal_nan=True)

    for column in tensordb.diff(held(batch), held(batch.take(order))).columns:
        values = batch[column.name]
        assert column.rows == sum(not same(values[i], values[j]) for i, j in enumerate(order))


def test_shapes_text_and_records():
    fixed = held({"x": np.ones((2, 4))})
    assert tensordb.diff(fixed, held({"x": np.ones((2, 4))}, ["x=float64[-1]?"])).equal
    [short] = tensordb.diff(fixed, held({"x": [np.ones(4), np.ones(3)]})).differences
    assert (short.row, short.a, short.b) == (1, "shape [4]", "shape [3]")
    square = diff_of(np.ones((2, 4)), np.ones((2, 2, 2)))
    assert (square.columns[0].schema, square.differing_rows) == ("shape differs", 0)
    assert diff_of(["é", "b"], ["é".encode(), b"c"]).differing_rows == 1
    assert not diff_of(["1"], [1]).equal
    assert "at 500" in diff_of([bytes(900)], [bytes(500) + b"x"]).differences[0].a
    a, b = (held(Batch.from_rows([{"r": [{"w": 1}]}, {"r": [{"w": w}]}])) for w in (2, 5))
    assert tensordb.diff(a, a).equal
    assert [d.row for d in tensordb.diff(a, b).differences] == [1]


def test_row_counts_also_after_a_filter():
    found = diff_of(np.arange(50), np.arange(5000), steps="where(x % 2 == 0)")
    assert (found.equal, found.rows_a, found.rows_b, found.differing_rows) == (False, 25, 2500, 0)
    assert not diff_of(np.arange(0), np.arange(1)).equal


def test_pairing_columns(cli, here):
    tensordb.write({"image": np.ones(3), "label": np.arange(3)}, "a.npz")
    tensordb.write({"t0": np.ones(3), "t1": np.arange(3)}, "b.npz")
    tensordb.write({"label": np.arange(3)}, "c.npz")
    outcome = cli("diff", "a.npz", "b.npz", notes="--by-position")
    assert outcome.code == 1 and "only in B" in outcome.out
    cli.ok("diff", "a.npz", "b.npz", "--by-position")
    assert "label = t1" in cli.ok("diff", "a.npz", "b.npz", "--by-position", "-c", "label").out
    cli.ok("diff", "b.npz", "c.npz", "--by-position", "-c", "t1")
    assert cli("diff", "a.npz", "c.npz", "-c", "image,label").code == 1
    assert "'label'?" in cli.fails("diff", "a.npz", "b.npz", "-c", "lable")


def test_a_schema_applies_where_it_fits(cli, here):
    tensordb.write({"x": np.ones((4, 6), np.float32)}, "export", format="bin")
    shutil.copytree("export/x", "results")
    np.save("wanted.npy", np.ones((4, 6), np.float32))
    cli.ok("diff", "results", "wanted.npy", "--schema", "out=float32[6]", "--by-position")
    outcome = cli("diff", "results", "wanted.npy", "--schema", "data=int32[6]")
    assert outcome.code == 1 and "dtype differs" in outcome.out
    assert "no column 'y'" in cli.fails("diff", "export", "wanted.npy", "--schema", "y=int8")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
def test_the_sign_of_zero_counts_unless_there_is_a_tolerance(dtype):
    signed, plain = np.array([0, -0.0, 1], np.float32), np.array([0, 0, 1], dtype)
    assert [difference.row for difference in diff_of(signed, plain).differences] == [1]
    assert not diff_of(signed, plain, atol=1e-9).differing_rows


def keyed(keys, values=None, **columns):
    values = [ord(key[0]) for key in keys] if values is None else values
    return Dataset(keyed_by_column(held({"key": list(keys), "x": values, **columns}).source))


def bin_folder(path, names):
    os.mkdir(path)
    for number, name in enumerate(names):
        np.float32([number]).tofile(f"{path}/{name}.bin")
    return path


def test_rows_pair_by_key(cli, here):
    keys, order = [f"k{n}" for n in range(3000)], np.random.default_rng(0).permutation(3000)
    x = np.arange(3000.0)
    tensordb.write({"key": keys, "x": x}, "a.npz")
    tensordb.write({"key": [keys[n] for n in order], "x": x[order]}, "b.csv")
    assert cli("diff", "a.npz", "b.csv").code == 1
    assert "Equal: 3,000 rows" in cli.ok("diff", "a.npz", "b.csv", "--join", "key").out
    assert (
        "Equal: 5 rows" in cli.ok("diff", "a.npz", "b.csv", "--join", "key", "--rows", "5:10").out
    )
    x[1234] = -1
    found = tensordb.diff(keyed(keys, x), "b.csv", join="key", rows="1000:")
    assert [(d.row, d.a, d.b) for d in found.differences] == [(1234, "-1.0", "1234.0")]


def test_rows_without_partners_are_differences(cli, here):
    tensordb.write(keyed("xabc"), "a.jsonl")
    tensordb.write(keyed("cyba", [99, 0, 0, 97]), "b.jsonl")
    outcome = cli("diff", "a.jsonl", "b.jsonl", "--join", "key")
    assert outcome.code == 1 and "only in A: 'x'" in outcome.out and "only in B: 'y'" in outcome.out
    found = tensordb.diff("a.jsonl", "b.jsonl", join="key").to_json()
    assert (found["rows"], found["rows_a"], found["rows_b"]) == (3, 4, 4)
    assert [difference["row"] for difference in found["differences"]] == [2]
    assert not tensordb.diff(keyed("ax"), keyed("ya"), join="key").equal
    assert not tensordb.diff(keyed("a"), keyed("b"), join="key").equal


@pytest.mark.parametrize("join", ["key", "position"])
@pytest.mark.parametrize(
    ("ours", "theirs", "ignored"),
    [
        ("a.png a.jpg", "a.png a.jpg", ""),
        ("img/a.png img/b.png", "a.png b.png", "folders: 'img/a.png' with 'a.png'"),
        ("img/a.png img/b.png", "a.bin b.bin", "folders, extensions"),
        ("cat/1.png dog/1.png", "cat/1.JPG dog/1.JPG", "extensions"),
        ("a.png b.png", "a_0.bin b_0.bin", "output number"),
        ("img_1.bin", "img_1_0.bin", "output number"),
        ("john.smith ann.lee", "john.doe ann.wu", None),
        ("v1.1", "v1.2", None),
        ("a/x b/y c/z", "a/x b/y OTHER/z", None),
        ("a/x b/y c/z", "a/x b/y z", None),
        ("cat/a.jpg cat/b.jpg", "dog/a.jpg dog/b.jpg", None),
        ("a.png b.png", "a.png b.jpg", None),
        ("a.png b.png", "a_0.bin b_1.bin", None),
        ("take cut", "take_1 cut_1", None),
        ("07x 08x", "7x 8x", None),
    ],
)
def test_keys_match_by_one_rule_that_a_note_names(here, join, ours, theirs, ignored):
    """Exports keep their keys beside the columns, so the keys are compared in order too."""
    for name, keys in (("a", ours.split()), ("b", theirs.split())):
        tensordb.write(keyed(keys, range(len(keys))), name, "bin", columns=["x"])
    with pytest.warns(tensordb.TensorDBWarning, match=ignored) if ignored else nullcontext():
        assert tensordb.diff("a", "b", join=join).equal == (ignored is not None)


def test_keys_match_after_a_replacement():
    a, b = keyed(["a_gt.png"]), keyed(["a.png"])
    assert not tensordb.diff(a, b, join="key").equal
    assert tensordb.diff(a, b, join="key", key_replace={"_gt": ""}).equal


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (keyed("aba"), {}, "row 0 has the key 'a' too"),
        (held({"x": [1]}), {}, "no keys to join by"),
        (keyed("ab"), {"key_replace": "a"}, "OLD=NEW"),
        (keyed("ab"), {"key_replace": "a=b", "join": "position"}, 'only serves join="key"'),
        (keyed("ab"), {"join": "name"}, 'one of "position", "key"'),
    ],
)
def test_keys_that_cannot_pair(b, options, message):
    with pytest.raises(tensordb.TensorDBError, match=message):
        tensordb.diff(keyed("ab"), b, **{"join": "key", **options})


@pytest.mark.parametrize(
    "steps", ["v |= noise(1)", "unbatch(v)", "shuffle(buffer=9)", "repeat(2)", "where(x != 98)"]
)
def test_steps_treat_partners_alike(steps):
    v = np.arange(12.0).reshape(4, 3)
    assert tensordb.diff(
        keyed("abcd", v=v), keyed("dcba", v=v[::-1]), join="key", steps=steps
    ).equal


def test_a_filter_leaves_the_other_pairs_in_step():
    a, b = keyed("abcdz", [1, 2, 3, 4, 0]), keyed("dcba", [4, 3, 0, 1])
    found = tensordb.diff(a, b, join="key", steps="where(x > 0)")
    assert (found.rows, found.differing_rows, found.only_in_a) == (3, 0, ["b"])


@pytest.mark.parametrize(
    ("ours", "theirs", "equal", "notes"),
    [
        ("abc", "abd", False, []),
        ("012", "013", False, []),
        (["a_0", "b_0"], ["a_1", "b_1"], False, []),
        ("abc", "abc", True, []),
        ("abc", ["0000000", "0000001", "0000002"], True, []),
        ("012", ["0000000_0", "0000001_0", "0000002_0"], True, ["leading zeros"]),
        ("abc", ["a_0", "b_0", "c_0"], True, ["output number"]),
        (["a_0", "b_0"], ["a_output_0", "b_output_0"], True, ["output number"]),
    ],
)
def test_the_names_of_bin_files_are_compared(cli, here, ours, theirs, equal, notes):
    command = "diff", bin_folder("a", ours), bin_folder("b", theirs), "--schema", "x=float32"
    outcome = cli(*command, notes=notes)
    assert (outcome.code, "the names of" in outcome.out) == (int(not equal), not equal)
    cli.ok(*command, "-c", "x", notes=notes if equal else "the names of")


def test_keys_that_only_count_rows_are_not_names(here):
    numbers = np.float32([0, 1, 2])
    named = keyed(["17.png", "3.png", "cat.png"], numbers)
    tensordb.write(named, "export", "bin", columns=["x"])
    assert tensordb.diff("export", "export/x").equal
    assert tensordb.diff("export", bin_folder("plain", "012"), schema="x=float32").equal
    assert tensordb.diff(
        "export", keyed(["00000001", "00000002", "00000003"], numbers), columns="x"
    ).equal
    tensordb.write(keyed(["17.png", "4.png", "cat.png"], numbers), "other", "bin", columns=["x"])
    [difference] = tensordb.diff("export", "other").differences
    assert (difference.row, difference.column, difference.b) == (1, "key", "'4.png'")


def test_the_same_number_must_mean_the_same_class():
    def labels(*classes):
        return held({"label": [0, 1]}, [Column("label", "int64", classes=classes)])

    found = tensordb.diff(labels("ant", "cat"), labels("ant", "dog"))
    assert not found.equal
    assert found.columns[0].schema == "class 1 is 'cat' in A and 'dog' in B"
    assert tensordb.diff(labels("ant", "cat"), labels("ant", "cat", "dog")).equal
    assert tensordb.diff(labels("ant", "cat"), labels()).equal


def test_times_in_other_units_differ(cli, here):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    for name, kind in {"ms": pa.timestamp("ms"), "us": pa.timestamp("us"), "n": pa.int64()}.items():
        pq.write_table(pa.table({"t": pa.array([1000], kind)}), f"{name}.parquet")
    note = "read as whole numbers"
    outcome = cli("diff", "ms.parquet", "us.parquet", notes=note)
    assert outcome.code == 1 and "times count in ms in A and in us in B" in outcome.out
    for other in ("ms.parquet", "n.parquet"):
        cli.ok("diff", "ms.parquet", other, notes=note)


def test_comparing_no_rows_is_not_a_success():
    for options in ({"rows": "5:"}, {"steps": "where(x > 9)"}):
        with pytest.raises(tensordb.TensorDBError, match="no row is left"):
            diff_of([1], [2], **options)
    with pytest.warns(tensordb.TensorDBWarning, match="both datasets are empty"):
        assert diff_of(np.arange(0), np.arange(0)).equal


def test_options_without_an_effect_get_a_note():
    with pytest.warns(tensordb.TensorDBWarning, match="no compared column holds numbers"):
        diff_of(["a"], ["a"], atol=1)
    with pytest.warns(tensordb.TensorDBWarning, match="already open"):
        diff_of([1], [1], checksums=False)
