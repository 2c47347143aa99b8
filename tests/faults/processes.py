"""Commands in processes of their own, so that a signal, a hang or a limit hits only them."""

import multiprocessing
import os
import sys
import tempfile
from typing import NamedTuple

from tensordb.cli.main import group

STRESS = os.environ.get("TENSORDB_STRESS") == "1"
PATIENCE = 60
"""Seconds after which a command counts as hung, however busy the machine is."""


class Ended(NamedTuple):
    code: int
    """Negative for death by a signal."""
    err: str


def forked(*arguments, prepare=lambda: None, kill_after=None):
    """Run a command in a fork of this process, which saves the start of an interpreter."""

    def child():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(err.fileno(), 2)
        sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
        prepare()
        group(list(map(str, arguments)), prog_name="tensordb")

    with tempfile.TemporaryFile() as err:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(PATIENCE if kill_after is None else kill_after)
        hung = process.is_alive() and kill_after is None
        process.kill()
        process.join()
        assert not hung, f"{arguments} hung"
        err.seek(0)
        return Ended(process.exitcode, err.read().decode(errors="replace"))


def assert_explained(ended):
    """It failed on purpose, with one message."""
    assert ended.code == 2, ended
    assert ended.err.count("error:") == 1, ended.err
    assert "Traceback" not in ended.err and "bug in tensordb" not in ended.err, ended.err
    assert "out of memory" not in ended.err, ended.err
