import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

from tensordb.cli.command import SHARED_HEADINGS


@pytest.fixture
def numbers(here):
    np.save("n.npy", np.arange(25))


def on_a_terminal(*arguments):
    """The rows that `dump` shows there, and its notes."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tensordb", "dump", "n.npy", *arguments]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, text=True, check=True)
    os.set_blocking(ours, False)
    shown = os.read(ours, 1 << 16).decode()
    os.close(theirs)
    os.close(ours)
    return len(re.findall(r"^row ", shown, re.MULTILINE)), done.stderr


@pytest.mark.parametrize(
    ("arguments", "rows", "note"),
    [
        ((), 10, "showing the first 10 of 25 rows. Use -n N"),
        (("-s", "where(data > 3)"), 10, "showing the first 10 rows. Use -n N"),
        (("-s", "where(data < 10)"), 10, ""),
        (("-n", "12"), 12, ""),
        (("--rows", "3:"), 22, ""),
    ],
)
def test_a_terminal_gets_the_first_rows_unless_told_otherwise(numbers, arguments, rows, note):
    shown, notes = on_a_terminal(*arguments)
    assert shown == rows
    assert note in notes and bool(note) == bool(notes)


@pytest.mark.parametrize("limit", [0, 1, 3, 12, 99])
def test_the_limit_counts_rows_after_the_steps(numbers, cli, limit):
    for step, every in (("slice(0)", range(25)), ("where(data % 2 == 1)", range(1, 25, 2))):
        out = cli.ok("dump", "n.npy", "-s", step, "-n", limit, "--json").out
        assert out.splitlines() == [f'{{"data": {n}}}' for n in every[:limit]]
    assert len(cli.ok("dump", "n.npy", "--json").out.splitlines()) == 25


def test_a_bad_row_beyond_the_limit_is_not_read(here, cli):
    (here / "a.jsonl").write_text('{"x": 1}\n{"x": 2}\nbroken\n')
    assert len(cli.ok("dump", "a.jsonl", "-n", "2", "--json").out.splitlines()) == 2
    assert "line 3" in cli.fails("dump", "a.jsonl", "-n", "3")


def test_help_lists_a_commands_own_options_first(cli):
    text = cli.ok("export-bin", "--help").out
    headings = re.findall(r"^(\w.*):$", text, re.MULTILINE)
    of_formats = [f"Options for {name} sources" for name in ("LMDB", "MindRecord", "pickle")]
    assert headings == ["Options", *of_formats, *SHARED_HEADINGS]
    own = text[text.index("Options:") : text.index("Options for")]
    assert re.findall(r"^  (?:-\w, )?(--[a-z-]+)", own, re.MULTILINE)[:3] == [
        "--output",
        "--batch-size",
        "--last-batch",
    ]
    assert "--shards" not in text
