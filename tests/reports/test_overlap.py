import json
import shlex
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tensordb
from tensordb import Batch, Column, TensorDBError, TensorDBWarning
from tensordb.steps.row_hashes import plain_decimal
from tests.examples.manual import save_pictures
from tests.support import COMMAND

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:dropped")]


def rows(found):
    return [(pair.a, pair.b) for pair in found.pairs]


def both(layout_a, a, layout_b, b, **options):
    for name, layout, values in (("a", layout_a, a), ("b", layout_b, b)):
        column = Column.parse(f"x={layout}") if isinstance(layout, str) else layout
        tensordb.write(Batch({"x": values}, [column]), f"{name}.parquet")
    return tensordb.overlap("a.parquet", "b.parquet", **options)


@pytest.fixture
def photos():
    save_pictures("photos", [f"{kind}/{n}.png" for kind in ("cat", "dog") for n in range(3)])


@pytest.mark.parametrize(
    ("path", "format", "dtype"),
    [
        ("b", "lmdb", "int64"),
        ("b.parquet", None, "uint8"),
        ("b.npz", None, "float16"),
        ("b.mindrecord", None, "float32"),
        ("b.jsonl", None, "int64"),
    ],
)
def test_it_finds_what_a_loop_finds_in_any_format_and_dtype(path, format, dtype):
    a, b = np.random.default_rng(0).integers(0, 4, (2, 200, 2, 2))
    tensordb.write({"x": a.astype("int32")}, "a", format="lmdb")
    tensordb.write({"x": b.astype(dtype)}, path, format=format)
    a, b = a.tolist(), b.tolist()
    shared = [(a.index(value), row) for row, value in enumerate(b) if value in a]
    assert rows(tensordb.overlap("a", path, columns="x")) == shared
    repeated = [(b.index(value), row) for row, value in enumerate(b) if value in b[:row]]
    assert rows(tensordb.overlap(path)) == repeated


def named(*classes):
    return Column("x", "int32", classes=classes)


@pytest.mark.parametrize(
    ("layout_a", "a", "layout_b", "b", "pairs"),
    [
        ("int32[2]", [[1, 2], [3, 0]], "int64[-1]?", [[3], None, [1, 2]], [(0, 2)]),
        ("int64", [2**53 + 1, 2**60, 0], "float64", [2.0**53, 2.0**60, -0.0], [(1, 1), (2, 2)]),
        ("int64", [-1, 2**63 - 1], "uint64", [2**64 - 1, 2**63, 2**63 - 1], [(1, 2)]),
        ("int8", [-1, 1], "uint8", [255, 1], [(1, 1)]),
        ("int32", [1], "float32", [1.5], []),
        ("bool", [True], "int64?", [2, 1], [(0, 1)]),
        ("float32", [0.1, np.nan], "float64", [0.1, np.nan], [(0, 0), (1, 1)]),
        ("float64[1]", [[0], [0.1], [1e300]], "float32[1]", [[0.1], [0.2]], [(1, 0)]),
        ("records(n=float64)", [[{"n": 0.1}]], "records(n=float16)", [[{"n": 0.1}]], [(0, 0)]),
        ("string", ["é", "a"], "bytes", [b"b", "é".encode()], [(0, 1)]),
        (named("cat", "dog"), [1], named("dog", "cat"), [1, 0], [(0, 1)]),
        (named("cat", "dog"), [1], "string", ["cat", "dog"], [(0, 1)]),
        ("records(n=int8)", [[{"n": 1}]], "records(n=int64)", [[], [{"n": 1}]], [(0, 1)]),
    ],
)
def test_values_are_compared_whatever_their_layouts(layout_a, a, layout_b, b, pairs):
    assert rows(both(layout_a, a, layout_b, b)) == pairs


@pytest.mark.parametrize(
    ("layout_a", "a", "layout_b", "b", "hint"),
    [
        ("string", ["1"], "int64", [1], "cast"),
        ("int32[4]", [[1] * 4], "int32[2,2]", [[[1] * 2] * 2], r"reshape\(\[4\]\)"),
        ("int32[3]", [[1, 2, 0]], "int32[-1]", [[1, 2], [1]], "pad"),
        ("uint8[1]", [[51]], "float32[1]", [[0], [1], [0.2]], "steps_a=.*rescale"),
        ("string", ["a.gif"], "bytes", [b"GIF89a"], "files="),
    ],
)
def test_columns_that_could_never_be_equal_are_an_error(layout_a, a, layout_b, b, hint):
    with pytest.raises(TensorDBError, match=f"no two values could be equal.*{hint}"):
        both(layout_a, a, layout_b, b)


@pytest.mark.parametrize("other", ["us.parquet", "us_lmdb"])
def test_times_in_different_units_are_an_error(cli, other):
    for unit, value in (("s", 1), ("us", 10**6)):
        pq.write_table(pa.table({"t": pa.array([value], pa.duration(unit))}), f"{unit}.parquet")
    cli.ok("create", "us.parquet", "-o", "us_lmdb", notes=...)
    hint = cli("overlap", "s.parquet", other, "--step-b", "where(t > 0)", notes=...).err.strip()
    assert "in s, and B in us" in hint
    step = shlex.split(hint.splitlines()[-1].removesuffix("."))[-2:]
    assert cli("overlap", "s.parquet", other, *step, notes=...).code == 1


def test_decimals_are_compared_by_value():
    values = [Decimal(text) for text in ("10.5", "100", "0", "1")]
    pq.write_table(pa.table({"x": pa.array(values[:3], pa.decimal128(9, 1))}), "a.parquet")
    pq.write_table(pa.table({"x": pa.array(values, pa.decimal128(20, 9))}), "b.parquet")
    assert rows(tensordb.overlap("a.parquet", "b.parquet")) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("text", "plain"), [("0.E-9", "0"), ("0E-9", "0"), ("1.E+2", "100"), ("-1.0E-8", "-0.00000001")]
)
def test_decimals_are_the_same_whichever_pyarrow_wrote_their_text(text, plain):
    assert plain_decimal(text) == plain


def test_the_index_of_pandas_is_not_compared():
    frame = pd.DataFrame({"text": list("aabcd")}).iloc[[1, 0, 4, 2]]
    frame.to_parquet("p.parquet")
    frame.to_csv("p.csv", index_label="Unnamed: 0")
    for path in ("p.parquet", "p.csv"):
        assert rows(tensordb.overlap(path)) == [(0, 1)]
        assert len(tensordb.open(path, steps=["unique()"])) == 3


def test_a_column_of_nulls_is_an_error_unless_others_decide():
    with pytest.raises(TensorDBError, match="null in every row of B"):
        both("int8?", [1], "int8?", [None])
    tensordb.write(Batch({"x": [1, 1], "y": [None] * 2}, ["x=int8", "y=int8?"]), "c.parquet")
    assert rows(tensordb.overlap("c.parquet", "c.parquet")) == [(0, 0), (0, 1)]
    with pytest.raises(TensorDBError, match="null in every row"):
        tensordb.overlap("c.parquet", columns="y")


@pytest.mark.parametrize("stored", ["decode", "decode | chw", 'decode | encode("bmp")'])
def test_the_step_that_the_error_names_settles_it(cli, photos, stored):
    cli.ok("create", "photos", "--rows", "4", "-s", f"image |= {stored}", "-o", "db")
    other = "db.parquet" if "bmp" in stored else "db.npz"
    cli.ok("convert", "db", "-o", other, notes=...)
    hint = cli.fails("overlap", "photos", other, "-c", "image").strip().removesuffix(".")
    done = cli("overlap", "photos", other, "-c", "image", "--json", *shlex.split(hint)[-2:])
    assert (done.code, [pair["a"] for pair in json.loads(done.out)["pairs"]]) == (1, [4])


def test_a_step_that_suits_one_side_points_to_the_flag_for_it(cli, photos):
    cli.ok("create", "photos", "-s", "image |= decode", "-o", "db")
    assert "--step-a or --step-b" in cli.fails("overlap", "photos", "db", "-s", "image |= decode")


def test_duplicates_come_with_keys_and_labels(cli, photos):
    assert "No duplicates in image" in cli.ok("overlap", "photos").out
    shutil.copy("photos/cat/0.png", "photos/cat/9.png")
    shutil.copy("photos/cat/1.png", "photos/dog/9.png")
    done = cli("overlap", "photos", "-c", "image")
    assert done.code == 1
    assert done.out.index("dog/9.png") < done.out.index("labels differ") < done.out.index("cat/9")
    found = json.loads(cli("overlap", "photos", "--json").out)
    assert (found["count"], found["label_conflicts"]) == (2, 1)
    assert list(found["pairs"][1].values()) == [1, 7, "cat/1.png", "dog/9.png", "cat", "dog", True]
    assert found == tensordb.overlap("photos").to_json()


def test_labels_are_compared_by_name(photos):
    shutil.copytree("photos/dog", "others/dog")
    shutil.copytree("photos/cat", "others/fox")
    tensordb.write(tensordb.open("others"), "db", format="lmdb")
    found = tensordb.overlap("photos", "db")
    assert [pair.labels_differ for pair in found.pairs] == [False] * 3 + [True] * 3


def test_another_column_can_be_the_label():
    tensordb.write({"x": [1, 1, 1], "y": [[0, 1], [0, 1], [1, 0]]}, "a.parquet")
    found = tensordb.overlap("a.parquet", label="y")
    assert [pair.labels_differ for pair in found.pairs] == [False, True]


def save_hugging_face(path, cells, in_lists=False):
    cells, feature = [{"bytes": data, "path": name} for data, name in cells], {"_type": "Image"}
    table = pa.table({"image": [[cell] for cell in cells] if in_lists else cells})
    features = json.dumps({"info": {"features": {"image": [feature] if in_lists else feature}}})
    pq.write_table(table.replace_schema_metadata({"huggingface": features}), path)


@pytest.mark.parametrize("in_lists", [False, True])
def test_a_hugging_face_picture_is_its_bytes(in_lists):
    cells = [(b"a", "x.png"), (b"a", "y.png"), (None, "p.png"), (None, "q.png")]
    save_hugging_face("hf.parquet", cells, in_lists)
    assert rows(tensordb.overlap("hf.parquet", rows=":2")) == [(0, 1)]
    assert len(tensordb.open("hf.parquet", steps=["unique(image)"])) == 3
    with pytest.raises(TensorDBError, match=r"hf\.parquet: only the path of 'p\.png'"):
        tensordb.overlap("hf.parquet")


@pytest.mark.parametrize("decoded", [False, True])
def test_hugging_face_pictures_without_bytes_have_to_be_loaded(photos, decoded):
    shutil.copy("photos/dog/1.png", "copy.png")
    cells = [(Path("photos/cat/2.png").read_bytes(), "gone.png"), (None, "copy.png")]
    save_hugging_face("hf.parquet", cells)
    steps = {"steps_a": "image |= decode", "steps_b": "image.bytes |= decode"} if decoded else {}
    with pytest.raises(TensorDBError, match='files="image"'):
        tensordb.overlap("photos", "hf.parquet", **steps)
    assert rows(tensordb.overlap("photos", "hf.parquet", files="image", **steps)) == [
        (2, 0),
        (4, 1),
    ]
    with pytest.raises(TensorDBError, match="does not hold paths"):
        tensordb.overlap("photos", "photos", files="image")


@pytest.mark.parametrize("sources", [["b.csv"], ["a.csv", "b.csv"], ["b.csv", "--rows", "1:"]])
@pytest.mark.parametrize("other", ["id", "row"])
def test_the_command_that_it_prints_removes_the_rows(cli, sources, other):
    pd.DataFrame({"x": [7, 8]}).to_csv("a.csv", index=False)
    pd.DataFrame({"x": [1, 7, 2, 7], other: [3, 2, 1, 0]}).to_csv("b.csv", index=False)
    words = shlex.split(cli("overlap", *sources, "-c", "x").out.rpartition(": tensordb")[2])
    cli.ok(*words[:-1], "clean.csv")
    left = pd.read_csv("clean.csv")
    assert list(left) == ["x", other]
    assert list(left["x"]) == ([1, 2] if "a.csv" in sources else [1, 7, 2])


def test_one_value_in_very_many_rows_gives_one_pair_each(cli):
    np.save("a.npy", np.zeros(20_000))
    found = tensordb.overlap("a.npy", "a.npy")
    assert rows(found) == [(0, row) for row in range(20_000)]
    assert len(tensordb.open("a.npy", steps=found.removal)) == 0
    assert len(cli("overlap", "a.npy", "a.npy").out) < 1000


def test_it_exits_with_1_even_if_the_reader_closes_the_pipe():
    np.save("a.npy", np.zeros(5000))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "overlap", "a.npy", "--json"], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_rows_keep_their_numbers_after_steps_and_skipping():
    np.savez("a.npz", x=[0, 999, 5, 6, 5])
    steps = ["where(x > 0)", 'x |= cast("uint8")']
    with pytest.warns(TensorDBWarning, match="skipped.*row 1"):
        assert rows(tensordb.overlap("a.npz", steps=steps, on_error="skip")) == [(2, 4)]
    dataset = tensordb.open("a.npz")
    assert rows(tensordb.overlap(dataset[:3], dataset[3:])) == [(2, 1)]


def test_columns_of_other_names_are_paired_by_position(cli):
    np.savez("a.npz", image=[[1], [2]], label=[0, 1])
    np.save("b.npy", [[2]])
    assert "--by-position" in cli.fails("overlap", "a.npz", "b.npy")
    assert "--by-position" in cli.fails("overlap", "a.npz", "b.npy", "-c", "image")
    assert cli("overlap", "a.npz", "b.npy", "-c", "image", "--by-position").code == 1
    assert cli("overlap", "a.npz", "image=b.npy", "-c", "image").code == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-c", "y"], "no column 'y'"),
        (["a.npz", "-c", "y"], "no column 'y'"),
        (["a.npz", "-c", "y", "--by-position"], "no column 'y'"),
        (["--label", "y"], "no column 'y'"),
        (["missing.npz"], "missing.npz"),
        (["--step-b", "unique"], "only one dataset"),
        (["a.npz", "--join", "key"], "by their values"),
        (["-s", "where(x > 5)"], "no row is left"),
        (["-s", "repeat"], "needs all the rows"),
    ],
)
def test_mistakes(cli, arguments, cause):
    np.savez("a.npz", x=[1, 2])
    assert cause in cli.fails("overlap", "a.npz", *arguments)
