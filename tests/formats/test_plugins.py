"""Formats from other packages. test_contract.py holds the example to every format's rules."""

import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

import tensordb
from tensordb import TensorDBError, TensorDBWarning
from tensordb.cli import convert
from tensordb.core.options import Switch
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.registry import SHARED_OPTIONS
from tests.support import ROOT, blocks, tree

VECTORS = np.array([[1, 2], [3, 4.5]], np.float32)
STORED = struct.pack("<i2f", 2, 1, 2) + struct.pack("<i2f", 2, 3, 4.5)


@pytest.fixture
def vectors(here):
    np.save("v.npy", VECTORS)


def install(site, entry):
    (site / "mine-1.dist-info").mkdir(parents=True)
    (site / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (site / "mine-1.dist-info/entry_points.txt").write_text(f"[tensordb.formats]\n{entry}\n")


def test_the_manuals_step_and_format_work(fresh_formats, cli, here, monkeypatch):
    step, format = blocks(ROOT / "docs/extending.md", "python")
    install(here / "site", "ints = my_package:Ints")
    (here / "site/my_package.py").write_text(format)
    (here / "my_steps.py").write_text(step)
    monkeypatch.syspath_prepend(here / "site")
    np.save("a.npy", np.array([1, 5, 2], np.int32))
    job = ["convert", "a.npy", "-o", "a.ints", "--plugin", "my_steps.py", "-s", "data |= double"]
    assert "row 1: it is too large. Raise --largest" in cli.fails(*job, "--largest", "9")
    cli.ok(*job, "--read-back")
    assert (here / "a.ints").read_bytes() == b"I32S" + struct.pack("<3i", 2, 10, 4)
    assert tensordb.open("a.ints")[[2, 0]].load()["value"].tolist() == [4, 2]


def test_a_new_process_finds_the_package(example_plugin_folder, vectors, here):
    paths = os.pathsep.join([str(example_plugin_folder), *sys.path])
    command = [sys.executable, "-m", "tensordb", "convert", "v.npy", "-o", "v.fvecs", "-q"]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, check=True)
    assert (here / "v.fvecs").read_bytes() == STORED


def test_its_options_are_flags_keywords_and_pipeline_keys(example_plugin, vectors, cli, here):
    assert "Options for fvecs output:\n  --dimensions N" in cli.ok("convert", "--help").out
    assert "Correct --dimensions" in cli.fails(
        "convert", "v.npy", "-o", "v.fvecs", "--dimensions=3"
    )
    with pytest.raises(TensorDBError, match="Correct dimensions="):
        tensordb.write("v.npy", "v.fvecs", dimensions=3)
    assert "--dimensions does not apply to csv" in cli.fails(
        "convert", "v.npy", "-o", "v.csv", "--dimensions=2"
    )
    tensordb.write("v.npy", "v.fvecs", dimensions=2)
    tensordb.Job("v.fvecs", vector_name="e").with_output("w.fvecs", dimensions=2).save("job.json")
    saved = json.loads((here / "job.json").read_text())
    assert (saved["vector_name"], saved["output"]["dimensions"]) == ("e", 2)
    assert json.loads(cli.ok("run", "job.json", "--json").out)["columns"][0]["name"] == "e"
    cli.ok("inspect", "v.npy", "--vector-name", "e", notes="--vector-name has no effect")


def test_dtypes_that_it_does_not_declare_are_refused(example_plugin, here):
    with pytest.raises(TensorDBError, match="column 'x': fvecs cannot hold float64"):
        tensordb.write({"x": VECTORS.astype(float)}, "v.fvecs")
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("mine = no_such_module:Mine", "No module named"),
        ("mine = pathlib:Path", "not a subclass of Format"),
        ("mine = tensordb.formats.csv.format:Csv", "named 'mine'"),
        ("csv = tensordb.formats.csv.format:Csv", "another format has this name"),
    ],
)
def test_a_broken_package_stops_nothing_else(entry, reason, fresh_formats, here, monkeypatch):
    install(here / "site", entry)
    (here / "a.csv").write_text("x\n1\n")
    monkeypatch.syspath_prepend(here / "site")
    with pytest.warns(TensorDBWarning, match=f"cannot be loaded: .*{reason}"):
        assert len(tensordb.open("a.csv")) == 1


def test_a_new_option_needs_only_its_declaration(vectors, cli, here, monkeypatch):
    cli.ok("create", "v.npy", "-o", "before")
    turbo = Switch("Go faster.")
    turbo.__set_name__(LmdbOptions, "turbo")
    monkeypatch.setattr(LmdbOptions, "turbo", turbo, raising=False)
    assert "Nothing to do" in cli.ok("create", "v.npy", "-o", "before", "--resume").out
    assert "--turbo" in cli.ok("create", "--help").out
    cli.ok("create", "v.npy", "-o", "a", "--turbo", "--save-pipeline", "a.json", notes="saved")
    assert json.loads((here / "a.json").read_text())["output"]["turbo"] is True
    tensordb.Job("v.npy").with_output("b", "lmdb", turbo=True).run()
    assert tree("a") == tree("b") != tree("before")


FOLDER_FORMAT = """
import numpy as np
from tensordb import Batch, Schema
from tensordb.extending import Format, Number, Options, Source, storage

class Reading(Options):
    offset = Number("Add N to each value.")

class Sizes(Source):
    schema = Schema(["size=int64"])

    def __init__(self, path, offset):
        self.path = path
        self.sizes = np.array([storage.size(file) + offset for file in self.files()])

    def __len__(self):
        return len(self.sizes)

    def read(self, rows, columns):
        return Batch({"size": self.sizes[rows]}).select(columns)

class Mine(Format):
    name, read_options, has_dialects = "mine", Reading, True

    def detect(self, probe):
        return probe.path.name == "things"

    def open(self, path, options):
        return Sizes(path, Reading(**options.own).offset or 0)
"""


@pytest.mark.parametrize("change", [("--offset", "1"), ("--from", "mine:other"), ()])
def test_resuming_notices_other_options_and_changed_files(
    change, fresh_formats, cli, here, monkeypatch
):
    install(here / "site", "mine = folder_format:Mine")
    (here / "site/folder_format.py").write_text(FOLDER_FORMAT)
    monkeypatch.syspath_prepend(here / "site")
    (here / "things/inner").mkdir(parents=True)
    for name in ("a", "inner/b"):
        (here / "things" / name).write_text("x")
    assert tensordb.inspect("things").files == 2
    job = ["create", "things", "-o", "out", "--resume"]
    cli.ok(*job)
    assert "Nothing to do" in cli.ok(*job).out
    if not change:
        (here / "things/inner/b").write_text("longer")
    assert "finished by another job" in cli.fails(*job, *change)


CARELESS = """
from tensordb.extending import Format, Number, Options

class Mine(Format):
    name = "mine"
    write_options = type("Own", (Options,), {{"{option}": Number("A number.")}})

    def detect(self, probe):
        return probe.hed

    def open(self, path, options): ...
"""


def install_careless(here, monkeypatch, option):
    install(here / "site", f"mine = careless_{option}:Mine")
    (here / "site" / f"careless_{option}.py").write_text(CARELESS.format(option=option))
    (here / "a.csv").write_text("x\n1\n")
    monkeypatch.syspath_prepend(here / "site")


def test_its_bugs_are_blamed_on_it(fresh_formats, cli, here, monkeypatch):
    install_careless(here, monkeypatch, "level")
    assert "a bug in the mine format (careless_level)" in cli.fails("inspect", "a.csv")


def test_an_option_that_could_never_be_given_is_refused(fresh_formats, cli, here, monkeypatch):
    install_careless(here, monkeypatch, "seed")
    cli.ok("inspect", "a.csv", notes="its option 'seed' has the name of a shared one")


def test_every_shared_flag_is_known_as_one():
    flags = {flag for param in convert.command.params for flag in param.opts if flag[:2] == "--"}
    assert {flag[2:].replace("-", "_") for flag in flags} <= set(SHARED_OPTIONS)


def test_its_suffix_on_another_format_gets_a_note(example_plugin, vectors, cli):
    cli.ok("create", "v.npy", "-o", "db.fvecs", notes="its name says fvecs")
