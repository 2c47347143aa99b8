"""Worker processes that cannot hang the job or outlive it.

The standard pools share one pipe for results, so a worker that is killed in mid-message leaves
the parent waiting for ever. Here each worker has its own, and its death is that pipe's end.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from tensordb.core.errors import TensorDBError, WorkerError, notify, without_notes
from tensordb.core.room import NoRoom
from tensordb.core.wording import for_command_line, is_for_command_line, option

# A forked worker starts at once, with the plan and the user's steps in it, but is safe only here.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_TICK_SECONDS = 0.2


class _UnexpectedError(RuntimeError):
    """A worker's exception as text, since it may not pickle. Tracebacks also show `details`."""

    def __init__(self, summary: str, details: str) -> None:
        super().__init__(summary, details)
        self.__cause__ = RuntimeError(details)

    def __str__(self) -> str:
        return f"{self.args[0]} in a worker"


def may_start_workers() -> bool:
    """Whether this process may have children. A daemon, such as a DataLoader's worker, may not."""
    return not multiprocessing.current_process().daemon


def resume_hint() -> str:
    return f"{option('--resume', True)} carries on from here"


class WorkerNotes:
    """Passes the workers' notes on to the user, once each, although every worker may give them."""

    def __init__(self) -> None:
        self._notify_once = cache(notify)

    def pass_on(self, notes: Iterable[str]) -> None:
        for note in notes:
            self._notify_once(note)


class Pool:
    """Calls one function in up to `workers` processes, which start when they are needed."""

    def __init__(self, function: Callable[[Any], Any], workers: int) -> None:
        self._function, self._size = function, workers
        self._workers: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, int] = {}
        """The number of the item that each of these workers has."""
        self._notes = WorkerNotes()

    def close(self) -> None:
        for process in self._workers.values():
            process.kill()
        for connection, process in self._workers.items():
            process.join()
            connection.close()

    def map(self, items: Iterable[Any], tick: Callable[[], None] = lambda: None) -> Iterator[Any]:
        """Yield results, or raise errors, in the order of `items`, and call `tick` while waiting.

        Only a few results are computed ahead, so memory stays bounded.
        """
        numbered, busy = enumerate(items), self._busy
        while busy:  # An earlier call ended with an error, and nobody wants these results.
            stale, _ = busy.popitem()
            self._notes.pass_on(self._communicate(stale, stale.recv)[2])
        finished: dict[int, tuple[bool, Any, list[str]]] = {}
        turn = 0
        while True:
            while len(busy) < self._size and len(finished) <= self._size:
                if (task := next(numbered, None)) is None:
                    break
                connection = (
                    next((c for c in self._workers if c not in busy), None) or self._start()
                )
                self._communicate(connection, connection.send, task[1])
                busy[connection] = task[0]
            if turn in finished:
                failed, result, notes = finished.pop(turn)
                self._notes.pass_on(notes)
                if failed:
                    if isinstance(result, NoRoom):
                        # The later items will be run again, but a worker gives a note only once.
                        for _, _, notes in finished.values():
                            self._notes.pass_on(notes)
                    raise result
                turn += 1
                yield result
            elif not busy:
                return
            for ready in wait(list(busy), 0 if turn in finished or not busy else _TICK_SECONDS):
                assert isinstance(ready, Connection)
                finished[busy.pop(ready)] = self._communicate(ready, ready.recv)
            tick()

    def _start(self) -> Connection:
        context: Any = multiprocessing.get_context(START_METHOD)
        ours, theirs = multiprocessing.Pipe()
        arguments = self._function, theirs, is_for_command_line()
        process = context.Process(target=_serve, args=arguments, daemon=True)
        # Until the child has its own handlers, a signal would run the parent's there.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            process.start()
            self._workers[ours] = process
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        theirs.close()
        return ours

    def _communicate(
        self, connection: Connection, action: Callable[..., Any], *message: Any
    ) -> Any:
        """Send or receive on a worker's pipe, and raise `WorkerError` if the worker has died."""
        try:
            return action(*message)
        except (EOFError, OSError):
            process = self._workers[connection]
            process.join(1)
            code = process.exitcode or 0
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            raise WorkerError(
                f"a worker died: it {how}",
                hint=f"If memory ran out, use fewer workers; {resume_hint()}",
            ) from None


def _serve(function: Callable[[Any], Any], connection: Connection, with_flags: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, BrokenPipeError), for_command_line(with_flags):
        while True:
            item = connection.recv()
            with without_notes() as notes:
                try:
                    outcome = False, function(item)
                except (TensorDBError, OSError, MemoryError, NoRoom) as error:
                    outcome = True, error
                except Exception as error:
                    outcome = True, _UnexpectedError(repr(error), traceback.format_exc())
            connection.send((*outcome, notes))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
