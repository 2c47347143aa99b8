"""The `tensordb` command. Commands are imported when called, so that `--help` starts at once."""

from __future__ import annotations

import gc
import importlib
import os
from typing import Any

import click

from tensordb import __version__

SECTIONS = {
    "Write": {
        "create": "Pack rows into an LMDB database.",
        "export-bin": "Write .bin input files for Ascend 310 inference.",
        "convert": "Convert a dataset into another format.",
        "edit": "Delete rows, correct values or add columns, with steps.",
        "run": "Run a saved pipeline.",
        "sample": "Write seeded practice data.",
        "finalize": "Publish an output that --part jobs wrote.",
        "clean": "Remove what stopped jobs left behind.",
    },
    "Look": {
        "inspect": "Show a dataset's rows and columns, or a model's inputs and outputs.",
        "dump": "Show records.",
        "stats": "Show ranges, means, NaNs, lengths and class counts.",
        "preview": "Draw a contact sheet of pictures.",
        "steps": "List the steps and their arguments.",
    },
    "Check": {
        "verify": "Read everything, and list all damage.",
        "diff": "Compare two datasets, in any formats.",
        "overlap": "Find rows that two datasets share, or duplicates in one.",
    },
    "Inference": {
        "infer": "Run an ONNX or MindIR model on the CPU, for golden results.",
        "compare": "Compare a device's results with golden ones.",
        "score": "Score a model's results against the truth.",
        "stitch": "Average patches back into pictures.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}

_EXAMPLE = """\b
Example:
  tensordb export-bin val.mindrecords -c noise_darkened,origin -o val"""


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__package__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from tensordb.core.errors import did_you_mean

            ctx.fail(f"There is no command {args[0]!r}. {did_you_mean(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            from tensordb.core.urls import shown

            # It may quote any argument.
            vars(error)["message"] = shown(error.message)
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


@click.group(
    "tensordb",
    cls=LazyGroup,
    epilog=_EXAMPLE,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, "--version", message="tensordb %(version)s")
@click.option("--debug", is_flag=True, help="Show a traceback with any error.")
def group(debug: bool) -> None:
    """Convert, pack and inspect tensor datasets: MindRecord, LMDB, Ascend .bin and more."""


def main() -> None:
    # No linear algebra happens here. Its threads would only slow the start and complicate forking.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and batches make many objects and few cycles, and none are worth collecting at exit.
    gc.set_threshold(50_000)
    try:
        group(prog_name="tensordb")
    finally:
        gc.freeze()
