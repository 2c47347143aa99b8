"""``tensordb steps``: the list of steps, and the help for each."""

from __future__ import annotations

import textwrap
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command
from tensordb.core.text import printable

if TYPE_CHECKING:
    from tensordb.steps.registry import Definition

_WIDTH = 96
_USE = {
    "value": "Use it in a chain: 'COLUMN |= {name}(…)' or 'NEW = COLUMN | {name}(…)'.",
    "rows": "Use it as a step of its own: '{name}(…)'.",
    "plugin": "Use it in a chain if it takes a value, or on its own if it takes a row.",
}
_FOOTER = (
    "Change a column with -s 'image |= decode | resize(256)', add one with -s 'b = a | log',\n"
    "compute one with -s 'w = (a - b[:, 0]) * 2', or act on rows with -s 'where(label < 5)'.\n"
    "'row' is the number of the source's row, as in -s 'where(row not in [3, 17, 42])'.\n"
    "'tensordb steps NAME' says more about one."
)


def _names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from tensordb.steps import registry

    return [step.name for step in registry.definitions() if step.name.startswith(start)]


@tensordb_command(
    "steps",
    """
    tensordb steps
    tensordb steps resize
    tensordb steps 'preprocess("preprocessor_config.json")'
    """,
)
@click.argument("name", required=False, shell_complete=_names)
@options.plugins
@options.as_json
def command(name: str | None, plugins: tuple[Path, ...], as_json: bool) -> None:
    """List the steps that --step takes, or describe one.

    Given a call of preprocess, it prints the plain steps that this stands for.
    """
    from tensordb.steps import registry
    from tensordb.steps.plugins import load_plugin

    for plugin in plugins:
        load_plugin(plugin)
    if name is not None and "(" in name:
        _say_plain_steps(name, as_json)
    elif as_json and name is None:
        console.say_json({"steps": list(map(_entry, registry.definitions()))})
    elif name is None:
        _say_listing(registry.definitions())
    elif as_json:
        console.say_json(_entry(registry.named(name)))
    else:
        _say_help(registry.named(name))


def _say_plain_steps(text: str, as_json: bool) -> None:
    from tensordb.steps.builtin.images.preprocessing import plain_steps

    steps = plain_steps(text)
    if as_json:
        console.say_json({"steps": steps})
    else:
        console.say(" | ".join(steps))


def _entry(step: Definition) -> dict[str, Any]:
    keys = ("name", "kind", "group", "usage", "summary", "arguments")
    return {key: getattr(step, key) for key in keys}


def _say_listing(steps: list[Definition]) -> None:
    for group, members in groupby(steps, lambda step: step.group):
        _say_heading(group)
        for step in members:
            summary = textwrap.wrap(step.summary, _WIDTH - 6)
            console.say("\n      ".join([f"  {step.usage}", *summary]))
        console.say()
    console.say(_FOOTER)


def _say_help(step: Definition) -> None:
    _say_heading(step.usage)
    for name, takes in step.arguments.items():
        console.say(f"  {name}: {takes}")
    for paragraph in [*step.help.split("\n\n"), _USE[step.kind].format(name=step.name)]:
        if paragraph:
            console.say(f"\n{textwrap.fill(paragraph, _WIDTH)}")


def _say_heading(text: str) -> None:
    """Print in bold on a terminal. `console.say` would escape the control codes."""
    click.secho(printable(text), bold=True, file=console.results())
