"""Jobs killed at random moments, and at every step of publishing."""

import itertools
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import pytest

from tensordb.io.files import STAGE_SUFFIX
from tests.faults.jobs import ROWS, WRITERS, Job
from tests.faults.processes import PATIENCE, STRESS, Ended, assert_explained, forked
from tests.support import COMMAND

WAYS = ("SIGKILL to the parent", "SIGKILL to the group", "SIGKILL to a worker", "SIGINT", "SIGTERM")
KILLS_A_WRITER = 25 if STRESS else 1
PUBLISHERS = [("lmdb", False), ("lmdb", True), ("mindrecord-shards", True), ("bin", True)]
if STRESS:
    PUBLISHERS += [("lmdb-shards", True), ("mindrecord-shards", False), ("bin", False)]
    PUBLISHERS += [("mindrecord", False), ("mindrecord", True)]


def read_trace(path):
    """The process and the row of each line so far."""
    return [tuple(map(int, line.split())) for line in path.read_text().split("\n")[:-1]]


def strike(process, way, workers):
    if way == "SIGKILL to the parent":
        process.kill()
    elif way == "SIGKILL to the group":
        os.killpg(process.pid, signal.SIGKILL)
    elif way == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)  # As a terminal sends Ctrl-C.
    elif way == "SIGTERM":
        process.terminate()
    elif os.getpgid(workers[-1]) == process.pid:
        os.kill(workers[-1], signal.SIGKILL)


def random_moment(way, draw):
    """A count of rows and a delay. SIGKILL also aims at the commit that follows the last row."""
    if way in WAYS[:2] and draw.random() < 0.25:
        return ROWS, draw.uniform(0, 0.03)
    return draw.randint(2, ROWS * 9 // 10), draw.uniform(0, 0.003)


def run_and_kill(arguments, way, trace, rows, delay=0, pause=0.001):
    """Strike `delay` seconds after the job has reached so many `rows`, each of which pauses."""
    trace.write_text("")
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        env={**os.environ, "TRACE_FILE": str(trace), "TRACE_PAUSE": str(pause)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background jobs inherit SIGINT as ignored.
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + PATIENCE
        while process.poll() is None and len({at for _, at in read_trace(trace)}) < rows:
            assert time.monotonic() < deadline, "the job hung"
            time.sleep(0.002)
        time.sleep(delay)
        with suppress(ProcessLookupError):
            if process.poll() is None:
                strike(process, way, [pid for pid, _ in read_trace(trace)])
        # Workers inherit this pipe, so it ends only when every one of them has.
        err = process.communicate(timeout=PATIENCE)[1]
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    return Ended(process.returncode, err)


def assert_ending(ended, way):
    if way == "SIGKILL to a worker":
        assert_explained(ended)
        assert "worker died" in ended.err and "--resume" in ended.err
    elif way in ("SIGINT", "SIGTERM"):
        assert ended.code == 130 and "--resume" in ended.err, ended
    else:
        assert ended.code == -signal.SIGKILL, ended
    assert "Traceback" not in ended.err


def resume(job, flags, trace):
    """Returns how many rows it worked on."""
    trace.write_text("")
    tracing = partial(os.environ.update, TRACE_FILE=str(trace))
    ended = forked(*job.arguments(*flags, "--resume"), prepare=tracing)
    assert ended.code == 0, ended.err
    job.assert_finished()
    return len({row for _, row in read_trace(trace)} - {0})


@pytest.mark.parametrize("writer", WRITERS)
def test_a_kill_at_a_random_moment(writer, tmp_path, counts):
    job, trace, draw = Job(writer, tmp_path), tmp_path / "trace", random.Random(writer)
    first = list(WRITERS).index(writer)
    for turn in range(first, first + KILLS_A_WRITER):
        way = WAYS[turn % len(WAYS)]
        workers = 2 if way == "SIGKILL to a worker" else draw.choice([1, 2, 2])
        for _ in range(20):
            flags = job.reset(overwrite=turn % 2)
            arguments = job.arguments(*flags, "-j", workers)
            ended = run_and_kill(arguments, way, trace, *random_moment(way, draw))
            state = job.state()
            if state != "new" or any(job.folder.rglob(f"*{STAGE_SUFFIX}/lock")):
                break
        else:
            pytest.fail(f"the job always ended before {way}")
        assert_ending(ended, way)
        saved = job.rows_saved()
        assert resume(job, [*flags, "-j", draw.choice([1, 2])], trace) <= ROWS - saved
        counts.update(["kills", f"kills by {way}", f"kills that left the output {state}"])
        counts["kills after which saved rows were not redone"] += saved > 0


@pytest.mark.parametrize("way", WAYS if STRESS else ["SIGINT", "SIGKILL to the parent"])
def test_a_kill_does_not_wait_for_the_row_in_hand(way, tmp_path):
    job = Job("lmdb", tmp_path, rows=24)
    arguments = job.arguments(*job.reset(overwrite=False), "-j", 2)
    assert_ending(run_and_kill(arguments, way, tmp_path / "trace", rows=2, pause=3600), way)
    assert job.state() == "absent"


def die_before_change(number):
    """Have this process killed just before its `number`th rename or removal."""
    changes = itertools.count()

    def matters(event, path):
        if event in ("os.remove", "os.rmdir"):
            return STRESS or path.endswith("publish.json")
        return "receipts" not in path

    def watch(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.rmdir")
        if is_change and matters(event, str(arguments[0])) and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


@pytest.mark.parametrize(("writer", "overwrite"), PUBLISHERS)
def test_a_kill_before_each_rename(writer, overwrite, tmp_path, counts):
    job, states = Job(writer, tmp_path, rows=24), set()
    for number in itertools.count():
        flags = [*job.reset(overwrite), "-j", 1]
        ended = forked(*job.arguments(*flags), prepare=partial(die_before_change, number))
        if ended.code == 0:
            break
        assert ended.code == -signal.SIGKILL, ended.err
        states.add(job.state())
        resume(job, flags, tmp_path / "trace")
        counts["kills before a rename or a removal"] += 1
    job.assert_finished()
    assert "whole, between renames" in states
