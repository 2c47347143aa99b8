"""Plain lines on stderr that show a long job to be alive, where there is no terminal for a bar."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic

from tensordb.core.errors import UsageError
from tensordb.core.text import pluralize
from tensordb.io.phases import Phase, watching_phases

_VARIABLE = "TENSORDB_PROGRESS_SECONDS"
_USUAL_SECONDS = "10"
# The gap between lines is a share of the time so far, from one interval up to this many.
_GAP_SHARE, _MOST_INTERVALS = 0.25, 60

# A worker that was forked in the middle of a line would inherit stderr locked for ever.
_writing = threading.Lock()
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


@contextmanager
def logging_progress() -> Iterator[None]:
    """Log from a thread, which also speaks while the job is stuck in one slow call."""
    interval = _interval()
    if not interval:
        yield
        return
    stop = threading.Event()
    with watching_phases() as phases:
        thread = threading.Thread(target=_run, args=(phases, interval, stop.wait), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def _interval() -> float:
    text = os.environ.get(_VARIABLE) or _USUAL_SECONDS
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    hint = "Give a number of seconds, or 0 for no progress lines"
    raise UsageError(f"cannot read {text!r}", place=_VARIABLE, hint=hint)


def _run(phases: Sequence[Phase], interval: float, is_over: Callable[[float], bool]) -> None:
    # The main thread holds signals back while it starts a worker, and this one must not take them.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    log_until(is_over, phases, interval)


def log_until(is_over: Callable[[float], bool], phases: Sequence[Phase], interval: float) -> None:
    """`is_over` waits for up to that many seconds, and says whether the job has ended."""
    began, gap = monotonic(), interval
    while not is_over(min(gap, threading.TIMEOUT_MAX)):
        now = monotonic()
        facts = [*_facts(next(iter(phases[-1:]), None), now, gap), f"{_clock(now - began)} elapsed"]
        with _writing, suppress(OSError):  # A log that is full or closed is no reason to stop.
            sys.stderr.write(f"progress: {', '.join(facts)}\n")
            sys.stderr.flush()
        gap = min(max((now - began) * _GAP_SHARE, interval), interval * _MOST_INTERVALS)


def _facts(phase: Phase | None, now: float, gap: float) -> Iterator[str]:
    if phase is None or phase.counts is None:
        yield (phase and phase.name) or "working"
        return
    first, (done, total, time) = phase.counts
    if phase.name:
        yield phase.name
    yield f"{done:,} of {pluralize(total, phase.unit)} ({done * 100 // total if total else 100}%)"
    if done >= total:
        yield "finishing"
        return
    if done > first.done and now > first.time:
        rate = (done - first.done) / (now - first.time)
        yield f"{rate:,.0f} {phase.unit}s/s" if rate >= 10 else f"{rate:.2g} {phase.unit}s/s"
        yield f"{_clock((total - done) / rate)} left"
    if now - time >= gap:
        yield f"no change for {_clock(now - time)}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
