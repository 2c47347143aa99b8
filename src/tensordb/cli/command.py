"""What every command shares: its shape, and how it ends."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from tensordb.cli import console
from tensordb.core.errors import TensorDBError, TensorDBWarning
from tensordb.core.wording import for_command_line

FOUND_FAULT, FAILED, INTERRUPTED = 1, 2, 130


class Command(click.Command):
    """Adds ``--quiet`` and ``--debug``, and turns every failure into one message and a status."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(["-q", "--quiet"], is_flag=True, help="No progress, summary or notes."),
            click.Option(["--debug"], is_flag=True, help="Show a traceback with any error."),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        ctx.with_resource(for_command_line())
        debug = ctx.params.pop("debug") or ctx.find_root().params.get("debug")
        ctx.meta[console.QUIET] = ctx.params.pop("quiet")
        plugins = ctx.params.get("plugins", ())
        try:
            with _notes_on_stderr(), _sigterm_as_interrupt(), console.diverting(plugins):
                try:
                    return super().invoke(ctx)
                finally:
                    sys.stdout.flush()
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            # Or Python would complain when it flushes stdout on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except KeyboardInterrupt as interrupt:
            console.complain(" ".join(["interrupted.", *map(str, interrupt.args)]))
            ctx.exit(INTERRUPTED)
        except Exception as error:
            if debug:
                import traceback

                traceback.print_exc()
            console.complain(f"error: {_explain(error)}")
            ctx.exit(FAILED)


def tensordb_command(name: str, example: str) -> Callable[[Callable[..., Any]], click.Command]:
    lines = "\n".join(f"  {line.strip()}" for line in example.strip().splitlines())
    return click.command(name, cls=Command, epilog=f"\b\nExample:\n{lines}")


def _explain(error: Exception) -> str:
    if isinstance(error, TensorDBError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory. Use fewer --workers, or a smaller batch."
    return (
        f"unexpected {type(error).__name__}: {error}. "
        "This is a bug in tensordb; please report it, with what --debug prints."
    )


@contextmanager
def _notes_on_stderr() -> Iterator[None]:
    seen: set[str] = set()
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, TensorDBWarning):
            usual(message, category, *where, **more)
        elif str(message) not in seen:
            seen.add(str(message))
            console.note(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", TensorDBWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
