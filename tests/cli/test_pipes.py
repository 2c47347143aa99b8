"""``-`` as a source and as an output."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.support import COMMAND

pytestmark = pytest.mark.usefixtures("here")
LINES = b"".join(b'{"n": %d, "text": "row %d"}\n' % (n, n) for n in range(50))
ROWS = [json.loads(line) for line in LINES.splitlines()]


def piped(*arguments, data=b"", **streams):
    Path("tmp").mkdir(exist_ok=True)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    if "stdin" not in streams:
        streams["input"] = data
    environment = {**os.environ, "TMPDIR": os.path.abspath("tmp")}
    done = subprocess.run([*COMMAND, *arguments], env=environment, **streams)
    assert os.listdir("tmp") == []
    return done


def test_standard_input_is_a_source():
    steps = ["-s", "n |= mul(2)", "--workers", "2", "--shards", "2"]
    done = piped("create", "-", "--from", "jsonl", "-o", "db", *steps, data=LINES)
    assert (done.returncode, done.stderr) == (0, b"")
    assert tensordb.open("db").load()["n"].tolist() == list(range(0, 100, 2))


@pytest.mark.parametrize("format", ["jsonl", "csv", "tfrecord", "webdataset", "arrow"])
def test_one_command_feeds_another(format, cli):
    Path("in.jsonl").write_bytes(LINES)
    first = cli.ok("convert", "in.jsonl", "-o", "-", "--to", format, notes=...)
    second = piped("convert", "-", "-o", "-", "--to", "jsonl", "-c", "n,text", data=first.raw)
    assert second.returncode == 0, second.stderr
    assert [json.loads(line)["n"] for line in second.stdout.splitlines()] == list(range(50))


@pytest.mark.parametrize("workers", [1, 2])
def test_standard_output_has_the_bytes_of_the_file(workers, cli):
    np.save("x.npy", np.arange(30_000))
    job = ["convert", "x.npy", "-s", "where(data % 3 == 0)", "--workers", workers, "--to", "csv"]
    cli.ok(*job, "-o", "x.csv")
    assert cli.ok(*job, "-o", "-").raw == Path("x.csv").read_bytes()


def test_a_reader_may_stop_early():
    np.save("x.npy", np.arange(300_000))
    command = [*COMMAND, "convert", "x.npy", "-o", "-", "--to", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline()) == {"data": 0}
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (LINES + b"{oops\n", [], "error: standard input, line 51"),
        (b"", [], "error: standard input: "),
        (LINES, ["--resume"], "standard input cannot be read again"),
    ],
)
def test_bad_standard_input(data, flags, message):
    done = piped("create", "-", "--from", "jsonl", "-o", "db", *flags, data=data)
    assert done.returncode == 2
    assert message in done.stderr.decode()
    assert os.listdir() == ["tmp"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Add --to FORMAT"),
        (["--to", "lmdb"], "lmdb cannot be written as a stream"),
        (["--to", "tfrecord", "--shards", 2], "--shards needs a file"),
        (["--to", "csv", "--read-back"], "--read-back needs a file"),
        (["--to", "csv", "--json"], "so the report cannot"),
    ],
)
def test_what_standard_output_cannot_do(flags, message, cli):
    np.save("x.npy", np.arange(3))
    assert message in cli.fails("convert", "x.npy", "-o", "-", *flags)
    assert os.listdir() == ["x.npy"]


def test_a_terminal_is_not_waited_for_and_gets_no_binary_data():
    np.save("x.npy", np.arange(3))
    ours, terminal = pty.openpty()
    assert b"nothing is piped in" in piped("inspect", "-", stdin=terminal).stderr
    done = piped("convert", "x.npy", "-o", "-", "--to", "tfrecord", stdout=terminal)
    assert b"it is a terminal, and tfrecord is binary" in done.stderr
    os.close(ours)
    os.close(terminal)


def test_a_saved_pipeline_is_a_filter():
    job = ["convert", "-", "-o", "-", "--to", "jsonl", "-s", "where(n > 47)"]
    piped(*job, "--save-pipeline", "jobs/job.json", data=LINES)
    lines = piped("run", "jobs/job.json", data=LINES).stdout.splitlines()
    assert list(map(json.loads, lines)) == ROWS[48:]


def test_a_file_that_is_called_a_dash_is_still_read():
    Path("-").write_bytes(LINES)
    assert len(tensordb.open("-")) == 50


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_piped_in(kind):
    Path("rows").mkdir()
    Path("rows/a.jsonl").write_bytes(LINES)
    archive = Path(shutil.make_archive("packed", kind, "rows")).read_bytes()
    assert json.loads(piped("inspect", "-", "--json", data=archive).stdout)["rows"] == 50
