import json
import os
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import Pipeline, TensorDBError
from tests.support import assert_same, tree

RANDOM = ["shuffle(buffer=16)", 'x = tokens | cast("float32") | noise(0.1)']
BUCKET = 'bucket("tokens", bounds=[8, 32, 60], batch_sizes=[2, 5, 3])'
PLUGIN = "import tensordb\n\n@tensordb.step\ndef doubled(x):\n    return x * 2\n"


@pytest.fixture(autouse=True)
def source(here):
    tensordb.write(tensordb.sample("sequences", 60), "data/s.mindrecord")


def assert_same_batches(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_same(got, wanted)


def test_overrides_give_what_a_pipeline_built_with_them_gives():
    text = Pipeline(["data/*.mindrecord"], RANDOM, batch_size=8, workers=2, seed=5).serialize(
        "job.json"
    )
    assert json.loads(text) == {
        "version": 1, "sources": ["data/*.mindrecord"], "steps": RANDOM, "seed": 5, "batch_size": 8,
        "workers": 2,
    }  # fmt: skip
    assert Path("job.json").read_text() == text
    direct = list(Pipeline(["data/*.mindrecord"], RANDOM, batch_size=25, workers=1, seed=5))
    assert [len(batch) for batch in direct] == [25, 25, 10]
    assert_same_batches(Pipeline.deserialize(text, batch_size=25, workers=0), direct)
    assert_same_batches(Pipeline.deserialize(filename="job.json", batch_size=25), direct)
    for arguments in ((), (text, "job.json")):
        with pytest.raises(ValueError, match="exactly one"):
            Pipeline.deserialize(*arguments)


@pytest.mark.parametrize(
    "steps",
    [
        RANDOM,
        ["where(label == 1)"],
        ['drop("label")', "unbatch", "where(tokens > 25000)"],
        [*RANDOM, "repeat()"],
        ["shuffle(buffer=16)", BUCKET],
        ['shuffle(buffer="all")', "repeat()", BUCKET],
    ],
)
@pytest.mark.filterwarnings("ignore:bucket.* sets the batch sizes")
@pytest.mark.filterwarnings("ignore:dropped .* rows? longer than 60")
def test_an_iterator_resumes_exactly_after_any_batch(steps):
    iterator = Pipeline("data/s.mindrecord", steps, 7, workers=2).epoch(1)
    states, batches = [iterator.state_dict()], []
    for batch in islice(iterator, 25):
        batches.append(batch)
        states.append(json.loads(json.dumps(iterator.state_dict())))
    other = Pipeline("data/s.mindrecord", steps, 7, workers=0)
    for given, state in enumerate(states):
        resumed = iter(other)
        resumed.load_state_dict(state)
        assert_same_batches(islice(resumed, 25 - given), batches[given:])


def test_a_state_of_another_pipeline_is_refused():
    state = iter(Pipeline("data/s.mindrecord", RANDOM)).state_dict()
    with pytest.raises(TensorDBError, match="not from this pipeline"):
        iter(Pipeline("data/s.mindrecord", RANDOM, seed=1)).load_state_dict(state)


@pytest.mark.parametrize(
    "job",
    [
        ["create", "data/s.mindrecord", "--compact", "-s", RANDOM[0], "-s", RANDOM[1], "--seed", 3],
        [
            "export-bin",
            "n=data/s.mindrecord::label",
            "-b",
            7,
            "--last-batch",
            "pad",
            "--rows",
            "3:",
        ],
        ["export-bin", "data/s.mindrecord", "-s", BUCKET, "--last-batch", "drop"],
        ["convert", "data/*", "--to", "mindrecord", "--shards", 2, "-c", "tokens"],
        ["sample", "llnet", "--count", 9, "--seed", 2],
    ],
)
def test_run_repeats_the_bytes_from_anywhere(job, cli, here, tmp_path_factory):
    cli.ok(*job, "-o", "made/out", "--save-pipeline", "jobs/job.json", "--dry-run", notes="saved")
    assert sorted(os.listdir()) == ["data", "jobs"]
    moved = shutil.copytree(here, tmp_path_factory.mktemp("elsewhere") / "project")
    cli.ok(*job, "-o", "made/out")
    os.chdir("/")
    cli.ok("run", moved / "jobs/job.json", "-j", 3)
    assert tree(moved / "made") == tree(here / "made")


def test_run_takes_overrides(cli):
    cli.ok(
        "export-bin",
        "data/s.mindrecord",
        "-c",
        "label",
        "-o",
        "a",
        "--save-pipeline",
        "job.json",
        notes="saved",
    )
    cli.ok("sample", "sequences", "--count", 8, "-o", "other.mindrecord")
    cli.ok("run", "job.json", "--source", "other.mindrecord", "-o", "b", "--batch-size", 4)
    assert [len(data) for data in tree("b/label").values()] == [16, 16]


@pytest.mark.parametrize("spelling", ["bucket(", "bucket ("])
def test_buckets_win_over_a_saved_batch_size(cli, spelling):
    step = spelling + '"tokens", bounds=[64], batch_sizes=[30])'
    job = {"version": 1, "sources": ["data/s.mindrecord"], "steps": [step], "batch_size": 7}
    Path("job.json").write_text(json.dumps(job))
    cli.ok("run", "job.json", "-o", "out", "--to", "bin")
    assert len(os.listdir("out/bucket_64/tokens")) == 2
    assert "-b" in cli.fails("run", "job.json", "-o", "other", "--to", "bin", "-b", 7)


def test_a_plugin_is_needed_again(cli):
    Path("mine.py").write_text(PLUGIN)
    Path("job.json").write_text(
        '{"version": 1, "sources": ["data/s.mindrecord"], "steps": ["label |= doubled"]}'
    )
    message = cli.fails("run", "job.json", "-o", "out.jsonl")
    assert all(word in message for word in ("job.json", "doubled", "--plugin"))
    cli.ok("run", "job.json", "-o", "out.jsonl", "--plugin", "mine.py")
    assert set(tensordb.open("out.jsonl").load()["label"]) == {0, 2}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_edited_on_windows_loads(encoding):
    text = '{\r\n"version": 1,\r\n"sources": ["data\\\\s.mindrecord"],\r\n"batch_size": 60\r\n}\r\n'
    Path("job.json").write_bytes(text.encode(encoding))
    assert [len(batch) for batch in Pipeline.deserialize(filename="job.json")] == [60]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "version 2"),
        ({"step": []}, "no key 'step'. Did you mean 'steps'"),
        ({"steps": ["shufle(buffer=3)"]}, "shuffle"),
        ({"seed": "3"}, "'seed' cannot be \"3\""),
        ({"seed": None}, "'seed' cannot be null"),
        ({"checksums": None}, "'checksums' cannot be null"),
        ({"output": {"path": "x", "compact": None}}, "'compact' cannot be null"),
        ({"sources": "data"}, "list of text"),
        ({"output": {"path": "x", "shard": 2}}, "output: there is no key 'shard'"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(change, cause):
    with pytest.raises(TensorDBError, match=cause):
        Pipeline.deserialize(json.dumps({"version": 1, "sources": ["data"], **change}))


def test_null_leaves_an_optional_key_unset():
    unset = ("from", "classes", "columns", "rows", "max_errors", "batch_size", "workers")
    plain = {"version": 1, "sources": ["data"], "output": {"path": "x"}}
    output = {"path": "x", **dict.fromkeys(("to", "dialect", "shards", "last_batch"))}
    nulls = {**plain, **dict.fromkeys(unset), "output": output}
    loaded = [Pipeline.deserialize(json.dumps(fields)).serialize() for fields in (plain, nulls)]
    assert loaded[0] == loaded[1]


def test_saving_replaces_only_a_pipeline_file(cli):
    before = tree("data")
    cli.fails("create", "data", "-o", "db", "--save-pipeline", "data/s.mindrecord")
    assert tree("data") == before


def test_a_glob_survives_a_folder_whose_name_looks_like_one(here):
    os.chdir(shutil.move("data", "d [1]"))
    pipeline = Pipeline("*.mindrecord", batch_size=np.int64(60))
    text = pipeline.serialize("../jobs/job.json")
    assert_same_batches(Pipeline.deserialize(text), pipeline)
    os.chdir(here)
    assert_same_batches(Pipeline.deserialize(filename="jobs/job.json"), pipeline)
