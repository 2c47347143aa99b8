import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError
from tensordb.converters import guards
from tensordb.converters.staging import Staging
from tensordb.engine import pool
from tensordb.formats.bin import sink as bin_sink
from tensordb.formats.lmdb.writer import LmdbWriter
from tests.converters.stopping import interrupt_after, stored
from tests.support import assert_same, tree

NOISY = ["-s", "origin |= noise(0.1)", "--seed", 4]
FILTER = ["-s", "where(label != 1)"]
TARGETS = {
    "bin": ["--to", "bin", "-b", 3, "--last-batch", "keep"],
    "lmdb": ["--to", "lmdb", "--shards", 5],
    "mindrecord": ["--to", "mindrecord", "--shards", 5],
}


@pytest.fixture(autouse=True)
def source(here, monkeypatch):
    monkeypatch.setattr(bin_sink, "_PART_FILES", 16)
    tensordb.write(tensordb.sample("llnet", 400), "in.mindrecord")


@pytest.mark.parametrize("steps", [NOISY, NOISY + FILTER])
@pytest.mark.parametrize("target", TARGETS)
def test_workers_and_slices_write_the_same_bytes(target, steps, cli):
    job = ["convert", "in.mindrecord", *TARGETS[target], *steps]
    for workers in (1, 2, 7):
        cli.ok(*job, "-o", f"{workers}/out", "-j", workers)
    for index in (2, 0, 0):
        cli.ok(*job, "-o", "sliced/out", "--part", f"{index}/4")
    assert "unfinished" in cli.fails("inspect", "sliced/out")
    assert "missing: 1/4, 3/4" in cli.fails("finalize", "sliced/out")
    assert "options have changed" in cli.fails(
        *job, "--seed", 5, "-o", "sliced/out", "--part", "1/4"
    )
    for index in (1, 3):
        cli.ok(*job, "-o", "sliced/out", "--part", f"{index}/4")
    report = json.loads(cli.ok("finalize", "sliced/out", "--json").out)
    assert report["rows"] == (275 if len(steps) > 4 else 400)
    assert tree("1") == tree("2") == tree("7") == tree("sliced")


def test_spawned_workers_load_plugins_too(cli, monkeypatch):
    monkeypatch.setattr(pool, "START_METHOD", "spawn")
    Path("mine.py").write_text(
        "import tensordb\n@tensordb.step\ndef plus_9(x):\n    return x + 9\n"
    )
    cli.ok(
        "create",
        "in.mindrecord",
        "--plugin",
        "mine.py",
        "-s",
        "label |= plus_9",
        "-o",
        "db",
        "-j",
        2,
    )
    assert tensordb.open("db").load()["label"].tolist() == [9 + n // 125 for n in range(400)]


def test_a_spread_lmdb_needs_shards(cli):
    assert "--shards" in cli.fails("create", "in.mindrecord", "-o", "db", "--part", "0/2")


@pytest.mark.parametrize("steps", [[], FILTER])
@pytest.mark.parametrize("target", [["--to", "lmdb"], *TARGETS.values()])
def test_resume_redoes_only_what_was_unfinished(target, steps, cli):
    job = ["convert", "in.mindrecord", *target, *steps, "-j", 1]
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(patch, None)
        cli.ok(*job, "-o", "unbroken/out", "--resume")
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(patch, 200 if "--shards" in target and steps else 330)
        stopped = cli(*job, "-o", "broken/out")
    assert stopped.code == 130
    assert "--resume" in stopped.err
    assert "unfinished" in cli.fails("inspect", "broken/out")
    assert "options have changed" in cli.fails(*job, "-o", "broken/out", "--resume", "-c", "label")
    with pytest.MonkeyPatch.context() as patch:
        spans = interrupt_after(patch, None)
        cli.ok(*job, "-o", "broken/out", "--resume")
    assert sum(map(len, spans)) < 200
    assert stored("broken") == stored("unbroken")
    assert "Nothing to do" in cli.ok(*job, "-o", "broken/out", "--resume").out
    assert "changed" in cli.fails(*job, "-o", "broken/out", "--resume", "--rows", "1:")


def test_resume_notices_a_changed_source_and_leftovers_can_be_removed(cli):
    job = ["create", "in.mindrecord", "-o", "db", "-j", 1]
    with pytest.MonkeyPatch.context() as patch:
        interrupt_after(patch, 100)
        assert cli(*job).code == 130
    os.utime("in.mindrecord", ns=(1, 1))
    assert "sources have changed" in cli.fails(*job, "--resume")
    assert ".db.tensordb-partial" in cli.ok("clean", ".").out
    assert sorted(os.listdir()) == ["in.mindrecord", "in.mindrecord.db"]
    cli.ok(*job)
    os.utime("in.mindrecord", ns=(2**62, 2**62))
    assert "changed" in cli.fails(*job, "--resume")


def test_a_second_job_on_one_output_is_told(cli, here):
    with Staging(here / "db", here).claimed():
        assert "another job" in cli.fails("create", "in.mindrecord", "-o", "db")
        cli.ok("clean", "db", notes="still running")


def test_overwrite_replaces_only_datasets(cli):
    os.makedirs("notes")
    os.makedirs("out/origin")
    Path("notes/thesis.txt").write_text("Chapter 1")
    Path("out/origin/0000900.bin").write_bytes(b"1234")
    cli.ok("create", "in.mindrecord", "-o", "db")
    Path("db/README").write_text("Mine")
    before = tree(".")
    for output in ("notes", "notes/thesis.txt", "db", ".", "in.mindrecord", "in.mindrecord.db"):
        cli.fails(
            "create",
            "in.mindrecord",
            "-o",
            output,
            "--overwrite",
            notes=["its name says"] if output == "in.mindrecord" else [],
        )
    cli.fails("export-bin", "in.mindrecord", "-o", ".", "--folder", "label=notes", "--overwrite")
    cli.fails("export-bin", "in.mindrecord", "-o", "out")
    assert tree(".") == before
    cli.ok("export-bin", "in.mindrecord", "-o", "out", "--overwrite", "--rows", 0)
    assert os.listdir("out/origin") == ["0000000.bin"]


def test_a_dry_run_writes_nothing(cli):
    report = json.loads(
        cli.ok("export-bin", "in.mindrecord", "-o", "a/b", "--dry-run", "--json").out
    )
    assert (report["status"], report["rows"]) == ("planned", 400)
    assert not os.path.exists("a")


@pytest.mark.parametrize(("free", "cause"), [((10, 10**6), "disk space"), ((10**9, 100), "inodes")])
def test_too_little_room_is_said_first(free, cause, cli, monkeypatch):
    blocks, inodes = free
    room = os.statvfs_result((4096, 4096, 10**9, blocks, blocks, 10**6, inodes, inodes, 0, 255))
    monkeypatch.setattr(guards.os, "statvfs", lambda path: room)
    assert cause in cli.fails("export-bin", "in.mindrecord", "-o", "out")
    assert not os.path.exists("out")


def test_read_back_stops_a_bad_output_from_being_published(monkeypatch):
    write = LmdbWriter.write

    def faulty(self, encoded):
        for record in encoded[0]:
            record[:] = record.replace(np.float32(7).tobytes(), np.float32(8).tobytes())
        write(self, encoded)

    tensordb.write({"x": np.float32([1])}, "db", "lmdb")
    monkeypatch.setattr(LmdbWriter, "write", faulty)
    with pytest.raises(TensorDBError, match="row 7, column 'x' differs"):
        tensordb.write(
            {"x": np.arange(9, dtype=np.float32)}, "db", "lmdb", read_back=True, overwrite=True
        )
    assert_same(tensordb.open("db").load(), tensordb.Batch({"x": np.float32([1])}))


def test_progress_reaches_the_total_and_the_output_is_synced(monkeypatch):
    seen, synced = [], []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    tensordb.write("in.mindrecord", "db", "lmdb", progress=lambda *counts: seen.append(counts))
    assert seen == sorted(seen)
    assert seen[-1] == (400, 400)
    assert os.stat("db/data.mdb").st_ino in synced


def test_overwrite_spares_datasets_with_similar_names_and_a_foreign_manifest(cli):
    for name in ("v.mindrecord2024", "v.mindrecord7"):
        tensordb.write({"x": [1]}, name, "mindrecord")
    os.mkdir("out")
    Path("out/tensordb.json").write_text('{"mine": 1}')
    before = tree(".")
    cli.ok("convert", "in.mindrecord", "-o", "v.mindrecord", "--overwrite")
    cli.fails("export-bin", "in.mindrecord", "-o", "out", "--overwrite")
    assert before.items() <= tree(".").items()


def test_an_output_is_written_through_a_link(cli):
    os.makedirs("big_disk/db")
    os.symlink("big_disk/db", "link")
    cli.ok("create", "in.mindrecord", "-o", "link")
    cli.ok("create", "in.mindrecord", "-o", "link", "--overwrite", "--rows", "0:3")
    assert os.path.islink("link")
    assert len(tensordb.open("big_disk/db")) == 3


@pytest.mark.parametrize("target", TARGETS)
def test_a_finished_output_can_be_read_back(cli, target):
    job = ["convert", "in.mindrecord", *TARGETS[target], *NOISY, "-o", "out"]
    cli.ok(*job, "--part", "0/1")
    cli.ok("finalize", "out")
    cli.ok(*job, "--resume", "--read-back", notes="reads back")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("in.jsonl", "changed while it was being read"),
        ("in.npz", "changed, replaced or removed after it was opened"),
        ("in.mindrecord", "changed, replaced or removed after it was opened"),
    ],
)
def test_a_source_that_changes_meanwhile_is_not_published(path, message):
    for copy in ("in.jsonl", "in.npz"):
        tensordb.write("in.mindrecord", copy, columns=["label"])

    @tensordb.step(returns="int32")
    def meddle(label):
        os.utime(path, ns=(1, 1))
        return label

    with pytest.raises(TensorDBError, match=message):
        tensordb.write(path, "out.lmdb", steps="label |= meddle", workers=1)
    assert not Path("out.lmdb").exists()


def test_resume_knows_the_code_of_a_step():
    @tensordb.step
    def shifted(label):
        return label + 1

    job = {"steps": "label |= shifted", "resume": True, "workers": 1}
    tensordb.write("in.mindrecord", "out.lmdb", **job)
    assert tensordb.write("in.mindrecord", "out.lmdb", **job).status == "finished before"

    @tensordb.step
    def shifted(label):  # noqa: F811
        return label + 2

    with pytest.raises(TensorDBError, match="another job"):
        tensordb.write("in.mindrecord", "out.lmdb", **job)


@pytest.mark.parametrize(("root", "format"), [(".", "bin"), ("out", "lmdb")])
def test_a_running_job_is_left_alone_by_other_formats_and_by_clean(cli, root, format):
    cli.ok("export-bin", "in.mindrecord", "-o", "stopped", "--part", "0/9")
    with Staging(Path("out"), Path(root)).claimed():
        assert "another job" in cli.fails("convert", "in.mindrecord", "--to", format, "-o", "out")
        cli.ok("clean", ".", notes="still running")
    assert not Path("stopped").exists()


def test_run_takes_another_format_and_last_batch(cli):
    cli.ok(
        "export-bin",
        "in.mindrecord",
        "-o",
        "out",
        "--save-pipeline",
        "job.json",
        "--dry-run",
        notes="saved",
    )
    cli.ok("run", "job.json", "-o", "out.npz")
    assert tensordb.open("out.npz").format == "npz"
    cli.ok("run", "job.json", "-b", 7, "--last-batch", "drop")
    assert len(tensordb.open("out")) == 399
    inside = ["create", "in.mindrecord", "-o", "db", "--save-pipeline", "db/job.json"]
    assert "in the way" in cli.fails(*inside)
