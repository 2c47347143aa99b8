"""The benchmark harness, with made-up times in place of processes."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tensordb
from benchmarks import facts, publishing, race
from benchmarks.cases import formats
from benchmarks.map_style import batch_reader, checksums
from benchmarks.processes import BenchmarkError, Run
from benchmarks.race import Contender, Match, Race, hold
from benchmarks.results import Row, faster, table

ROW = Row("scan", "9 rows", "peer", False, [1, 1, 4], [2, 9, 12], 10, 20, faster(5), 100)


@pytest.fixture
def ran(monkeypatch):
    """The names of the commands that ran. A command is a name and the seconds that it takes."""
    names = []

    def run(command, modules):
        name, seconds = command
        names.append(name)
        return Run(seconds, 0, 'a log line\n{"seconds": 0.25}')

    monkeypatch.setattr(race, "run", run)
    monkeypatch.setattr(race.os, "sync", lambda: None)
    return names


def one_match(ours=1, other=1, **options):
    match = Match(Contender("a", ("a", ours)), Contender("b", ("b", other), **options))
    return Race("job", "", [match], expected={"rows": 3})


def test_both_sides_warm_up_and_then_take_turns_to_go_first(ran):
    (row,) = hold(one_match(), seconds=8)
    assert "".join(ran) == "".join(["ab", "ba", "ab", "ba", "ab"])
    assert len(row.seconds) == len(row.other_seconds) == 4


def test_a_slow_peer_runs_three_times_and_a_quick_one_fifteen(ran):
    hold(one_match(other=60), seconds=8)
    assert ran.count("b") == 3
    assert len(hold(one_match(0.01, 0.01), seconds=8)[0].seconds) == 15


def test_only_a_self_timed_contender_states_its_own_time(ran):
    (row,) = hold(one_match(self_timed=True), seconds=0)
    assert (row.seconds, row.other_seconds) == ([1] * 3, [0.25] * 3)


def test_outputs_have_to_agree(ran):
    with pytest.raises(BenchmarkError, match="rows is 2 for b, but 3 for the input"):
        hold(one_match(facts=lambda _: {"rows": 2}), seconds=0)


def test_memory_is_touched_before_every_timed_run_that_writes(ran, monkeypatch, tmp_path):
    monkeypatch.setattr(race, "_stored_bytes", lambda folder: 100)
    monkeypatch.setattr(race, "_touch_memory", ran.append)
    hold(replace(one_match(other=60), output=tmp_path / "output"), seconds=0)
    assert ran[::2] == [0] + [100] * 6


def test_the_ratio_is_the_median_of_the_pairs():
    assert (ROW.ratio, ROW.range) == ("3.00x as fast", "2.00 to 9.00")
    slower = replace(ROW, seconds=[2, 3, 1], other_seconds=[1, 1, 2])
    assert (slower.ratio, slower.range) == ("2.00x the time", "0.50 to 3.00")


def test_the_terminal_shows_targets():
    assert "5x as fast: MISSED; under 100 MB: met" in table([ROW], targets=True)


def test_publishing_merges_cases_and_leaves_out_targets(monkeypatch, tmp_path):
    monkeypatch.setattr(publishing, "RESULTS", tmp_path / "results.json")
    monkeypatch.setattr(publishing, "DOCS", tmp_path)
    monkeypatch.setattr(publishing.chart, "draw", lambda rows, path: None)
    for name, job in (("second", "old"), ("first", "kept"), ("second", "new")):
        publishing.publish({name: [replace(ROW, job=job)]}, ["first", "second"], tmp_path)
    page, stored = (tmp_path / "performance.md").read_text(), publishing.RESULTS.read_text()
    rows = [row for group in json.loads(stored)["benchmarks"].values() for row in group]
    assert [row["job"] for row in rows] == ["kept", "new"]
    assert rows[0]["speedup"] == {"median": 3, "min": 2, "max": 9}
    assert page.count("2.00 to 9.00") == 2
    assert not any(word in (page + stored).lower() for word in ("target", "missed", ": met"))


def test_checksums_depend_on_the_values_and_not_on_batching():
    rows = [(np.full(3, index, np.float32), index) for index in range(4)]
    read = batch_reader(rows)
    assert checksums(rows) == checksums([read([0, 1, 2]), read([3])])
    assert checksums(rows) != checksums([read([1, 0, 2, 3])])


@pytest.mark.parametrize("case", formats.CASES.values(), ids=formats.CASES)
def test_each_conversion_has_its_plain_script(case):
    for verb in ("write", "read"):
        _, script, function, *_ = case.plain_script(verb, "source", "output")
        assert function in script.read_text()


def test_columns_agree_by_their_values_and_shapes_whatever_their_names(tmp_path):
    def of(**columns):
        tensordb.write(columns, tmp_path / "rows.npz", overwrite=True)
        return facts.of_columns(tmp_path / "rows.npz")

    ours = of(image=[b"a", b"b"], label=np.int32([0, 1]))
    assert ours == of(cls=[0, 1], key=["x", "y"], jpg=[b"a", b"b"])
    assert ours != of(image=[b"b", b"a"], label=[0, 1])
    assert ours != of(image=[b"a", b"b"], label=[[0], [1]])
