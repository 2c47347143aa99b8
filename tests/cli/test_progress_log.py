"""Progress lines where stderr is not a terminal."""

import json
import sys
import threading

import numpy as np
import pytest

import tensordb
from tensordb.cli import progress_log
from tensordb.io import phases

VARIABLE = "TENSORDB_PROGRESS_SECONDS"


@pytest.fixture
def simulate(monkeypatch, capsys):
    """Log a job of this many seconds on a pretended clock, and return its lines."""
    now = 0.0
    for module in (progress_log, phases):
        monkeypatch.setattr(module, "monotonic", lambda: now)

    def run(seconds, work=lambda now, reach: None):
        def is_over(gap):
            nonlocal now
            now += gap
            work(now, reach)
            return now > seconds

        with phases.watching_phases() as watched, phases.phase() as reach:
            work(now, reach)
            progress_log.log_until(is_over, watched, 10)
        return capsys.readouterr().err.splitlines()

    return run


def test_a_short_job_is_silent(simulate):
    assert simulate(9) == []


def test_a_day_takes_few_lines(simulate):
    lines = simulate(24 * 3600)
    assert lines[0] == "progress: working, 0:00:10 elapsed"
    assert 150 < len(lines) < 170


def test_the_rate_leaves_out_rows_from_before_a_resume(simulate):
    assert simulate(10, lambda now, reach: reach(40_000 + int(now * 500), 100_000)) == [
        "progress: 45,000 of 100,000 rows (45%), 500 rows/s, 0:01:50 left, 0:00:10 elapsed"
    ]


def test_a_stall_and_the_end_are_logged(simulate):
    assert simulate(30, lambda now, reach: reach({0: 0, 10: 5, 20: 5}.get(now, 9), 9)) == [
        "progress: 5 of 9 rows (55%), 0.5 rows/s, 0:00:08 left, 0:00:10 elapsed",
        "progress: 5 of 9 rows (55%), 0.25 rows/s, 0:00:16 left, no change for 0:00:10, "
        "0:00:20 elapsed",
        "progress: 9 of 9 rows (100%), finishing, 0:00:30 elapsed",
    ]


@pytest.fixture
def stall(here, monkeypatch):
    """The step `stall` waits at a late row until the log has written two more lines."""
    np.save("a.npy", np.arange(50))
    monkeypatch.setenv(VARIABLE, "0.001")
    lines, clock = threading.Semaphore(0), progress_log._clock
    monkeypatch.setattr(progress_log, "_clock", lambda s: (lines.release(), clock(s))[1])

    @tensordb.step
    def stall(value):
        if value == 49:
            while lines.acquire(blocking=False):
                pass
            for _ in range(7):  # A line shows up to three times.
                assert lines.acquire(timeout=60)
        return value

    return "a.npy", "-s", "data |= stall", "-j", 1


@pytest.mark.parametrize(
    "command", [("convert", "-o", "b.npy"), ("stats",), ("verify",), ("diff", "a.npy")]
)
def test_a_stalled_command_logs_plain_lines_and_keeps_stdout_clean(cli, stall, command):
    outcome = cli.ok(*command, *stall, "--json")
    assert json.loads(outcome.out)
    lines = outcome.err.removesuffix("\n").split("\n")
    assert all(line.startswith("progress: ") and line.isprintable() for line in lines)


def test_the_pass_that_counts_rows_is_named(cli, stall):
    steps = "-s", "where(data > 3)", "-s", 'shuffle("all")'
    assert "progress: counting rows" in cli.ok("convert", *stall, *steps, "-o", "b.npy").err


@pytest.mark.parametrize(
    ("seconds", "flags", "is_terminal", "is_logged"),
    [
        ("", [], False, True),
        ("0", [], False, False),
        ("", ["-q"], False, False),
        ("", [], True, False),
    ],
)
def test_when_the_log_is_on(cli, monkeypatch, seconds, flags, is_terminal, is_logged):
    intervals = []
    monkeypatch.setenv(VARIABLE, seconds)
    monkeypatch.setattr(progress_log, "log_until", lambda *given: intervals.append(given[-1]))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    cli.ok("steps", *flags)
    assert intervals == ([10] if is_logged else [])


@pytest.mark.parametrize("text", ["soon", "-1", "nan", "inf"])
def test_a_wrong_interval_is_an_error(cli, monkeypatch, text):
    monkeypatch.setenv(VARIABLE, text)
    assert f"{VARIABLE}: cannot read {text!r}" in cli.fails("steps")
