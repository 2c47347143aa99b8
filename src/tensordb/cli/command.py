"""What every command shares: its shape, and how it ends."""

from __future__ import annotations

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

from tensordb.cli import console
from tensordb.core.errors import TensorDBError, TensorDBWarning
from tensordb.core.wording import for_command_line

FOUND_PROBLEM, FAILED, INTERRUPTED = 1, 2, 130
_STATUS = "tensordb.status"

ROWS, SOURCES, RUNNING, GENERAL = SHARED_HEADINGS = (
    "Choosing rows and columns",
    "Reading sources",
    "Running the job",
    "General",
)
_FORMAT_FLAGS = "tensordb.format_flags"


class GroupedOption(click.Option):
    """An option that ``--help`` lists under a heading, and not among the command's own."""

    def __init__(self, *args: Any, heading: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    """Adds the formats' flags, groups the help, and turns a failure into a message and a status."""

    def __init__(self, *args: Any, reads: bool, writes: bool | str, **kwargs: Any) -> None:
        """`writes` is True for a command that writes any format, or the name of its one format."""
        super().__init__(*args, **kwargs)
        self._reads, self._writes = reads, writes
        general = partial(GroupedOption, is_flag=True, heading=GENERAL)
        self.params += [
            general(["-q", "--quiet"], help="No progress, summary or notes."),
            general(["--debug"], help="Show a traceback with any error."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Loading formats and plugins for their flags would slow the commands that use none.
        others = {arg.partition("=")[0] for arg in args if arg.startswith("-")} - _flags(
            self.params
        )
        built_in = self._format_flags(with_plugins=False) if others else []
        if others <= _flags(built_in) and not ctx.resilient_parsing:
            ctx.meta[_FORMAT_FLAGS] = built_in
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        params = super().get_params(ctx)
        if _FORMAT_FLAGS not in ctx.meta:
            ctx.meta[_FORMAT_FLAGS] = self._format_flags()
        return [*params, *ctx.meta[_FORMAT_FLAGS]]

    def _format_flags(self, with_plugins: bool = True) -> list[GroupedOption]:
        from tensordb.cli.format_flags import format_flags

        flags = list(format_flags("read", None, with_plugins)) if self._reads else []
        if self._writes:
            only = None if self._writes is True else self._writes
            flags[:0] = format_flags("write", only, with_plugins)
        return [flag for flag in flags if _flags(self.params).isdisjoint(flag.opts)]

    def option_groups(self, ctx: click.Context) -> dict[str, list[click.Parameter]]:
        """The options by heading: the command's own, those of formats, and the shared ones."""
        groups: dict[str, list[click.Parameter]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option):
                heading = GENERAL if "--help" in param.opts else getattr(param, "heading", None)
                groups.setdefault(heading or "Options", []).append(param)
        shared = {heading: groups.pop(heading, []) for heading in SHARED_HEADINGS}
        return {heading: params for heading, params in (groups | shared).items() if params}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, params in self.option_groups(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(list(filter(None, (p.get_help_record(ctx) for p in params))))

    def invoke(self, ctx: click.Context) -> Any:
        debug = ctx.params.pop("debug") or ctx.find_root().params.get("debug")
        ctx.meta[console.QUIET] = ctx.params.pop("quiet")
        ctx.with_resource(for_command_line())
        try:
            with (
                _notes_on_stderr(),
                _sigterm_as_interrupt(),
                console.results_only_on_stdout(),
                console.progress_log(),
            ):
                super().invoke(ctx)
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
        if status := ctx.meta.get(_STATUS):
            ctx.exit(status)


def end_with(status: int) -> None:
    """Set the exit status. Do so before printing, which ends early if the reader closes a pipe."""
    click.get_current_context().meta[_STATUS] = status


def tensordb_command(
    name: str, example: str, *, reads: bool = False, writes: bool | str = False
) -> Callable[[Callable[..., Any]], click.Command]:
    lines = "\n".join(f"  {line.strip()}" for line in example.strip().splitlines())
    return click.command(
        name, cls=Command, reads=reads, writes=writes, epilog=f"\b\nExample:\n{lines}"
    )


def _flags(params: Iterable[click.Parameter]) -> set[str]:
    return {flag for param in params for flag in param.opts}


def _explain(error: Exception) -> str:
    if isinstance(error, TensorDBError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory. Use fewer --workers, or a smaller batch."
    if (
        isinstance(error, UnicodeEncodeError)
        and error.encoding == sys.getfilesystemencoding() != "utf-8"
    ):
        return f"{error.object}: this locale cannot spell the file name. Set PYTHONUTF8=1."
    from tensordb.formats.registry import plugin_that_raised

    plugin = plugin_that_raised(error)
    owner = f"the {plugin.name} format ({type(plugin).__module__})" if plugin else "tensordb"
    return (
        f"unexpected {type(error).__name__}: {error}. "
        f"This is a bug in {owner}; please report it, with what --debug prints."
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
