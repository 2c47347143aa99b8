"""No command removes or changes a file that is not part of the output it replaces."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb.converters.staging import Staging
from tensordb.formats.mindrecord import page_sizes
from tensordb.formats.mindrecord.pages import Geometry
from tests.support import tree

PADDED = ["--last-batch", "pad"]
OUTPUTS = {
    "lmdb": ["--to", "lmdb"],
    "lmdb shards": ["--to", "lmdb", "--shards", 2],
    "lmdb empty": ["--to", "lmdb", "--rows", "0:0"],
    "datum": ["--to", "lmdb:datum", "-c", "image,label"],
    "bin": ["--to", "bin", "-c", "image,label"],
    "bin stems": ["--to", "bin", "-c", "image", "--name", "{stem}.bin"],
    "bin npy": ["--to", "bin", "-c", "image,label", "--npy", "label=y", "-b", 2, *PADDED],
    "bin buckets": ["--to", "bin", "-c", "image", "-s", 'bucket("image", [4], [2])', *PADDED],
    "mindrecord": ["--to", "mindrecord", "-c", "label"],
    "mindrecord shards": ["--to", "mindrecord", "-c", "label", "--shards", 2],
    "pictures": ["--to", "images"],
    "picture pairs": ["--to", "images", "-s", "mask = image"],
    "npy folder": ["--to", "npy:folder", "-c", "image"],
    "npy": ["--to", "npy", "-c", "label"],
    "npz": ["--to", "npz"],
    "parquet": ["--to", "parquet"],
    "jsonl": ["--to", "jsonl"],
    "csv": ["--to", "csv", "-c", "label,key"],
}
THEIRS = [
    "notes.txt", ".env", ".DS_Store", "._a.png", "Thumbs.db", "model.bin", "7.bin", "x_train.npy",
    "meta_info.txt", "README", ".git/HEAD", "backup/data.mdb", "backup/0000000.bin", "a/b/c.png",
    "out.db", "out7", "out7.db", "out.tensordb.json", "shard-00009/data.mdb", "bucket_9/x.bin",
    ".mine.tensordb-partial/draft.txt",
]  # fmt: skip


@pytest.fixture(autouse=True)
def source(here, monkeypatch):
    monkeypatch.setattr(page_sizes, "WORKING", Geometry(1 << 14, 1 << 15))
    pictures = np.random.default_rng(0).integers(256, size=(4, 4, 4, 3), dtype=np.uint8)
    keys = ["cat/a.png", "cat/b.png", "dog/c.png", "dog/d.png"]
    tensordb.write({"image": pictures, "label": [0, 0, 1, 1], "key": keys}, "in.lmdb")


def put(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"This is my {path}")


def job(kind, output="w/out"):
    return ["convert", "in.lmdb", *OUTPUTS[kind], "-j", 1, "-o", output]


def refused(cli, *arguments):
    """The job is refused with and without --overwrite, which is not suggested."""
    before = tree(".")
    for flags in ([], ["--overwrite", "--dry-run"], ["--overwrite"]):
        message = cli.fails(*arguments, *flags)
        assert "--overwrite" not in message
    assert tree(".") == before
    return message


@pytest.mark.parametrize("old", OUTPUTS)
def test_no_command_touches_files_that_are_not_ours(cli, old):
    rng = np.random.default_rng(list(OUTPUTS).index(old))
    cli.ok(*job(old))
    shutil.copytree("w", "pristine")
    folders = [Path("w"), *sorted(filter(Path.is_dir, Path("w").rglob("*")))]
    for _ in range(6):
        shutil.rmtree("w")
        shutil.copytree("pristine", "w")
        spots = (folders[rng.integers(len(folders))] / name for name in rng.choice(THEIRS, 2))
        put(*(theirs := [path for path in spots if not path.exists()]))
        new = job(rng.choice([old, rng.choice(list(OUTPUTS))]))
        commands = [
            new,
            [*new, "--overwrite"],
            [*new, "--overwrite", "--resume", "--seed", 1],
            [*new, "--overwrite", "--part", "0/1"],
            ["finalize", "w/out"],
            ["clean", "w"],
            ["clean", "w/out"],
            ["verify", "w/out", "--repair-index"],
        ]
        errors = []
        for command in commands:
            outcome = cli(*command, notes=...)
            errors.append(outcome.err)
            assert "bug in tensordb" not in outcome.err, command
            for path in theirs:
                assert path.read_text() == f"This is my {path}", command
        if "Add --overwrite" in errors[0]:
            assert "error" not in errors[1], commands[1]


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_output_replaces_its_own_kind(cli, kind):
    cli.ok(*job(kind, "fresh/out"), "-s", "slice(0, 3)")
    cli.ok(*job(kind))
    assert "Add --overwrite" in cli.fails(*job(kind))
    if kind == "npy folder":  # With no manifest, only names that the job writes are known.
        assert "d.npy" in refused(cli, *job(kind), "-s", "slice(0, 3)")
        cli.ok(*job(kind), "--overwrite")
    else:
        cli.ok(*job(kind), "-s", "slice(0, 3)", "--overwrite")
        assert tree("w").keys() == tree("fresh").keys()


@pytest.mark.parametrize("old", ["lmdb", "lmdb shards", "bin", "bin buckets", "npz", "parquet"])
def test_one_dataset_may_be_replaced_by_another_format(cli, old):
    cli.ok(*job(old))
    cli.ok(*job("jsonl"), "--overwrite")
    assert list(tree("w")) == ["out"]


@pytest.mark.parametrize("new", ["lmdb", "pictures", "npy folder", "npz"])
@pytest.mark.parametrize("name", ["epoch1/pytorch_model.bin", "0000000.bin", "x.npy", ".env"])
def test_a_folder_of_a_users_files_is_refused_and_the_file_named(cli, new, name):
    put(f"w/out/{name}")
    assert f"w/out/{name}" in refused(cli, *job(new))


@pytest.mark.parametrize("name", ["model.bin", "photo.png", "notes.txt", "settings.json"])
def test_a_single_file_that_is_no_dataset_is_refused(cli, name):
    Path(name).write_text('{"a": 1, "b": 2}\n{"a": 1, "b": 2}\n')
    refused(cli, *job("lmdb", name))


def test_an_export_replaces_what_the_zoos_script_left_and_no_more(cli):
    export = ["export-bin", "in.lmdb", "-c", "image", "-o", "w", "--name", "net_bs1_{index}.bin"]
    put("w/image/net_bs1_0.bin", "w/image/net_bs1_77.bin", "w/model.bin")
    for name in ("model.bin", ".env", "net_bs1_007.bin", "old/net_bs1_1.bin"):
        put(f"w/image/{name}")
        assert name in refused(cli, *export)
        os.remove(f"w/image/{name}")
    assert "w/image/old" in refused(cli, *export)
    os.rmdir("w/image/old")
    cli.ok(*export, "--overwrite")
    assert sorted(os.listdir("w/image")) == [f"net_bs1_{index}.bin" for index in range(4)]
    assert Path("w/model.bin").exists()


def test_with_stems_an_export_replaces_only_names_that_it_writes(cli):
    put("w/out/image/a.bin", "w/out/image/model.bin")
    assert "model.bin" in refused(cli, *job("bin stems"))
    os.remove("w/out/image/model.bin")
    assert "Add --overwrite" in cli.fails(*job("bin stems"))
    cli.ok(*job("bin stems"), "--overwrite")
    assert os.path.getsize("w/out/image/a.bin") == 48


def test_a_folder_that_only_the_old_export_had_is_checked_too(cli):
    cli.ok(*job("bin"))
    put("w/out/label/0000099.bin")
    assert "0000099.bin" in refused(cli, *job("bin stems"))


def test_a_link_is_never_taken_for_part_of_an_output(cli):
    cli.ok(*job("bin"))
    os.rename("w/out/image", "elsewhere")
    os.symlink("../../elsewhere", "w/out/image")
    assert "w/out/image" in refused(cli, *job("bin"))


def test_a_database_below_another_is_kept(cli):
    cli.ok(*job("lmdb"))
    cli.ok(*job("lmdb", "w/out/val"))
    assert "w/out/val/data.mdb" in refused(cli, *job("lmdb"))


def test_another_tools_database_is_replaced_with_its_lock_and_list(cli):
    os.mkdir("w")
    lmdb.open("w/out", map_size=1 << 20).close()
    put("w/out/meta_info.txt")
    cli.ok(*job("lmdb"), "--overwrite")
    assert os.listdir("w/out") == ["data.mdb"]


def test_only_one_mindrecord_set_is_replaced(cli):
    cli.ok(*job("mindrecord", "w/out1"))
    assert "w/out1" in refused(cli, *job("mindrecord shards"))
    cli.ok(*job("mindrecord shards", "w/set"))
    for kind in ("mindrecord", "npz"):
        refused(cli, *job(kind, "w/set0"))
    cli.ok(*job("mindrecord", "w/set"), "--overwrite")
    assert sorted(os.listdir("w")) == ["out1", "out1.db", "set", "set.db"]


@pytest.mark.parametrize(
    ("pictures", "is_one_dataset"),
    [
        (["x.png", "y.jpg"], True),
        (["ant/x.png", "bee/y.png"], True),
        (["ant/x.png", "bee/y.png", "cover.png"], False),
        (["week1/ant/x.png", "week2/ant/y.png"], False),
        (["train/x.png", "val/y.png"], False),
    ],
)
def test_a_picture_output_replaces_one_picture_dataset(cli, pictures, is_one_dataset):
    for path in (Path("w/out", name) for name in pictures):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(path)
    refused(cli, *job("lmdb"))
    if is_one_dataset:
        cli.ok(*job("pictures"), "--overwrite")
        assert sorted(os.listdir("w/out")) == ["cat", "dog"]
    else:
        refused(cli, *job("pictures"))


def test_a_picture_job_with_deep_folders_can_be_run_again(here):
    data = {"image": np.zeros((2, 2, 2), np.uint8), "key": ["top.png", "a/b/c/deep.png"]}
    for overwrite in (False, True):
        tensordb.write(data, "out", "images", overwrite=overwrite)
    assert sorted(tree("out")) == ["a/b/c/deep.png", "top.png"]


@contextmanager
def opened_elsewhere(path, options):
    script = f"import lmdb; e = lmdb.open({path!r}, {options}); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline()
        yield
        process.communicate(b"\n")


@pytest.mark.parametrize("options", ["", "lock=False"])
@pytest.mark.parametrize(
    ("kind", "path"), [("lmdb", "w/out"), ("lmdb shards", "w/out/shard-00001")]
)
def test_a_database_that_is_open_for_writing_is_kept(cli, kind, path, options):
    cli.ok(*job(kind))
    with opened_elsewhere(path, options):
        assert "has this database open" in refused(cli, *job(kind))
    with opened_elsewhere(path, "readonly=True"):
        cli.ok(*job(kind), "--overwrite")


def test_lmdbs_own_lock_tells_where_there_are_no_leases(cli, monkeypatch):
    cli.ok(*job("lmdb"))
    with opened_elsewhere("w/out", ""), monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        assert "has this database open" in refused(cli, *job("lmdb"))


@pytest.mark.parametrize("kind", ["lmdb", "bin"])
def test_a_file_that_arrives_after_a_stopped_publishing_is_kept(cli, monkeypatch, kind):
    cli.ok(*job(kind))
    with monkeypatch.context() as patch:
        patch.setattr(Staging, "_rename", lambda *_: signal_interrupt())
        assert cli(*job(kind), "--overwrite", "--rows", 0).code == 130
    mine = Path("w/out/image/mine.txt")
    put(mine)
    for command in (["clean", "w/out"], ["finalize", "w/out"], [*job(kind), "--overwrite"]):
        assert "changed since" in cli.fails(*command)
    shutil.move(mine.parent if kind == "lmdb" else mine, "moved")
    cli.ok("finalize", "w/out", notes="finished a publishing")
    assert len(tensordb.open("w/out")) == 1


@pytest.mark.parametrize("kind", ["lmdb", "bin", "mindrecord shards"])
def test_a_rename_that_fails_leaves_the_old_output(cli, monkeypatch, kind):
    cli.ok(*job(kind))
    before, rename = tree("."), os.rename
    for failing in count():
        calls = count()

        def flaky(source, target, calls=calls, failing=failing):
            is_publishing = Path("w").resolve() in Path(target).resolve().parents and (
                "tensordb-partial/old" in str(target) or "tensordb-partial" not in str(target)
            )
            if is_publishing and next(calls) == failing:
                raise PermissionError(errno.EACCES, "Permission denied")
            rename(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "rename", flaky)
            patch.setattr(os, "replace", flaky)
            if cli(*job(kind), "--overwrite", "--rows", "0:2").code == 0:
                break
        assert tree(".") == before
    assert failing >= 2


def test_the_source_of_the_classes_is_not_replaced(cli):
    cli.ok(*job("pictures", "w"))
    cli.ok("create", "w", "-o", "train")
    message = refused(cli, "create", "w", "--classes", "train", "-o", "train")
    assert "a source of this job" in message


def signal_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("kind", ["lmdb shards", "bin"])
def test_clean_keeps_finished_slices_unless_they_are_named(cli, kind):
    for output in ("kept", "named"):
        cli.ok(*job(kind, output), "--part", "0/1")
    assert cli.ok("clean", ".", notes=["finalize kept", "finalize named"]).out == ""
    cli.ok("clean", "named")
    cli.ok("finalize", "kept")
    assert sorted(os.listdir()) == ["in.lmdb", "kept"]
