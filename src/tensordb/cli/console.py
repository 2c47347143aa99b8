"""Results go to stdout; progress and messages to stderr. No control code in data gets through."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from itertools import islice
from typing import TYPE_CHECKING, Any, TextIO

import click

from tensordb.core.text import listed, pluralize, printable
from tensordb.core.urls import shown

if TYPE_CHECKING:
    from tensordb.engine.flow import RowLosses

QUIET = "tensordb.quiet"
_RESULTS = "tensordb.results"
_LINES_AT_ONCE = 1000


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return context is not None and bool(context.meta.get(QUIET))


def say(text: str = "", end: str = "\n") -> None:
    """A result."""
    _write(results(), text, end)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2, allow_nan=False))


def note(text: str) -> None:
    if not is_quiet():
        complain(f"note: {text}")


def complain(text: str) -> None:
    """A message that even ``--quiet`` does not hide."""
    _write(sys.stderr, shown(text))


def tell_losses(losses: RowLosses) -> None:
    lines = losses.lines()
    while some := list(islice(lines, _LINES_AT_ONCE)):
        complain("\n".join(some))
    if losses.skipped:
        complain(f"{pluralize(len(losses.skipped), 'row')} skipped")


def title(sources: Sequence[str]) -> str:
    """The first few SOURCE arguments, without the secrets of any URL."""
    return listed(map(shown, sources), 3)


def table(rows: Sequence[Sequence[str]], indent: str = "", right: Sequence[int] = ()) -> str:
    """Aligned columns; those at the positions in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(position: int, cell: str) -> str:
        room = " " * (widths[position] - _width(cell))
        return room + cell if position in right else cell + room

    lines = ("  ".join(padded(*entry) for entry in enumerate(row)) for row in cells)
    return "\n".join((indent + line).rstrip() for line in lines)


def progress_log() -> AbstractContextManager[None]:
    """Where no bar can be drawn, log a line now and then for as long as a command runs."""
    from tensordb.cli.progress_log import logging_progress

    is_logged = not is_quiet() and sys.stderr is not None and not sys.stderr.isatty()
    return logging_progress() if is_logged else nullcontext()


@contextmanager
def progress_bar(unit: str = "row") -> Iterator[Callable[[int, int], None] | None]:
    """A function of (done, total) that draws on a terminal or feeds the log. None if quiet."""
    from tensordb.io.phases import phase

    if is_quiet():
        yield None
        return
    if not sys.stderr.isatty():
        with phase(unit=unit) as reach:
            yield reach
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # Its thread could hold a lock at the moment that a worker is forked.
    bar: Any = None

    def show(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            # A terminal that nobody has given a size reports 0, and tqdm would draw nothing.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            size: dict[str, Any] = {"ncols": width - 1, "nrows": 24}
            bar = tqdm(total=total, initial=done, unit=f" {unit}s", leave=False, **size)
        bar.update(done - bar.n)

    try:
        yield show
    finally:
        if bar is not None:
            bar.close()


@contextmanager
def results_only_on_stdout() -> Iterator[None]:
    """Send whatever else is printed, as by a plugin, to stderr, away from the results."""
    stdout = click.get_current_context().meta[_RESULTS] = sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()


def results() -> TextIO:
    """The real stdout."""
    stdout: TextIO = click.get_current_context().meta[_RESULTS]
    return stdout


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    safe = "\n".join(map(printable, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    stream.write(safe.encode(encoding, "backslashreplace").decode(encoding) + end)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(char) else 1 + (east_asian_width(char) in "WF") for char in text)
