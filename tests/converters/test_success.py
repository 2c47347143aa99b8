"""Exit 0 means that the job was done, under the name that was asked for."""

import gzip
import json
import os
import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError, TensorDBWarning
from tensordb.codecs import pictures
from tests.converters.stopping import interrupt_after
from tests.support import tree

PNG = pictures.encode(np.zeros((2, 2), np.uint8), "png")
SKIP = ["--on-error", "skip"]
NARROW = ["-s", 'n |= cast("uint8")']
"""Fails on 10 of the 200 rows."""


@pytest.fixture(autouse=True)
def source(here):
    numbers = np.where(np.arange(200) % 20 == 7, 300, 1)
    np.savez("in.npz", n=numbers, m=np.roll(numbers, 1))


@pytest.mark.parametrize(
    "layout",
    [[], ["--shards", 2], ["-s", "where(n > 0)", "-s", "shuffle(9)"], ["-s", "where(m < 300)"]],
)
def test_a_job_that_skips_every_row_fails_and_keeps_the_old_output(cli, layout):
    cli.ok("create", "in.npz", "-o", "db")
    before = tree(".")
    steps = ["-s", 'n |= add(300) | cast("uint8")']
    message = cli.fails("create", "in.npz", *steps, *layout, *SKIP, "-o", "db", "--overwrite")
    assert "every row failed" in message and "in.npz, row " in message
    assert tree(".") == before


@pytest.mark.parametrize("command", ["dump", "stats"])
def test_looking_at_only_bad_rows_fails(cli, command):
    assert "every row failed" in cli.fails(command, "in.npz", *NARROW, *SKIP, "--rows", "7::20")


def test_no_rows_and_no_errors_is_no_failure(cli):
    cli.ok("create", "in.npz", "-s", "where(n < 0)", *SKIP, "--max-errors", 0, "-o", "db")
    assert len(tensordb.open("db")) == 0


@pytest.mark.parametrize(("enough", "too_few"), [("10", "9"), ("5%", "4.9%")])
@pytest.mark.parametrize(
    "command",
    [
        ["create", "-o", "out", "-j", 1],
        ["create", "-o", "out", "-j", 2],
        ["create", "-o", "out", "--shards", 3],
        ["export-bin", "-o", "out", "-s", "where(n > 0)", "-s", "shuffle(9)"],
        ["stats"],
        ["dump"],
    ],
)
def test_max_errors_bounds_skipping(cli, command, enough, too_few):
    name, *flags = command
    job = [name, "in.npz", *NARROW, *flags, *SKIP, "--max-errors"]
    assert f"--max-errors {too_few}" in cli.fails(*job, too_few)
    assert os.listdir() == ["in.npz"]
    assert "10 rows skipped" in cli.ok(*job, enough).err


def test_errors_of_all_passes_count_together(cli):
    steps = [*NARROW, "-s", "where(n > 0)", "-s", "shuffle(9)", "-s", 'm |= cast("uint8")']
    job = ["create", "in.npz", *steps, *SKIP, "-o", "db", "--max-errors"]
    cli.fails(*job, 19)
    cli.ok(*job, 20)


def test_errors_before_and_after_resuming_count_together(cli, monkeypatch):
    job = ["convert", "in.npz", *NARROW, *SKIP, "-o", "out.jsonl", "-j", 1, "--resume"]
    with monkeypatch.context() as patch:
        interrupt_after(patch, 60)
        patch.setattr("tensordb.engine.flow._CHUNK_BYTES", 640)
        assert cli(*job, "--max-errors", 9).code == 130
    assert "--max-errors 9" in cli.fails(*job, "--max-errors", 9)
    assert "10 rows skipped" in cli.ok(*job, "--max-errors", 10).err


@pytest.mark.parametrize(
    "flags",
    [["--max-errors", 3], *([*SKIP, "--max-errors", n] for n in ("-1", "x", "0.5", "101%"))],
)
def test_a_max_errors_that_means_nothing_is_refused(cli, flags):
    assert "--max-errors" in cli.fails("dump", "in.npz", *flags)


def test_max_errors_in_python_and_in_a_saved_pipeline():
    job = {"steps": NARROW[1], "on_error": "skip", "max_errors": 2}
    text = tensordb.Pipeline("in.npz", **job).serialize()
    assert json.loads(text)["max_errors"] == 2
    for call in (
        lambda: tensordb.open("in.npz", **job),
        lambda: tensordb.write("in.npz", "out.lmdb", **job),
        lambda: tensordb.stats("in.npz", **job),
        lambda: list(tensordb.Pipeline.deserialize(text)),
    ):
        with pytest.raises(TensorDBError, match="more rows are bad") as raised:
            call()
        assert (raised.value.row, raised.value.column) == (7, "n")


def test_a_step_that_never_runs_gets_a_note_whose_advice_works(cli):
    tensordb.write({"image": [PNG, b"broken", PNG]}, "in.lmdb")
    job = ["create", "in.lmdb", *SKIP, "-s", "tmp = image | decode"]
    note = cli.ok(*job, "-s", 'drop("tmp")', "-o", "all", notes="never runs").err
    advice = shlex.split(re.search("-s '.*'", note)[0])
    cli.ok(*job, *advice, "-s", 'drop("tmp")', "-o", "good")
    assert (len(tensordb.open("all")), len(tensordb.open("good"))) == (3, 2)


def cut(path):
    os.truncate(path, os.path.getsize(path) // 2)


@pytest.mark.parametrize("loss", [os.remove, cut])
@pytest.mark.parametrize(
    ("flags", "file"),
    [
        (["--to", "bin"], "out/n/0000003.bin"),
        (["--to", "bin", "--npy", "m=m"], "out/m.npy"),
        (["--to", "lmdb", "--shards", 3], "out/shard-00001/data.mdb"),
        (["--to", "mindrecord", "--shards", 3], "out1"),
        (["--to", "mindrecord", "--shards", 3], "out1.db"),
    ],
)
def test_resume_notices_that_a_finished_output_has_lost_files(cli, flags, file, loss):
    job = ["convert", "in.npz", *flags, "-o", "out", "--resume"]
    cli.ok(*job)
    loss(file)
    assert "Add --overwrite" in cli.fails(*job)
    cli.ok(*job, "--overwrite")
    assert tensordb.verify("out").ok
    assert "Nothing to do" in cli.ok(*job).out


@pytest.mark.parametrize("first_run", [[], ["--part", "0/2"]])
def test_resume_notices_a_renamed_class(cli, first_run):
    tensordb.write({"image": [PNG] * 2, "label": [0, 1]}, "pics", "images")
    job = ["create", "pics", "-o", "db", "--shards", 2]
    cli.ok(*job, *first_run)
    os.rename("pics/1", "pics/zebra")
    assert "changed" in cli.fails(*job, "--resume")


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(monkeypatch, here):
    monkeypatch.setenv("HOME", str(here / "home"))
    tensordb.write("in.npz", "~/out.npz")
    assert sorted(tree(".")) == ["home/out.npz", "in.npz"]


def test_a_compressed_name_is_honoured_or_refused(cli):
    cli.ok("convert", "in.npz", "--rows", 0, "-o", "a.csv.gz")
    assert gzip.decompress(Path("a.csv.gz").read_bytes()).split() == [b"n,m", b"1,1"]
    for format, name in [("csv", "a.csv.xz"), ("npz", "a.npz.gz"), ("lmdb", "a.tar")]:
        assert "cannot be written as" in cli.fails("convert", "in.npz", "--to", format, "-o", name)


def test_writing_into_a_source_folder_gets_a_note(cli):
    tensordb.write({"image": [PNG] * 2, "label": [0, 1]}, "pics", "images")
    cli.ok("convert", "pics", "--to", "images", "-o", "pics/small", notes="becomes a class")
    cli.ok("create", "pics/0/0000000.png", "pics/1/0000001.png", "-o", "pics/db")


def test_a_note_from_many_workers_is_given_once():
    @tensordb.step(returns="int64")
    def remark(n):
        tensordb.core.errors.notify("something to know")
        return n

    with pytest.warns(TensorDBWarning, match="something to know") as notes:
        # pytest.warns drops the suite's filter for this warning, which Python gives from 3.12 on.
        warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
        tensordb.write("in.npz", "out.lmdb", steps="n |= remark", shards=4, workers=2)
    assert len(notes) == 1
