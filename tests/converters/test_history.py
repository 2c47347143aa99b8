"""What an output records of its jobs, and how that is read and shown."""

import io
import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import tensordb
from tensordb.converters.history import job_entry
from tensordb.core.errors import FormatError
from tensordb.formats.history import bounded_history, checked_history, json_size
from tests.support import tree

pytestmark = pytest.mark.usefixtures("here")
ROWS = {"key": list("abcd"), "x": np.arange(4)}
ENTRY = {"action": "write", "version": "1", "sources": [], "steps": [], "seed": 0}
OUTPUTS = [
    "out.mindrecord",
    "out.mindrecord --shards 2",
    "out.parquet",
    "out.parquet --shards 2",
    "out.arrow",
    "out.feather --shards 2",
    "out.tar",
    "out.tar --shards 2",
    "out.h5",
    "out.npz",
    "out --to bin",
]


def history(source, **keywords):
    return tensordb.inspect(source, **keywords).history


def entry_of(source, **keywords):
    return job_entry(tensordb.Job(source, **keywords).recipe, "write", "f")


def table(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("key,x\na,0\nb,1\nc,2\nd,3\n")
    return str(Path(path).absolute())


def with_history(path, stored):
    tensordb.write(ROWS, path)
    with h5py.File(path, "r+") as file:
        file.attrs["tensordb_history"] = stored


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_same_job_in_another_folder_records_the_same_history_and_bytes(cli, output):
    name, *flags = output.split()
    for folder in ("one", "two/deeper"):
        source, more = table(f"{folder}/rows.csv"), table(f"{folder}/more.csv")
        steps = ["-s", f'lookup("{more}")', "-s", "where(x > 0)", "--seed", 7]
        cli.ok("convert", source, "-o", f"{folder}/{name}", *steps, *flags, notes=...)
    assert tree("one") == tree("two/deeper")
    [entry] = json.loads(cli.ok("inspect", f"one/{name}", "--json").out)["history"]
    assert len(entry.pop("fingerprint")) == 32
    assert entry == {
        "action": "write",
        "version": tensordb.__version__,
        "sources": [{"name": "rows.csv", "rows": 4}],
        "steps": ['lookup("more.csv")', "where(x > 0)"],
        "seed": 7,
    }
    shown = cli.ok("inspect", f"one/{name}").out
    assert "1 write  rows.csv (4 rows)" in shown
    assert "where(x > 0)" in shown


def test_an_export_of_buckets_has_one_history():
    rows = {"t": [np.arange(n) for n in (1, 2, 3, 4)]}
    tensordb.write(rows, "out", "bin", steps=["bucket(t, [2, 4], [2, 2])"])
    assert history("out")[0]["steps"] == ["bucket(t, [2, 4], [2, 2])"]
    assert history("out/bucket_2") == []


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.npy", "out.tfrecord"])
def test_a_format_without_room_has_no_history_and_no_side_file(cli, name):
    tensordb.write({"x": np.arange(3)}, name)
    assert list(tree(".")) == [name]
    assert json.loads(cli.ok("inspect", name, "--json").out)["history"] == []
    assert "history" not in cli.ok("inspect", name).out


def test_sources_are_named_by_their_last_part(monkeypatch):
    a, b = table("data/a.csv"), table("data/b.csv")

    def sources(source, **keywords):
        return [tuple(each.values()) for each in entry_of(source, **keywords)["sources"]]

    assert sources([a, "data/*.csv"], rows="0:1") == [("a.csv", 4), ("*.csv", 8)]
    assert sources({"u": f"{a}::x", "v": b}) == [("u=a.csv::x", 4), ("v=b.csv", 4)]
    assert sources(tensordb.open(a)) == [("a Dataset of a.csv", 4)]
    [(_, rows, [opened])] = sources(tensordb.open(a, steps="slice(1)").with_steps("slice(1)"))
    assert (rows, opened["action"], opened["steps"]) == (2, "open", ["slice(1)"] * 2)
    assert opened["sources"] == [{"name": "a.csv", "rows": 4}]
    assert sources("classic:3", format="sample") == [("sample classic:3", 3)]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"n,m\n1,2\n")))
    assert sources("-") == [("standard input", 1)]
    tensordb.write(ROWS, "out.npz")
    assert history("out.npz")[0]["sources"] == [{"name": "data in memory", "rows": 4}]


def test_the_choice_of_rows_and_columns_is_recorded_where_it_is_given():
    entry = entry_of(table("a.csv"), columns=["x"], rows="1:3", on_error="skip")
    assert (entry["columns"], entry["rows"], entry["on_error"]) == (["x"], "1:3", "skip")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("/home/ada/data/x.png", "…/x.png"),
        ("~/data/", "…/"),
        ("C:/Users/ada/x.png", "…/x.png"),
        ("http://ada:secret@127.0.0.1/data/x.png?token=secret", "…/x.png"),
        ("cats/x.png", "cats/x.png"),
        ("/", "/"),
    ],
)
def test_text_in_a_step_loses_the_folders_of_a_machine(text, kept):
    entry = entry_of(table("a.csv"), steps=[f'where(key != "{text}")'])
    assert entry["steps"] == [f'where(key != "{kept}")']


def test_a_source_keeps_its_own_history_except_in_an_edit():
    tensordb.write(ROWS, "a.parquet", shards=2)
    tensordb.write("a.parquet", "b.npz")
    [source] = history("b.npz")[0]["sources"]
    assert source == {"name": "a.parquet", "rows": 4, "history": history("a.parquet")}
    [edited] = job_entry(tensordb.Job("b.npz").recipe, "edit", "f")["sources"]
    assert edited == {"name": "b.npz", "rows": 4}


def test_only_one_dataset_as_it_is_stored_has_a_history():
    tensordb.write(ROWS, "a.parquet", shards=2)
    tensordb.write(ROWS, "b.parquet")
    shutil.copy("b.parquet", "c.parquet")
    whole, shard = history("a.parquet"), "a-00000-of-00002.parquet"
    assert whole
    assert whole == history("a-*") == history(shard) == history(tensordb.open("a.parquet"))
    assert history(["b.parquet", "c.parquet"]) == history([shard, shard]) == []
    assert history({"x": "b.parquet", "y": "c.parquet"}) == []
    steps = ["where(x > 1)"]
    assert history("b.parquet", steps=steps) == []
    [opened] = history(tensordb.open("b.parquet", steps=steps))
    assert (opened["action"], opened["steps"]) == ("open", steps)


def test_a_folder_anywhere_in_a_step_is_left_out():
    steps = ['constant(p, "root=/home/ada/pics")  # see ~/notes/x.txt', "y = x / 2"]
    tensordb.write(ROWS, "a.parquet", steps=steps)
    [entry] = history("a.parquet")
    assert entry["steps"] == ['constant(p, "root=…/pics")  # see …/x.txt', "y = x / 2"]


def test_many_sources_and_long_steps_are_cut_and_marked():
    tensordb.write(ROWS, "a.npz")
    steps = [f"where(x not in {list(range(10, 2000))})"] * 20
    tensordb.Job(["a.npz"] * 500, steps=steps, rows=range(2000)[::-1]).with_output("b.npz").run()
    [entry] = history("b.npz")
    assert json_size(entry) < 60_000
    assert len(entry["sources"]) + entry["cut"]["sources"] == 500
    assert len(entry["steps"]) + entry["cut"]["steps"] == 20
    assert entry["steps"][0] == steps[0][:1000] + "…"
    assert all(("history" in s) != (s.get("cut") == {"history": 1}) for s in entry["sources"])
    assert len(entry_of("a.npz", rows=[3, 1, 0] * 5000)["rows"]) == 1001


def test_a_long_chain_of_conversions_keeps_its_last_links():
    tensordb.write(ROWS, "0.npz")
    for number in range(12):
        tensordb.write(f"{number}.npz", f"{number + 1}.npz")
    names, source = [], {"history": history("12.npz")}
    while "history" in source:
        [source] = source["history"][0]["sources"]
        names.append(source["name"])
    assert names == [f"{number}.npz" for number in range(11, 5, -1)]
    assert source["cut"] == {"history": 1}


def test_a_long_history_keeps_its_first_and_latest_jobs_and_counts_the_others():
    kept = []
    for seed in range(300):
        kept = bounded_history([*kept, {**ENTRY, "seed": seed}], 2000)
        assert json_size(kept) <= 2000
        assert sum(1 + entry.get("cut", {}).get("jobs", 0) for entry in kept) == seed + 1
    assert [entry["seed"] for entry in kept] == [0, *range(301 - len(kept), 300)]
    assert bounded_history(kept, 2000) == kept


@pytest.mark.parametrize(
    "stored",
    [
        b"\xff",
        "[" * 100_000,
        7,
        np.arange(3),
        [None],
        [{**ENTRY, "seed": "0"}],
        [{**ENTRY, "steps": [1]}],
        [{**ENTRY, "cut": {"jobs": None}}],
        [{**ENTRY, "added": float("nan")}],
        [{**ENTRY, "added": json.loads("[" * 99 + "]" * 99)}],
        [{**ENTRY, "sources": [{"name": "a", "rows": 1, "history": {}}]}],
    ],
    ids=lambda stored: type(stored).__name__,
)
def test_anything_but_a_history_is_a_clear_error(stored):
    with pytest.raises(FormatError, match="here: its history is damaged"):
        checked_history(stored, "here")


def test_a_damaged_history_is_reported_and_hides_no_rows(cli):
    with_history("a.h5", "[{")
    assert "history" not in cli.ok("inspect", "a.h5", notes="history is damaged").out
    verified = cli("verify", "a.h5")
    assert verified.code == 1
    assert "history is damaged" in verified.out + verified.err
    cli.ok("convert", "a.h5", "-o", "b.npz", notes="history is damaged")
    assert history("b.npz")[0]["sources"] == [{"name": "a.h5", "rows": 4}]


def test_control_codes_in_a_history_do_not_reach_the_terminal(cli):
    text = "\x1b[2J\x9b\r\ud800"
    entry = {**ENTRY, "action": text, "steps": [text], "sources": [{"name": text, "rows": 1}]}
    with_history("a.h5", json.dumps([entry] * 9))
    for flags in ([], ["--json"]):
        assert cli.ok("inspect", "a.h5", *flags).out.replace("\n", "").isprintable()
