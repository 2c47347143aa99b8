import json

import numpy as np
import pytest

import tensordb
from tensordb import Job, TensorDBError
from tests.support import tree


@pytest.fixture
def data(here):
    tensordb.write({"x": np.arange(24, dtype="f4").reshape(8, 3), "label": np.arange(8)}, "a_lmdb")


def test_python_and_the_command_line_save_the_same_job(data, cli, here):
    job = Job("a_lmdb", columns=["x"], rows="1:7", steps=["shuffle(buffer=4)"], seed=3, workers=1)
    job = job.with_output("out", "bin", batch_size=2, names="{index}.bin", folders={"x": "00_data"})
    job.save("python.json")
    flags = "-c x --rows 1:7 -s shuffle(buffer=4) --seed 3 -j 1 -b 2 --name {index}.bin"
    flags += " --folder x=00_data --save-pipeline cli.json"
    cli.ok("export-bin", "a_lmdb", "-o", "out", *flags.split(), notes="saved the pipeline")
    assert (here / "python.json").read_text() == (here / "cli.json").read_text()
    assert job.run(resume=True).status == "finished before"
    Job.load("cli.json").with_output("loaded").run()
    cli.ok("run", "python.json", "-o", "rerun")
    assert tree("out") == tree("loaded") == tree("rerun")


def test_a_saved_job_is_found_from_any_folder(data, here, monkeypatch):
    Job("a_lmdb").with_output("out/a.parquet").save("jobs/job.json")
    monkeypatch.chdir(here / "a_lmdb")
    assert Job.load("../jobs/job.json").run().rows == 8
    assert tensordb.diff(here / "a_lmdb", here / "out/a.parquet").equal


def test_keywords_override_a_saved_job(data):
    tensordb.write({"x": [1, 2]}, "b.npz")
    Job("a_lmdb", columns="x").with_output("a.csv").save("job.json")
    assert Job.load("job.json", source="b.npz").with_output("b.jsonl").run().rows == 2
    assert tensordb.inspect("b.jsonl").format == "jsonl"


def test_each_run_opens_the_sources_again(here):
    np.save("0.npy", np.zeros((2, 3)))
    job = Job("*.npy").with_output("all_lmdb")
    job.save("job.json")
    assert job.run().rows == 2
    np.save("1.npy", np.zeros((5, 3)))
    assert job.run(overwrite=True).rows == 7


def test_a_job_that_cannot_run_is_not_saved(data, here):
    with pytest.raises(TensorDBError, match="shards= does not apply to csv"):
        Job("a_lmdb").with_output("a.csv", shards=2).save("job.json")
    with pytest.raises(TensorDBError, match="cannot be saved"):
        Job(tensordb.open("a_lmdb")).with_output("a.csv").save("job.json")
    with pytest.raises(TensorDBError, match=r"no output.*with_output"):
        Job("a_lmdb").run()
    assert [path.name for path in here.iterdir()] == ["a_lmdb"]


def test_inspect_gives_what_the_command_prints(data, cli):
    printed = json.loads(cli.ok("inspect", "a_lmdb", "-s", "where(label < 3)", "--json").out)
    found = tensordb.inspect("a_lmdb", steps="where(label < 3)")
    assert found.to_json() == printed
    assert (found.rows, tensordb.inspect(tensordb.open("a_lmdb")[:2]).rows) == (3, 2)


@pytest.mark.parametrize(
    ("flags", "keywords", "in_shell", "in_python"),
    [
        ("-o a_lmdb", {"path": "a_lmdb"}, "Add --overwrite to", "Add overwrite=True to"),
        ("-o out", {"path": "out"}, "Add --to FORMAT,", 'Add format="FORMAT",'),
        (
            "-o a.csv --max-errors 1",
            {"path": "a.csv", "max_errors": 1},
            "--max-errors: it only applies with --on-error skip",
            'max_errors=: it only applies with on_error="skip"',
        ),
    ],
)
def test_an_error_names_options_as_its_caller_types_them(
    data, cli, flags, keywords, in_shell, in_python
):
    np.save("b.npy", np.zeros(3))
    assert in_shell in cli.fails("convert", "b.npy", *flags.split())
    with pytest.raises(TensorDBError) as caught:
        tensordb.write("b.npy", **keywords)
    assert in_python in str(caught.value)
    assert "--" not in str(caught.value)


def test_released_names_still_work(data):
    error = TensorDBError("it broke", cure="Mend it")
    assert (error.cure, error.hint, str(error)) == ("Mend it", "Mend it", "it broke. Mend it.")
    report = tensordb.write("a_lmdb", "b_lmdb", dialect="tensorprotos", npy={}, batch_size=None)
    assert report.tally is report.losses
    assert len(tensordb.open("b_lmdb", only_shards=False, engine="native")) == 8


def test_none_removes_a_saved_option_and_flags_that_are_left_out_do_not(data, cli):
    Job("a_lmdb").with_output("b_lmdb", shards=2, compact=True).save("job.json")
    cli.ok("run", "job.json", "--key-format", "{index:03d}")
    tensordb.write("a_lmdb", "c_lmdb", shards=2, compact=True, key_format="{index:03d}")
    assert tree("b_lmdb") == tree("c_lmdb")
    assert Job.load("job.json").with_output("b.npz", shards=None, compact=None).run().rows == 8


def test_write_says_where_options_for_reading_go(data, here):
    (here / "junk").write_bytes(b"\1\2\3")
    with pytest.raises(TensorDBError, match=r"format= \(in tensordb.open\)"):
        tensordb.write("junk", "a.npz")
    with pytest.raises(TypeError, match=r"'only_shards'. Give it to tensordb.open"):
        tensordb.write("a_lmdb", "a.npz", only_shards=True)
    with pytest.raises(TensorDBError, match=r"part=\(0, 4\)"):
        tensordb.write("a_lmdb", "out", "bin", part="0/2")


def test_one_name_pattern_may_hold_an_equals_sign(data, here):
    with pytest.warns(tensordb.TensorDBWarning, match="ais_bench refuses"):
        tensordb.write("a_lmdb", "out", "bin", rows=0, names="epoch=3_{index}.bin")
    assert [file.name for file in (here / "out/x").iterdir()] == ["epoch=3_0.bin"]
