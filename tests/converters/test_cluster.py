"""A real Dask scheduler and workers, bound to 127.0.0.1 with no dashboard."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import tensordb
from tests.support import COMMAND, tree

NO_DASHBOARD = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DIES_ONCE = """
import os, signal, tensordb

@tensordb.step(returns="int32")
def fatal_once(label):
    fuse = os.path.join(os.path.dirname(__file__), "fuse")
    if label == 2 and os.path.exists(fuse):
        os.remove(fuse)
        os.kill(os.getpid(), signal.SIGKILL)
    return label
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("dask"), workers=2) as (address, _):
        yield address


@contextmanager
def cluster(folder, workers):
    described = folder / "scheduler.json"

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", described]
        return subprocess.Popen([*command, *NO_DASHBOARD], cwd=folder, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(workers)]
    try:
        deadline = time.monotonic() + 60
        while not (described.exists() and described.read_text().endswith("}")):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        yield json.loads(described.read_text())["address"], processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run(*arguments):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


def test_a_cluster_writes_what_one_process_does_even_if_a_worker_dies(address, here, cli):
    tensordb.write(tensordb.sample("llnet", 4500), "in.mindrecord")
    Path("mine.py").write_text(DIES_ONCE)
    steps = ["--plugin", "mine.py", "-s", "label |= fatal_once", "-s", "origin |= noise(0.1)"]
    targets = {
        "bin": ["-c", "label,origin"],
        "lmdb": ["--shards", 4, "-s", "where(label != 1)"],
        "mindrecord": ["--shards", 3],
    }
    for format, flags in targets.items():
        job = ["convert", "in.mindrecord", *steps, "--to", format, *flags]
        cli.ok(*job, "-o", f"alone/{format}", "-j", 1)
        if format == "bin":
            Path("fuse").touch()
        done = run(*job, "-o", f"spread/{format}", "--cluster", address)
        assert done.returncode == 0, done.stderr
    assert not Path("fuse").exists()
    assert tree("spread") == tree("alone")


def test_an_error_on_a_worker_reads_as_it_does_locally(address, here):
    tensordb.write({"x": range(300)}, "in.npy")
    job = ["export-bin", here / "in.npy", "-s", 'data |= cast("uint8")', "-o", "out"]
    remote, local = run(*job, "--cluster", address), run(*job)
    assert (remote.returncode, remote.stderr) == (2, local.stderr)
    assert "row 256" in remote.stderr
    assert not Path("out").exists()


def test_a_worker_with_another_release_is_refused(address, here, cli, monkeypatch):
    monkeypatch.setattr("tensordb.__version__", "9.9")
    job = ["sample", "classic", "--count", 4, "--shards", 2, "-o", "db"]
    assert "this job has 9.9" in cli.fails(*job, "--cluster", address)
    assert not Path("db").exists()


def test_a_local_cluster(here):
    done = run(
        "sample", "classic", "--count", 20, "--shards", 2, "-o", "db", "--cluster", "local", "-j", 1
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert tensordb.open("db")[13]["label"] == 3


def test_a_lost_scheduler_is_an_error_that_can_be_resumed(here, cli):
    arguments = ["sample", "classic", "--count", "20", "--shards", "2", "-o", "db"]
    with cluster(here, workers=0) as (address, scheduler):
        command = [*COMMAND, *arguments, "--cluster", address]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            assert "no workers yet" in job.stderr.readline()
            time.sleep(0.5)
            scheduler.kill()
            said = job.communicate(timeout=120)[1]
    assert (job.returncode, said.count("\n")) == (2, 1), said
    assert "the scheduler was lost" in said
    cli.ok(*arguments, "--resume")
