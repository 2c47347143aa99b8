"""Staged files that are lost between two runs, as to a scratch disk's purge."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.converters.staging import Staging
from tensordb.formats.mindrecord import page_sizes
from tensordb.formats.mindrecord.pages import Geometry
from tests.converters.stopping import interrupt_after, stored

TARGETS = {
    "bin": ["--to", "bin", "-b", 4, "--npy", "label=labels.npy"],
    "buckets": ["--to", "bin", "-c", "image,label", "-s", 'bucket("image", [40], [4])'],
    "npy folder": ["--to", "npy:folder", "-c", "image"],
    "lmdb": ["--to", "lmdb"],
    "lmdb set": ["--to", "lmdb", "--shards", 2],
    "mindrecord": ["--to", "mindrecord", "--shards", 2, "-s", 'image |= cast("int32")'],
    "jsonl": ["--to", "jsonl"],
    "pictures": ["--to", "images"],
}
CASES = [(target, "interrupt") for target in TARGETS if target != "npy folder"]  # It starts again.
CASES += [(target, "part") for target in TARGETS if target != "lmdb"]


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.fixture(autouse=True)
def source(here, monkeypatch):
    monkeypatch.setattr(page_sizes, "WORKING", Geometry(1 << 14, 1 << 15))
    pictures = np.random.default_rng(0).integers(256, size=(40, 40, 40, 3), dtype=np.uint8)
    keys = [f"{row:02}.png" for row in range(40)]
    tensordb.write({"image": pictures, "label": np.arange(40) % 3, "key": keys}, "in.npz")


def staged_data(output):
    """The first of the files in each folder that have the same extension."""
    stage = Staging.left_at(output).stage
    files = (path for top in (stage.out, stage.scratch) for path in top.rglob("*"))
    ordered = sorted((path for path in files if path.is_file()), reverse=True)
    return list({(path.parent, path.suffix): path for path in ordered}.values())


@pytest.mark.parametrize("loss", [os.remove, halve])
@pytest.mark.parametrize(("target", "stop"), CASES)
def test_the_output_is_whole_or_refused(cli, target, stop, loss, monkeypatch):
    job = ["convert", "in.npz", *TARGETS[target], "-j", 1, "-o"]
    interrupt_after(monkeypatch, None)
    cli.ok(*job, "unbroken/out")
    if stop == "part":
        cli.ok(*job, "broken/out", "--part", "0/1")
        go_on = ["finalize", "broken/out"]
    else:
        with pytest.MonkeyPatch.context() as patch:
            interrupt_after(patch, 30)
            assert cli(*job, "broken/out").code == 130
        go_on = [*job, "broken/out", "--resume"]
    shutil.copytree("broken", "kept")
    files = staged_data(Path("broken/out"))
    assert files
    for file in files:
        shutil.rmtree("broken")
        shutil.copytree("kept", "broken")
        loss(file)
        outcome = cli(*go_on)
        if outcome.code == 0:
            assert stored("broken") == stored("unbroken"), file
        else:
            assert "no longer complete" in outcome.err, file
            assert "unfinished" in cli.fails("inspect", "broken/out")
