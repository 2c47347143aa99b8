"""File systems, limits and locales that differ from a developer's."""

import errno
import fcntl
import os
import resource
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.core import threads
from tests.support import COMMAND


@pytest.fixture(autouse=True)
def source(here):
    np.savez("in.npz", image=np.zeros((3, 2, 2), np.int32), label=np.arange(3))


def failing(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


@pytest.mark.parametrize("format", ["lmdb", "bin", "mindrecord", "npz"])
def test_a_folder_that_cannot_be_synced_does_not_stop_publishing(cli, monkeypatch, format):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            failing(errno.EINVAL)()

    monkeypatch.setattr(os, "fsync", fsync)
    sync = ["--sync"] if format == "bin" else []
    cli.ok("convert", "in.npz", "--to", format, "-o", "out", *sync)
    assert len(tensordb.open("out")) == 3


def test_a_sync_that_really_fails_stops_publishing(cli, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    assert "input/output error" in cli.fails("create", "in.npz", "-o", "out")
    assert os.listdir() == ["in.npz"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
@pytest.mark.parametrize("command", ["create", "export-bin"])
def test_a_file_system_without_locks_is_named(cli, monkeypatch, command, code):
    monkeypatch.setattr(fcntl, "flock", failing(code))
    assert "does not support locks" in cli.fails(command, "in.npz", "-o", "out")
    assert os.listdir() == ["in.npz"]


@pytest.mark.parametrize("format", ["bin", "npz"])
def test_more_columns_than_open_files(format):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    tensordb.write({f"c{n}": [n, n] for n in range(150)}, "wide.lmdb")
    command = [*COMMAND, "convert", "wide.lmdb", "--to", format, "-o", "out", "--read-back"]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert tensordb.open("out")[1]["c149"] == 149


@pytest.mark.parametrize(
    "format",
    [
        "lmdb",
        "bin",
        "mindrecord",
        "npz",
        "parquet",
        "arrow",
        "hdf5",
        "webdataset",
        "tfrecord",
        "csv",
        "jsonl",
        "images",
    ],
)
def test_a_path_that_is_not_utf8(cli, format):
    out = Path(os.fsdecode(b"caf\xe9"), "out")
    steps = ["-s", 'image |= cast("uint8")'] if format == "images" else []
    notes = ["ais_bench refuses"] if format == "bin" else []
    for flags in ([], ["--overwrite", "--json"]):
        cli.ok("convert", "in.npz", *steps, "--to", format, "-o", out, *flags, notes=notes)
    for command in ("inspect", "dump", "stats", "verify"):
        cli.ok(command, out)
        cli.ok(command, out, "--json" if command != "dump" else "--rows=0")
    saving = "--save-pipeline", "job.json"
    cli.ok("create", out, "-o", out.with_name("db"), *saving, "--dry-run", notes="saved")
    cli.ok("run", "job.json")
    assert len(tensordb.open(out.with_name("db"))) == 3


@pytest.mark.parametrize("encoding", ["latin-1", "ascii"])
@pytest.mark.parametrize(
    "command",
    [["--help"], ["export-bin", "--help"], ["steps"], ["dump", "文.jsonl"], ["stats", "文.jsonl"]],
)
def test_a_terminal_that_is_not_utf8(command, encoding):
    Path("文.jsonl").write_text('{"名": "文字", "x": [1, 2, 3, 4, 5, 6, 7, 8, 9]}\n', "utf-8")
    environment = {**os.environ, "PYTHONIOENCODING": encoding}
    done = subprocess.run([*COMMAND, *command], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        (
            "2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"},
            4,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_workers_default_to_the_cpu_quota(here, monkeypatch, own, files, cores):
    for name, text in {"own": f"4:memory:/x\n{own}", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(threads, "_CGROUPS", here)
    monkeypatch.setattr(threads, "_OWN_CGROUPS", here / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert threads.usable_cores() == cores
