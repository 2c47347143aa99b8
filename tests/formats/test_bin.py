import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.formats.base.naming import index_formatter
from tests.support import ROOT, assert_same, tree

X = np.arange(7 * 6, dtype=np.float32).reshape(7, 2, 3)
LABEL = np.arange(7, dtype=np.int32)


@pytest.fixture(autouse=True)
def source(here):
    np.savez("in.npz", x=X, label=LABEL)


def export(cli, *flags, notes=()):
    return cli.ok("export-bin", "in.npz", "-o", "out", *flags, notes=notes)


def contents(folder):
    return [data for _, data in sorted(tree(folder).items())]


def test_the_llnet_export_beside_its_source(cli, here):
    os.mkdir("val")
    Path("val/val.mindrecords").write_bytes((ROOT / "examples/llnet/val.mindrecords").read_bytes())
    outcome = cli.ok(
        "export-bin", "val/val.mindrecords", "-c", "noise_darkened,origin", "-o", "val"
    )
    assert "val/origin/          float32[1,289]  1,156 bytes a file  100 files" in outcome.out
    assert sorted(os.listdir("val")) == [
        "noise_darkened", "origin", "tensordb.json", "tensordb.side", "val.mindrecords",
    ]  # fmt: skip
    source = tensordb.open("val/val.mindrecords", ["noise_darkened", "origin"])
    assert tree("val/origin") == {
        f"{n:07d}.bin": r["origin"].tobytes() for n, r in enumerate(source)
    }
    assert_same(tensordb.open("val").load(), source.load())
    assert_same(tensordb.open("val/origin").load(), source.load().select(["origin"]))
    cli.ok("export-bin", "val/val.mindrecords", "-c", "label", "-o", "val", "--overwrite")
    assert sorted(os.listdir("val")) == [
        "label",
        "tensordb.json",
        "tensordb.side",
        "val.mindrecords",
    ]


@pytest.mark.parametrize("steps", [(), ("-s", "where(label >= 0)")])
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
def test_the_last_batch(cli, last, steps):
    assert "--last-batch" in cli.fails("export-bin", "in.npz", "-o", "out", "-b", 3, *steps)
    assert os.listdir() == ["in.npz"]
    export(cli, "-b", 3, "--last-batch", last, "--read-back", *steps)
    tail = {"keep": [X[6].tobytes()], "drop": [], "pad": [X[6].tobytes() + bytes(48)]}[last]
    assert contents("out/x") == [X[:3].tobytes(), X[3:6].tobytes(), *tail]
    np.testing.assert_array_equal(tensordb.open("out").load()["x"], X[: 6 if last == "drop" else 7])


def test_names_folders_and_npy(cli):
    flags = [
        "--name",
        "x=net_{column}_{index:02d}.bin",
        "--first-index",
        5,
        "--folder",
        "x=00_data",
    ]
    export(cli, *flags, "--npy", "label=ids.npy", "-b", 2, "--last-batch", "pad")
    assert sorted(tree("out/00_data")) == [f"net_x_0{n}.bin" for n in (5, 6, 7, 8)]
    assert np.load("out/ids.npy").tolist() == [[0, 1], [2, 3], [4, 5], [6, 0]]
    assert_same(tensordb.open("out")[::-2].load(), tensordb.open("in.npz")[::-2].load())


def test_stems_come_from_keys_that_are_not_a_column(here):
    data = {"x": [1, 2], "key": ["cat/a.jpg", "../../b.png"]}
    tensordb.write(data, "out", "bin", columns=["x"], names="{stem}.bin")
    assert sorted(tree("out/x")) == ["a.bin", "b.bin"]
    assert tensordb.open("out").load().row_keys.tolist() == data["key"]
    with pytest.raises(tensordb.TensorDBError, match=r"'cat/a\.jpg' and 'dog/a\.jpg' both give"):
        tensordb.write(
            {**data, "key": ["cat/a.jpg", "dog/a.jpg"]}, "two", "bin", names="{stem}.bin"
        )
    assert not os.path.exists("two")


def test_names_from_data_stay_inside(here, cli):
    with pytest.warns(tensordb.TensorDBWarning, match="ais_bench refuses"):
        tensordb.write({"../up": [1], "\x1b[31m": [2]}, "out", "bin")
    assert sorted(os.listdir("out")) == ["_._up", "_[31m", "tensordb.json", "tensordb.side"]
    assert "\x1b" not in cli.ok("inspect", "out").out + cli.ok("dump", "out").out
    for flags in (
        ["--folder", "x=../up"],
        ["--folder", "x=label"],
        ["--name", "../{index}.bin"],
        ["--name", "same.bin"],
        ["--name", "{stem}.bin"],
        ["--npy", "y=y.npy"],
    ):
        cli.fails("export-bin", "in.npz", "-o", "other", *flags)
    assert sorted(os.listdir()) == ["in.npz", "out"]


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--name", "{index}.bin", "--first-index", 8], "take 10.bin before 9.bin"),
        (["--name", "a.{index:03d}.bin"], "a.000.bin and a.001.bin collide"),
        (["--name", "{column}_{index:03d}.bin"], "msame opens the first folder's names"),
        (["--name", "{index:03d}.raw"], "ais_bench skips"),
        (["--folder", "x=x.bins"], "contains '.bin'"),
        (["--folder", "x=my inputs"], "ais_bench refuses out/my inputs because of its ' '"),
        (["--name", "图_{index}.bin"], "ais_bench refuses 图_0.bin"),
    ],
)
def test_names_that_a_runner_would_mishandle(cli, flags, warning):
    export(cli, *flags, notes=warning)
    assert export(cli, "--overwrite").err == ""


def test_options_that_have_nothing_to_do_get_a_note(cli):
    export(cli, "--npy", "label=y", "--folder", "label=z", notes="--folder has no effect")
    flags = "--rows", 0, "--name", "a.bin", "--first-index", 5, "--overwrite"
    export(cli, *flags, notes="--first-index has no effect")


def test_expect(cli):
    for layout, hint in [("float16[1,2,3]", "twice too large: float32?"), ("float32[7,6]", "-b 7")]:
        assert hint in cli.fails("export-bin", "in.npz", "-o", "out", "--expect", f"x={layout}")
    export(cli, "--expect", "x=float32[1,6]")
    assert len(contents("out/x")) == 7


@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"npy": {"x": "x.npy"}}, {"expect": "x=int64[1]"}]
)
@pytest.mark.parametrize("change_at", [3, 2048])
def test_rows_must_agree_where_one_shape_is_needed(options, change_at):
    rows = [[1]] * change_at + [[1, 2]] * (4100 - change_at)
    with pytest.raises(tensordb.TensorDBError, match=f"row {change_at}, column 'x'"):
        tensordb.write({"x": rows}, "out", "bin", **options)


def test_damage_to_an_export(cli):
    export(cli)
    Path("out/x/0000002.bin").write_bytes(X[3].tobytes())
    Path("out/x/0000004.bin").write_bytes(X[4].astype(np.float64).tobytes())
    os.remove("out/x/0000005.bin")
    with pytest.warns(tensordb.TensorDBWarning, match="skipped"):
        skipped = tensordb.open("out", on_error="skip").skipped
    for message, part in zip(
        skipped, ("2.bin: it does not match", "float64?", "5.bin: the file is missing"), strict=True
    ):
        assert part in message
    manifest = Path("out/tensordb.json")
    manifest.write_text(manifest.read_text().replace("\n", "\r\n"))
    assert json.loads(cli.ok("inspect", "out", "--json").out)["rows"] == 7
    manifest.write_text(manifest.read_text().replace('"rows": 7', '"rows": 6'))
    assert "checksum" in cli.fails("inspect", "out")


def test_the_manifest_does_not_grow_with_the_rows(here):
    for rows in (1000, 9000):
        data = {"x": [[1] * (n % 3) for n in range(rows)], "key": list(map(str, range(rows)))}
        tensordb.write(data, str(rows), "bin", columns=["x"])
    sizes = [os.path.getsize(f"{rows}/tensordb.json") for rows in (1000, 9000)]
    assert sizes[1] - sizes[0] < 16
    assert str(here) not in Path("9000/tensordb.json").read_text()
    assert tensordb.open("9000")[[8999, 5]].load().row_keys.tolist() == ["8999", "5"]


def test_another_tools_folders(cli):
    for folder, array in (("00_data", X), ("01_label", LABEL)):
        os.makedirs(f"theirs/{folder}")
        for number, row in zip((0, 1, 2, 9, 10, 11, 100), array, strict=True):
            row.tofile(f"theirs/{folder}/net_{number}.bin")
    assert "--schema 'data=float32[6]'" in cli.fails("inspect", "theirs/00_data")
    one = tensordb.open("theirs/00_data", schema="x=float32[2,-1]")
    both = tensordb.open("theirs", schema=["00_data=float32[2,3]", "01_label=int32"]).load()
    np.testing.assert_array_equal(np.asarray(one.load()["x"]), X)
    assert (both["00_data"].tolist(), both["01_label"].tolist()) == (X.tolist(), LABEL.tolist())
    assert "twice too large" in cli.fails("dump", "theirs/00_data", "--schema", "x=float16[6]")


def test_results_in_one_subfolder_become_pictures(cli):
    os.makedirs("results/2024_01_02-03_04_05")
    batches = np.arange(48, dtype=np.uint8).reshape(2, 4, 2, 3)
    for number, batch in enumerate(batches):
        batch.tofile(f"results/2024_01_02-03_04_05/{number:07d}.bin")
    command = ("convert", "results", "--to", "images", "--schema")
    cli.ok(*command, "result=uint8[4,6]", "-o", "whole")
    assert sorted(os.listdir("whole")) == ["0000000.png", "0000001.png"]
    steps = ("-s", "unbatch()", "-s", "slice(0, 7)")
    cli.ok(*command, "result=uint8[4,2,3]", *steps, "--name", "{index:07d}", "-o", "split")
    seen = tensordb.open("split", steps=["image |= decode"]).load()["image"]
    assert np.array_equal(np.asarray(seen)[..., 0], batches.reshape(8, 2, 3)[:7])


@pytest.mark.parametrize(
    ("row", "model", "hint"),
    [
        ((4, 5, 3), "2,3,4,5", "x |= chw"),
        ((3, 4, 4), "2,4,4,3", "x |= hwc"),
        ((4, 5), "2,1,5,4", "order of the axes"),
    ],
)
def test_expect_refuses_another_order_of_axes(cli, row, model, hint):
    np.savez("in.npz", x=np.zeros((4, *row), np.float32))
    flags = "-b", 2, "--expect", f"x=float32[{model}]"
    assert hint in cli.fails("export-bin", "in.npz", "-o", "out", *flags)
    assert os.listdir() == ["in.npz"]


@pytest.mark.parametrize(
    ("model", "notes"),
    [("1,1,4,5,3", []), ("1,20,3", []), ("60", []), ("1,3,20", ["Only the size agrees"])],
)
def test_expect_takes_merged_axes(cli, model, notes):
    np.savez("in.npz", x=np.zeros((4, 4, 5, 3), np.float32))
    export(cli, "--expect", f"x=float32[{model}]", notes=notes)


def test_inputs_that_the_group_may_write_get_a_warning(cli):
    os.umask(0o002)
    export(cli, notes="chmod -R go-w out")


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_files_named_npy_are_npy_files(cli, last):
    export(cli, "--name", "{index:02d}.npy", "-b", 4, "--last-batch", last, "--read-back")
    tail = np.concatenate([X[4:], np.zeros((int(last == "pad"), 2, 3), np.float32)])
    for name, expected in {"x/00": X[:4], "x/01": tail, "label/00": LABEL[:4]}.items():
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), expected, strict=True)
    assert json.loads(Path("out/tensordb.json").read_text())["requires"] == ["npy-files"]
    assert tensordb.verify("out").ok
    np.save("out/x/00.npy", X[:4].view(np.int32))
    assert [(fault.row, fault.rows) for fault in tensordb.verify("out").damage] == [(0, 4)]


def test_npy_files_of_varying_rows(here):
    data = {"x": [[1], [], [2, 3]], "key": ["a.png", "b.png", "c.png"]}
    job = {"columns": ["x"], "names": "{stem}.npy", "resume": True}
    tensordb.write(data, "in.lmdb")
    tensordb.write("in.lmdb", "out", "bin", **job)
    assert [np.load(f"out/x/{stem}.npy").tolist() for stem in "abc"] == [[[1]], [[]], [[2, 3]]]
    assert tensordb.write("in.lmdb", "out", "bin", **job).status == "finished before"


@pytest.mark.parametrize("suffix", ["png", "txt", "npz", "csv", "bin.gz"])
def test_raw_numbers_are_not_written_under_another_formats_name(cli, suffix):
    message = cli.fails("export-bin", "in.npz", "-o", "out", "--name", f"{{index}}.{suffix}")
    assert "raw numbers" in message


@pytest.mark.parametrize("steps", [(), ("-s", "where(label >= 0)")])
def test_a_fixed_name_serves_for_one_file_only(cli, steps):
    flags = "--name", "input.bin", *steps
    assert "same name" in cli.fails("export-bin", "in.npz", "-o", "out", *flags)
    export(cli, *flags, "-b", 7)
    export(cli, *flags, "--rows", 2, "--overwrite")
    assert tree("out/x") == {"input.bin": X[2].tobytes()}
    assert tensordb.open("out")[0]["label"] == 2


@pytest.mark.parametrize(
    "pattern",
    [
        "{index}",
        "50%_{index:03d}_{column}",
        "{index:4}",
        "{index:x}",
        "{{{index}}}",
        "{index}{index}",
    ],
)
def test_the_quick_way_to_a_name_agrees_with_format(pattern):
    spell = index_formatter(pattern, column="a%b")
    assert [spell(n) for n in (0, 1234)] == [
        pattern.format(index=n, column="a%b") for n in (0, 1234)
    ]
